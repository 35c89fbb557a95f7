"""Resolved configs as flat keys, and where they differ."""

from collections.abc import Mapping, Sequence
from typing import Any


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Dotted keys, as an override would name them."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        nested = isinstance(value, Mapping) and value
        flat |= flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat


def differences(configs: Sequence[Mapping[str, Any]]) -> dict[str, list[str]]:
    """Each key that is not the same in all, with its value in each; empty where a config lacks it."""
    flats = [flatten(config) for config in configs]
    keys = dict.fromkeys(key for flat in flats for key in flat)
    values = {key: [str(flat.get(key, "")) for flat in flats] for key in keys}
    return {key: texts for key, texts in values.items() if len(set(texts)) > 1}
