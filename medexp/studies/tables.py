"""Render a table as Markdown, for the terminal, or as unrounded CSV rows. Users' text is never parsed as markup."""

import re
from collections.abc import Sequence

import pandas as pd
from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from medexp.studies.redaction import select_public_notes
from medexp.studies.results import CellResult
from medexp.studies.statistics import MeanEstimate
from medexp.studies.table_formatting import FormattedTable

_MARKDOWN_SYNTAX = re.compile(r"[\\`*|#&~$]|\](?=[(\[:])|\[(?![-\d])|<(?!\d)|(?<![^\W_])_|_(?![^\W_])")
"""Brackets form a link only if `(`, `[` or `:` follows, so those of an interval such as `[0.1, 0.2]` do not match."""


def render_markdown(table: FormattedTable) -> str:
    rows = [["", *map(_escape_markdown, _flatten_headings(table))], [":--", *["--:"] * len(table.headings)]]
    for panel in table.panels:
        if panel.title:
            rows.append([f"**{_escape_markdown(panel.title)}**", *[""] * len(table.headings)])
        for label, fields in panel.rows:
            rows.append([_escape_markdown(label), *(_escape_markdown(field.text) for field in fields)])
    paragraphs = [
        f"**{_escape_markdown(table.title)}**",
        "\n".join(f"| {' | '.join(row)} |" for row in rows),
        *map(_escape_markdown, [table.caption, *table.notes]),
    ]
    return "\n\n".join(paragraphs) + "\n"


def render_for_terminal(table: FormattedTable) -> RenderableType:
    grid = create_terminal_table("", *_flatten_headings(table, "\n"))
    for panel in table.panels:
        if panel.title:
            grid.add_row(Text(panel.title, "italic"))
        for label, fields in panel.rows:
            grid.add_row(Text(label), *(Text(field.text, "bold" if field.significant else "") for field in fields))
    return Group(Text(f"\n{table.title}", "bold"), grid, Text("\n".join([table.caption, *table.notes]), "dim"))


def create_terminal_table(label_heading: str, *value_headings: str) -> Table:
    """Return an empty table with a label column and a right-aligned column for each of `value_headings`.

    In a narrow terminal the text wraps, because a truncated number would be misread.
    """
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column(Text(label_heading), overflow="fold")
    for heading in value_headings:
        table.add_column(Text(heading), justify="right", overflow="fold")
    return table


def build_csv_rows(results: Sequence[CellResult]) -> pd.DataFrame:
    """Return a row for each of `results`. Values are neither rounded nor multiplied by the metric's `scale`."""
    return pd.DataFrame(list(map(_build_csv_row, results))).astype({"subjects": "Int64", "cases": "Int64"})


def _build_csv_row(result: CellResult) -> dict[str, object]:
    cell, recipe, comparison = result.cell, result.version.recipe, result.comparison
    return {
        "row": cell.row,
        "column": cell.column,
        "heading": cell.heading,
        "metric": cell.metric.key,
        **_build_estimate_columns(result.estimate, "mean", "ci"),
        "interval": result.interval_method if result.estimate else None,
        "n": len(result.runs),
        "n_planned": len(recipe.repeats),
        "subjects": result.count_scored("subject"),
        "cases": result.count_scored("case"),
        **_build_estimate_columns(comparison.difference if comparison else None, "difference", "difference_ci"),
        "p": comparison.p_value if comparison else None,
        "p_holm": comparison.p_holm if comparison else None,
        "scale": cell.metric.scale,
        "published": cell.published,
        "stale": result.version.is_stale,
        "data": recipe.data_label,
        "budget": recipe.budget,
        "split": recipe.split,
        "note": " ".join(result.notes),
        "runs": " ".join(run.name for run in result.runs),
        "precision": result.records.precision,
        "data_notes": " ".join(select_public_notes(result.records.notes)),
    }


def _build_estimate_columns(estimate: MeanEstimate | None, mean_column: str, prefix: str) -> dict[str, float | None]:
    low, high = (estimate.compute_interval() if estimate else None) or (None, None)
    return {mean_column: estimate.mean if estimate else None, f"{prefix}_low": low, f"{prefix}_high": high}


def _flatten_headings(table: FormattedTable, separator: str = ": ") -> list[str]:
    """Return the headings of `table`, each prefixed with its column label and `separator` if it has one."""
    if not table.groups:
        return table.headings
    labels = [label for label, span in table.groups for _ in range(span)]
    return [f"{label}{separator}{heading}" for label, heading in zip(labels, table.headings, strict=True)]


def _escape_markdown(text: str) -> str:
    escaped = _MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(text.split()))
    return re.sub(r"^(>|[-+](?= ))", r"\\\1", escaped)
