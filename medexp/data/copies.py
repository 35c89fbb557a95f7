"""Cases whose images are resized or re-encoded copies of each other, and keeping them on one side of a split."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, product
from pathlib import Path

from medexp.config.schema import SplitConfig
from medexp.data.cases import Case, CaseT, Dataset
from medexp.data.signatures import find_copy_pairs
from medexp.errors import some
from medexp.files import digest, read_sealed, write_sealed
from medexp.source import compute_text_digest

_ROLE_ORDER = {None: 0, "train": 0, "val": 1, "test": 2}


def link_copies(dataset: Dataset[CaseT], config: SplitConfig, cache_dir: Path, for_training: bool) -> Dataset[CaseT]:
    """Return `dataset` with `Case.copy_groups` set, so that a split keeps an image and its copies together.

    `for_training` on a given split without subjects, the copy on the training side of a pair is excluded instead. Where
    subjects are known, such a pair shows that their identifiers are wrong, and the split rejects it.
    """
    by_signature: dict[str, dict[str, CaseT]] = defaultdict(dict)
    for case in dataset.cases:
        for signature in filter(None, case.signatures):
            by_signature[signature].setdefault(case.file, case)
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    excluded_files, descriptions = set(), []
    for pair in _find_case_pairs(by_signature, cache_dir):
        (_, first), (_, second) = pair = sorted(pair, key=lambda item: _ROLE_ORDER[item[1].given_split])
        if not _needs_link(first, second, config):
            continue
        is_across_split = (
            for_training and config.given and _ROLE_ORDER[first.given_split] < _ROLE_ORDER[second.given_split]
        )
        if is_across_split and not any(case.subject or case.patient for case in (first, second)):
            excluded_files.add(first.file)
        else:
            descriptions.append(f"{first.name} = {second.name}")
            for signature, case in pair:
                groups[signature, case.file].append(descriptions[-1])

    cases = [
        replace(case, copy_groups=tuple(group for key in case.signatures for group in groups.get((key, case.file), ())))
        for case in dataset.cases
        if case.file not in excluded_files
    ]
    notes = list(dataset.notes)
    if descriptions:
        examples = some(dict.fromkeys(descriptions))
        notes.append(
            f"Some images are resized or re-encoded copies. They stay on one side, but each counts: {examples}."
        )
    if excluded_files:
        notes.append(
            f"{len(excluded_files)} training or validation images are excluded, because a copy of each is held out by "
            f"the given split: {some(sorted(excluded_files))}."
        )
    return replace(dataset, cases=cases, notes=notes)


def _needs_link(first: Case, second: Case, config: SplitConfig) -> bool:
    """Return whether the two cases have neither identical pixels nor one subject, which the split handles itself."""
    is_same_subject = config.subject != "image" and first.subject is not None and first.subject == second.subject
    is_identical = not set(first.digest.split()).isdisjoint(second.digest.split())
    return not (first.file == second.file or is_same_subject or is_identical)


def _find_case_pairs(
    by_signature: dict[str, dict[str, CaseT]], cache_dir: Path
) -> Iterator[Sequence[tuple[str, CaseT]]]:
    """Yield pairs of (signature, case) whose signatures are equal or match."""
    members = [[(signature, case) for case in cases.values()] for signature, cases in by_signature.items()]
    for group in members:
        yield from combinations(group, 2)
    for first, second in _load_copy_pairs(list(by_signature), cache_dir):
        yield from product(members[first], members[second])


def _load_copy_pairs(signatures: list[str], cache_dir: Path) -> list[tuple[int, int]]:
    """Return `find_copy_pairs(signatures)`, cached because its cost is quadratic."""
    if len(signatures) < 2:
        return []
    path = cache_dir / "copies" / f"{digest([signatures, compute_text_digest(find_copy_pairs.__module__)])}.json.gz"
    if content := read_sealed(path):
        return [(first, second) for first, second in json.loads(content)]
    pairs = find_copy_pairs(signatures)
    write_sealed(path, json.dumps(pairs).encode())
    return pairs
