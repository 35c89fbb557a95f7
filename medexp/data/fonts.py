"""Fonts for users' names, which may be in any script."""

import unicodedata
from functools import cache
from importlib.util import find_spec
from pathlib import Path


def legible(text: str) -> tuple[str, Path]:
    """With a font that shows it. Where no installed one does, letters become their codes, so names still differ."""
    text = unicodedata.normalize("NFC", text)
    lacking = {letter for letter in text if letter > "\u2215" and ord(letter) not in _letters(usual_font())}
    if not lacking:
        return text, usual_font()
    wanted = {ord(letter) for letter in text if letter.isalnum()}
    for font in _installed():
        if wanted <= _letters(font):
            return text, font
    return "".join(f"\\u{ord(letter):04x}" if letter in lacking else letter for letter in text), usual_font()


@cache
def usual_font() -> Path:
    """Matplotlib's, found without the time that importing it takes."""
    spec = find_spec("matplotlib")
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"


@cache
def _installed() -> list[Path]:
    """The largest first, as those have Chinese and Korean."""
    from matplotlib.font_manager import fontManager

    fonts = {Path(font.fname) for font in fontManager.ttflist if "LastResort" not in font.fname}
    return sorted(filter(Path.exists, fonts), key=lambda path: -path.stat().st_size)[:20]


@cache
def _letters(font: Path) -> frozenset[int]:
    from matplotlib.ft2font import FT2Font

    return frozenset(FT2Font(str(font)).get_charmap())
