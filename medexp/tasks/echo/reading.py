"""CAMUS as cases. A case is a patient, with one view or both, because a volume needs them together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from medexp.data.cases import Case, Dataset
from medexp.data.images import is_dicom
from medexp.data.probes import array_digest
from medexp.data.scan import Geometry
from medexp.data.signatures import compute_signature
from medexp.data.stamps import one_by_one, remembered, stamps
from medexp.errors import UserError, some
from medexp.files import digest
from medexp.tasks.echo.clips import Clip, load_clip
from medexp.tasks.echo.config import CamusDataset
from medexp.tasks.echo.examination_identity import find_header_conflict, has_directory_conflict
from medexp.tasks.echo.listing import ViewFiles, list_views
from medexp.tasks.echo.mask_validation import measure_wall_contrast
from medexp.tasks.echo.sector import Side, get_vertex_side
from medexp.tasks.echo.structures import (
    ATRIUM,
    CAVITY,
    MAX_CAVITY_AREA_CM2,
    MIN_CAVITY_AREA_CM2,
    MYOCARDIUM,
    PHASES,
    is_plausible_cavity_area,
    structures,
)

_OF_SEQUENCES = ("sequence", "sequence_gt", "tracks")
_MIN_MIRRORED_VIEWS, _MIN_CONTRAST_GAIN = 3, 0.2
"""Mirrored masks show only in the majority of a data set, because a single view's contrast may be poor."""


class Survey(NamedTuple):
    """What is known of a view once it has been decoded."""

    ends: tuple[str, str]
    """Digests of its ED and ES frames."""
    signatures: tuple[str, str]
    """Signatures of its ED and ES frames."""
    content: str
    """The digest of all of its frames and labels."""
    geometry: Geometry
    is_corrected: bool
    patient: str | None
    stated_ef: float | None
    overrules_info: bool
    shares: tuple[float, ...]
    """Of the image: endo, epi and atrium, each at ED and at ES."""
    contrast: float
    """Of the myocardium over the cavity, in standard deviations of the frame."""
    mirrored_contrast: float
    """The same with the mask mirrored from left to right."""
    vertex_side: Side
    sector_box_fraction: float | None
    frame_count: int
    end_values: tuple[tuple[int, ...], ...]
    """The label values in the masks of ED and ES."""
    frame_values: tuple[tuple[int, ...], ...] | None
    """The label values in each frame, where the sequence has masks."""


class _HeaderComparison(NamedTuple):
    conflict: str | None
    """The DICOM attribute by which a patient's images are of different examinations."""


@dataclass(frozen=True, eq=False)
class View:
    files: ViewFiles
    spacing_mm: tuple[float, float] | None
    """The user's."""
    survey: Survey

    @property
    def has_sequence(self) -> bool:
        return "sequence" in self.files.files

    @property
    def has_atrium(self) -> bool:
        return all(ATRIUM in values for values in self.survey.end_values)

    def load(self, middle_labels: bool = True) -> Clip:
        """Return the clip with the apex at the top, however it is stored."""
        return load_clip(self.files, self.spacing_mm, middle_labels).turn_apex_up()


@dataclass(frozen=True, kw_only=True, eq=False)
class EchoCase(Case):
    views: dict[str, View]

    def labels(self) -> object:
        return [(name, v.survey.content, *vars(v.survey.geometry).values()) for name, v in self.views.items()]


def views_of(cases: Sequence[EchoCase]) -> list[View]:
    return [view for case in cases for view in case.views.values()]


def has_spacing(cases: Sequence[EchoCase]) -> bool:
    """Whether every view of `cases` has a spacing, so that they can be scored in millimetres."""
    return all(view.survey.geometry.spacing_mm for view in views_of(cases))


def read_camus(root: Path, config: CamusDataset, cache_dir: Path) -> Dataset[EchoCase]:
    listing = list_views(root, config.subject_column)
    if not config.sequences:
        listing.views = [
            replace(view, files={part: path for part, path in view.files.items() if part not in _OF_SEQUENCES})
            for view in listing.views
        ]
    spacings = {view: listing.extras[view.patient].spacing_mm or config.spacing_mm for view in listing.views}
    keys = {v: [spacings[v], {part: stamps(path) for part, path in v.files.items()}] for v in listing.views}

    def survey_of(view: ViewFiles) -> Survey:
        return _survey(load_clip(view, spacings[view]))

    learn = one_by_one("Reading clips", survey_of)
    surveys, views = remembered(cache_dir, [str(root), config.sequences], Survey, keys, learn), []
    for files in listing.views:
        if isinstance(survey := surveys[files], UserError):
            listing.problems.append(f"{files}: {survey}")
        else:
            views.append(View(files, spacings[files], survey))

    cases = []
    for patient, group in groupby(views, lambda view: view.files.patient):
        own = {view.files.view: view for view in group}
        identities = {view.survey.patient for view in own.values()} - {None}
        if len({view.survey.ends for view in own.values()}) < len(own):
            listing.problems.append(f"{patient}: its two views are the same images; remove the one that is misnamed")
        cases.append(
            EchoCase(
                name=patient,
                file=patient,
                digest=" ".join(end for view in own.values() for end in view.survey.ends),
                signatures=tuple(signature for view in own.values() for signature in view.survey.signatures),
                subject=listing.extras[patient].subject,
                patient=min(identities, default=None, key=str),
                given_split=listing.extras[patient].split,
                ambiguities=listing.extras[patient].ambiguities,
                views=own,
            )
        )
    listing.problems += _find_mixed_examinations(cases, root, cache_dir) + _mixed_kinds(views)
    listing.problems += _find_implausible_spacings(views) + _find_mirrored_masks(views)
    return Dataset(cases, listing.problems, listing.notes + _remarks(cases))


def _survey(stored: Clip) -> Survey:
    """Digests and geometry are those of the `stored` orientation, and all else that of the apex-up one."""
    clip, arrays = stored.turn_apex_up(), (stored.frames, stored.ends, stored.labels, stored.tracks)
    return Survey(
        (array_digest(stored.frames[0]), array_digest(stored.frames[-1])),
        (compute_signature(clip.frames[0]), compute_signature(clip.frames[-1])),
        digest([array_digest(array) for array in arrays if array is not None]),
        stored.geometry,
        clip.is_corrected,
        clip.patient,
        clip.stated_ef,
        clip.overrules_info,
        tuple(np.count_nonzero(frame) / frame.size for mask in structures(clip.ends).values() for frame in mask),
        measure_wall_contrast(clip.frames[0], clip.ends[0]),
        measure_wall_contrast(clip.frames[0], clip.ends[0, :, ::-1]),
        get_vertex_side(clip.sector),
        clip.sector.box_fraction if clip.sector else None,
        len(clip.frames),
        _list_label_values(clip.ends),
        None if clip.labels is None else _list_label_values(clip.labels),
    )


def _list_label_values(labels: np.ndarray) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(value for value in (CAVITY, MYOCARDIUM, ATRIUM) if value in frame) for frame in labels)


def _find_mixed_examinations(cases: Sequence[EchoCase], root: Path, cache_dir: Path) -> list[str]:
    """Return a problem for each case whose images, by their DICOM headers or directories, are not one examination."""
    images = {
        case.name: [
            path for v in case.views.values() for part, path in v.files.files.items() if part in (*PHASES, "sequence")
        ]
        for case in cases
    }
    keys = {name: list(map(stamps, paths)) for name, paths in images.items() if any(map(is_dicom, paths))}

    def compare_headers(name: str) -> _HeaderComparison:
        return _HeaderComparison(find_header_conflict(images[name]))

    compare = one_by_one("Comparing headers", compare_headers)
    comparisons = remembered(cache_dir, [str(root), "examinations"], _HeaderComparison, keys, compare)
    problems = []
    for name, paths in images.items():
        comparison = comparisons.get(name, _HeaderComparison(None))
        if isinstance(comparison, UserError):
            problems.append(f"{name}: {comparison}")
        elif comparison.conflict or has_directory_conflict(path.relative_to(root) for path in paths):
            problems.append(
                f"{name}: its images differ in {comparison.conflict or 'the date or visit in their directory names'}, "
                "so they are not of one examination. Give each examination its own patient name, and those of one "
                "person the same subject in subjects.csv"
            )
    return problems


def _find_implausible_spacings(views: Sequence[View]) -> list[str]:
    """Return a problem for each cavity of no human size. A spacing that the user gave confirms a small one."""
    problems = []
    for view in views:
        if not (geometry := view.survey.geometry).spacing_mm:
            continue
        area_cm2 = view.survey.shares[0] * np.prod([geometry.size, geometry.spacing_mm]) / 100
        if not is_plausible_cavity_area(area_cm2, is_spacing_given=view.spacing_mm is not None):
            problems.append(
                f"{view.files}: at a spacing of {max(geometry.spacing_mm):.3g} mm its cavity is {area_cm2:.3g} cm² at "
                f"ED, outside {MIN_CAVITY_AREA_CM2} to {MAX_CAVITY_AREA_CM2} cm². Give the true spacing as "
                "dataset.spacing_mm or in subjects.csv, which also confirms a smaller heart"
            )
    return problems


def _find_mirrored_masks(views: Sequence[View]) -> list[str]:
    mirrored = [v.files for v in views if abs(v.survey.mirrored_contrast) > abs(v.survey.contrast) + _MIN_CONTRAST_GAIN]
    if len(mirrored) < max(_MIN_MIRRORED_VIEWS, len(views) / 3):
        return []
    return [
        f"The masks of {len(mirrored)} of {len(views)} views fit their images better when mirrored about the sector's "
        f"centre line: {some(mirrored, 3)}. Save masks and images in the same orientation"
    ]


def _mixed_kinds(views: list[View]) -> list[str]:
    if 0 < len(pairs := [view.files for view in views if not view.has_sequence]) < len(views):
        return [
            f"Clips must be of one kind, and {len(pairs)} of {len(views)} views have no sequence: "
            f"{some(pairs)}. Add those, or give dataset.sequences=false to use only ED and ES frames"
        ]
    return []


def _remarks(cases: list[EchoCase]) -> list[str]:
    views, notes = views_of(cases), []
    if views and not any(view.has_sequence for view in views):
        notes.append("There are only ED and ES frames, so a clip is that pair, and SGS is 0.")
    if single := [case.name for case in cases if len(case.views) == 1]:
        notes.append(f"Patients with one view have only single-plane volumes and EF: {len(single)} of {len(cases)}.")
    if without := sum(view.survey.geometry.spacing_mm is None for view in views):
        notes.append(
            f"Distances are in pixel widths, and there is only a single-plane EF: {without} of {len(views)} views "
            "lack a spacing. dataset.spacing_mm gives it."
        )
    if without_atrium := [view.files for view in views if not view.has_atrium]:
        notes.append(f"Masks without an atrium are neither scored nor trained on for it: {some(without_atrium, 3)}.")
    if turned := [view.files for view in views if view.survey.vertex_side != "top"]:
        notes.append(f"Apex-down and sideways views are turned apex-up, with their masks: {some(turned, 3)}.")
    if overruled := [view.files for view in views if view.survey.overrules_info]:
        notes.append(f"ED and ES images go before Info files that name other frames: {some(overruled, 3)}.")
    return notes
