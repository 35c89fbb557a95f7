"""Format a table's results as a grid of rounded text, with its caption and footnotes. Every output format renders it.

`.written.json` stores these models, so their field names are a stored format.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import median_low
from typing import Literal

from pydantic import BaseModel

from medexp.errors import some
from medexp.studies.plan import StudyPlan, TablePlan
from medexp.studies.redaction import select_public_notes
from medexp.studies.results import CellResult, join_precisions
from medexp.studies.statistics import ALPHA, MeanEstimate
from medexp.studies.versions import RecipeVersion

_MAX_FIELDS_PER_ROW = 7
"""A wider table does not fit on a page, so its columns are stacked vertically as panels."""
_INTERVAL_DESCRIPTIONS = {
    "subjects": "bootstrap over subjects, with the noise between runs",
    "pooled": "bootstrap over subjects, widened because folds share training cases (Nadeau and Bengio)",
    "folds": "t over folds",
    "seeds": "t over seeds",
}
_FIXED_HEADINGS = {"n": "n", "p": "p", "published": "Published"}

_FieldKind = Literal["n", "value", "p", "published"]
_RowLayout = list[tuple[str, _FieldKind]]
"""The metric heading and the kind of each field in a row."""


class TableField(BaseModel):
    text: str = ""
    runs: list[str] = []
    significant: bool = False


class TablePanel(BaseModel):
    title: str
    rows: list[tuple[str, list[TableField]]]


class FormattedTable(BaseModel):
    name: str
    title: str
    groups: list[tuple[str, int]]
    """Each column label, with the number of headings that it spans. Empty if the columns are panels."""
    headings: list[str]
    panels: list[TablePanel]
    caption: str
    notes: list[str]


def format_number(value: float, digits: int) -> str:
    return f"{value:z.{digits}f}"


def format_with_margin(estimate: MeanEstimate, scale: float, digits: int) -> str:
    """Return `MEAN ± MARGIN` for `estimate`, multiplied by `scale`, with `digits` decimals."""
    text = format_number(estimate.mean * scale, digits)
    if margin := estimate.compute_margin():
        text += f" ± {format_number(margin * scale, digits)}"
    return text


def format_with_interval(estimate: MeanEstimate, scale: float, digits: int) -> str:
    """Return `MEAN [LOW, HIGH]` for `estimate`, multiplied by `scale`, with `digits` decimals."""
    text = format_number(estimate.mean * scale, digits)
    if interval := estimate.compute_interval():
        text += f" [{', '.join(format_number(bound * scale, digits) for bound in interval)}]"
    return text


def format_p_value(p_value: float) -> str:
    """Round `p_value` up to three decimals, so that a value of 0.05 or more never appears significant."""
    return "<0.001" if p_value < 0.001 else f"{math.ceil(round(p_value * 1000, 6)) / 1000:.3f}"


def choose_digits(estimates: Iterable[MeanEstimate], scale: float = 1) -> int:
    """Return the decimals that give two significant figures of the smallest margin, and three of the median mean.

    Neither depends on a single row of `estimates` with an extremely large value.
    """
    estimates = list(estimates)
    median_magnitude = median_low([abs(estimate.mean) * scale for estimate in estimates if estimate.mean] or [1])
    mean_digits = min(6, 2 - math.floor(math.log10(median_magnitude)))
    if margins := [margin * scale for estimate in estimates if (margin := estimate.compute_margin())]:
        margin_digits = 1 - math.floor(math.log10(min(margins)))
        return max(0, mean_digits, min(mean_digits + 2, margin_digits))
    return max(0, mean_digits)


def choose_digits_by_heading(results: Sequence[CellResult]) -> dict[tuple[str, str], int]:
    """Return the number of decimals for each column and heading of `results`."""
    groups = defaultdict(list)
    for result in results:
        groups[result.cell.column, result.cell.heading].append(result)
    digits = {}
    for key, group in groups.items():
        metric, estimates = group[0].cell.metric, [result.estimate for result in group if result.estimate]
        digits[key] = choose_digits(estimates, metric.scale) if metric.digits is None else metric.digits
    return digits


def format_table(plan: StudyPlan, table: TablePlan, results: Sequence[CellResult]) -> FormattedTable:
    results_by_cell: dict[tuple[str, str], dict[str, CellResult]] = defaultdict(dict)
    for result in results:
        results_by_cell[result.cell.row, result.cell.column][result.cell.heading] = result
    digits = choose_digits_by_heading(results)
    markers, footnotes = _assign_footnotes(results)

    def format_fields(row: str, column: str, layout: _RowLayout) -> list[TableField]:
        results_by_heading, fields = results_by_cell.get((row, column), {}), []
        for heading, kind in layout:
            result = next(iter(results_by_heading.values()), None) if kind == "n" else results_by_heading.get(heading)
            if result:
                fields.append(_format_field(result, kind, digits[column, result.cell.heading], markers[id(result)]))
            else:
                fields.append(TableField())
        return fields

    layouts = {
        column: _build_row_layout([result for result in results if result.cell.column == column])
        for column in table.columns
    }
    if len(layouts) > 1 and sum(map(len, layouts.values())) <= _MAX_FIELDS_PER_ROW:
        groups = [(column, len(layouts[column])) for column in layouts]
        layout = [entry for column in layouts for entry in layouts[column]]
        rows = [
            (row, [field for column in layouts for field in format_fields(row, column, layouts[column])])
            for row in table.rows
        ]
        panels = [TablePanel(title="", rows=rows)]
    else:
        groups, layout, panels = [], _build_row_layout(results), []
        for column in table.columns:
            rows = [(row, format_fields(row, column, layout)) for row in table.rows if (row, column) in results_by_cell]
            panels.append(TablePanel(title=column, rows=rows))
    return FormattedTable(
        name=table.name,
        title=table.title or table.name,
        groups=groups,
        headings=[_FIXED_HEADINGS.get(kind, heading) for heading, kind in layout],
        panels=panels,
        caption=" ".join(_generate_caption_sentences(plan, table, results)),
        notes=footnotes + _collect_warnings(results),
    )


def _build_row_layout(results: Sequence[CellResult]) -> _RowLayout:
    layout: _RowLayout = [("", "n")]
    for heading in dict.fromkeys(result.cell.heading for result in results):
        heading_results = [result for result in results if result.cell.heading == heading]
        layout.append((heading, "value"))
        if any(result.comparison for result in heading_results):
            layout.append((heading, "p"))
        if any(result.cell.published for result in heading_results):
            layout.append((heading, "published"))
    return layout


def _format_field(result: CellResult, kind: _FieldKind, digits: int, footnote_marker: str) -> TableField:
    version, comparison = result.version, result.comparison
    if kind == "n":
        finished_count = len(version.finished_runs)
        return TableField(
            text=str(finished_count) if version.is_complete else f"{finished_count} of {len(version.runs)}"
        )
    if kind == "published":
        return TableField(text=result.cell.published or "")
    if kind == "p":
        if not comparison:
            return TableField()
        return TableField(text=format_p_value(comparison.p_holm), significant=comparison.p_holm < ALPHA)
    if result.estimate:
        format_estimate = format_with_interval if result.has_bootstrap_interval else format_with_margin
        text = format_estimate(result.estimate, result.cell.metric.scale, digits)
    else:
        text = "n/a" if result.runs else "missing"
    if version.is_stale:
        text += " stale"
    return TableField(text=text + footnote_marker, runs=[run.name for run in result.runs])


def _assign_footnotes(results: Sequence[CellResult]) -> tuple[dict[int, str], list[str]]:
    """Return the marker of each of `results` by its `id`, such as ` (a, b)`, and the footnotes."""
    labels_by_note: dict[str, str] = {}
    markers = {}
    for result in results:
        notes = list(result.notes)
        if result.version.finished_runs and not result.version.is_complete:
            notes.append(_describe_missing_runs(result.version))
        for note in notes:
            cycle, letter_index = divmod(len(labels_by_note), 26)
            labels_by_note.setdefault(note, chr(ord("a") + letter_index) * (cycle + 1))  # a, ..., z, aa, bb, ...
        markers[id(result)] = f" ({', '.join(sorted(labels_by_note[note] for note in notes))})" if notes else ""
    return markers, [f"({label}) {note}" for note, label in labels_by_note.items()]


def _describe_missing_runs(version: RecipeVersion) -> str:
    finished_runs = [run for run, _ in version.finished_runs]
    missing_runs = [run for run, _ in version.runs if run not in finished_runs]
    has_several_seeds = len({run.seed for run, _ in version.runs}) > 1
    labels = [f"{run.fold} (seed {run.seed})" if has_several_seeds else str(run.fold) for run in missing_runs]
    return f"Missing: fold {some(labels, 10)}."


def _collect_warnings(results: Sequence[CellResult]) -> list[str]:
    """Return warnings about stale runs and the smoke budget, and the public notes on the data of `results`."""
    warnings = []
    if any(result.version.is_stale for result in results):
        warnings.append("Stale: made by other code than today's.")
    if any(result.version.recipe.budget == "smoke" for result in results):
        warnings.append("The smoke budget only shows that everything runs. Its numbers mean nothing.")
    notes_by_data: dict[str, list[str]] = defaultdict(list)
    for result in results:
        notes_by_data[result.version.recipe.data_label] += result.records.notes
    for data_label, notes in notes_by_data.items():
        prefix = f"{data_label}: " if len(notes_by_data) > 1 else ""
        warnings += [prefix + statement for statement in select_public_notes(notes)]
    return warnings


def _count_subjects(result: CellResult) -> int | None:
    assert result.scores is not None
    return result.scores["subject"].nunique() if result.is_class_conditional else result.count_scored("subject")


def _describe_values(results: Sequence[CellResult], get_value: Callable[[CellResult], object]) -> str:
    """Return the common `get_value` of `results`, or each value with the columns, headings or rows that have it."""
    cells_by_value = defaultdict(list)
    for result in results:
        cells_by_value[str(get_value(result))].append(result.cell)
    if len(cells_by_value) == 1:
        return next(iter(cells_by_value))
    for axis in ("column", "heading", "row"):
        labels_by_value = {
            value: dict.fromkeys(getattr(cell, axis) for cell in cells) for value, cells in cells_by_value.items()
        }
        label_count = len({getattr(result.cell, axis) for result in results})
        if sum(map(len, labels_by_value.values())) == label_count:  # each label has a single value
            return "; ".join(f"{value} ({some(labels, 4)})" for value, labels in labels_by_value.items())
    return f"{'; '.join(cells_by_value)} (by cell, as the CSV file shows)"


def _generate_caption_sentences(plan: StudyPlan, table: TablePlan, results: Sequence[CellResult]) -> Iterator[str]:
    if table.note:
        yield table.note
    yield f"Data: {_describe_values(results, lambda result: result.version.recipe.data_label)}."
    overrides = f", with {' '.join(table.overrides)}" if table.overrides else ""
    yield f"Budget: {_describe_values(results, lambda result: result.version.recipe.budget)}{overrides}."
    yield f"Split: {_describe_values(results, lambda result: result.version.recipe.split)}."
    network_results = [result for result in results if result.records.precision]
    if "+" in join_precisions(result.records.precision for result in network_results):
        yield f"Precision: {_describe_values(network_results, lambda result: result.records.precision)}."
    if estimated_results := [result for result in results if result.estimate]:
        methods = _describe_values(estimated_results, lambda result: _INTERVAL_DESCRIPTIONS[result.interval_method])
        yield f"Mean of n runs and its 95% interval: {methods}."
    if any(result.is_outlier_sensitive for result in estimated_results):
        yield "Intervals of a correlation or SD are too narrow if the errors have rare, gross outliers."
    for prefix, split_name in (("val/", "Validation"), ("test/", "Test")):
        split_results = [
            result
            for result in estimated_results
            if result.scores is not None and result.cell.metric.key.startswith(prefix)
        ]
        if split_results:
            complete_results = [result for result in split_results if result.version.is_complete]
            yield f"{split_name} subjects: {_describe_values(complete_results or split_results, _count_subjects)}."
    if any(result.comparison for result in results):
        units = "subjects and runs" if any(len(result.runs) > 1 for result in results) else "subjects"
        yield f"p: paired with {table.baseline} over {units}, Holm-corrected over the table."
    if any(result.cell.published for result in results):
        yield f"Published: {plan.source.rstrip('.') or 'as the study gives it'}."
