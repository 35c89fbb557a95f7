"""The commands that report on an output directory: `medexp status` and `medexp disk`."""

import shutil
from argparse import Namespace
from pathlib import Path

from rich.filesize import decimal

from medexp.config.composition import settings
from medexp.console import log, output
from medexp.errors import UserError
from medexp.launchers.status import (
    STATE_ORDER,
    clear_cache_if_idle,
    count_states,
    describe_unfinished_runs,
    format_state_counts,
)
from medexp.runs import disk
from medexp.studies.planning import describe_other_variants, open_studies
from medexp.studies.status import OutputStatus, StudyStatus, get_output_status, get_study_status
from medexp.studies.tables import create_terminal_table


def run_status(arguments: Namespace) -> int:
    positionals = arguments.positionals
    names_study = positionals and ("=" not in positionals[0] or Path(positionals[0]).exists())
    if names_study:
        opened = open_studies(positionals[0], positionals[1:], arguments.config_dir)
        for study in opened.studies:
            _print_study_status(get_study_status(study.plan, opened.output_dir), opened.output_dir)
    else:
        output_dir = settings(positionals).output_dir
        _print_output_status(get_output_status(output_dir), output_dir)
    return 0


def run_disk(arguments: Namespace) -> int:
    output_settings = settings(arguments.positionals)
    output_dir = output_settings.output_dir
    if not output_dir.is_dir():
        raise UserError(f"There is no directory {output_dir}. Set output_dir=DIR if the outputs are elsewhere.")
    if arguments.clear:
        log.info(f"Freed {decimal(clear_cache_if_idle(output_settings))}.")
    paths_by_category = disk.usage(output_settings)
    sizes = {category: disk.size_of(paths) for category, paths in paths_by_category.items()}
    table = create_terminal_table(str(output_dir), "Size")
    for category in sorted(sizes, key=lambda category: -sizes[category]):
        label = f"{category} ({len(paths_by_category[category])})" if category.startswith("runs") else category
        table.add_row(label, decimal(sizes[category]))
    output.print(table)
    cache_size = sum(size for category, size in sizes.items() if category.startswith("cache"))
    hint = f" `medexp disk --clear` deletes the cache's {decimal(cache_size)}, and no run." if cache_size else ""
    free_size = shutil.disk_usage(output_dir).free
    _print_lines(f"\n{decimal(sum(sizes.values()))} in total, with {decimal(free_size)} free.{hint}")
    return 0


def _print_study_status(status: StudyStatus, output_dir: Path) -> None:
    plan, totals = status.plan, status.total_counts
    if totals["finished"] < totals.total():
        states = [state for state in STATE_ORDER if totals[state]]
        table = create_terminal_table("Unfinished recipes", *states)
        for key, counts in status.counts_by_recipe.items():
            if counts["finished"] < counts.total():
                table.add_row(plan.recipes[key].label, *(str(counts[state] or "") for state in states))
        output.print(table, "")
    hint = describe_other_variants(plan, output_dir) if totals["missing"] == totals.total() else ""
    _print_lines(
        *describe_unfinished_runs(status.labels, status.statuses),
        f"{plan.name} ({plan.variant}): {format_state_counts(totals)}, of {totals.total()} runs.{hint}",
    )


def _print_output_status(status: OutputStatus, output_dir: Path) -> None:
    _print_lines(
        *(
            f"{study.plan.get_directory(output_dir)}: {format_state_counts(study.total_counts)}"
            for study in status.studies
        ),
        *describe_unfinished_runs(status.labels, status.statuses),
        f"All runs in {output_dir}: {format_state_counts(count_states(status.statuses)) or 'none'}.",
    )


def _print_lines(*lines: str) -> None:
    output.print("\n".join(lines), soft_wrap=True)
