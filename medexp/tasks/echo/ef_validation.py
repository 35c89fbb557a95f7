"""The conditions under which `predict` reports an EF. Each `validate_` function raises the cause and the remedy."""

from collections.abc import Sequence

import numpy as np
import torch

from medexp.data.scan import Scan
from medexp.errors import some
from medexp.tasks.echo.beats import Beat
from medexp.tasks.echo.examination_identity import find_header_conflict
from medexp.tasks.echo.exams import Source
from medexp.tasks.echo.image_motion import has_wall_motion
from medexp.tasks.echo.network import Network, compute_confidence
from medexp.tasks.echo.preprocessing import spread, to_input
from medexp.tasks.echo.structures import CAVITY, is_plausible_cavity_area, structures

_MIN_AREA_CHANGE = 0.05
"""From ED to ES, as a fraction of the area at ED."""
_MAX_MEAN_JUMP, _MAX_END_JUMP = 0.15, 0.5
"""A frame's deviation from its neighbours' mean area, as a fraction of the change from ED to ES."""
_MAX_UNCERTAINTY_RATIO, _MIN_CONFIDENCE_MARGIN = 1.75, 0.08
"""Relative to the run's validation clips. Uncertainty is 1 minus confidence."""
_FLIPPED_CONFIDENCE_MARGIN = 0.02


class InvalidEfError(Exception):
    """The clip has masks, but an EF from them would be wrong. The message completes "no EF, as"."""


def validate_source(source: Source, scan: Scan, frame_count: int, networks: Sequence[Network]) -> None:
    """Require the modality, view and kind of clip that all `networks` were trained on."""
    if scan.modality not in (None, "ultrasound"):
        raise InvalidEfError(f"this is {scan.modality}, not ultrasound")
    if (view := source.view or source.other_view) and not all(view in one.learnt.views for one in networks):
        raise InvalidEfError(f"the model was trained on no {view} view")
    if len(source.files) > 1 and (attribute := find_header_conflict(source.files.values())):
        raise InvalidEfError(f"the ED and ES frames differ in {attribute}, so they are not of one examination")
    if frame_count == 1:
        raise InvalidEfError("this is a single frame")
    if frame_count == 2 and any(network.requires_sequences for network in networks):
        raise InvalidEfError(
            "the model was trained on sequences and this is two frames: give the sequence, or use a run with "
            "dataset.sequences=false"
        )


def validate_motion(frames: np.ndarray, labels: np.ndarray, beat: Beat | None) -> None:
    """Require that the ventricle moves between the ED and ES of `beat`, or without one between any frames."""

    def is_moving(ends: list[int]) -> bool:
        return has_wall_motion(frames, ends, np.asarray(structures(labels[ends])["epi"].any(axis=0)))

    if beat:
        start, stop = max(min(beat.ed, beat.es) - 1, 0), max(beat.ed, beat.es) + 2
        if (blank := start + np.flatnonzero(np.ptp(frames[start:stop], axis=(1, 2)) == 0)).size:
            raise InvalidEfError(f"these frames are blank: {some(blank)}")
        if is_moving([beat.ed, beat.es]):
            return
    if not is_moving([0, int(np.argmax([np.abs(frame - frames[0]).sum() for frame in frames]))]):
        raise InvalidEfError("the image is frozen: it changes at most by noise, gain, an overlay, a shift or a zoom")
    if beat:
        raise InvalidEfError(f"the wall does not move between frames {beat.ed} and {beat.es}, taken as ED and ES")


def validate_beat(labels: np.ndarray, beat: Beat | None, is_detected: bool) -> Beat:
    """Return `beat` if the cavity contracts in it. `is_detected` means that it was found from these `labels`."""
    areas = np.count_nonzero(labels == CAVITY, axis=(1, 2))
    if beat is None:
        raise InvalidEfError("the cavity's area does not change" if areas.any() else "no cavity was found")
    if not areas[[beat.ed, beat.es]].all():
        raise InvalidEfError("no cavity was found at ED or ES")
    if (change := areas[beat.ed] - areas[beat.es]) < -_MIN_AREA_CHANGE * areas[beat.ed]:
        raise InvalidEfError("the cavity is larger at ES than at ED: check whether the two are swapped")
    if change < _MIN_AREA_CHANGE * areas[beat.ed]:
        raise InvalidEfError(f"the cavity's area shrinks by less than {_MIN_AREA_CHANGE:.0%}")
    if not is_detected:
        return beat
    remedy = "name ED and ES in an Info file"
    if not beat.systoles:
        raise InvalidEfError(
            f"the clip holds no whole beat: give a longer clip, {remedy}, or, if it runs from ED to ES, "
            "name it like NAME_4CH_half_sequence"
        )
    jumps = np.pad(np.abs(np.diff(areas, 2)), 1) / 2 / change
    if jumps.mean() > _MAX_MEAN_JUMP or jumps[[beat.ed, beat.es]].max() > _MAX_END_JUMP:
        raise InvalidEfError(f"the cavity's area jumps between frames, so ED and ES cannot be found: {remedy}")
    return beat


def validate_confidence(end_logits: Sequence[torch.Tensor], networks: Sequence[Network]) -> None:
    """Require that `networks` are about as confident in their `end_logits`, at ED and ES, as on validation clips."""
    margins = []
    for logits, network in zip(end_logits, networks, strict=True):
        if (reference := network.learnt.validation_confidence) is not None:
            tolerance = max((_MAX_UNCERTAINTY_RATIO - 1) * (1 - reference), _MIN_CONFIDENCE_MARGIN)
            margins.append(compute_confidence(logits) - reference + tolerance)
    if sum(margins) < 0:
        raise InvalidEfError(
            "the model does not recognize a heart: it is much less confident than on its validation clips. "
            "If this is an apical view, train on images like it"
        )


def validate_orientation(frames: np.ndarray, beat: Beat, network: Network) -> None:
    """For `frames` without a sector: require that `network` is not more confident when they are upside down."""
    indices = np.linspace(beat.ed, beat.es, abs(beat.es - beat.ed) + 1).round().astype(int)
    clip = to_input(frames[indices[spread(len(indices), network.learnt.frames)]], network.size)
    upright, flipped = (compute_confidence(network.apply(one)[0][[0, -1]]) for one in (clip, clip[:, ::-1].copy()))
    if flipped > upright + _FLIPPED_CONFIDENCE_MARGIN:
        raise InvalidEfError("the image shows no sector, and is upside down or no heart: save it with the apex up")


def validate_cavity_area(area_cm2: float, is_spacing_given: bool) -> None:
    """Require a plausible `area_cm2` of the cavity at ED."""
    if not is_plausible_cavity_area(area_cm2, is_spacing_given):
        raise InvalidEfError(
            f"a cavity of {area_cm2:.3g} cm² at ED means that the mask or the spacing is wrong: "
            "give the true spacing as dataset.spacing_mm"
        )
