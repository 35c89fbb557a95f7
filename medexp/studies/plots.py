"""The report's figures, encoded as data URIs."""

import base64
import io
import math
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from PIL import Image

from medexp.studies.plan import TablePlan
from medexp.studies.results import CellResult, RecipeRecords
from medexp.studies.statistics import ALPHA, MeanEstimate

_RC_PARAMS: Any = {
    "svg.fonttype": "none",  # the browser renders the text, so any writing system works
    "svg.hashsalt": "medexp",
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_PRIMARY_COLOR, _SIGNIFICANT_COLOR, _MUTED_COLOR = "#1f4e79", "#c0392b", "#9aa5b1"
_FIGURE_WIDTH_INCHES = 9.4
_MAX_SUBPLOT_COLUMNS = 4
_MAX_CURVES_PER_FIGURE = 10
"""The length of Matplotlib's color cycle."""


def plot_intervals(table: TablePlan, results: Sequence[CellResult]) -> str | None:
    """Plot the mean, its interval and each run's value for `results`, with a subplot per column and heading."""
    return _draw_forest_plot(table, [result for result in results if result.estimate], show_differences=False)


def plot_differences(table: TablePlan, results: Sequence[CellResult]) -> str | None:
    """Plot the paired differences of `results` from the baseline, with a subplot per column and heading."""
    return _draw_forest_plot(table, [result for result in results if result.comparison], show_differences=True)


def plot_learning_curves(table: TablePlan, results: Sequence[CellResult]) -> Iterator[str]:
    """Yield loss plots with a subplot per column and a color per row of `table`. Colors never repeat in a figure."""
    records = {(result.cell.row, result.cell.column): result.records for result in results}
    losses = {cell: frame for cell in records if (frame := _load_losses(records[cell])) is not None}
    columns = [column for column in table.columns if any((row, column) in losses for row in table.rows)]
    rows_by_records = defaultdict(list)  # rows that show different metrics of the same runs share one curve
    for row in table.rows:
        if any((row, column) in losses for column in columns):
            rows_by_records[tuple(records.get((row, column)) for column in columns)].append(row)
    labels = {group[0]: "\n".join(map(_truncate_label, group)) for group in rows_by_records.values()}
    rows = list(labels)
    for start in range(0, len(rows), _MAX_CURVES_PER_FIGURE):
        with mpl.rc_context(_RC_PARAMS):
            figure, subplots = _create_subplots(len(columns), 2.9, sharey=False)
            lines = {}
            for column, axes in zip(columns, subplots, strict=True):
                for color_index, row in enumerate(rows[start : start + _MAX_CURVES_PER_FIGURE]):
                    if (row, column) in losses:
                        lines[row] = _draw_loss_curves(axes, losses[row, column], f"C{color_index}")
                axes.set(title=column, xlabel="epoch", ylabel="loss")
                axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            figure.legend(lines.values(), [labels[row] for row in lines], loc="outside right center", frameon=False)
            yield _encode_svg(figure)


def encode_thumbnail(path: Path) -> str:
    """Return the image at `path` as a JPEG of at most 1200 pixels per side."""
    buffer = io.BytesIO()
    with Image.open(path) as image:
        image.thumbnail((1200, 1200))
        image.convert("RGB").save(buffer, "JPEG", quality=72)
    return _encode_data_uri("jpeg", buffer)


def _draw_forest_plot(table: TablePlan, results: Sequence[CellResult], show_differences: bool) -> str | None:
    results_by_subplot = defaultdict(list)
    for result in sorted(results, key=lambda result: table.columns.index(result.cell.column)):
        results_by_subplot[result.cell.column, result.cell.heading].append(result)
    if not results_by_subplot:
        return None
    rows = list(dict.fromkeys(result.cell.row for result in results))
    with mpl.rc_context(_RC_PARAMS):
        figure, subplots = _create_subplots(len(results_by_subplot), 0.75 + 0.26 * len(rows), sharey=True)
        for (column, heading), axes in zip(results_by_subplot, subplots, strict=True):
            for result in results_by_subplot[column, heading]:
                y, metric = rows.index(result.cell.row), result.cell.metric
                if show_differences and result.comparison:
                    color = _SIGNIFICANT_COLOR if result.comparison.p_holm < ALPHA else _PRIMARY_COLOR
                    _draw_estimate(axes, y, result.comparison.difference, metric.scale, color)
                elif result.estimate:
                    values = [metrics[metric.key] * metric.scale for metrics in result.records.metrics]
                    axes.plot(values, [y + 0.22] * len(values), ".", color=_MUTED_COLOR, markersize=4)
                    _draw_estimate(axes, y, result.estimate, metric.scale, _PRIMARY_COLOR)
            if show_differences:
                axes.axvline(0, color=_MUTED_COLOR, linewidth=1, zorder=0)
            axes.set(title="\n".join(filter(None, [column, heading])), ylim=(len(rows) - 0.4, -0.6))
            axes.set_yticks(range(len(rows)), [_truncate_label(row) for row in rows])
            axes.xaxis.set_major_locator(MaxNLocator(4))
            axes.grid(axis="x", color="#e8ebef")
        return _encode_svg(figure)


def _draw_estimate(axes: Axes, y: int, estimate: MeanEstimate, scale: float, color: str) -> None:
    if interval := estimate.compute_interval():
        axes.plot([bound * scale for bound in interval], [y, y], color=color, linewidth=1.6)
    axes.plot(estimate.mean * scale, y, "o", color=color, markersize=5)


def _draw_loss_curves(axes: Axes, losses: pd.DataFrame, color: str) -> Line2D:
    """Draw the mean of the runs' `losses` per epoch, and the validation range. Return the validation line."""
    by_epoch = losses.groupby("epoch")
    mean, low, high = by_epoch.mean(), by_epoch.min()["val/loss"], by_epoch.max()["val/loss"]
    (validation_line,) = axes.plot(mean["val/loss"], color=color, marker="." if len(mean) < 20 else "")
    axes.plot(mean["train/loss"], color=color, linestyle=":", linewidth=1)
    axes.fill_between(low.index, low, high, color=color, alpha=0.12, linewidth=0)
    return validation_line


def _load_losses(records: RecipeRecords) -> pd.DataFrame | None:
    columns = ["epoch", "train/loss", "val/loss"]
    histories = [history[columns] for history in records.histories if set(columns) <= set(history)]
    return pd.concat(histories) if histories else None


def _create_subplots(count: int, row_height_inches: float, sharey: bool) -> tuple[Figure, list[Axes]]:
    row_count = math.ceil(count / _MAX_SUBPLOT_COLUMNS)
    figure = Figure(figsize=(_FIGURE_WIDTH_INCHES, row_count * row_height_inches), layout="constrained")
    subplots = list(figure.subplots(row_count, math.ceil(count / row_count), sharey=sharey, squeeze=False).flat)
    for unused_axes in subplots[count:]:
        unused_axes.remove()
    return figure, subplots[:count]


def _truncate_label(label: str) -> str:
    return label if len(label) <= 44 else f"{label[:20]}…{label[-23:]}"


def _encode_svg(figure: Figure) -> str:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|constrained_layout")
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return _encode_data_uri("svg+xml", buffer)


def _encode_data_uri(image_type: str, buffer: io.BytesIO) -> str:
    return f"data:image/{image_type};base64,{base64.b64encode(buffer.getvalue()).decode()}"
