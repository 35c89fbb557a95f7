"""The subject of each case: from the labels, else DICOM's PatientID, else the file names."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from medexp.config.schema import SplitConfig
from medexp.data.cases import Case
from medexp.data.identifiers import (
    find_roboflow_source,
    is_placeholder,
    is_rounded,
    normalize_identifier,
    pseudonymize,
    strip_roboflow_hashes,
)
from medexp.data.images import stem
from medexp.data.subject_names import group_names
from medexp.errors import UserError, some

OWN_SUBJECT = "image:"
"""Starts the subject of a case that is taken to be a subject of its own."""
_MAX_VISITS = 5
"""An identifier with more files or subjects than this may be a placeholder."""
_PLACEHOLDER_SHARE = 0.4
_PLACEHOLDER_PATIENT_IDS = (
    *("0", "0000", "000000", "00000000", "123456", "NA", "N/A", "NOID", "None", "Unknown", "UNKNOWN", "unknown"),
    *(spell(word) for word in ("anon", "anonymous", "anonymized") for spell in (str.lower, str.title, str.upper)),
)


def subjects_of(cases: Sequence[Case], config: SplitConfig) -> dict[str, str] | None:
    """Return each case's subject by case name, in one spelling for each person, or `None` if they are unknown.

    One source serves all cases: a patient who is `p7` in one row and a pseudonym in another would leak.
    """
    if config.subject == "image":
        return own_subjects(cases)
    if labels := _require_all_or_none("subject", {case.name: case.subject for case in cases}):
        _check_labels(cases, labels)
        subjects = _unify_spellings(labels, config)
        return _merge_by_patient(cases, subjects) if config.subject == "auto" else subjects
    patients = _require_all_or_none("PatientID", {case.name: case.patient for case in cases})
    if not tell_apart(patients.values()) and (named := group_names(frozenset(case.file for case in cases))).is_complete:
        return _unify_spellings({case.name: named.subjects[case.file] for case in cases}, config)
    return patients or None


def own_subjects(cases: Sequence[Case]) -> dict[str, str]:
    """Return a subject for each source file, which its frames and Roboflow's copies share, by case name."""
    subjects = {case.name: OWN_SUBJECT + (find_roboflow_source(case.file) or case.file) for case in cases}
    return _rename_to_first(subjects, {name: strip_roboflow_hashes(subject) for name, subject in subjects.items()})


def check_split_columns(cases: Sequence[Case], config: SplitConfig) -> None:
    """Raise `UserError` if a column of the manifest of `cases` appears to give a split, but cannot be read."""
    for case in cases:
        if config.given and case.ambiguities and case.ambiguities.split_problem:
            raise UserError(
                f"{case.ambiguities.split_problem}. Give the split in a column named split, as train, val or test, "
                "or ignore it with split.given=false."
            )


def check_ambiguities(cases: Sequence[Case], subjects: Mapping[str, str], config: SplitConfig) -> None:
    """Raise `UserError` if an unused column, or the case names, may join some `subjects`."""
    uses_subjects = config.subject != "image" and (config.unit == "subject" or config.test_by_subject)
    first_cases: dict[tuple[str | None, str], Case] = {}
    for case in cases:
        if (ambiguities := case.ambiguities) is None:
            continue
        candidates = dict[str | None, str](ambiguities.subject_candidates.items())
        if ambiguities.name_prefix and config.subject == "auto":
            candidates[None] = ambiguities.name_prefix
        for column, value in candidates.items():
            if uses_subjects and not is_placeholder(value):
                first = first_cases.setdefault((column, normalize_identifier(value)), case)
                if subjects[first.name] != subjects[case.name]:
                    raise UserError(_describe_candidate(column, first, case))


def _describe_candidate(column: str | None, first: Case, second: Case) -> str:
    if column is None:
        return (
            f"The names of {first.name} and {second.name} suggest one person. Add a subjects.csv with the columns "
            "image and subject, or give split.subject=image if each case is another person."
        )
    alternative = "Otherwise name the column that does" if first.subject else "If no column does, give none"
    return (
        f"Column {column} has one value for {first.name} and {second.name}, which would count as two subjects. "
        f"If it identifies the person, give 'dataset.subject_column=\"{column}\"'. "
        f"{alternative} as dataset.subject_column."
    )


def compute_subject_key(subject: str, config: SplitConfig) -> str:
    """Return a key that is equal for all spellings of `subject` within one data set."""
    if subject.startswith(OWN_SUBJECT):
        return subject.casefold()
    return normalize_identifier(subject, strip_qualifiers=config.subject != "labels")


def spelling_of(subject: str) -> str:
    """Return a key that is equal for all spellings of `subject`, in any data set.

    It is a pseudonym, because one data set may store a record number as a pseudonym and another as text.
    """
    return subject.casefold() if subject.startswith(OWN_SUBJECT) else pseudonymize(normalize_identifier(subject))


def tell_apart(patients: Iterable[str | None]) -> bool:
    """One PatientID for everybody is an anonymiser's filler."""
    return len(set(filter(None, patients))) > 1


def real_patients(patient_subjects: Iterable[tuple[str | None, str]]) -> set[str]:
    """Return the PatientIDs that may stand for one person, from pairs of a case's PatientID and subject.

    One that many subjects share is an anonymizer's placeholder if it has a usual value, or 40% of all subjects.
    """
    pairs = set(patient_subjects)
    subject_counts = Counter(patient for patient, _ in pairs if patient)
    frequent = {patient for patient, count in subject_counts.items() if count > _MAX_VISITS}
    placeholders = {patient for patient in frequent if subject_counts[patient] >= _PLACEHOLDER_SHARE * len(pairs)}
    if frequent - placeholders:
        placeholders |= frequent.intersection(map(pseudonymize, _PLACEHOLDER_PATIENT_IDS))
    return subject_counts.keys() - placeholders if tell_apart(subject_counts) else set()


def _require_all_or_none(source: str, values: Mapping[str, str | None]) -> dict[str, str]:
    known = {name: value for name, value in values.items() if value}
    if 0 < len(known) < len(values):
        raise UserError(
            f"Some cases have a {source} and these have none: {some(name for name in values if name not in known)}. "
            "Give every case a subject, or split.subject=image if each case is another person."
        )
    return known


def _check_labels(cases: Sequence[Case], labels: dict[str, str]) -> None:
    """Raise `UserError` for `labels` that do not identify one person, whose other images could then leak."""
    file_counts = Counter(label for label, _ in {(labels[case.name], case.file) for case in cases})
    if rounded := sorted(filter(is_rounded, file_counts)):
        raise UserError(
            f"A spreadsheet rounded these subjects, so that different people may share one: {some(rounded, 3)}. "
            "Restore the identifiers from their source, in a column that is formatted as text."
        )
    placeholders = set(filter(is_placeholder, file_counts))
    if all(re.fullmatch(r"[^\W\d_]{2,3}", label) for label in file_counts):
        placeholders.discard("NA")  # somebody's initials
    # Subjects may be numbered from 0, so only its frequency, or the length of the others, shows a numeric placeholder.
    for label in filter(re.compile(r"(0+|-1|999+)(\.0)?").fullmatch, file_counts):
        others = {other: count for other, count in file_counts.items() if other != label}
        is_frequent = file_counts[label] > max(_MAX_VISITS, 2 * max(others.values(), default=0))
        is_short = all(len(other.lstrip("0")) > len(label) + 2 for other in others)
        if len(others) > 1 and (is_frequent or (is_short and file_counts[label] > 1)):
            placeholders.add(label)
    if placeholders:
        names = [name for name, label in labels.items() if label in placeholders]
        raise UserError(
            f"These cases have a placeholder ({some(map(repr, sorted(placeholders)), 3)}) as their subject: "
            f"{some(names)}. Give each its subject, or a new identifier if the person has no other cases."
        )


def _unify_spellings(subjects: dict[str, str], config: SplitConfig) -> dict[str, str]:
    keys = {subject: compute_subject_key(subject, config) for subject in set(subjects.values())}
    return _rename_to_first(subjects, {name: keys[subject] for name, subject in subjects.items()})


def _merge_by_patient(cases: Sequence[Case], subjects: dict[str, str]) -> dict[str, str]:
    """Merge the `subjects` that share a PatientID, if they are case ids or, like nnU-Net's, repeat the file names."""

    def is_case_name(case: Case) -> bool:
        is_case_id = case.ambiguities is not None and case.ambiguities.is_case_id
        return is_case_id or stem(case.file).rpartition("/")[2].startswith(subjects[case.name])

    if not all(case.patient and is_case_name(case) for case in cases):
        return subjects
    real = real_patients((case.patient, subjects[case.name]) for case in cases)
    patients = {subjects[case.name]: case.patient for case in sorted(cases, key=lambda case: case.name)}
    keys = {name: patients[subject] if patients[subject] in real else subject for name, subject in subjects.items()}
    return _rename_to_first(subjects, keys)


def _rename_to_first(subjects: dict[str, str], keys: Mapping[str, str | None]) -> dict[str, str]:
    """Give cases with equal `keys` the first of their `subjects`, which is also the one that seeds a drawn split."""
    first: dict[str | None, str] = {}
    for name in sorted(subjects, key=subjects.__getitem__):
        first.setdefault(keys[name], subjects[name])
    return {name: first[keys[name]] for name in subjects}
