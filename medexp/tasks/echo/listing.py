"""Which files show which patient, view and phase, in either release of CAMUS, and its official split."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from medexp.data.cases import Role
from medexp.data.columns import parse_role
from medexp.data.images import folded, is_image, list_files, stem
from medexp.data.manifests import Extras, find_manifest, read_subjects, read_text, reject_subject_column
from medexp.errors import UserError, collect, some

_NAME = re.compile(r"(.+?)[_ -]a?([24])ch?[_ -](ed|es|half[_ -]sequence|sequence|tracks(?=\.npy))([_ -]gt)?(?:\.npy)?")


_NUMBERED = re.compile(r"patient00\d\d")
_OLDER_TRAINING = 450
"""The older release numbers its 50 test patients from 1 again. The newer one has all 500 in one row."""


class Name(NamedTuple):
    patient: str
    view: str
    """`2CH` or `4CH`."""
    part: str
    """`ED`, `ES`, `sequence`, `half_sequence` or `tracks`."""
    is_mask: bool


def parse_name(file: str) -> Name | None:
    if not (found := _NAME.fullmatch(stem(file).removesuffix(".seg"))):
        return None
    part = found[3].upper() if len(found[3]) == 2 else re.sub("[ -]", "_", found[3])
    return Name(found[1], f"{found[2]}CH", part, bool(found[4]) or _is_slicer_segmentation(file))


def _is_slicer_segmentation(file: str) -> bool:
    return stem(file).endswith(".seg")


@dataclass(frozen=True)
class ViewFiles:
    patient: str
    view: str
    files: dict[str, Path] = field(hash=False)
    """By `ED`, `ES` and `sequence`, each also with `_gt`, and by `tracks` and `Info`. Any may be missing."""

    def __str__(self) -> str:
        return f"{self.patient}_{self.view}"


@dataclass
class Listing:
    views: list[ViewFiles] = field(default_factory=list)
    """Those that have a mask."""
    extras: dict[str, Extras] = field(default_factory=dict)
    """Each patient's subject and split."""
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def list_views(root: Path, subject_column: str | None = None) -> Listing:
    listing, files = Listing(), list_files(root)
    found: dict[tuple[str, str], dict[str, Path]] = defaultdict(dict)
    roles: dict[str, Role | None] = {}
    unused = []
    for path in sorted(files, key=lambda path: _is_slicer_segmentation(path.name)):
        inside = path.relative_to(root)
        if not (name := parse_name(path.name)):
            unused += [inside.as_posix()] * (path.suffix.lower() not in (".raw", ".zraw") and is_image(path))
            continue
        role = next(filter(None, map(parse_role, reversed([root.name, *inside.parts[:-1]]))), None)
        is_renumbered = role == "test" and path.suffix.lower() == ".mhd" and _NUMBERED.fullmatch(name.patient)
        patient = f"testing/{name.patient}" if is_renumbered else name.patient
        part = name.part.removeprefix("half_") + "_gt" * name.is_mask
        if roles.setdefault(patient, role) != role:
            listing.problems += {f"{patient} is in the folders of two splits"}.difference(listing.problems)
        elif (twin := found[patient, name.view].setdefault(part, path)) != path:
            if _is_slicer_segmentation(path.name) and not _is_slicer_segmentation(twin.name):
                continue  # the label map is what was exported from it
            listing.problems.append(f"{inside} and {twin.relative_to(root)} are both {patient}'s {name.view} {part}")
    if not found:
        raise UserError(
            f"{root} has no files that are named as in CAMUS, such as patient0001_4CH_ED.nii.gz and "
            "patient0001_4CH_ED_gt.nii.gz. `medexp data phantom` writes an example to copy."
        )

    add_info_files(found, files)
    views = [ViewFiles(patient, view, parts) for (patient, view), parts in sorted(found.items())]
    listing.views = [view for view in views if any(part.endswith("_gt") for part in view.files)]
    if unlabelled := sorted(map(str, set(views).difference(listing.views))):
        listing.notes.append(f"Views without masks are left out: {len(unlabelled)}, such as {some(unlabelled, 3)}.")
    if unused:
        listing.notes.append(f"Images that are not named as in CAMUS are left out: {some(unused, 3)}.")
    _assign(listing, root, {view.patient: roles[view.patient] for view in listing.views}, subject_column)
    return listing


def add_info_files(found: dict[tuple[str, str], dict[str, Path]], files: list[Path]) -> None:
    """An Info file does not name its patient, so it counts only in a folder with one."""
    patients = defaultdict(set)
    for (patient, _), parts in found.items():
        for path in parts.values():
            patients[path.parent].add(patient)
    for path in files:
        if (named := re.fullmatch(r"info_([24])ch\.cfg", folded(path.name))) and len(patients[path.parent]) == 1:
            found.get((min(patients[path.parent]), f"{named[1]}CH"), {})["Info"] = path


def _assign(listing: Listing, root: Path, roles: dict[str, Role | None], subject_column: str | None) -> None:
    """By `subjects.csv`, else the lists of the newer release, else the folders of the older one."""
    around = [*root.iterdir(), *(root.parent.iterdir() if folded(root.name) == "database_nifti" else ())]
    beside = {folded(path.name): path for path in reversed(around)}
    if "database_split" in beside:
        listed = _listed_roles(beside["database_split"], listing.problems)
        roles = {patient: listed.get(patient.rpartition("/")[2]) for patient in roles}
        if absent := sorted(listed.keys() - {patient.rpartition("/")[2] for patient in roles}):
            listing.notes.append(f"Patients of database_split are missing: {len(absent)}, such as {some(absent, 3)}.")
    elif len(set(roles.values())) == 1 and "test" not in roles.values():  # as when the test patients have no masks
        roles = dict.fromkeys(roles)
    listing.extras = {patient: Extras(_subject(patient), role) for patient, role in roles.items()}
    directories = dict.fromkeys(path.parent for path in around)
    if (side_table := next(filter(None, (find_manifest(one, "subjects") for one in directories)), None)) is None:
        reject_subject_column(subject_column, root)
    else:
        table = read_subjects(side_table, listing.problems, subject_column)
        for patient, extras in listing.extras.items():
            with collect(listing.problems, patient):
                if (row := table.get(patient.rpartition("/")[2])) is None:
                    raise UserError("subjects.csv has no row with this name as its image")
                listing.extras[patient] = row.filled_from(extras)


def _subject(patient: str) -> str:
    """So that `evaluate` does not take a run's training patients for new ones in the other release."""
    return f"patient{_OLDER_TRAINING + int(patient[-4:]):04}" if patient.startswith("testing/") else patient


def _listed_roles(folder: Path, problems: list[str]) -> dict[str, Role]:
    roles: dict[str, Role] = {}
    for path in list_files(folder):
        if role := parse_role(folded(path.stem).removeprefix("subgroup_")):
            for name in filter(None, (folded(line).strip(" \t,;\"'") for line in read_text(path).splitlines())):
                if roles.setdefault(name, role) != role:
                    problems.append(f"database_split has {name} in both {roles[name]} and {role}")
    if not roles:
        problems.append("database_split lists nobody in subgroup_training.txt or its like. Fill it, or remove it")
    return roles
