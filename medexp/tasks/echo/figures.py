"""Contours on frames, their animation, area curves, and the agreement of volumes and EF."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from PIL import Image

from medexp.console import map_with_bar
from medexp.data.figures import Tile, contact_sheets, ranks_to_show, save_sheet, sheet, true_to_shape
from medexp.runs.figures import row_of_panels
from medexp.tasks.echo.clips import Clip
from medexp.tasks.echo.preprocessing import spread
from medexp.tasks.echo.reading import EchoCase, View, views_of
from medexp.tasks.echo.simpson import profile
from medexp.tasks.echo.stored import Stored, stored_path
from medexp.tasks.echo.structures import CAVITY, PHASES, structures

LEGEND = "Endo is red, epi green and the atrium blue."
_COLOURS = {"epi": (0, 220, 90), "atrium": (70, 150, 255), "endo": (255, 60, 60)}
_REFERENCE, _MOTION = (255, 255, 255), (255, 215, 0)
_FRACTION_BITS = 4
_MEASURES = {"ef": ("EF (%)", 100), "edv_ml": ("EDV (ml)", 1), "esv_ml": ("ESV (ml)", 1)}


def outlined(
    frame: np.ndarray,
    labels: np.ndarray,
    aspect: float,
    side: int,
    reference: np.ndarray | None = None,
    trails: np.ndarray | None = None,
    with_axis: bool = False,
) -> Image.Image:
    """A frame in its true shape. `trails` are (steps, points, 2), and end where the points are now."""
    grey = true_to_shape(frame, aspect, side)
    canvas = cv2.cvtColor(cv2.normalize(grey, grey.copy(), 0, 255, cv2.NORM_MINMAX, cv2.CV_8U), cv2.COLOR_GRAY2RGB)
    scale = np.divide(grey.shape[::-1], frame.shape[::-1])

    def lines(paths: Sequence[np.ndarray], colour: tuple[int, ...], closed: bool, thickness: int = 1) -> None:
        points = [np.rint(((path + 0.5) * scale - 0.5) * 2**_FRACTION_BITS).astype(np.int32) for path in paths]
        cv2.polylines(canvas, points, closed, colour, thickness, cv2.LINE_AA, _FRACTION_BITS)

    for source in (reference, labels):
        for name, colour in _COLOURS.items() if source is not None else ():
            assert source is not None
            large = cv2.resize(
                structures(source)[name] * np.uint8(255), grey.shape[::-1], interpolation=cv2.INTER_LINEAR
            )
            found, _ = cv2.findContours((large > 127).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
            cv2.polylines(canvas, list(found), True, colour if source is labels else _REFERENCE, 1, cv2.LINE_AA)
    if trails is not None and trails.size:
        lines(list(trails.swapaxes(0, 1)), _MOTION, closed=False)
        lines(list(trails[[-1, -1]].swapaxes(0, 1)), _MOTION, closed=False, thickness=2)
    if with_axis and (axis := profile(labels, (1, aspect))).length:
        lines([np.array([axis.base[::-1], axis.apex[::-1]])], _MOTION, closed=False)
    return Image.fromarray(canvas)


def animate(pages: Sequence[Image.Image], path: Path, milliseconds: int) -> None:
    """With one palette, so that nothing flickers."""
    palette = pages[len(pages) // 2].quantize(255, Image.Quantize.FASTOCTREE)
    colours = [(level,) * 3 for level in range(0, 256, 2)] + np.reshape(palette.getpalette() or [], (-1, 3)).tolist()
    palette.putpalette(np.ravel([*_COLOURS.values(), _MOTION, *colours][:256]).tolist())
    first, *rest = (page.quantize(palette=palette, dither=Image.Dither.NONE) for page in pages)
    first.save(path, save_all=True, append_images=rest, duration=milliseconds, loop=0, optimize=False)


def draw_contact_sheets(cases: Sequence[EchoCase], folder: Path, caption: str) -> None:
    """The views whose structures' sizes or contrast lie furthest from the usual come first."""
    views = views_of(cases)
    traits = np.array([[*np.log(1e-4 + np.array(view.survey.shares)), view.survey.contrast] for view in views])
    order = np.argsort(-np.abs(traits - np.median(traits, axis=0)).max(axis=1))

    def tiles(view: View) -> list[Tile]:
        clip = view.load(middle_labels=False)
        return [
            Tile(
                outlined(clip.frames[n], clip.ends[n], clip.geometry.aspect, 240, with_axis=True),
                [str(view.files), phase + f", frame {clip.numbers[n]}" * view.has_sequence],
            )
            for phase, n in zip(PHASES, (0, -1), strict=True)
        ]

    contact_sheets([views[n] for n in order], tiles, 2, folder, caption, f"{LEGEND} Simpson's axis is yellow.")


def draw_results(cases: Sequence[EchoCase], rows: pd.DataFrame, folder: Path, caption: str) -> None:
    """From the predicted clips beside `folder`, for the best, middle and worst patients by endo Dice."""
    by_name, ranked = {case.name: case for case in cases}, rows.sort_values("dice_endo", ascending=False)
    each = 1 if any(len(by_name[name].views) > 1 for name in rows["case"]) else 2
    lines = {}
    for rank in ranks_to_show(len(ranked), each):
        row = ranked.iloc[rank]
        for view in by_name[row["case"]].views.values():
            lines[view] = f"rank {rank + 1} of {len(ranked)}: the patient's endo Dice is {row['dice_endo']:.3f}"
    loaded = map_with_bar(
        "Drawing", lambda v: (v.load(), Stored.load(stored_path(folder.parent, v.files))), list(lines)
    )
    shown = dict(zip(lines, loaded, strict=True))

    tiles = [
        Tile(
            outlined(clip.frames[n], stored.labels[n], clip.geometry.aspect, 400, clip.ends[n], with_axis=True),
            [f"{view.files} {phase}", lines[view]],
        )
        for view, (clip, stored) in shown.items()
        for phase, n in zip(PHASES, (0, -1), strict=True)
    ]
    title = [caption, f"Best, middle and worst. {LEGEND} The reference is white, and Simpson's axis yellow."]
    save_sheet(folder / "overlays.png", tiles, 4, title)
    three = {view: shown[view] for view in list(shown)[1::2] or shown}
    _draw_motion(three, folder / "motion.gif", caption)
    _draw_area_curves(three, folder / "area_curves.png", caption)
    _draw_agreement(rows, folder, caption)


def _draw_motion(shown: Mapping[View, tuple[Clip, Stored]], path: Path, caption: str) -> None:
    """From ED to ES and back."""

    def tile(view: View, step: int) -> Tile:
        clip, stored = shown[view]
        n = spread(len(stored.times), steps)[step]
        time, ends = stored.times[n], {0: clip.ends[0], len(stored.times) - 1: clip.ends[1]}
        reference = ends.get(n, None if clip.labels is None else clip.labels[time])
        picture = outlined(
            clip.frames[time], stored.labels[n], clip.geometry.aspect, 400, reference, stored.trails[: n + 1]
        )
        return Tile(picture, [f"{view.files}, frame {clip.numbers[time]}"])

    steps = max(len(stored.times) for _, stored in shown.values())
    moving = " Yellow points follow the predicted motion." * any(stored.trails.size for _, stored in shown.values())
    title = [caption, f"{LEGEND} The reference is white.{moving}"]
    pages = [sheet([tile(view, step) for view in shown], 3, title) for step in range(steps)]
    animate(pages + pages[-2:0:-1], path, 1200 // steps)


def _draw_area_curves(shown: Mapping[View, tuple[Clip, Stored]], path: Path, caption: str) -> None:
    with row_of_panels(len(shown), path, caption) as panels:
        for axes, (view, (clip, stored)) in zip(panels, shown.items(), strict=True):
            spacing, labelled = clip.geometry.spacing_mm, stored.true_areas > 0
            unit, pixel = ("cm²", spacing[0] * spacing[1] / 100) if spacing else ("pixels", 1)
            style = "o-" if labelled.all() else "o"
            axes.plot(
                stored.times[labelled], pixel * stored.true_areas[labelled], style, color="grey", label="reference"
            )
            areas = pixel * np.count_nonzero(stored.labels == CAVITY, axis=(1, 2))
            axes.plot(stored.times, areas, ".-", color="tab:red", label="predicted")
            axes.set(title=str(view.files), xlabel="frames after ED", ylabel=f"cavity ({unit})")
            axes.set_ylim(0, 1.08 * max(areas.max(), pixel * stored.true_areas.max()))
            axes.locator_params("x", integer=True)
            axes.legend(frameon=False)


def _draw_agreement(rows: pd.DataFrame, folder: Path, caption: str) -> None:
    """Biplane where there is any, and else single-plane."""
    prefix, method = (
        ("", "biplane") if "true_ef" in rows and rows["true_ef"].count() else ("single_plane_", "single-plane")
    )
    pairs = {
        label: scale * rows[[f"true_{prefix}{name}", f"predicted_{prefix}{name}"]].dropna().to_numpy().T
        for name, (label, scale) in _MEASURES.items()
        if f"true_{prefix}{name}" in rows
    }
    with row_of_panels(len(pairs), folder / "scatter.png", caption) as panels:
        for axes, (label, (true, predicted)) in zip(panels, pairs.items(), strict=True):
            axes.plot(true, predicted, "o", color="tab:red", markersize=4, alpha=0.7)
            axes.axline((true.mean(), true.mean()), slope=1, color="grey", linewidth=1)
            r = f": r = {np.corrcoef(true, predicted)[0, 1]:.3f}" if min(np.ptp(true), np.ptp(predicted)) > 0 else ""
            axes.set(title=f"{method} {label}{r}", xlabel="reference", ylabel="predicted")
    with row_of_panels(len(pairs), folder / "bland_altman.png", caption) as panels:
        for axes, (label, (true, predicted)) in zip(panels, pairs.items(), strict=True):
            errors = pd.Series(predicted - true)
            axes.plot((true + predicted) / 2, errors, "o", color="tab:red", markersize=4, alpha=0.7)
            bias, margin = errors.mean(), 1.96 * errors.std()
            for level, style in ((bias, "-"), (bias - margin, "--"), (bias + margin, "--")):
                axes.axhline(level, color="grey", linestyle=style, linewidth=1)
            title = f"bias {bias:z.1f}" + f" ± {margin:.1f} (1.96 SD)" * (len(errors) > 1)
            axes.set(title=title, xlabel=f"{method} {label}, mean of the two", ylabel="predicted − reference")
            axes.update_datalim([(true[0], bias + side * np.nan_to_num(margin)) for side in (-1, 1)])
            axes.autoscale()
