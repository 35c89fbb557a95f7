"""Build the plan for a study file and a command line. Every cell is composed and its data read; nothing is trained."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from medexp.config.groups import CONFIG_DIR
from medexp.config.schema import RunConfig
from medexp.console import log
from medexp.errors import UserError, refuse_by_cause, some
from medexp.files import digest
from medexp.launchers.planner import RunPlanner, Source
from medexp.runs.planning import computing, plan_run
from medexp.runs.provenance import Data
from medexp.studies.config_cache import CachedConfigComposer
from medexp.studies.grid import GridCell, ProtocolResolver
from medexp.studies.loading import StudyRequest, find_study_files, load_study
from medexp.studies.plan import CellPlan, PlannedRun, RecipePlan, StudyPlan, TablePlan, iterate_stored_plans
from medexp.studies.schema import CLASS_PLACEHOLDER, get_override_key
from medexp.studies.split_layout import SplitLayout
from medexp.task import Task, load_task


@dataclass(frozen=True)
class PlannedStudy:
    plan: StudyPlan
    configs: dict[str, RunConfig]
    """By run name."""
    sources_by_missing_root: dict[Path, Source]
    """For each data directory that does not exist, its description in a stored plan."""


@dataclass(frozen=True)
class OpenedStudies:
    request: StudyRequest
    studies: list[PlannedStudy]

    @property
    def output_dir(self) -> Path:
        return self.request.settings.output_dir


def open_studies(
    reference: str, overrides: Sequence[str], config_dir: Path | None, to_train: bool = False
) -> OpenedStudies:
    """Plan the studies that `reference` names, or load the stored plan if it is a study's output directory.

    With `to_train`, a study file and its data are required.
    """
    request = StudyRequest.from_overrides(overrides, config_dir)
    if (Path(reference).expanduser() / "plan.json").exists():
        if to_train:
            raise UserError(f"{reference} is a study's output directory. To train, specify the study's name or file.")
        return _open_study_directory(reference, request)
    requests = _assign_requests(find_study_files(reference, config_dir), request)
    studies = [plan_study(path, study_request) for path, study_request in requests.items()]
    for root, source in (item for study in studies for item in study.sources_by_missing_root.items()):
        if to_train:
            raise UserError(f"dataset.root: {root} is not a folder. `medexp table` works without the data.")
        log.warning(f"{root} does not exist. Using the runs that were last planned on {source.root}.")
    return OpenedStudies(request, studies)


def plan_study(path: Path, request: StudyRequest) -> PlannedStudy:
    study = _StudyPlanner(path, request).plan_cells()
    stored_plan = study.plan.load_stored_plan(request.settings.output_dir)
    if (
        stored_plan
        and stored_plan.file.exists()
        and stored_plan.file.read_bytes() != path.read_bytes()
        and CONFIG_DIR not in path.parents
    ):
        raise UserError(f"{path} would overwrite the tables of {stored_plan.file}. Give one of them another name.")
    return study


def describe_other_variants(plan: StudyPlan, output_dir: Path) -> str:
    """Return a hint that lists the other variants of `plan` in `output_dir`, or an empty string."""
    stored_plans = iterate_stored_plans(output_dir, plan.name)
    directories = [other.get_directory(output_dir) for other in stored_plans if other.variant != plan.variant]
    return (
        f" For other data or settings, specify one of these as the study: {some(directories)}." if directories else ""
    )


def _open_study_directory(reference: str, request: StudyRequest) -> OpenedStudies:
    directory, protocol = Path(reference).expanduser().resolve(), request.protocol
    if request.dataset_overrides or protocol.overrides or protocol.folds or protocol.seeds:
        raise UserError(f"The stored plan in {reference} accepts no overrides. Specify the study's name or file.")
    plan = StudyPlan.load(directory).model_copy(update={"name": directory.parent.name, "variant": directory.name})
    output_dir = directory.parents[2]
    if plan.get_directory(output_dir) != directory:
        raise UserError(f"{reference} must be in the studies/ directory of the output directory that has its runs.")
    if request.config_dir:
        plan.import_path.append(request.config_dir)
    settings = request.settings.model_copy(update={"output_dir": output_dir})
    return OpenedStudies(replace(request, settings=settings), [PlannedStudy(plan, {}, {})])


def _assign_requests(paths: Sequence[Path], request: StudyRequest) -> dict[Path, StudyRequest]:
    """Return the request for each study in `paths`. If `request` names data sets, other studies are omitted."""
    if len(paths) <= 1 or not request.dataset_overrides:
        return dict.fromkeys(paths, request)
    names_by_path = {path: load_study(path).data.keys() & request.dataset_overrides.keys() for path in paths}
    for name in request.dataset_overrides.keys() - set().union(*names_by_path.values()):
        raise UserError(f"No study has a data set {name}.")
    return {
        path: replace(request, dataset_overrides={name: request.dataset_overrides[name] for name in names})
        for path, names in names_by_path.items()
        if names
    }


class _StoredSources:
    """The sources in a study's stored plans. They are loaded lazily, because only missing data needs them."""

    def __init__(self, output_dir: Path, study_name: str) -> None:
        self._output_dir, self._study_name = output_dir, study_name

    @cached_property
    def _sources(self) -> list[Source]:
        return [source for plan in iterate_stored_plans(self._output_dir, self._study_name) for source in plan.sources]

    def __iter__(self) -> Iterator[Source]:
        return iter(self._sources)


class _StudyPlanner:
    def __init__(self, path: Path, request: StudyRequest) -> None:
        self.name, self.file, self.study, self.request = path.stem, path.resolve(), load_study(path), request
        self.composer = CachedConfigComposer(request.settings, request.config_dir, self.file)
        self.resolver = ProtocolResolver(self.study, path, request, self.composer)
        self.run_planner = RunPlanner(_StoredSources(request.settings.output_dir, self.name))
        self.recipes: dict[str, RecipePlan] = {}
        self.configs: dict[str, RunConfig] = {}
        self._named_datasets: list[tuple[str, Data]] = []
        self._layouts_by_table: dict[str, list[SplitLayout]] = defaultdict(list)
        self._pooled_fold_counts: dict[tuple[str, Path | None], int] = {}
        self._scores_validation = any(
            metric.key.startswith("val/") for cell in self.resolver.cells for metric in cell.metrics.values()
        )

    def plan_cells(self) -> PlannedStudy:
        """Plan every cell. The errors of all invalid cells are raised together."""
        skipped_table_messages = self.resolver.drop_incompatible_tables()
        self.resolver.validate_command_overrides()
        labels_by_error, cells_by_table = defaultdict(list), defaultdict[str, list[CellPlan]](list)
        command_errors = tuple(f"Unknown key {key}." for key in map(get_override_key, self.request.protocol.overrides))
        for cell in self.resolver.cells:
            try:
                recipe_key, class_names = self._plan_recipe(cell)
            except UserError as error:
                if not cells_by_table and str(error).startswith(command_errors):  # fail fast on a misspelt key
                    raise
                labels_by_error[str(error)].append(cell.label)
                continue
            cells_by_table[cell.table] += self._expand_cell(cell, recipe_key, class_names)
        refuse_by_cause(labels_by_error)
        self.resolver.validate_group_options()
        self.composer.save_cache()
        for message in skipped_table_messages:
            log.info(message)
        return PlannedStudy(self._build_plan(cells_by_table), self.configs, self.run_planner.sources_by_missing_root)

    def _expand_cell(self, cell: GridCell, recipe_key: str, class_names: Sequence[str]) -> Iterator[CellPlan]:
        """Yield a `CellPlan` for each metric of `cell`, and for each of `class_names` if its row has `{class}`."""
        for class_name in class_names if CLASS_PLACEHOLDER in cell.row else [""]:
            row = cell.row.replace(CLASS_PLACEHOLDER, class_name)
            for heading, metric in cell.metrics.items():
                yield CellPlan(
                    row=row,
                    column=cell.column,
                    heading=heading,
                    metric=metric.model_copy(update={"key": metric.key.replace(CLASS_PLACEHOLDER, class_name)}),
                    recipe=recipe_key,
                    published=self.study.tables[cell.table].get_published_value(heading, row, cell.column),
                )

    def _plan_recipe(self, cell: GridCell) -> tuple[str, list[str]]:
        """Add the recipe of `cell` to `recipes`. Return its key, and the class names of its data."""
        protocol = self.resolver.resolve_protocol(cell)
        task = load_task(self.composer.compose_config(protocol.overrides))
        config, source = task.config, self.run_planner.get_source(task)
        self._named_datasets.append((cell.dataset_name, source.data))
        if CLASS_PLACEHOLDER in cell.row and not source.classes:
            raise UserError(
                f"{CLASS_PLACEHOLDER} in a row's label requires data in which each case has one class. "
                "List the rows explicitly."
            )
        layout = SplitLayout(config.split, source.folds, source.given, self._has_own_validation(task, source))
        folds = layout.select_folds(protocol, config.budget, self._scores_validation)
        self._layouts_by_table[cell.table].append(layout)
        runs = [
            self._plan_run(protocol.overrides, config, source, fold, seed)
            for fold, seed in product(folds, protocol.seeds)
        ]
        key = digest([planned_run.run.rpartition("-")[0] for planned_run in runs])[:12]
        if key not in self.recipes:
            splits = {self.configs[planned_run.run].split for planned_run in runs}
            is_redrawn = not layout.has_own_validation and len(splits) > 1
            self.recipes[key] = RecipePlan(
                label=cell.label.replace(CLASS_PLACEHOLDER, "each class"),
                overrides=protocol.overrides,
                experiment=config.name,
                budget=config.budget,
                data=source.data,
                split=layout.describe_split(protocol.folds, is_redrawn),
                resplit=is_redrawn,
                computing=computing(config),
                repeats=runs,
            )
        return key, source.classes

    def _has_own_validation(self, task: Task[Any, Any], source: Source) -> bool:
        """Return whether the data names its validation cases, so that the split has a single fold."""
        if not source.given or source.folds != [0]:
            return False
        if not task.config.split.is_pooled:
            return True
        # `source` counts the runs, and a pooled split has one however many folds it has.
        key = source.key, source.root
        is_data_missing = task.config.dataset.root in self.run_planner.sources_by_missing_root
        if key not in self._pooled_fold_counts and not is_data_missing:
            self._pooled_fold_counts[key] = len(plan_run(task).split.folds)
        return self._pooled_fold_counts.get(key) == 1

    def _plan_run(
        self, overrides: Sequence[str], base_config: RunConfig, base_source: Source, fold: int, seed: int
    ) -> PlannedRun:
        """Add the run for `fold` and `seed` to `configs`. `base_config` and `base_source` are for fold 0 and seed 0."""
        raw_config = self.composer.compose_config(overrides, fold, seed)
        if raw_config | {"fold": 0, "seed": 0} == self.composer.compose_config(overrides):
            config, source = base_config.model_copy(update={"fold": fold, "seed": seed}), base_source
        else:  # other keys interpolate the fold or the seed
            task = load_task(raw_config)
            config, source = task.config, self.run_planner.get_source(task)
            expected = base_source.data, base_config.budget, computing(base_config)
            if (source.data, config.budget, computing(config)) != expected:
                raise UserError("Its data, budget or code depends on the fold or seed. A cell never pools such runs.")
        name = self.run_planner.get_run(config, source).name
        self.configs[name] = config
        return PlannedRun(fold=fold, seed=seed, run=name)

    def _build_plan(self, cells_by_table: dict[str, list[CellPlan]]) -> StudyPlan:
        budgets = list(dict.fromkeys(recipe.budget for recipe in self.recipes.values()))
        tables = [
            TablePlan(
                name=name,
                title=table.title,
                note=table.note,
                overrides=[
                    override
                    for override in self.resolver.get_caption_overrides(name, budgets)
                    if not all(
                        get_override_key(override) in split.ignored_keys for split in self._layouts_by_table[name]
                    )
                ],
                baseline=table.baseline_row,
                optional=table.optional,
                columns=[label for label in table.columns if any(cell.column == label for cell in cells)],
                cells=cells,
            )
            for name, table in self.study.tables.items()
            if (cells := cells_by_table[name])
        ]
        return StudyPlan(
            name=self.name,
            variant=self._build_variant_name(budgets),
            title=self.study.title or self.name,
            source=self.study.source,
            file=self.file,
            import_path=[directory.resolve() for directory in filter(None, [Path.cwd(), self.request.config_dir])],
            tables=tables,
            recipes=self.recipes,
            sources=list(self.run_planner.sources.values()),
        )

    def _build_variant_name(self, budgets: Sequence[str]) -> str:
        """Return `DATA-BUDGETS[-HASH]`. The hash separates other overrides, and other data with the same name."""
        data_names = [re.sub(r"[^\w.-]+", "_", recipe.data.name)[:30].lstrip(".") for recipe in self.recipes.values()]
        parts = ["+".join(dict.fromkeys(data_names))[:70], "+".join(budgets)]
        fingerprints = {f"{name}:{data.fingerprint}" for name, data in self._named_datasets if not data.phantom}
        if hashed_items := [*sorted(fingerprints), *sorted(self.resolver.get_variant_overrides())]:
            parts.append(digest(hashed_items)[:6])
        return "-".join(parts)
