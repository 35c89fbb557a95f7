"""Mask values, as the config and messages write them."""

COLOUR = 2**24
"""Added to the 0xRRGGBB of a mask's pixel that is not grey."""


def value_text(value: int) -> str:
    return f"#{value - COLOUR:06x}" if value >= COLOUR else str(value)
