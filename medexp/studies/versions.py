"""Find each recipe's runs by code digest, and estimate the cost of the missing ones. A cell never mixes digests."""

import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from medexp.runs.disk import size_of
from medexp.runs.folder import RunFolder
from medexp.source import code_digest
from medexp.studies.plan import PlannedRun, RecipePlan, StudyPlan

_MAX_COST_SAMPLES = 5


@dataclass(frozen=True)
class RecipeVersion:
    """A recipe's runs under one code digest."""

    recipe: RecipePlan
    runs: list[tuple[PlannedRun, RunFolder]]
    finished_runs: list[tuple[PlannedRun, RunFolder]]
    is_stale: bool

    @property
    def is_complete(self) -> bool:
        return len(self.finished_runs) == len(self.runs)


@dataclass(frozen=True)
class VersionCandidates:
    """The two versions of a recipe from which a table can be computed."""

    current: RecipeVersion
    stale: RecipeVersion | None
    """The stale version with the most finished runs. Among equals, the most recent."""

    @property
    def reported(self) -> RecipeVersion:
        """The version that tables show: `current`, unless `stale` has more finished runs."""
        if self.stale and len(self.stale.finished_runs) > len(self.current.finished_runs):
            return self.stale
        return self.current

    @property
    def stale_only_runs(self) -> list[RunFolder]:
        """The stale runs that have not been retrained."""
        if not self.stale:
            return []
        retrained_stems = {run.stem for _, run in self.current.finished_runs}
        return [run for _, run in self.stale.finished_runs if run.stem not in retrained_stems]


@dataclass(frozen=True)
class RunCost:
    seconds: float
    size_bytes: float


def find_recipe_versions(plan: StudyPlan, output_dir: Path) -> dict[str, VersionCandidates]:
    """Return the versions in `output_dir` of each recipe of `plan`, by recipe key."""
    digests_by_stem = defaultdict(set)
    for run in map(RunFolder, (output_dir / "runs").glob("*-*")):
        digests_by_stem[run.stem].add(run.code)
    current_digests, versions = _compute_current_digests(plan), {}
    for key, recipe in plan.recipes.items():
        runs = [planned_run.get_directory(output_dir) for planned_run in recipe.repeats]
        current_digest = runs[0].under(current_digests[tuple(recipe.computing)]).code
        stale_digests = {digest for run in runs for digest in digests_by_stem[run.stem]} - {current_digest}
        stale_versions = [_load_version(recipe, runs, digest, is_stale=True) for digest in stale_digests]
        stale = max((version for version in stale_versions if version.finished_runs), key=_get_priority, default=None)
        versions[key] = VersionCandidates(_load_version(recipe, runs, current_digest, is_stale=False), stale)
    return versions


def estimate_run_cost(versions: VersionCandidates) -> RunCost | None:
    """Return the median cost of the finished runs in `versions`, stale or not, or `None` if there are none."""
    runs = [run for _, run in versions.reported.finished_runs[:_MAX_COST_SAMPLES]]
    if not runs:
        return None
    return RunCost(median(map(_get_duration_seconds, runs)), median(size_of([run.path]) for run in runs))


def _compute_current_digests(plan: StudyPlan) -> dict[tuple[str, ...], str]:
    """Return the code digest for each `computing` list in `plan`.

    The plan may be untrusted, so its `import_path` is in `sys.path` only for `code_digest`, which imports nothing.
    """
    original_path = list(sys.path)
    sys.path += map(str, plan.import_path)
    try:
        return {names: code_digest(names) for names in {tuple(recipe.computing) for recipe in plan.recipes.values()}}
    finally:
        sys.path[:] = original_path


def _load_version(recipe: RecipePlan, directories: Iterable[RunFolder], digest: str, is_stale: bool) -> RecipeVersion:
    runs = [(planned_run, run.under(digest)) for planned_run, run in zip(recipe.repeats, directories, strict=True)]
    return RecipeVersion(recipe, runs, [(planned_run, run) for planned_run, run in runs if run.finished], is_stale)


def _get_priority(version: RecipeVersion) -> tuple[int, float]:
    return len(version.finished_runs), max(run.metrics_file.stat().st_mtime for _, run in version.finished_runs)


def _get_duration_seconds(run: RunFolder) -> float:
    """Return the wall time of `run`, or its `train/seconds` if it was resumed or copying changed its timestamps."""
    provenance, training_seconds = run.provenance(), run.metrics().get("train/seconds")
    wall_seconds = run.metrics_file.stat().st_mtime - max([provenance.started, *provenance.resumed]).timestamp()
    if training_seconds and (provenance.resumed or not training_seconds <= wall_seconds < 2 * training_seconds + 60):
        return training_seconds
    return max(0, wall_seconds)
