"""Separation of the patient from the surrounding air in one axial CT slice."""

from typing import NamedTuple

import cv2
import numpy as np

_TISSUE_HU, _VESSEL_HU, _AIR_HU, _PURE_AIR_HU = -400, -800, -965, -990
_THINNEST_BODY = np.ones((5, 5), np.uint8)
"""What is thinner is a table's shell, clothing or a vessel."""
_LEAST_BODY = 0.03
_MIN_HULL_FRACTION, _MIN_ENCLOSED_PX = 0.3, 200


class Anatomy(NamedTuple):
    outside: np.ndarray
    """All that is not the patient's."""
    inside: np.ndarray
    """Pixels within the body that are darker than tissue."""
    ambiguous: np.ndarray
    """The part of `outside` that may be lung: very dark and truncated by the field of view, or thinly walled."""


def anatomy_of(hu: np.ndarray) -> Anatomy:
    """A space that the body encloses is inside. One that the field of view cuts is so if it looks like lung."""
    tissue, beyond = hu > _TISSUE_HU, _padding(hu)
    body = _find_body(tissue)
    if (
        np.count_nonzero(body) < _LEAST_BODY * np.count_nonzero(~beyond) and hu.max() > _VESSEL_HU
    ):  # lung and vessels alone
        return Anatomy(beyond, ~beyond & ~tissue, np.zeros_like(beyond))
    spaces = label_components(~body & ~beyond)
    rim, wall = _grown(beyond, beyond_the_edge=1), _grown(body, beyond_the_edge=0)
    outside, ambiguous, hull = beyond.copy(), np.zeros_like(beyond), _compute_hull(body)
    for number in (np.flatnonzero(np.bincount(spaces[rim], minlength=1)[1:]) + 1).tolist():
        space = spaces == number
        dark = hu[space & ~tissue]
        level = np.median(dark[:: 1 + dark.size // 5000]) if dark.size else _PURE_AIR_HU - 1
        # Severe emphysema is nearly as dark as air, but the body lies around it, and not it around the body.
        is_walled = np.count_nonzero(space & wall) > 1.5 * np.count_nonzero(space & rim)
        has_vessels = (cv2.erode(space.view(np.uint8), _THINNEST_BODY).view(bool) & (hu > _VESSEL_HU)).any()
        if level < (_PURE_AIR_HU if is_walled else _AIR_HU) or not has_vessels:
            outside |= space
            if (has_vessels and level >= _PURE_AIR_HU) or (is_walled and _is_within_hull(space, hull)):
                ambiguous |= space & ~tissue
    # A chest wall that is thinner than `_THINNEST_BODY` joins a lung to the space around the patient.
    enclosed = outside & ~beyond & _find_enclosed(~tissue)
    if np.count_nonzero(enclosed & hull) >= _MIN_ENCLOSED_PX:
        pockets = label_components(enclosed)
        for number in np.flatnonzero(np.bincount(pockets[enclosed & hull]) >= _MIN_ENCLOSED_PX).tolist():
            if _is_within_hull(pocket := pockets == number, hull):
                ambiguous |= pocket
    return Anatomy(outside, ~outside & ~tissue, ambiguous)


def _find_body(tissue: np.ndarray) -> np.ndarray:
    """Return the thick components of `tissue` that have at least a tenth of the largest one's area."""
    thick_tissue = _opened(tissue)
    parts, body = label_components(thick_tissue), np.zeros_like(tissue)
    sizes = np.bincount(parts[thick_tissue], minlength=1)
    for part in np.flatnonzero(sizes >= max(1, 0.1 * sizes.max())).tolist():
        body |= parts == part
    return body


def _compute_hull(body: np.ndarray) -> np.ndarray:
    """Return the mask of the convex hull of `body`."""
    contours, _ = cv2.findContours(body.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    hull = np.zeros(body.shape, np.uint8)
    if contours:
        cv2.fillConvexPoly(hull, cv2.convexHull(np.concatenate(contours)), [1])
    return hull.view(bool)


def _is_within_hull(space: np.ndarray, hull: np.ndarray) -> bool:
    """Return whether enough of `space` is in the body's `hull`. The table and the air around a patient are not."""
    return bool(np.count_nonzero(space & hull) >= _MIN_HULL_FRACTION * np.count_nonzero(space))


def _find_enclosed(mask: np.ndarray) -> np.ndarray:
    """Return the part of `mask` that is not connected to the edge of the image."""
    padded = cv2.copyMakeBorder(mask.view(np.uint8), 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=[1])
    cv2.floodFill(padded, None, (0, 0), [0])
    return np.asarray(padded[1:-1, 1:-1].view(bool))


def is_body_truncated(anatomy: Anatomy) -> bool:
    """Return whether the body extends through two opposite image edges, as in a sagittal or coronal plane."""
    profiles = (np.count_nonzero(~anatomy.outside, axis=axis) for axis in (0, 1))
    # A small axial field of view also truncates the body on both sides, but only where the body is narrow.
    return any(min(p[0], p[-1]) > 0.2 * p.max() and max(p[0], p[-1]) > 0.8 * p.max() for p in profiles)


def _padding(hu: np.ndarray) -> np.ndarray:
    """The one value with which a scanner fills the corners beyond its round field of view."""
    corners = hu[[0, 0, -1, -1], [0, -1, 0, -1]]
    padding = np.zeros(hu.shape, bool)
    if corners.min() <= -1000 and (is_constant := _opened(hu == corners.min())).any():
        parts = label_components(is_constant)
        for part in set(parts[[0, 0, -1, -1], [0, -1, 0, -1]]) - {0}:
            padding |= parts == part
    return padding


def _opened(mask: np.ndarray) -> np.ndarray:
    return np.asarray(cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, _THINNEST_BODY).view(bool))


def _grown(mask: np.ndarray, beyond_the_edge: int) -> np.ndarray:
    return np.asarray(cv2.dilate(mask.view(np.uint8), np.ones((3, 3)), borderValue=[beyond_the_edge]).view(bool))


def label_components(mask: np.ndarray) -> np.ndarray:
    """Return the label image of the 4-connected components of `mask`. The background is 0."""
    return np.asarray(cv2.connectedComponents(mask.view(np.uint8), connectivity=4)[1])
