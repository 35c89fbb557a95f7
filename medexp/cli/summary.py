"""The summaries that are printed after training or evaluation."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from rich import box
from rich.table import Table

from medexp.console import console, log
from medexp.runs.folder import RunFolder
from medexp.task import Task

if TYPE_CHECKING:
    from medexp.launchers.sweep import SweepBatch


def print_metrics(task: Task[Any, Any], metrics: Mapping[str, float], caption: str) -> None:
    """Print the headline `metrics` of `task` for each split, and its baseline's for the test or else validation set."""
    split_names = [name for name in ("val", "test") if f"{name}/cases" in metrics]
    headings_by_prefix = {f"{name}/": name for name in split_names}
    metric_names = dict.fromkeys(key.partition("/")[2] for key in metrics)
    baseline_prefix = f"{split_names[-1]}/{task.baseline}_"
    if task.baseline and any(baseline_prefix + name in metrics for name in metric_names):
        headings_by_prefix[baseline_prefix] = f"{task.baseline.replace('_', ' ')} ({split_names[-1]})"
    table = Table("", box=box.SIMPLE_HEAD)
    for heading in headings_by_prefix.values():
        table.add_column(heading, justify="right")
    for pattern, format_spec in {**task.headline, "cases": ".0f", "subjects": ".0f"}.items():
        for name in metric_names:
            if fnmatchcase(name, pattern) and not name.startswith(f"{task.baseline}_"):
                values = [_format_metric(metrics, prefix + name, format_spec) for prefix in headings_by_prefix]
                table.add_row(name, *values)
    log.info(f"\n{caption}")
    console.print(table)


def print_run_summary(task: Task[Any, Any], run: RunFolder) -> None:
    metrics, provenance = run.metrics(), run.provenance()
    print_metrics(task, metrics, provenance.caption())
    if "train/best_epoch" in metrics:
        log.info(
            f"Kept epoch {metrics['train/best_epoch']:.0f}. Training took {metrics['train/seconds']:.0f} s, "
            f"at {metrics['train/samples_per_second']:.0f} samples per second."
        )
    print_notes(provenance.notes)


def print_sweep_summary(batch: "SweepBatch") -> None:
    """Print a row for each trial of `batch` to stderr, and the directories of its runs and its sweep to stdout."""
    from medexp.studies.tables import create_terminal_table  # imports SciPy, which the other summaries do not need

    table = create_terminal_table("", *(key.replace("/", "\n") for key in batch.metric_formats), "state")
    for trial in batch.trials:
        values = [_format_metric(trial.metrics, key, format_spec) for key, format_spec in batch.metric_formats.items()]
        table.add_row(trial.job.label, *values, trial.status.state)
    provenances = [run.provenance() for run in batch.runs if run.finished]
    captions = [
        f"{provenance.experiment} | {provenance.data} | {provenance.budget} budget" for provenance in provenances
    ]
    log.info("\n" + "; ".join(dict.fromkeys(captions)))
    console.print(table)
    if batch.objective and (metric := batch.objective.metric) in batch.summary:
        best = batch.objective.sort_trials(batch.summary).iloc[0]
        log.info(f"Best of {len(batch.summary)}: {best['overrides']}, with {metric} {best[metric]:.4g} ({best['run']})")
    print_notes(dict.fromkeys(note for provenance in provenances for note in provenance.notes))
    print(*(run.path for run in batch.runs), batch.directory, sep="\n", flush=True)


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        log.warning(f"Note: {note}")


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def _format_metric(metrics: Mapping[str, float], key: str, format_spec: str) -> str:
    return format(metrics[key], format_spec) if key in metrics else ""
