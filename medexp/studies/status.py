"""The progress of one study, or of everything in an output directory."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from medexp.launchers.status import JobRecord, JobStatus, get_job_statuses
from medexp.runs.folder import RunFolder, run_folders
from medexp.studies.plan import StudyPlan, iterate_stored_plans
from medexp.studies.versions import VersionCandidates, find_recipe_versions


@dataclass(frozen=True)
class StudyStatus:
    plan: StudyPlan
    counts_by_recipe: dict[str, Counter[str]]
    """The number of runs in each state, including `stale`."""
    statuses: dict[RunFolder, JobStatus]
    labels: dict[RunFolder, str]

    @property
    def total_counts(self) -> Counter[str]:
        return sum(self.counts_by_recipe.values(), Counter[str]())


@dataclass(frozen=True)
class OutputStatus:
    studies: list[StudyStatus]
    statuses: dict[RunFolder, JobStatus]
    """Every run that has started or is queued, whether or not it belongs to a study."""
    labels: dict[RunFolder, str]
    """The label of each unfinished run."""


def get_study_status(plan: StudyPlan, output_dir: Path) -> StudyStatus:
    """Return the status of the runs that `plan` has under the current code."""
    versions_by_recipe = find_recipe_versions(plan, output_dir)
    labels = {
        run: recipe_versions.current.recipe.get_run_label(planned_run)
        for recipe_versions in versions_by_recipe.values()
        for planned_run, run in recipe_versions.current.runs
    }
    statuses = get_job_statuses(labels)
    counts_by_recipe = {
        key: Counter(get_run_states(recipe_versions, statuses).values())
        for key, recipe_versions in versions_by_recipe.items()
    }
    return StudyStatus(plan, counts_by_recipe, statuses, labels)


def get_run_states(recipe_versions: VersionCandidates, statuses: Mapping[RunFolder, JobStatus]) -> dict[RunFolder, str]:
    """Return the state of each current run in `recipe_versions`. A missing run that other code finished is `stale`."""
    stale_stems = {run.stem for run in recipe_versions.stale_only_runs}
    return {
        run: "stale" if run.stem in stale_stems and statuses[run].state == "missing" else statuses[run].state
        for _, run in recipe_versions.current.runs
    }


def get_output_status(output_dir: Path) -> OutputStatus:
    """Return the status of every stored study and every run in `output_dir`."""
    studies = [get_study_status(plan, output_dir) for plan in iterate_stored_plans(output_dir)]
    all_statuses = get_job_statuses(run_folders(output_dir))
    statuses = {run: status for run, status in all_statuses.items() if status.state != "missing"}
    labels = {run: _get_run_label(run) for run, status in statuses.items() if not status.is_finished}
    return OutputStatus(studies, statuses, labels)


def _get_run_label(run: RunFolder) -> str:
    if record := JobRecord.load_from(run):
        return record.label
    return run.provenance().caption() if run.provenance_file.exists() else "a run"
