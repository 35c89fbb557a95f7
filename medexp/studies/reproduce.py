"""Reproduce studies: select the requested cells, train their missing runs, and publish the tables."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from medexp.config.composition import compose_launcher
from medexp.console import log
from medexp.errors import UserError, some
from medexp.launchers.jobs import Job, make_unknown_metric_error
from medexp.launchers.launch import launch_jobs, validate_jobs
from medexp.launchers.options import LauncherOptions, parse_launcher_options
from medexp.launchers.status import JobStatus, describe_unfinished_runs, get_job_statuses, make_unfinished_error
from medexp.runs.folder import RunFolder
from medexp.runs.store import Store
from medexp.runs.tracker import Tracker
from medexp.studies.grid import select_cells
from medexp.studies.metric_validation import is_misspelt, load_shipped_metric_keys, validate_metric_keys
from medexp.studies.planning import OpenedStudies, PlannedStudy
from medexp.studies.publishing import PublishCallback, publish_study, raise_publish_errors
from medexp.studies.status import get_run_states
from medexp.studies.versions import RecipeVersion, RunCost, VersionCandidates, estimate_run_cost, find_recipe_versions

StalePolicy = Literal["reject", "keep", "retrain"]
"""What to do with finished runs of another code digest: the default, `--keep-stale` and `--retrain-stale`."""


@dataclass(frozen=True)
class RequestedRecipe:
    """A recipe of one study, with the tables and metrics that the selected cells require of it."""

    study: PlannedStudy
    versions: VersionCandidates
    table_names: set[str] = field(default_factory=set)
    required_metrics: set[str] = field(default_factory=set)
    optional_metrics: set[str] = field(default_factory=set)

    def select_version(self, stale_policy: StalePolicy) -> RecipeVersion:
        """Return the runs to use under `stale_policy`.

        A cell never mixes code digests, and earlier code cannot train missing runs, so only complete ones are kept.
        """
        is_kept = stale_policy == "keep" and self.versions.reported.is_complete
        return self.versions.reported if is_kept else self.versions.current


@dataclass(frozen=True)
class ReproductionPlan:
    opened: OpenedStudies
    recipes: list[RequestedRecipe]
    jobs: list[Job]
    """The unfinished runs of `recipes`, in training order."""
    launcher_options: LauncherOptions
    stale_policy: StalePolicy

    @property
    def studies(self) -> list[PlannedStudy]:
        """The studies that have a selected cell."""
        return [study for study in self.opened.studies if any(recipe.study is study for recipe in self.recipes)]

    @property
    def runs(self) -> list[RunFolder]:
        """The runs of the selected cells, finished or not."""
        return [run for recipe in self.recipes for _, run in recipe.select_version(self.stale_policy).runs]

    def get_table_names(self, study: PlannedStudy) -> set[str]:
        return {name for recipe in self.recipes if recipe.study is study for name in recipe.table_names}


@dataclass(frozen=True)
class RecipeEstimate:
    """The remaining work for one recipe, as `--dry-run` reports it."""

    version: RecipeVersion
    """The runs under the current code."""
    states: dict[RunFolder, str]
    pending_count: int
    cost_per_run: RunCost | None
    """None if nothing is pending, or if no run of the recipe has finished."""


@dataclass(frozen=True)
class ReproductionResult:
    plan: ReproductionPlan
    statuses: dict[RunFolder, JobStatus]
    """The status of each of the plan's jobs."""
    is_detached: bool
    """Runs are still training in the background, so no table was written."""
    publish_errors: list[str]

    def raise_if_failed(self) -> None:
        """Raise `Unfinished` if a run did not finish, or else `UserError` if publishing reported errors."""
        if not self.is_detached and not all(status.is_finished for status in self.statuses.values()):
            labels = {job.run: job.label for job in self.plan.jobs}
            for message in [*describe_unfinished_runs(labels, self.statuses), *self.publish_errors]:
                log.warning(message)
            raise make_unfinished_error(self.statuses)
        raise_publish_errors(self.publish_errors)


def plan_reproduction(
    opened: OpenedStudies, only: Sequence[str] = (), stale_policy: StalePolicy = "reject", detach: bool = False
) -> ReproductionPlan:
    """Determine the runs that the `opened` studies lack. `only` names tables, rows or columns; empty means all."""
    launcher_overrides = list(opened.request.launcher_overrides)
    if detach:
        launcher_overrides.append("hydra.launcher.detach=true")
    options = parse_launcher_options(compose_launcher(launcher_overrides, opened.request.config_dir))
    versions_by_study = {
        study.plan.name: find_recipe_versions(study.plan, opened.output_dir) for study in opened.studies
    }
    recipes = _select_recipes(opened, versions_by_study, only)
    plan = ReproductionPlan(opened, recipes, _create_jobs(recipes, opened, stale_policy), options, stale_policy)
    for study in plan.studies:  # `validate_job` checks the metrics of the recipes that have no finished run
        current_versions = {key: recipe.current for key, recipe in versions_by_study[study.plan.name].items()}
        validate_metric_keys(study.plan, current_versions, plan.get_table_names(study))
    _validate_optional_metrics(recipes, plan.jobs)
    return plan


def estimate_remaining_work(plan: ReproductionPlan) -> list[RecipeEstimate]:
    """Return an estimate for each recipe of `plan`, based on the finished runs of that recipe."""
    statuses = get_job_statuses(run for recipe in plan.recipes for _, run in recipe.versions.current.runs)
    pending_runs, estimates = {job.run for job in plan.jobs}, []
    for recipe in plan.recipes:
        pending_count = sum(run in pending_runs for _, run in recipe.versions.current.runs)
        cost_per_run = estimate_run_cost(recipe.versions) if pending_count else None
        states = get_run_states(recipe.versions, statuses)
        estimates.append(RecipeEstimate(recipe.versions.current, states, pending_count, cost_per_run))
    return estimates


def validate_reproduction(plan: ReproductionPlan) -> None:
    """Check `plan` as `run_reproduction` would, and train nothing. Stale runs cause a warning instead of an error."""
    if message := _check_stale_runs(plan):
        log.warning(message)
    validate_jobs(plan.jobs, len(plan.runs), plan.launcher_options)


def run_reproduction(plan: ReproductionPlan, on_publish: PublishCallback | None = None) -> ReproductionResult:
    """Train the jobs of `plan` and publish its studies, calling `on_publish` for each. Failed runs do not raise."""
    if message := _check_stale_runs(plan):
        raise UserError(message)
    output_dir, are_plans_saved = plan.opened.output_dir, False

    def save_plans() -> None:
        nonlocal are_plans_saved
        for study in plan.studies:
            study.plan.save(output_dir)
        are_plans_saved = True

    with Tracker(Store(plan.opened.request.settings)) as tracker:
        launch_jobs(plan.jobs, len(plan.runs), plan.launcher_options, tracker, on_validated=save_plans)
        statuses = get_job_statuses(job.run for job in plan.jobs)
        if plan.launcher_options.detach and any(status.is_active for status in statuses.values()):
            log.info("`medexp status` shows their progress. Run the same command later to write the tables.")
            return ReproductionResult(plan, statuses, is_detached=True, publish_errors=[])
        publish_errors = []
        for study in plan.studies:
            # During training, another command may have saved the plan of an edited study file.
            study_plan = (study.plan.load_stored_plan(output_dir) if are_plans_saved else None) or study.plan
            publish_errors += publish_study(study_plan, output_dir, tracker, plan.get_table_names(study), on_publish)
    return ReproductionResult(plan, statuses, is_detached=False, publish_errors=publish_errors)


def _select_recipes(
    opened: OpenedStudies, versions_by_study: dict[str, dict[str, VersionCandidates]], only: Sequence[str]
) -> list[RequestedRecipe]:
    cells = [(study, table, cell) for study in opened.studies for table in study.plan.tables for cell in table.cells]
    selected_cells = select_cells([(table.name, cell.row, cell.column) for _, table, cell in cells], only)
    recipes: dict[tuple[str, str], RequestedRecipe] = {}
    for study, table, cell in cells:
        if (table.name, cell.row, cell.column) in selected_cells:
            recipe_versions = versions_by_study[study.plan.name][cell.recipe]
            recipe = recipes.setdefault((study.plan.name, cell.recipe), RequestedRecipe(study, recipe_versions))
            recipe.table_names.add(table.name)
            (recipe.optional_metrics if table.optional else recipe.required_metrics).add(cell.metric.key)
    return list(recipes.values())


def _create_jobs(recipes: Sequence[RequestedRecipe], opened: OpenedStudies, stale_policy: StalePolicy) -> list[Job]:
    """Return a job for each unfinished run of `recipes`, round-robin, so that a partial table covers every recipe."""
    jobs_by_repeat_index = defaultdict(list)
    for requested in recipes:
        if requested.select_version(stale_policy).is_stale:
            continue
        recipe = requested.versions.current.recipe
        for index, planned_run in enumerate(recipe.repeats):
            if not (run := planned_run.get_directory(opened.output_dir)).finished:
                config = requested.study.configs[planned_run.run].recorded()
                job = Job(run, recipe.get_run_label(planned_run), config, sorted(requested.required_metrics))
                jobs_by_repeat_index[index].append(job)
    return [job for index in sorted(jobs_by_repeat_index) for job in jobs_by_repeat_index[index]]


def _validate_optional_metrics(recipes: Sequence[RequestedRecipe], jobs: Sequence[Job]) -> None:
    """Reject a misspelt metric of an optional table before training, if the tasks of `jobs` can list their metrics."""
    keys = {key for recipe in recipes for key in recipe.optional_metrics}
    if not keys or not (keys := keys - load_shipped_metric_keys()):
        return
    jobs_by_run, available_keys = {job.run: job for job in jobs}, set[str]()
    for recipe in (recipe for recipe in recipes if recipe.optional_metrics & keys):
        if finished_runs := recipe.versions.reported.finished_runs:
            available_keys |= finished_runs[0][1].metrics().keys()
        if job := jobs_by_run.get(recipe.versions.current.runs[0][1]):
            run_plan = job.build_plan()
            if (names := run_plan.task.metric_names(run_plan.dataset.cases)) is None:
                return
            available_keys |= {f"test/{name}" for name in (*names, "cases", "subjects")}
            if (training_names := run_plan.task.list_training_metrics(run_plan.dataset.cases)) is None:
                keys = {key for key in keys if not key.startswith("train/")}
            available_keys |= {f"train/{name}" for name in training_names or ()}
    for key in sorted(keys):
        if is_misspelt(key, available_keys):
            raise make_unknown_metric_error(key, sorted(available_keys))


def _check_stale_runs(plan: ReproductionPlan) -> str | None:
    """Return an error message if `plan` rejects stale runs and has some. Logs the recipes that cannot be kept."""
    stale_versions = [recipe.versions for recipe in plan.recipes if recipe.versions.stale_only_runs]
    if plan.stale_policy == "keep":
        if labels := [stale.current.recipe.label for stale in stale_versions if not stale.reported.is_complete]:
            log.info(
                f"A cell never mixes code versions, so these incomplete stale cells are retrained: {some(labels)}."
            )
    elif plan.stale_policy == "reject" and stale_versions:
        labels = [stale.current.recipe.label for stale in stale_versions]
        return (
            f"{sum(len(stale.stale_only_runs) for stale in stale_versions)} finished run(s) are stale: the code that "
            f"computes them has changed ({some(labels, 3, '; ')}). Pass --retrain-stale to train them again, or "
            "--keep-stale to use them, marked as stale. Neither deletes a run."
        )
    return None
