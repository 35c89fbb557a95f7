"""`medexp reproduce` and `medexp table`."""

import shutil
from argparse import Namespace
from collections.abc import Sequence

from rich.filesize import decimal

from medexp.console import console, duration, log, output
from medexp.errors import some
from medexp.studies.planning import open_studies
from medexp.studies.publishing import PublishedStudy, raise_publish_errors, republish_studies
from medexp.studies.reproduce import (
    RecipeEstimate,
    ReproductionPlan,
    estimate_remaining_work,
    plan_reproduction,
    run_reproduction,
    validate_reproduction,
)
from medexp.studies.tables import create_terminal_table, render_for_terminal


def run_reproduce(arguments: Namespace) -> int:
    opened = open_studies(arguments.study, arguments.positionals, arguments.config_dir, to_train=True)
    plan = plan_reproduction(opened, arguments.only, arguments.stale_policy, arguments.detach)
    if arguments.dry_run:
        estimates = estimate_remaining_work(plan)
        _print_estimates(estimates)
        _print_totals(plan, estimates)
        validate_reproduction(plan)
        log.info("Every cell is valid. Nothing was started.")
        return 0
    result = run_reproduction(plan, on_publish=_print_tables)
    print(*(study.plan.get_directory(opened.output_dir) for study in plan.studies), sep="\n", flush=True)
    result.raise_if_failed()
    return 0


def run_table(arguments: Namespace) -> int:
    opened = open_studies(arguments.study, arguments.positionals, arguments.config_dir)
    result = republish_studies(opened, on_publish=_print_tables)
    print(*result.directories, sep="\n")
    raise_publish_errors(result.errors)
    return 0


def _print_tables(study: PublishedStudy) -> None:
    for table in study.tables:
        console.print(render_for_terminal(table))
    log.info(f"\nReport: {study.directory / 'report.html'}")


def _print_estimates(estimates: Sequence[RecipeEstimate]) -> None:
    """Print a line for each run of `estimates`, and then a table with a row for each recipe."""
    table = create_terminal_table("Recipe", "Runs", "Done", "To train", "Time", "Disk")
    for estimate in estimates:
        recipe, pending_count = estimate.version.recipe, estimate.pending_count
        for planned_run, run in estimate.version.runs:
            output.print(f"{estimate.states[run]:11} {run.name}  {recipe.get_run_label(planned_run)}", soft_wrap=True)
        if cost := estimate.cost_per_run:
            time_text, disk_text = (
                duration(pending_count * cost.seconds),
                decimal(round(pending_count * cost.size_bytes)),
            )
        else:
            time_text = disk_text = "?" if pending_count else ""
        run_count = len(estimate.version.runs)
        counts = run_count, run_count - pending_count, pending_count
        table.add_row(recipe.label, *map(str, counts), time_text, disk_text)
    output.print("", table)


def _print_totals(plan: ReproductionPlan, estimates: Sequence[RecipeEstimate]) -> None:
    output_dir = plan.opened.output_dir
    run_count = len({run for estimate in estimates for run in estimate.states})
    pending_count = len({job.run for job in plan.jobs})
    unestimated_count = sum(estimate.pending_count for estimate in estimates if not estimate.cost_per_run)
    directories = some(study.plan.get_directory(output_dir) for study in plan.opened.studies)
    lines = [
        f"\nRecipes: {len(estimates)}. Runs: {run_count}. To train: {pending_count}. The tables go to {directories}."
    ]
    if pending_count > unestimated_count:
        costs = [(estimate.pending_count, estimate.cost_per_run) for estimate in estimates if estimate.cost_per_run]
        total_seconds = sum(count * cost.seconds for count, cost in costs)
        total_bytes = round(sum(count * cost.size_bytes for count, cost in costs))
        lines.append(
            f"Based on finished runs of their recipes, {pending_count - unestimated_count} will take about "
            f"{duration(total_seconds)} in sequence, and {decimal(total_bytes)} of the "
            f"{decimal(shutil.disk_usage(output_dir).free)} that are free."
        )
    if unestimated_count:
        folds = plan.opened.request.protocol.folds
        overrides = f"'folds=[0]' split.folds={folds}" if isinstance(folds, int) else "'folds=[0]'"
        lines.append(
            f"No estimate for {unestimated_count}: no run of their recipe has finished. {overrides} trains one of each."
        )
    output.print("\n".join(lines), soft_wrap=True)
