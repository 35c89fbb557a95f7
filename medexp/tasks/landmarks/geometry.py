"""Coordinates and angles. Points are (..., 2) as x, y, and NaN where they are not visible."""

import numpy as np
from numpy.typing import ArrayLike


def to_unit(points_px: np.ndarray, size: ArrayLike) -> np.ndarray:
    """To the frame in which an image of (width, height) spans -1 to 1, edge to edge, at any resolution."""
    return (points_px + 0.5) / np.asarray(size) * 2 - 1


def from_unit(points: np.ndarray, size: ArrayLike) -> np.ndarray:
    return (points + 1) / 2 * np.asarray(size) - 0.5


def rescaled(points_px: np.ndarray, size: ArrayLike, new_size: ArrayLike) -> np.ndarray:
    """Where points lie after a resize. Scaling pixel centres directly would be off by (scale − 1)/2."""
    return from_unit(to_unit(points_px, size), new_size)


def cross(a: np.ndarray, b: np.ndarray) -> float:
    return float(a[0] * b[1] - a[1] * b[0])


def angle_deg(a: np.ndarray, b: np.ndarray) -> float:
    """Between two directions, from 0 to 180."""
    return float(np.degrees(np.arctan2(abs(cross(a, b)), a @ b)))
