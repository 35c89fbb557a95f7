"""Render `report.html`, a single file with no scripts and no network requests."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from medexp.config.differences import differences
from medexp.console import duration
from medexp.studies import plots
from medexp.studies.plan import StudyPlan, TablePlan
from medexp.studies.redaction import Redactor
from medexp.studies.results import CellResult, RecipeRecords
from medexp.studies.statistics import ALPHA
from medexp.studies.table_formatting import (
    FormattedTable,
    choose_digits_by_heading,
    format_number,
    format_p_value,
    format_with_margin,
)

_MAX_EXAMPLE_IMAGES = 48
"""Limits the file size."""


@dataclass(frozen=True)
class _TableSection:
    table: FormattedTable
    baseline: str | None
    findings: list[str]
    """A sentence for each significant difference."""
    comparison_rows: list[list[str]]
    interval_plot: str | None
    difference_plot: str | None
    learning_curves: list[str]


def render_report(
    plan: StudyPlan,
    formatted_tables: Sequence[FormattedTable],
    results: Mapping[str, Sequence[CellResult]],
    records: Mapping[str, RecipeRecords],
    redactor: Redactor,
) -> str:
    """Render the report of a `plan` that `redactor` has redacted. Only its images show cases and their names.

    `results` is by table name, and `records` by recipe key.
    """
    recipes = plan.recipes.values()
    first_runs = {key: recipe_records.runs[0] for key, recipe_records in records.items() if recipe_records.runs}
    example_files = [(key, run.examples_file) for key, run in first_runs.items() if run.examples_file.exists()]
    template = Path(__file__).with_name("report.html.jinja").read_text(encoding="utf-8")
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    return environment.from_string(template).render(
        plan=plan,
        today=date.today().isoformat(),
        records=records,
        finished_count=sum(len(recipe_records.runs) for recipe_records in records.values()),
        planned_count=sum(len(recipe.repeats) for recipe in recipes),
        data_labels=_join_distinct(recipe.data_label for recipe in recipes),
        budgets=_join_distinct(recipe.budget for recipe in recipes),
        has_phantom_data=any(recipe.data.phantom for recipe in recipes),
        has_real_data=not all(recipe.data.phantom for recipe in recipes),
        has_smoke_budget=any(recipe.budget == "smoke" for recipe in recipes),
        has_stale_runs=any(recipe_records.version.is_stale for recipe_records in records.values()),
        sections=[
            _build_section(table, formatted_table, results[table.name])
            for table, formatted_table in zip(plan.tables, formatted_tables, strict=True)
        ],
        example_images={key: plots.encode_thumbnail(file) for key, file in example_files[:_MAX_EXAMPLE_IMAGES]},
        omitted_image_count=len(example_files[_MAX_EXAMPLE_IMAGES:]),
        provenance=_summarize_provenance(plan, list(records.values())),
        model_descriptions=_describe_models({key: run.config()["model"] for key, run in first_runs.items()}, redactor),
    )


def _build_section(table: TablePlan, formatted_table: FormattedTable, results: Sequence[CellResult]) -> _TableSection:
    digits_by_heading, findings, comparison_rows = choose_digits_by_heading(results), [], []
    for result in results:
        cell, comparison = result.cell, result.comparison
        if not comparison:
            continue
        digits, scale = digits_by_heading[cell.column, cell.heading], cell.metric.scale
        difference = format_with_margin(comparison.difference, scale, digits)
        p_values = format_p_value(comparison.p_value), format_p_value(comparison.p_holm)
        comparison_rows.append([cell.row, cell.column, cell.heading, difference, *p_values])
        if comparison.p_holm < ALPHA:
            label = f"{cell.row} ({cell.column})" if cell.column else cell.row
            magnitude = format_number(abs(comparison.difference.mean) * scale, digits)
            direction = "higher" if comparison.difference.mean > 0 else "lower"
            findings.append(f"{label}: {cell.heading} is {magnitude} {direction}")
    return _TableSection(
        table=formatted_table,
        baseline=table.baseline,
        findings=findings,
        comparison_rows=comparison_rows,
        interval_plot=plots.plot_intervals(table, results),
        difference_plot=plots.plot_differences(table, results),
        learning_curves=list(plots.plot_learning_curves(table, results)),
    )


def _summarize_provenance(plan: StudyPlan, records: Sequence[RecipeRecords]) -> dict[str, str]:
    provenances = [provenance for recipe_records in records for provenance in recipe_records.provenances]
    dates = sorted({provenance.started.date().isoformat() for provenance in provenances})
    training_period = " to ".join(dict.fromkeys(dates[:1] + dates[-1:]))
    all_metrics = [metrics for recipe_records in records for metrics in recipe_records.metrics]
    if training_seconds := sum(metrics.get("train/seconds", 0) for metrics in all_metrics):
        training_period += f", in {duration(training_seconds)}"
    libraries = [f"{name} {version}" for provenance in provenances for name, version in provenance.libraries.items()]
    entries = {
        "Data": _join_distinct(
            f"{recipe.experiment}: {recipe.data.name}, fingerprint {recipe.data.fingerprint}"
            for recipe in plan.recipes.values()
        ),
        "Trained": training_period,
        "medexp commit": _join_distinct(provenance.git_commit for provenance in provenances),
        "Code digests": _join_distinct(provenance.code_digest for provenance in provenances),
        "Processor": _join_distinct(provenance.hardware.get("processor") for provenance in provenances),
        "Device": _join_distinct(provenance.hardware.get("device") for provenance in provenances),
        "Precision": _join_distinct(provenance.precision for provenance in provenances),
        "Libraries": _join_distinct(libraries, ", "),
    }
    return {name: text for name, text in entries.items() if text}


def _describe_models(model_configs: Mapping[str, Mapping[str, object]], redactor: Redactor) -> dict[str, str]:
    """Describe each of `model_configs` by the keys in which they differ, because a row's label may omit them."""
    values_by_name = differences(list(model_configs.values()))
    return {
        key: ", ".join(
            f"{name} {redactor.redact_value(f'model.{name}', values[index])}"
            for name, values in values_by_name.items()
            if values[index]
        )
        for index, key in enumerate(model_configs)
    }


def _join_distinct(values: Iterable[object], separator: str = "; ") -> str:
    return separator.join(dict.fromkeys(str(value) for value in values if value))
