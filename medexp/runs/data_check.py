"""Check a data set and its split without training, and copy a phantom as an example of a data set's layout."""

import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from medexp.config.schema import RunConfig
from medexp.data.splits import Split
from medexp.errors import UserError
from medexp.files import write_text
from medexp.generated import regenerate_directory
from medexp.runs.planning import checked_split, fold_faults, phantom_folder, read_data
from medexp.runs.provenance import Data
from medexp.task import Task


@dataclass(frozen=True)
class SplitSize:
    case_count: int
    subject_count: int


@dataclass(frozen=True)
class DataCheckResult:
    directory: Path
    """Contains `problems.txt` and the contact sheets."""
    data: Data
    case_count: int
    """The number of cases that could be read."""
    class_counts: dict[str, int]
    split_sizes: dict[str, SplitSize]
    """By split name. Empty if the cases could not be split."""
    notes: list[str]
    problems: list[str]
    """The errors that would stop training."""


def check_data(task: Task[Any, Any]) -> DataCheckResult:
    """Read and split the data of `task` as training would, collect all problems, and draw the labels."""
    config: RunConfig = task.config
    dataset, data = read_data(task)
    split, problems = checked_split(task, dataset, config.fold)
    errors_by_fold = fold_faults(task, dataset, split) if split and not problems else {}
    directory = config.output_dir / "checks" / f"{config.name}-{data.fingerprint[:12]}"
    with regenerate_directory(directory) as temporary_directory:
        write_text(temporary_directory / "problems.txt", "".join(f"{problem}\n" for problem in problems))
        if dataset.cases:
            task.draw_labels(dataset.cases, temporary_directory, f"{config.name} | {data}")
    return DataCheckResult(
        directory=directory,
        data=data,
        case_count=len(dataset.cases),
        class_counts=dict(sorted(Counter(case.stratum for case in dataset.cases if case.stratum).items())),
        split_sizes=_measure_split(split, config.split.is_pooled) if split else {},
        notes=[*dataset.notes, *(split.notes if split else []), *errors_by_fold.values()],
        problems=problems,
    )


def _measure_split(split: Split, is_pooled: bool) -> dict[str, SplitSize]:
    """Return the size of each part of `split`. If `is_pooled`, empty parts are expected, and are omitted."""
    sizes = {}
    for split_name in ("train", "val", "test"):
        subjects = [assignment.subject for assignment in split.assignments.values() if assignment.split == split_name]
        if subjects or not is_pooled:
            sizes[split_name] = SplitSize(case_count=len(subjects), subject_count=len(set(subjects)))
    return sizes


def copy_phantom(config: RunConfig, output_directory: Path) -> None:
    """Write the files of the phantom of `config` to `output_directory`, which must be new or empty."""
    if output_directory.exists() and (output_directory.is_file() or any(output_directory.iterdir())):
        raise UserError(f"{output_directory} is not empty. Choose a new directory for --out.")
    shutil.copytree(phantom_folder(config), output_directory, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
