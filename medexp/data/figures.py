"""Showing images: thumbnails in their true shape, captions, and sheets of them."""

import zlib
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple, TypeVar

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from medexp.console import map_with_bar
from medexp.data.fonts import legible
from medexp.data.resizing import resized
from medexp.data.scan import Pixels

Item = TypeVar("Item")
_LINE_PX, _GAP_PX = 17, 6
_SHEETS, _TILES_A_SHEET = 5, 48
_GREYS, _MOST_COLOURED = 192, 0.05
_PAPER, _INK = (20, 20, 20), (235, 235, 235)


_CLASS_COLOURS = {
    "blue": (60, 150, 255),
    "orange": (255, 150, 30),
    "pink": (255, 100, 200),
    "teal": (0, 215, 190),
    "violet": (160, 120, 255),
    "lime": (180, 230, 60),
    "red": (235, 50, 50),
    "yellow": (255, 235, 60),
}


class Tile(NamedTuple):
    picture: Image.Image
    lines: Sequence[str]


def true_to_shape(pixels: np.ndarray, aspect: float, side: int, smooth: bool = True) -> np.ndarray:
    """Resized to square pixels and this longer side."""
    extent = np.array([pixels.shape[1], pixels.shape[0] * aspect])
    width, height = np.maximum(1, np.rint(extent * side / extent.max())).astype(int)
    if not smooth:
        return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.NEAREST))
    return resized(pixels, width, height)


def thumbnail(pixels: Pixels, aspect: float, side: int) -> np.ndarray:
    """An RGB canvas with square pixels and this longer side, windowed to the central 99% of grey values."""
    small = true_to_shape(pixels, aspect, side)
    low, high = np.percentile(small[::4, ::4], [0.5, 99.5])
    grey = np.clip((small - low) * (255 / max(high - low, 1e-12)), 0, 255).astype(np.uint8)
    return np.stack([grey] * 3, axis=2)


def painted(
    grey: np.ndarray, codes: np.ndarray, aspect: float, side: int, colours: np.ndarray, opacity: float = 0.5
) -> Image.Image:
    """A slice in its true shape, tinted with each code's colour where that is not 0."""
    canvas = true_to_shape(grey, aspect, side)
    codes = true_to_shape(codes, aspect, side, smooth=False)
    shades = np.arange(256)[:, None]
    tints = ((1 - opacity) * shades + opacity * colours[:, None]).astype(np.uint8)
    tints[0] = shades
    return Image.fromarray(tints.reshape(-1, 3).take(codes.astype(np.intp) * 256 + canvas, axis=0))


def class_colours(names: Sequence[str]) -> tuple[np.ndarray, str]:
    """For `painted`, and in words."""
    chosen = [list(_CLASS_COLOURS)[index % len(_CLASS_COLOURS)] for index in range(len(names))]
    legend = ", ".join(f"{name} {colour}" for name, colour in zip(names, chosen, strict=True))
    return np.array([(0, 0, 0), *(_CLASS_COLOURS[colour] for colour in chosen)]), legend


def sheet(tiles: Sequence[Tile], columns: int, title: Sequence[str]) -> Image.Image:
    """Tiles in a grid below a title, each with its lines under it."""
    columns = min(columns, len(tiles))
    width, height = (max(tile.picture.size[axis] for tile in tiles) for axis in (0, 1))
    cell = width + _GAP_PX, height + _LINE_PX * max(len(tile.lines) for tile in tiles) + _GAP_PX
    top, rows = _LINE_PX * len(title) + 2 * _GAP_PX, -(-len(tiles) // columns)
    lengths = (int(font.getlength(text)) for text, font in map(_typeset, title))
    page_width = max(columns * cell[0], *(min(length, 1900) + _GAP_PX for length in lengths))
    page = Image.new("RGB", (page_width + _GAP_PX, top + rows * cell[1]), _PAPER)
    _write(page, (_GAP_PX, _GAP_PX), title, page_width)
    for index, tile in enumerate(tiles):
        x, y = _GAP_PX + index % columns * cell[0], top + index // columns * cell[1]
        page.paste(tile.picture, (x, y))
        _write(page, (x, y + height + 2), tile.lines, width)
    return page


def save_sheet(path: Path, tiles: Sequence[Tile], columns: int, title: Sequence[str]) -> None:
    """As PNG. At Pillow's defaults, that would take longer than a network does.

    A page that is nearly all grey gets a palette, which leaves a third of the bytes to pack.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.asarray(sheet(tiles, columns, title))
    red, green, blue = cv2.split(pixels)
    coloured = np.flatnonzero((red != green) | (green != blue))
    if len(coloured) > _MOST_COLOURED * red.size:
        path.write_bytes(cv2.imencode(".png", cv2.merge([blue, green, red]))[1].data)
        return
    codes, palette = cv2.convertScaleAbs(red, alpha=(_GREYS - 1) / 255), np.linspace(0, 255, _GREYS).round().repeat(3)
    if len(coloured):
        marks = Image.fromarray(pixels.reshape(1, -1, 3)[:, coloured]).quantize(256 - _GREYS, Image.Quantize.FASTOCTREE)
        codes.flat[coloured], palette = _GREYS + np.asarray(marks), np.append(palette, marks.getpalette() or [])
    page = Image.fromarray(codes)
    page.putpalette(palette.astype(np.uint8).tobytes())
    page.save(path, compress_level=1, compress_type=zlib.Z_RLE)


def contact_sheets(
    items: Sequence[Item], draw: Callable[[Item], list[Tile]], tiles_each: int, folder: Path, caption: str, legend: str
) -> None:
    """Sheets of the first of `items`, which are in order from the most unusual."""
    per_sheet = _TILES_A_SHEET // tiles_each
    drawn = list(map_with_bar("Drawing labels", draw, items[: _SHEETS * per_sheet]))

    def save_page(start: int) -> None:
        shown = drawn[start : start + per_sheet]
        title = [f"{caption} | cases {start + 1} to {start + len(shown)} of {len(items)}, most unusual first", legend]
        path = folder / f"contact_sheet_{start // per_sheet + 1}.png"
        save_sheet(path, [tile for tiles in shown for tile in tiles], 8, title)

    list(map_with_bar("Saving sheets", save_page, range(0, len(drawn), per_sheet)))


def ranks_to_show(count: int, each: int) -> list[int]:
    """The best, middle and worst `each` of `count`."""
    starts = (0, (count - each) // 2, count - each)
    return list(range(count)) if count <= 3 * each else [start + n for start in starts for n in range(each)]


def _write(page: Image.Image, corner: tuple[int, int], lines: Sequence[str], width: int) -> None:
    for index, line in enumerate(lines):
        page.paste(_INK, (corner[0], corner[1] + index * _LINE_PX), _rendered(line, width))


@lru_cache(maxsize=256)
def _rendered(line: str, width: int) -> Image.Image:
    """As a mask. A line that is too long loses its start: the end of a path says the most."""
    (text, font), mask = _typeset(line), Image.new("L", (width, _LINE_PX))
    while len(text) > 2 and font.getlength(text) > width:
        text = "…" + text[1 + max(1, len(text) // 20) :]
    ImageDraw.Draw(mask).text((0, _LINE_PX - 4), text, 255, font, anchor="ls")
    return mask


def _typeset(line: str) -> tuple[str, ImageFont.FreeTypeFont]:
    text, path = legible(" ".join(line.splitlines()))
    return text, _font(path)


@cache
def _font(path: Path) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, 13)
