"""Map many configs to their run directories, reading each data set once and drawing each split once."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from medexp.config.migration import convert_to_hashed_form
from medexp.config.schema import RunConfig
from medexp.config.targets import targets_in
from medexp.data.cases import Dataset
from medexp.errors import UserError, some
from medexp.files import digest
from medexp.runs.folder import RunFolder
from medexp.runs.planning import checked_split, fold_faults, identity_of, read_data, run_code_digest, usable_split
from medexp.runs.provenance import Data
from medexp.task import Task


class Source(BaseModel):
    """A summary of one data set under one split config. `plan.json` stores it, so the field names are fixed."""

    key: str
    """A hash of the `task`, `dataset` and `split` configs, without `dataset.root` and `dataset.images`."""
    root: Path | None
    data: Data
    folds: list[int]
    """The valid values of `fold`."""
    given: bool
    """Whether the data set defines its own test or validation cases."""
    classes: list[str]
    """The class names, if each case has one class."""
    faults: dict[int, str] = {}
    """The error message for each fold that cannot be trained."""


class RunPlanner:
    """Computes run directories from configs, and caches the data sets, splits and code digests that this needs.

    If a `dataset.root` no longer exists, the first match among `stored_sources` replaces the data.
    """

    def __init__(self, stored_sources: Iterable[Source] = ()) -> None:
        self.sources: dict[str, Source] = {}
        self.sources_by_missing_root: dict[Path, Source] = {}
        self._stored_sources = stored_sources
        self._datasets: dict[str, tuple[Dataset[Any], Data]] = {}
        self._errors: dict[str, UserError] = {}
        self._code_digests: dict[frozenset[str], str] = {}

    def get_run(self, config: RunConfig, source: Source) -> RunFolder:
        """Return the run directory for `config` on the data of `source`."""
        if config.fold not in source.folds:
            raise UserError(f"fold={config.fold}, but the split has only fold(s) {some(source.folds, 20)}.")
        if config.fold in source.faults:
            raise UserError(source.faults[config.fold])
        identity_config = config.decisive()
        targets = frozenset(targets_in(identity_config))
        if targets not in self._code_digests:
            self._code_digests[targets] = run_code_digest(config)
        identity = identity_of(identity_config, source.data)
        return RunFolder.of(config.output_dir, config.name, identity, self._code_digests[targets])

    def get_source(self, task: Task[Any, Any]) -> Source:
        """Return the summary of the data and the split of `task`. Errors are cached like results."""
        config: RunConfig = task.config
        data_config = config.model_dump(mode="json", include={"task", "dataset", "split"})
        cache_key = digest(data_config)
        if cache_key in self._errors:
            raise self._errors[cache_key]
        if cache_key not in self.sources:
            dataset_key = digest([data_config["task"], data_config["dataset"], config.split.unit, config.split.given])
            without_paths = data_config | {"dataset": data_config["dataset"] | {"root": None, "images": None}}
            source_key = digest(convert_to_hashed_form(without_paths))
            try:
                stored_source = self._find_stored_source(source_key, config.dataset.root)
                self.sources[cache_key] = stored_source or self._read_source(task, source_key, dataset_key)
            except UserError as error:
                self._errors[cache_key] = error
                raise
        return self.sources[cache_key]

    def _read_source(self, task: Task[Any, Any], source_key: str, dataset_key: str) -> Source:
        config: RunConfig = task.config
        if dataset_key not in self._datasets:
            self._datasets[dataset_key] = read_data(task)
        dataset, data = self._datasets[dataset_key]
        split = checked_split(task, dataset, 0)[0]
        if split is None or dataset.problems or config.split.is_pooled:
            split = usable_split(task, dataset, 0)
        return Source(
            key=source_key,
            root=config.dataset.root,
            data=data,
            folds=[0] if config.split.is_pooled else split.folds,
            given=config.split.given and any(case.given_split for case in dataset.cases),
            classes=sorted({case.stratum for case in dataset.cases if case.stratum}),
            faults=fold_faults(task, dataset, split),
        )

    def _find_stored_source(self, source_key: str, root: Path | None) -> Source | None:
        """Return the stored source for a `root` that does not exist.

        The outputs may have been copied from another machine. So if no stored root equals `root`, a single one that
        ends with the path of `root` relative to the working directory matches too.
        """
        if root is None or root.is_dir():
            return None
        suffix = root.relative_to(Path.cwd()).parts if root.is_relative_to(Path.cwd()) else root.parts
        candidates = [
            source
            for source in self._stored_sources
            if source.key == source_key and source.root and not source.root.exists()
        ]
        matches = [source for source in candidates if source.root == root] or [
            source for source in candidates if source.root and source.root.parts[-len(suffix) :] == suffix
        ]
        if len({source.root for source in matches}) != 1:
            return None
        self.sources_by_missing_root[root] = matches[0]
        return matches[0]
