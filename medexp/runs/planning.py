"""From a config to the run that it asks for: cases, split, identity and folder. Nothing is trained."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from medexp.config.migration import convert_to_hashed_form
from medexp.config.schema import RunConfig
from medexp.config.targets import build, targets_in
from medexp.data.cache import cached
from medexp.data.cases import Dataset
from medexp.data.copies import link_copies
from medexp.data.input_guard import record_inputs
from medexp.data.splits import Split, make_split
from medexp.errors import UserError, caught, collect, refuse
from medexp.files import digest
from medexp.runs.folder import RunFolder
from medexp.runs.provenance import Data
from medexp.source import code_digest
from medexp.task import Task


@dataclass(frozen=True)
class Plan:
    task: Task[Any, Any]
    dataset: Dataset[Any]
    split: Split
    data: Data
    identity: str
    code: str

    @property
    def run(self) -> RunFolder:
        return RunFolder.of(self.task.config.output_dir, self.task.config.name, self.identity, self.code)


def plan_run(task: Task[Any, Any]) -> Plan:
    config = task.config
    dataset, data = read_data(task)
    split = usable_split(task, dataset, config.fold)
    return Plan(task, dataset, split, data, identity_of(config.decisive(), data), run_code_digest(config))


def identity_of(decisive: dict[str, Any], data: Data) -> str:
    return digest([convert_to_hashed_form(decisive), data.fingerprint])


def run_code_digest(config: RunConfig) -> str:
    return code_digest(computing(config))


def computing(config: RunConfig) -> list[str]:
    """The names from which the code digest follows imports."""
    return sorted({make_split.__module__, link_copies.__module__, *targets_in(config.decisive())})


def read_data(task: Task[Any, Any], for_training: bool = True) -> tuple[Dataset[Any], Data]:
    """Read the cases in `dataset.root`, or the phantom's where there is no root.

    Unless `for_training` is false, training images with a copy in a given test or validation set are excluded.
    """
    config: RunConfig = task.config
    root = config.dataset.root
    for key, folder in (("root", root), ("images", config.dataset.images)):
        if folder is not None and not folder.is_dir():
            raise UserError(f"dataset.{key}: {folder} is not a folder.")
    if root is None and config.dataset.images is not None:
        raise UserError("dataset.images needs dataset.root: the folder that holds the labels.")
    directory = root or phantom_folder(config)
    with record_inputs() as input_stamps:
        dataset = task.read(directory)
    dataset.notes += dataset.duplicates()
    dataset = link_copies(dataset, config.split, config.cache_dir, for_training)
    dataset.input_stamps = frozenset(input_stamps)
    if not dataset.cases and not dataset.problems:
        dataset.problems.append("there are no labelled cases")
    return dataset, Data(name=root.name if root else "phantom", phantom=not root, fingerprint=dataset.fingerprint())


def usable_split(task: Task[Any, Any], dataset: Dataset[Any], fold: int) -> Split:
    split, problems = checked_split(task, dataset, fold)
    refuse(f"The data in {task.config.dataset.root or 'the phantom'} cannot be used", problems)
    assert split is not None
    return split


def checked_split(task: Task[Any, Any], dataset: Dataset[Any], fold: int) -> tuple[Split | None, list[str]]:
    """The split, where there can be one, and all problems of the data and the split."""
    split, problems = None, list[str]()
    # Where most cases could not be read, a count of the others would only mislead. A given split can be checked.
    if len(dataset.cases) > len(dataset.problems) or any(case.given_split for case in dataset.cases):
        with collect(problems, "Of the cases that could be read" * bool(dataset.problems)):
            split = make_split(dataset.cases, task.config.split, fold)
            task.check(dataset, split)
    return split, dataset.problems + problems


def fold_faults(task: Task[Any, Any], dataset: Dataset[Any], split: Split) -> dict[int, str]:
    """Why some of the split's folds cannot be trained, such as a class that only their validation cases have."""
    folds = [] if task.config.split.is_pooled else split.folds
    found = {fold: caught(partial(task.check, dataset), split.validating(fold)) for fold in folds}
    return {fold: f"In fold {fold}: {error}" for fold, error in found.items() if error}


def phantom_folder(config: RunConfig) -> Path:
    spec = config.dataset.phantom
    if spec is None:
        raise UserError("This data set has no phantom. Give dataset.root=DIR, the folder of your own data.")
    key = [spec, code_digest(targets_in(spec))]
    return cached(config.cache_dir, "phantoms", key, lambda folder: build(spec, folder=folder))
