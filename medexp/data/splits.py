"""Test set and folds, drawn so that no subject and no identical image is on both sides."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import mode

from medexp.config.schema import SplitConfig
from medexp.data.cases import Case, CaseT, Role
from medexp.data.identifiers import find_roboflow_source
from medexp.data.subject_names import NameGroups, group_names
from medexp.data.subjects import (
    check_ambiguities,
    check_split_columns,
    compute_subject_key,
    own_subjects,
    real_patients,
    subjects_of,
    tell_apart,
)
from medexp.errors import UserError, refuse, some
from medexp.files import digest

_MIN_REDUCED_FOLDS, _MAX_DEFAULT_FOLDS = 5, 10
Tie = Callable[[Case], Sequence[str | None]]
"""Cases that have a value in common stay on one side."""


@dataclass(frozen=True)
class Assignment:
    """A row of `split.csv`."""

    case: str
    subject: str
    fold: int | None
    """The fold in which the case is validated; none for a case that never is."""
    split: Role
    """Its role in this run."""
    digest: str
    patient: str | None


@dataclass(frozen=True)
class Split:
    assignments: dict[str, Assignment]
    notes: list[str]
    groups: dict[str, int]
    """Cases of one number stay on one side, in any inner folds too."""

    def select(self, cases: Sequence[CaseT], *roles: Role) -> list[CaseT]:
        return [case for case in cases if self.assignments[case.name].split in roles]

    @property
    def folds(self) -> list[int]:
        return sorted({row.fold for row in self.assignments.values() if row.fold is not None})

    def validating(self, fold: int) -> "Split":
        """That of another fold's run, but for its notes. Not for a pooled split, which has one run."""
        rows = {
            name: row if row.fold is None else replace(row, split="val" if row.fold == fold else "train")
            for name, row in self.assignments.items()
        }
        return replace(self, assignments=rows)


def make_split(cases: Sequence[Case], config: SplitConfig, fold: int) -> Split:
    """Assign every case. The result depends on the cases and `config` alone, not on their order."""
    given = {case.name: case.given_split for case in cases if case.given_split and config.given}
    notes = []
    subjects = subjects_of(cases, config)
    check_split_columns(cases, config)
    check_ambiguities(cases, subjects or own_subjects(cases), config)
    is_known = subjects is not None
    if subjects is None:
        if not given and (config.unit == "subject" or config.test_by_subject):
            raise UserError(
                "Nothing tells which cases are of the same person, so a split could leak. Add a subject column "
                "(or subjects.csv, with image and subject, beside an export), name yours with dataset.subject_column, "
                "or give split.subject=image if each case is another person."
            )
        subjects = own_subjects(cases)
        notes.append("Subjects are unknown, so the split could be checked only by its images and their names.")

    named = group_names(_list_unidentified_files(cases))
    ties = _ties(cases, subjects, named, config)
    groups, strata = _shuffled_groups(cases, subjects, ties, config), {case.name: case.stratum or "" for case in cases}
    if given:
        _check_given(cases, given, ties, subjects)
        held_out = [group for group in groups if any(given.get(name) == "test" for name in group)]
    else:
        drawn, whole = groups, config.model_copy(update={"unit": "subject"})
        if config.test_by_subject:
            drawn = _shuffled_groups(cases, subjects, _ties(cases, subjects, named, whole), whole)
        held_out = _interleaved(drawn, strata)[
            : max(config.test_fraction > 0, round(config.test_fraction * len(drawn)))
        ]
    test = {name for group in held_out for name in group}
    rest = [group for own in _by_class(groups, strata) for group in own if group[0] not in test]

    if "val" in given.values():
        folds = _given_fold(rest, given, fold)
    else:
        copies = [description for case in cases for description in case.copy_groups]
        folds = _drawn_folds(rest, config, fold, notes, copies)
    assignments = {}
    for case in cases:
        role: Role = "test" if case.name in test else "val" if folds.get(case.name) == fold else "train"
        if config.is_pooled and case.name in folds:
            role = "val" if test or "val" in given.values() else "test"
        assignments[case.name] = Assignment(
            case.name, subjects[case.name], folds.get(case.name), role, case.digest, case.patient
        )

    if not test and not config.is_pooled:
        notes.append(
            "The given split has no test cases. Validation chose the epoch, so its scores are optimistic; "
            "split.given=false draws a test set."
        )
    numbers = {name: number for number, group in enumerate(groups) for name in group}
    if not is_known and config.unit == "subject" and config.subject == "auto":
        _check_name_candidates(cases, named, assignments)
    return Split(assignments, notes + _leaks(cases, assignments, named, config), numbers)


def _list_unidentified_files(cases: Sequence[Case]) -> frozenset[str]:
    """Return the files of `cases`, unless labels or PatientIDs already tell which of them belong together."""
    files = frozenset(case.file for case in cases)
    patients = {case.patient for case in cases}
    return frozenset() if any(case.subject for case in cases) or 1 < len(patients) < len(files) else files


def _check_name_candidates(cases: Sequence[Case], named: NameGroups, assignments: dict[str, Assignment]) -> None:
    """Raise `UserError` if files whose names may show one subject are on different sides, in any fold."""

    def get_side(case: Case) -> str:
        return f"{assignments[case.name].split} {assignments[case.name].fold}"

    if straddling := _straddling(cases, lambda case: [named.candidates.get(case.file)], get_side):
        examples = some((case.name for case in straddling[0].values()), 2, " and ")
        raise UserError(
            f"The names of {examples} suggest one person, but the split separates them. Add a subject column, "
            "or give split.subject=image if each case is another person."
        )


def _shuffled_groups(
    cases: Sequence[Case], subjects: dict[str, str], ties: dict[str, Tie], config: SplitConfig
) -> list[list[str]]:
    unit = subjects if config.unit == "subject" else {case.name: case.name for case in cases}
    groups = _groups(cases, ties)
    return sorted(groups, key=lambda group: digest([config.seed, min(unit[name] for name in group)]))


def _by_class(groups: list[list[str]], strata: dict[str, str]) -> list[list[list[str]]]:
    """In the order of the shuffle, so that renaming a class changes no split."""
    alike = defaultdict(list)
    for group in groups:
        alike[mode(strata[name] for name in sorted(group))].append(group)
    return list(alike.values())


def _interleaved(groups: list[list[str]], strata: dict[str, str]) -> list[list[str]]:
    """In an order of which any start has about the same share of each class."""
    places = {group[0]: (n + 0.5) / len(own) for own in _by_class(groups, strata) for n, group in enumerate(own)}
    return sorted(groups, key=lambda group: places[group[0]])


def _leaks(
    cases: Sequence[Case], assignments: dict[str, Assignment], named: NameGroups, config: SplitConfig
) -> list[str]:
    """Return a note on the leak that `config` allows. Notes reach tables, so it names no case."""

    def side(case: Case) -> str:
        return assignments[case.name].split + f" {assignments[case.name].fold}" * config.is_pooled

    def list_subjects(case: Case) -> list[str]:
        subject = case.subject if config.subject == "image" else None
        return [compute_subject_key(subject or named.subjects.get(case.file) or assignments[case.name].subject, config)]

    if subjects := _straddling(cases, list_subjects, side):
        return [f"This split leaks: {len(subjects)} subjects are on more than one side."]
    patients = _straddling(cases, lambda case: [case.patient], side)
    if patients and tell_apart(case.patient for case in cases):
        return [f"This split may leak: {len(patients)} PatientIDs are on more than one side."]
    return []


def _ties(cases: Sequence[Case], subjects: dict[str, str], named: NameGroups, config: SplitConfig) -> dict[str, Tie]:
    """Each reason to keep cases together, by how it is put when a given split breaks it."""
    ties: dict[str, Tie] = {
        "the same image": lambda case: case.digest.split(),
        "one image, as a resized or re-encoded copy,": lambda case: case.copy_groups,
    }
    if config.unit != "subject":
        return ties
    # `subjects` may merge labels by their PatientID, which has its own message.
    labels = {case.name: (config.subject != "image" and case.subject) or subjects[case.name] for case in cases}
    keys = {label: compute_subject_key(label, config) for label in set(labels.values())}
    ties["subject {subject}"] = lambda case: [keys[labels[case.name]]]
    if config.subject != "labels":
        ties["one Roboflow source image"] = lambda case: [find_roboflow_source(case.file)]
    if config.subject == "auto":
        name_keys = {file: compute_subject_key(subject, config) for file, subject in named.subjects.items()}
        ties["one subject, by the file names (split.subject=image overlooks it),"] = lambda c: [name_keys.get(c.file)]
        real = real_patients((case.patient, labels[case.name]) for case in cases)
        ties["one PatientID (split.subject=labels overlooks it)"] = lambda c: [c.patient] if c.patient in real else []
    return ties


def _groups(cases: Sequence[Case], ties: dict[str, Tie]) -> list[list[str]]:
    """Names of cases that are tied to each other, directly or through others."""
    leader = {case.name: case.name for case in cases}

    def find(name: str) -> str:
        while leader[name] != name:
            leader[name] = leader[leader[name]]
            name = leader[name]
        return name

    for tie in ties.values():
        first_with: dict[str, str] = {}
        for case in cases:
            for value in filter(None, tie(case)):
                leader[find(case.name)] = find(first_with.setdefault(value, case.name))
    groups = defaultdict(list)
    for case in cases:
        groups[find(case.name)].append(case.name)
    return list(groups.values())


def _straddling(cases: Sequence[Case], tie: Tie, side: Callable[[Case], str]) -> list[dict[str, Case]]:
    """For each value that is on several sides, one case from each side."""
    sides: dict[str, dict[str, Case]] = defaultdict(dict)
    for case in cases:
        for value in filter(None, tie(case)):
            sides[value].setdefault(side(case), case)
    return [examples for examples in sides.values() if len(examples) > 1]


def _check_given(cases: Sequence[Case], given: dict[str, Role], ties: dict[str, Tie], subjects: dict[str, str]) -> None:
    """Cases without a split count as training cases, unless others are marked so and these were forgotten."""
    problems: dict[str, str] = {}
    unmarked = [case.name for case in cases if case.name not in given]
    if unmarked and "train" in given.values():
        problems[""] = f"these cases have no split: {some(unmarked)}"
    for what, tie in ties.items():
        for examples in _straddling(cases, tie, lambda case: given.get(case.name, "train")):
            where = " and ".join(f"{role} ({case.name})" for role, case in examples.items())
            subject = subjects[next(iter(examples.values())).name]
            problems.setdefault(where, f"{what.format(subject=subject)} is in both {where}")
    refuse("The given split cannot be used. Correct it, or let split.given=false draw one", [*problems.values()], None)


def _given_fold(groups: list[list[str]], given: dict[str, Role], fold: int) -> dict[str, int]:
    if fold != 0:
        raise UserError(
            f"fold={fold}, but the data names its own validation cases, so there is only fold 0. "
            "Mark them as train to cross-validate."
        )
    folds = {name: 0 for name, role in given.items() if role == "val"}
    if all(group[0] in folds for group in groups):
        raise UserError("The given split has no training cases.")
    return folds


def _drawn_folds(
    groups: list[list[str]], config: SplitConfig, fold: int, notes: list[str], copies: Sequence[str]
) -> dict[str, int]:
    """Return each case's fold. A small data set gets one fold for each of its `groups`, and an entry in `notes`."""
    # Tables count the folds of a pooled run from the config, and those of other runs from the split.
    if _MIN_REDUCED_FOLDS <= len(groups) < config.folds <= _MAX_DEFAULT_FOLDS and not config.is_pooled:
        summary = (
            f"There are {len(groups)} folds, not split.folds={config.folds}: one for each subject outside the test set"
        )
        if fold >= len(groups):
            raise UserError(f"{summary}. So there is no fold={fold}; they are numbered from 0.")
        notes.append(f"{summary}.")
    elif len(groups) < config.folds:
        cure = f"Give split.folds={len(groups)} or fewer." if len(groups) > 1 else "More subjects are needed."
        if copies:
            cure += f" Subjects that have copies of one image count as one: {some(dict.fromkeys(copies), 3)}."
        raise UserError(
            f"{config.folds} folds need as many subjects outside the test set, and there are {len(groups)}. "
            f"{cure} Where different people share a PatientID, give a subject column and split.subject=labels."
        )
    return {name: index % config.folds for index, group in enumerate(groups) for name in group}
