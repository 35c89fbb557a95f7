"""`medexp predict` for echo: every frame's mask, the area curve, and each exam's volumes and EF."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from medexp.console import log, map_with_bar
from medexp.data.images import open_scan, read_image
from medexp.data.probes import array_digest
from medexp.data.scan import Geometry, Scan
from medexp.errors import UserError, collect
from medexp.masks.export import mask_path, write_mask
from medexp.masks.stacks import load_stack
from medexp.runs.delivery import Claims, inside, write_predictions
from medexp.runs.tables import write_table
from medexp.task import Members
from medexp.tasks.echo import ef_validation, simpson
from medexp.tasks.echo.beats import Beat, usual_beat
from medexp.tasks.echo.config import EchoConfig
from medexp.tasks.echo.disagreement import ef_disagreement, profiles_of_each
from medexp.tasks.echo.ends import find_ends, read_info
from medexp.tasks.echo.examination_identity import find_header_conflict
from medexp.tasks.echo.exams import Source, exams_of
from medexp.tasks.echo.figures import LEGEND
from medexp.tasks.echo.network import Network, labels_of
from medexp.tasks.echo.overlays import draw_curve, draw_frames
from medexp.tasks.echo.sector import TURN_TO_TOP, Sector, detect_sector, get_vertex_side, turn_geometry
from medexp.tasks.echo.sequences import larger_end_first, logits_of
from medexp.tasks.echo.structures import ATRIUM, CAVITY, MYOCARDIUM, PHASES, structures

_METHODS = ("", "single_plane_", "camus_", "camus_single_plane_")
_MEASURES = [method + name for method in _METHODS for name in ("ef_percent", "edv_ml", "esv_ml")] + [
    "ef_disagreement_percent"
]
_MIN_FILLED_BOX_FRACTION, _MAX_CROPPED_BOX_RATIO = 0.85, 0.8
"""Where sectors filled the training frames, a clip whose sector fills this much less of its frame is cropped."""
_MAX_AXIS_LENGTH_GAP = 1 / 3
"""Between the two views at ED, as a fraction of the longer axis. It reaches 0.31 in 200 patients of CAMUS."""
_MIN_ADULT_EDV_ML, _MAX_EDV_ML = 20, 800


@dataclass(frozen=True)
class _Segmentation:
    """A clip as the networks saw it: apex-up, and cropped like their training frames."""

    frames: np.ndarray
    sector: Sector | None
    known_ends: tuple[int, int] | None
    """The frame indices of ED and ES, where the input's files give them."""
    logits: list[torch.Tensor]
    """Of each network."""
    labels: np.ndarray
    stored_labels: np.ndarray
    """The same on the input's own grid."""


@dataclass(frozen=True)
class _Contraction:
    beat: Beat
    profiles: list[simpson.Profile]
    """At ED and ES."""
    member_profiles: list[list[simpson.Profile]]
    """The same of each run of an ensemble."""


@dataclass(frozen=True)
class _Measured:
    source: Source
    geometry: Geometry
    digest: str
    """Of its first frame."""
    areas: pd.DataFrame
    contraction: _Contraction | None
    """None where the view has no valid EF."""
    warnings: list[str]


def predict(members: Members[EchoConfig], inputs: Mapping[str, Path], out: Path, caption: str) -> list[str]:
    """Several runs give the class of highest mean probability."""
    networks, spacing_mm = [Network(config, run) for config, run in members], members[0][0].dataset.spacing_mm
    if any(network.learnt.spacing_is_given for network in networks) and not spacing_mm:
        raise UserError(
            "This run's images had another spacing than their files said, and volumes depend on that. "
            "Give that of these, as dataset.spacing_mm."
        )
    if not (exams := exams_of(inputs)):
        raise UserError("These files are all masks. Give the images.")
    problems: list[str] = []
    claims = Claims()

    def measure(source: Source) -> _Measured | None:
        with collect(problems, " and ".join(source.files)):
            return _measure(source, networks, spacing_mm, out, caption, claims)
        return None

    sources = [source for exam in exams for source in exam]
    found = {one.source.name: one for one in map_with_bar("Predicting", measure, sources) if one}
    measured = [[found[source.name] for source in exam if source.name in found] for exam in exams]
    if rows := [row for views in measured if views for row in _build_rows(views, spacing_mm is not None)]:
        counts = {column: "Int64" for row in rows for column in row if column.startswith(("ed_", "es_", "beats"))}
        table = pd.DataFrame(rows).astype(counts)
        measures = [name for name in _MEASURES if name in table or name in ("ef_percent", "single_plane_ef_percent")]
        write_predictions(out, table.reindex(columns=["image", *measures, *sorted(counts), "warning"]), 2)
        write_table(out / "areas.csv", pd.concat(one.areas for one in found.values()).round(3))
    if sum(len(exam) == 1 for exam in exams) > 1:
        log.info("A clip on its own gets a single-plane EF. For biplane, name two alike but for 2CH and 4CH.")
    return problems


def _measure(
    source: Source,
    networks: Sequence[Network],
    spacing_mm: tuple[float, float] | None,
    out: Path,
    caption: str,
    claims: Claims,
) -> _Measured:
    """Also write its masks and figures."""
    stacks = {name: load_stack(open_scan(path)) for name, path in source.files.items()}
    scan = stacks[source.name].scan
    if len({stack.scan.geometry for stack in stacks.values()}) > 1 or (len(stacks) > 1 and scan.n_frames > 1):
        raise UserError("these are not two single frames of one size and spacing")
    geometry = scan.geometry.with_spacing(spacing_mm)
    geometry.check_extent()
    paths = {name: claims.take(mask_path(out, name, stack), name) for name, stack in stacks.items()}
    frames = (
        np.concatenate([stack.voxels for stack in stacks.values()]) if len(stacks) > 1 else stacks[source.name].voxels
    )
    segmentation = _segment_clip(source, frames, networks)
    labels = segmentation.stored_labels
    for (name, stack), part in zip(stacks.items(), np.split(labels, len(stacks)), strict=True):
        write_mask(paths[name], part, stack, [CAVITY, MYOCARDIUM, ATRIUM])

    try:
        contraction = _measure_contraction(source, scan, segmentation, networks, spacing_mm)
        warnings = [] if geometry.spacing_mm else ["no volumes, as the spacing is unknown: see dataset.spacing_mm"]
    except ef_validation.InvalidEfError as error:
        contraction, warnings = None, [f"no EF, as {error}"]
    if len(frames) > 2 and any(network.takes_clips and network.learnt.frames == 2 for network in networks):
        warnings.append("the model was trained on pairs, and has seen no frame between ED and ES")

    unit, pixel = ("cm2", np.prod(geometry.spacing_mm) / 100) if geometry.spacing_mm else ("pixels", 1)
    where = [(name, frame) for name, stack in stacks.items() for frame in range(len(stack.voxels))]
    areas = pd.DataFrame(where, columns=["image", "frame"]).assign(
        **{f"{name}_{unit}": pixel * np.count_nonzero(mask, axis=(1, 2)) for name, mask in structures(labels).items()}
    )
    ends = [contraction.beat.ed, contraction.beat.es] if contraction else []
    title = [caption, LEGEND, *warnings, "For research, not for diagnosis."]
    draw_frames(inside(out / "overlays", source.name), frames, labels, geometry.aspect, ends, title)
    if len(frames) > 1:
        draw_curve(inside(out / "curves", f"{source.name}.png"), areas[f"endo_{unit}"], ends, unit, caption)
    return _Measured(source, geometry, array_digest(frames[0]), areas, contraction, warnings)


def _segment_clip(source: Source, stored_frames: np.ndarray, networks: Sequence[Network]) -> _Segmentation:
    sector = detect_sector(stored_frames)
    for network in networks:
        network.validate_orientation(get_vertex_side(sector))
    turn = TURN_TO_TOP[get_vertex_side(sector)]
    uncropped = turn.apply(stored_frames)
    box = _find_crop_box(uncropped, networks)
    frames = np.ascontiguousarray(uncropped[:, *box])

    known_ends = _read_ends(source, stored_frames)
    if not known_ends and source.is_half and len(frames) > 1:
        known_ends = larger_end_first(networks[0], frames)
    logits = [logits_of(network, frames, known_ends) for network in networks]
    labels = np.zeros(uncropped.shape, np.uint8)
    labels[:, *box] = labels_of(logits, frames.shape[1:])
    return _Segmentation(frames, sector, known_ends, logits, labels[:, *box], turn.undo(labels))


def _find_crop_box(frames: np.ndarray, networks: Sequence[Network]) -> tuple[slice, slice]:
    """Return the sector's bounding box if `frames` have a margin that the training frames lacked, else everything."""
    trained_fraction = min(network.learnt.sector_box_fraction or 0 for network in networks)
    sector = detect_sector(frames) if trained_fraction > _MIN_FILLED_BOX_FRACTION else None
    has_margin = sector and sector.box_fraction < _MAX_CROPPED_BOX_RATIO * trained_fraction
    return sector.box if sector and has_margin else np.s_[:, :]


def _read_ends(source: Source, frames: np.ndarray) -> tuple[int, int] | None:
    """Return the frame indices of ED and ES, if `source` is a pair or has their images or an Info file beside it."""
    if len(source.files) > 1:
        return 0, 1
    info = read_info(source.hints["Info"]) if "Info" in source.hints else {}
    stills = {phase: read_image(source.hints[phase]) for phase in PHASES if phase in source.hints}
    is_complete = all(phase in stills or phase.lower() in info for phase in PHASES)
    return find_ends(frames, stills, info) if is_complete else None


def _measure_contraction(
    source: Source,
    scan: Scan,
    clip: _Segmentation,
    networks: Sequence[Network],
    spacing_mm: tuple[float, float] | None,
) -> _Contraction:
    """Raise `InvalidEfError` where an EF from `clip` would be wrong. `spacing_mm` is the user's."""
    ef_validation.validate_source(source, scan, len(clip.frames), networks)
    areas = np.count_nonzero(clip.labels == CAVITY, axis=(1, 2))
    beat = Beat(*clip.known_ends, 1) if clip.known_ends else usual_beat(areas)
    ef_validation.validate_motion(clip.frames, clip.labels, beat)
    end_logits = [logits[[beat.ed, beat.es] if beat else [0, -1]] for logits in clip.logits]
    ef_validation.validate_confidence(end_logits, networks)
    beat = ef_validation.validate_beat(clip.labels, beat, is_detected=not clip.known_ends)
    if not clip.sector:
        ef_validation.validate_orientation(clip.frames, beat, networks[0])

    geometry = turn_geometry(scan.geometry.with_spacing(spacing_mm), TURN_TO_TOP[get_vertex_side(clip.sector)])
    spacing = geometry.spacing_mm or (1.0, geometry.aspect)
    if geometry.spacing_mm:
        ef_validation.validate_cavity_area(areas[beat.ed] * spacing[0] * spacing[1] / 100, spacing_mm is not None)
    profiles = [simpson.profile(clip.labels[frame], spacing) for frame in (beat.ed, beat.es)]
    return _Contraction(beat, profiles, profiles_of_each(end_logits, clip.frames.shape[1:], spacing))


def _build_rows(views: list[_Measured], is_spacing_given: bool) -> list[dict[str, object]]:
    """Return one row for an examination, or one for each of its `views` where they cannot be combined."""
    if len(views) == 2 and (obstacle := _find_biplane_obstacle(*views)):
        for view in views:
            view.warnings.append(f"not biplane, as {obstacle}")
        return [row for view in views for row in _build_rows([view], is_spacing_given)]
    row: dict[str, object] = {"image": " + ".join(name for view in views for name in view.source.files)}
    warnings = [f"{view.source.view}: {text}" if len(views) > 1 else text for view in views for text in view.warnings]
    if contractions := {view.source.view or "": view.contraction for view in views if view.contraction}:
        in_mm = bool(views[0].geometry.spacing_mm)
        values = simpson.measures({name: one.profiles for name, one in contractions.items()}, in_mm)
        values |= ef_disagreement({name: one.member_profiles for name, one in contractions.items()}, in_mm)
        row |= {f"{name}_percent": 100 * value for name, value in values.items() if not name.endswith("_ml")}
        edv_ml = values.get("edv_ml", values.get("single_plane_edv_ml"))
        if edv_ml is None or is_spacing_given or _MIN_ADULT_EDV_ML < edv_ml < _MAX_EDV_ML:
            row |= {name: value for name, value in values.items() if name.endswith("_ml")}
        else:  # EF does not depend on the scale
            warnings.append("no volumes, as the EDV is no adult's: confirm or correct it with dataset.spacing_mm")
    for name, contraction in contractions.items():
        suffix = f"_{name.lower()}" if name else ""
        row |= {k + suffix: v for k, v in zip(("ed_frame", "es_frame", "beats"), contraction.beat, strict=True)}
    return [row | {"warning": "; ".join(warnings)}]


def _find_biplane_obstacle(first: _Measured, second: _Measured) -> str | None:
    """Return why two views with matching names cannot give one biplane EF, or None if they can."""
    if attribute := find_header_conflict([*first.source.files.values(), *second.source.files.values()]):
        return f"the other view has another {attribute}, so it is of another examination"
    if first.digest == second.digest:
        return "both views are the same clip"
    if not (first.contraction and second.contraction and first.geometry.spacing_mm and second.geometry.spacing_mm):
        return "a view lacks a spacing or an EF"
    lengths = [contraction.profiles[0].length for contraction in (first.contraction, second.contraction)]
    if np.ptp(lengths) > _MAX_AXIS_LENGTH_GAP * max(lengths):
        return f"the views' axes differ by over {_MAX_AXIS_LENGTH_GAP:.0%}: one is foreshortened, or of another heart"
    return None
