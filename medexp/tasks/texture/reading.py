"""`rois.csv` as cases, each with its features. An image is decoded once, and again only when it changes."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from medexp.data.cases import Case, Dataset
from medexp.data.manifests import Extras, Row, class_name, manifest_in
from medexp.data.matching import ImageFinder
from medexp.data.side_tables import read_joined_manifest
from medexp.data.stamps import remembered, stamps
from medexp.errors import UserError, collect, some
from medexp.source import compute_text_digest
from medexp.tasks.texture.config import LARGEST_ROI, SMALLEST_ROI, Features, RoisDataset
from medexp.tasks.texture.entries import Entry, Survey, cut_window, open_source

_PAPERS_SIZE, _MOST_CLASSES, _FEW_ROIS = 64, 255, 20
_SIGNS = re.compile(r"[+<>=≤≥]|^[-−]|[-−]$")


@dataclass(frozen=True, kw_only=True, eq=False)
class Roi(Case):
    entry: Entry
    survey: Survey
    spacing_mm: tuple[float, float] | None

    def labels(self) -> object:
        return [self.stratum, self.spacing_mm]

    def pixels(self) -> np.ndarray:
        volume = open_source(self.entry)
        index, y, x = self.entry.locate_centre(volume)
        return cut_window(volume.read_slice(index), x, y, self.survey.size)


def read_rois(root: Path, config: RoisDataset, features: Features, cache_dir: Path) -> Dataset[Roi]:
    entries, problems, notes = _entries(root, config)

    def survey(chosen: list[Entry], size: int) -> dict[Entry, Survey | UserError]:
        """`size` is for the ROIs that are cut and have none of their own."""
        keys = {e: [stamps(e.path), e.extras.frame, e.extras.spacing_mm, e.centre, e.size or size] for e in chosen}
        about = [str(root), features.model_dump(), size, compute_text_digest(__name__)]
        return remembered(cache_dir, about, Survey, keys, partial(_measure_rois, size, features))

    surveys = survey([entry for entry in entries if not entry.centre], 0)
    whole = [found.size for found in surveys.values() if isinstance(found, Survey)]
    surveys |= survey([entry for entry in entries if entry.centre], config.roi_size or min(whole, default=_PAPERS_SIZE))

    cases = []
    for entry in entries:
        with collect(problems, f"{entry.where}, {entry.name}"):
            if isinstance(found := surveys[entry], UserError):
                raise found
            if (wanted := entry.size or config.roi_size or found.size) != found.size:
                raise UserError(f"it is {found.size} pixels across, not {wanted}; give x and y to cut an ROI from it")
            _check_lung(found, config.least_lung, features)
            cases.append(
                Roi(
                    name=entry.name,
                    file=entry.file,
                    digest=" ".join(dict.fromkeys([found.digest, found.source])),
                    signatures=(found.signature,),
                    subject=entry.extras.subject,
                    patient=found.patient,
                    given_split=entry.extras.split,
                    ambiguities=entry.extras.ambiguities,
                    stratum=entry.label,
                    entry=entry,
                    survey=found,
                    spacing_mm=found.spacing_mm,
                )
            )
    if len(sizes := Counter(case.survey.size for case in cases)) > 1:
        odd = [case.name for case in cases if case.survey.size != sizes.most_common(1)[0][0]]
        problems.append(f"ROIs must be of one size. Most are {sizes.most_common(1)[0][0]} across, but not {some(odd)}")
    if few := sorted(str(name) for name, n in Counter(case.stratum for case in cases).items() if n < _FEW_ROIS):
        notes.append(f"Some classes have under {_FEW_ROIS} ROIs, which is few to learn from: {some(few)}.")
    return Dataset(cases, problems, notes)


def _entries(root: Path, config: RoisDataset) -> tuple[list[Entry], list[str], list[str]]:
    manifest = read_joined_manifest(manifest_in(root, "rois.csv"), ["image", "label"], config.subject_column)
    images = ImageFinder(config.images or root)
    entries: dict[str, Entry] = {}
    spellings: dict[str, set[str]] = defaultdict(set)
    for row in manifest.rows:
        with collect(manifest.problems, row.where):
            entry = _entry(row, images, config)
            spellings[_label(row)].add("".join(_SIGNS.findall(row.text("label"))))
            if (twin := entries.setdefault(entry.name, entry)) is not entry:
                raise UserError(f"{entry.name} is in {twin.where} too")
    if signed := [name for name, signs in spellings.items() if len(signs) > 1]:
        manifest.problems.append(
            f"Some labels differ only in signs, such as + and -, so name them in words: {some(signed)}"
        )
    if len(classes := {entry.label for entry in entries.values()}) > _MOST_CLASSES:
        manifest.problems.append(f"{len(classes)} different labels are over the limit of {_MOST_CLASSES} classes")
    notes = manifest.unused("image", "label", "x", "y", "size", *vars(Extras()))
    if unknown := config.names.keys() - spellings.keys():
        notes.append(f"dataset.names has labels that rois.csv lacks: {some(sorted(unknown))}.")
    return list(entries.values()), manifest.problems, notes


def _label(row: Row) -> str:
    """A spreadsheet may have turned some of the labels 1 into 1.0."""
    return class_name(re.sub(r"^(-?\d+)[.,]0+$", r"\1", row.text("label")))


def _entry(row: Row, images: ImageFinder, config: RoisDataset) -> Entry:
    image = row.required("image")
    if not any(letter.isalnum() for letter in row.text("label")) or row.text("label").casefold() in (
        "#n/a",
        "n/a",
        "nan",
    ):
        raise UserError("it has no label")
    x, y, size = (row.number(column) for column in ("x", "y", "size"))
    if (x is None) != (y is None):
        raise UserError("it has only one of x and y")
    if size is not None and not (size.is_integer() and SMALLEST_ROI <= size <= LARGEST_ROI):
        raise UserError(f"size is {size:g}; it must be a whole number from {SMALLEST_ROI} to {LARGEST_ROI}")
    label, path = _label(row), images.by_path(image)
    centre = None if x is None or y is None else (int(np.floor(x + 0.5)), int(np.floor(y + 0.5)))
    return Entry(
        row.where,
        images.name_of(path),
        path,
        config.names.get(label, label),
        centre,
        int(size) if size else None,
        row.extras().filled_from(Extras(spacing_mm=config.spacing_mm)),
    )


def _measure_rois(size: int, features: Features, entries: list[Entry]) -> dict[Entry, Survey | UserError]:
    """Import numba and OpenCV only if some entry is not cached."""
    from medexp.tasks.texture.measurement import measure_rois

    return measure_rois(entries, size, features)


def _check_lung(survey: Survey, least_lung: float, features: Features) -> None:
    """Reject an ROI that does not show enough lung."""
    if not survey.lung or survey.lung < least_lung:
        raise UserError(
            f"only {int(100 * survey.lung)}% of it is lung ({features.mask_hu[0]:g} to {features.mask_hu[1]:g} HU, "
            f"without gas and the air around the patient), and dataset.least_lung is {least_lung:g}; check that x is "
            "the column and y the row of its centre, and that the values are Hounsfield units"
        )
    if survey.is_air and least_lung:
        raise UserError(
            "it shows air without parenchyma or vessels, as outside the patient; if it is a bulla, cut it from its "
            "slice with x and y, or set dataset.least_lung=0"
        )
