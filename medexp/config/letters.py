"""Hydra's grammar takes only ASCII in keys and bare values, so other letters pass through it in hexadecimal."""

import os
import re
from typing import Any

_MARK = "_u8_"


def disguised(word: str) -> str:
    """Letters in quotes need none of it."""
    return re.sub(
        r"""('[^']*'|"[^"]*")|[^\0-\x7f]+""",
        lambda found: found[1] or f"{_MARK}{os.fsencode(found[0]).hex()}{_MARK}",
        word,
    )


def revealed(value: Any) -> Any:
    """Text, or plain data with text in it."""
    if isinstance(value, dict):
        return {revealed(key): revealed(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(revealed, value))
    if isinstance(value, str) and _MARK in value:
        return re.sub(
            f"{_MARK}((?:[89a-f][0-9a-f])+){_MARK}", lambda found: os.fsdecode(bytes.fromhex(found[1])), value
        )
    return value
