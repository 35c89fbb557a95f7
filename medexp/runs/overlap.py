"""The leak check of `evaluate`: which cases a finished run was trained or selected on."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd
from pydantic import TypeAdapter

from medexp.data.cases import Case
from medexp.data.identifiers import Ambiguities
from medexp.data.images import stem
from medexp.data.signatures import find_copy_pairs
from medexp.data.subject_names import find_person_in_name
from medexp.data.subjects import OWN_SUBJECT, spelling_of, tell_apart
from medexp.errors import UserError, reading_back, refuse
from medexp.files import write_json
from medexp.runs.folder import RunFolder
from medexp.task import load_task

_SIGNATURES = TypeAdapter(dict[str, str])


def write_signatures(run: RunFolder, cases: Sequence[Case]) -> None:
    """Store the image signatures of those `cases` that the run is trained or selected on."""
    write_json(run.signatures_file, _collect_signatures(cases, _select_used_rows(run.read_split())))


def reject_overlap(
    cases: Sequence[Case], subjects: dict[str, str], run: RunFolder, output_dir: Path, other_people: bool
) -> list[str]:
    """Raise `UserError` if `run` has seen an image, subject or PatientID of `cases`. Return notes on what is unknown.

    With `other_people`, equal subjects, PatientIDs and file names are coincidences, and only images are compared.
    """
    split = run.read_split()
    used = _select_used_rows(split)
    used_digests = set(" ".join(used["digest"]).split())
    named = used["subject"][~used["subject"].str.startswith(OWN_SUBJECT)]
    used_subjects = set() if other_people else set(map(spelling_of, named))
    has_patients = tell_apart(split["patient"].dropna()) and not other_people
    used_patients = set(used["patient"].dropna()) if has_patients else set()
    by_subject = used_subjects and all(case.subject for case in cases) and not set(named) & set(used["patient"])
    has_comparable_subjects = by_subject or (used_patients and all(case.patient for case in cases))
    # Without subjects, the file name is the only trace of a cropped or rotated copy.
    used_stems = set() if has_comparable_subjects or other_people else {stem(Path(name).name) for name in used["case"]}
    # An unrecognized column or the file name may still state a subject of the run.
    used_persons = set() if has_comparable_subjects or other_people else used_subjects | _spell_persons(used["case"])
    used_signatures = _load_signatures(run, used, output_dir)
    originals = _find_originals(cases, used_signatures or {})

    problems = []
    for case in cases:
        subject = subjects[case.name] if not subjects[case.name].startswith(OWN_SUBJECT) else case.subject
        if not used_digests.isdisjoint(case.digest.split()):
            problems.append(f"{case.name}: the same image")
        elif subject and spelling_of(subject) in used_subjects:
            problems.append(f"{case.name}: subject {subject}")
        elif case.patient in used_patients:
            problems.append(f"{case.name}: the same PatientID")
        elif case.name in originals:
            problems.append(f"{case.name}: a resized or re-encoded copy of {originals[case.name]}")
        elif stem(Path(case.name).name) in used_stems:
            problems.append(f"{case.name}: the same name, so perhaps a copy")
        elif used_persons and (source := _find_subject_source(case, used_persons)):
            problems.append(f"{case.name}: a subject of the run, by {source}")
    test_digests = set(split["digest"].drop(used.index))
    has_test_cases = any(case.given_split == "test" or case.digest in test_digests for case in cases)
    hint = " --only-test scores just the test cases." if has_test_cases else ""
    refuse(
        f"{run.name} was trained or selected on some of this data, so its score would be too good.{hint} "
        "Leave these out, or give --other-people if two sites merely number their subjects alike",
        problems,
    )
    notes = []
    if not has_comparable_subjects:
        notes.append("Subjects were not matched between the data sets, so only images were compared.")
    if used_signatures is None:
        notes.append(f"{run.name} has no image signatures and its data is gone, so resized copies were not ruled out.")
    return notes


def _spell_persons(names: Iterable[str]) -> set[str]:
    """Return `spelling_of` each person that the case `names` state."""
    return {spelling_of(person) for person in map(find_person_in_name, names) if person}


def _find_subject_source(case: Case, subject_keys: set[str]) -> str | None:
    """Describe the unused column or the part of the name by which `case` has one of `subject_keys`."""
    ambiguities = case.ambiguities or Ambiguities()
    identifiers = {f"column {column}": value for column, value in ambiguities.subject_candidates.items()}
    identifiers["its name"] = find_person_in_name(case.file) or ""
    return next((source for source, value in identifiers.items() if value and spelling_of(value) in subject_keys), None)


def _select_used_rows(split: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `split.csv` whose cases influence the stored model. In a pooled run, all folds do."""
    return split[(split["split"] != "test") | split["fold"].notna()]


def _collect_signatures(cases: Iterable[Case], used: pd.DataFrame) -> dict[str, str]:
    """Return the name of a case by signature, for the `cases` that are in the rows `used`."""
    names = set(used["case"])
    return {signature: case.name for case in cases if case.name in names for signature in case.signatures if signature}


def _load_signatures(run: RunFolder, used: pd.DataFrame, output_dir: Path) -> dict[str, str] | None:
    """Read the run's signatures. A run of format 1 has none, so they are computed if its data can still be read."""
    if run.signatures_file.exists():
        with reading_back(run.signatures_file):
            return _SIGNATURES.validate_json(run.signatures_file.read_bytes())
    task = load_task(run.config() | {"output_dir": output_dir})
    if task.config.dataset.root is None:
        return {}
    with suppress(UserError, OSError):
        digests = set(used["digest"])
        cases = [case for case in task.read(task.config.dataset.root).cases if case.digest in digests]
        if cases:
            return _collect_signatures(cases, used)
    return None


def _find_originals(cases: Sequence[Case], used_signatures: dict[str, str]) -> dict[str, str]:
    """Return, for each of `cases` that is a copy of a used case, the name of that case."""
    signatures = list(dict.fromkeys([*used_signatures, *(key for case in cases for key in case.signatures if key)]))
    originals = dict(used_signatures)
    for first, second in find_copy_pairs(signatures):
        if first < len(used_signatures):
            originals.setdefault(signatures[second], used_signatures[signatures[first]])
    return {case.name: originals[key] for case in cases for key in case.signatures if key in originals}
