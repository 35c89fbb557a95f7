"""The figure that every trained run has, and the layout that a run's plots share."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from medexp.data.fonts import legible

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@contextmanager
def row_of_panels(count: int, path: Path, caption: str) -> Iterator[list["Axes"]]:
    """Yield the panels to draw on, then save them. Margins are fixed: fitting them would draw everything twice."""
    from matplotlib.figure import Figure
    from matplotlib.text import Text

    width_in, margin_in = max(8.0, 3.8 * count), 0.8
    figure = Figure(figsize=(width_in, 3.8))
    margins = {"left": margin_in / width_in, "right": 1 - 0.15 / width_in, "bottom": 0.14, "top": 0.83}
    margins["wspace"] = margin_in / (width_in / count - margin_in)
    panels = list(figure.subplots(1, count, squeeze=False, gridspec_kw=margins)[0])
    yield panels
    for axes in panels:
        axes.set_title(axes.get_title(), y=1, parse_math=False)
    figure.suptitle(caption, fontsize=10, parse_math=False)
    for label in (one for one in figure.findobj(Text) if not one.get_text().isascii()):
        text, font = legible(label.get_text())
        label.set_text(text)
        label.get_fontproperties().set_file(font)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(path, dpi=110, pil_kwargs={"compress_level": 2})


def draw_curves(history: "pd.DataFrame", path: Path, caption: str) -> None:
    """A panel for each quantity that was followed on validation cases, and one for the rate."""
    from matplotlib.ticker import MaxNLocator

    names = [column.removeprefix("val/") for column in history if column.startswith("val/")]
    with row_of_panels(len(names) + 1, path, caption) as panels:
        for name, axes in zip(names, panels, strict=False):
            for role, label in (("train", "training"), ("val", "validation")):
                axes.plot(history["epoch"], history[f"{role}/{name}"], marker=".", label=label)
            axes.set(title=name, ylim=(None if history[f"val/{name}"].min() < 0 else 0, None))
            axes.legend(frameon=False)
        panels[-1].plot(history["epoch"], history["lr"], marker=".", color="grey")
        panels[-1].set(title="learning rate", ylim=(0, None))
        for axes in panels:
            axes.set_xlabel("epoch")
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
