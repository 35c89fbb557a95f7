"""Checks that a mask shows a left heart with CAMUS's label values, in the orientation of its image."""

import cv2
import numpy as np

from medexp.errors import UserError
from medexp.tasks.echo.sector import TURN_TO_TOP, Sector, get_vertex_side
from medexp.tasks.echo.structures import ATRIUM, CAVITY, MYOCARDIUM, PHASES

_MAX_AREA_GROWTH = 1.15
"""Of the cavity from ED to ES. In one view, a heart that hardly contracts can be drawn a little larger."""
_MAX_AXIS_TILT_DEG = 60
"""Between the long axis and the sector's centre line. It reaches 43° in 200 patients of CAMUS."""
_LABEL_REMEDY = "relabel it with 1 for the cavity, 2 for the myocardium and 3 for the atrium"


def validate_end_masks(masks: np.ndarray, sector: Sector | None, aspect: float) -> None:
    """Validate the ED and ES `masks` (2, rows, columns). `aspect` is a pixel's height over its width."""
    for phase, labels in zip(PHASES, masks, strict=True):
        for value, name in ((CAVITY, "cavity"), (MYOCARDIUM, "myocardium")):
            if not (labels == value).any():
                raise UserError(f"its {phase} mask has no {name}, which is the value {value}")
        validate_anatomy(labels, f"{phase} mask", sector, aspect)
    if np.array_equal(*masks):
        raise UserError("its ED and ES masks are the same")
    if np.count_nonzero(masks[1] == CAVITY) > _MAX_AREA_GROWTH * np.count_nonzero(masks[0] == CAVITY):
        raise UserError("its cavity is larger at ES than at ED: are the two swapped?")


def validate_anatomy(labels: np.ndarray, mask_name: str, sector: Sector | None, aspect: float) -> None:
    """Reject permuted label values, and an orientation unlike that of `sector`. Partial `labels` are not checked."""
    cavity, wall, atrium = ((labels == value).astype(np.uint8) for value in (CAVITY, MYOCARDIUM, ATRIUM))
    (cavity_centre, cavity_variance), (wall_centre, wall_variance) = _compute_moments(cavity), _compute_moments(wall)
    if cavity_centre is None or wall_centre is None:
        return
    contours = cv2.findContours(wall, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    wall_hull, atrium_centre = cv2.convexHull(np.concatenate(contours)), _compute_moments(atrium)[0]
    if (cavity_depth := cv2.pointPolygonTest(wall_hull, cavity_centre.tolist(), True)) < 0:
        raise UserError(f"in its {mask_name} the value 2 does not enclose the value 1; {_LABEL_REMEDY}")
    if cavity_variance > wall_variance:
        raise UserError(f"in its {mask_name} the value 1 lies around the value 2; {_LABEL_REMEDY}")
    if atrium_centre is not None and cv2.pointPolygonTest(wall_hull, atrium_centre.tolist(), True) > cavity_depth:
        raise UserError(f"in its {mask_name} the value 3 lies inside the ventricle; {_LABEL_REMEDY}")

    base = _locate_wall_opening(cavity, wall, cavity_centre) if atrium_centre is None else atrium_centre
    if base is not None:
        _validate_axis((base - cavity_centre) * (1, aspect), mask_name, sector)


def _validate_axis(apex_to_base: np.ndarray, mask_name: str, sector: Sector | None) -> None:
    """Require that the (x, y) vector `apex_to_base` points away from the transducer."""
    side = get_vertex_side(sector)
    turn = TURN_TO_TOP[side]
    depth = apex_to_base[::-1][turn.order[1] - 1] * (-1 if turn.flipped else 1)
    if depth >= np.cos(np.deg2rad(_MAX_AXIS_TILT_DEG)) * np.linalg.norm(apex_to_base):
        return
    x, y = apex_to_base
    position = ("above" if y < 0 else "below") if abs(y) > abs(x) else "beside"
    if sector:
        raise UserError(
            f"its {mask_name} has the atrium and the base {position} the apex, but its image has the transducer at the "
            f"{side}. The mask is flipped or transposed relative to the image; save both in the same orientation"
        )
    raise UserError(
        f"its {mask_name} has the atrium and the base {position} the apex, and its image shows no sector that confirms "
        "this orientation; save both the image and the mask with the apex at the top"
    )


def _compute_moments(mask: np.ndarray) -> tuple[np.ndarray | None, float]:
    """Return the (x, y) centroid of a uint8 `mask`, or None if it is empty, and the variance of its coordinates."""
    moments = cv2.moments(mask)
    if not (area := moments["m00"]):
        return None, 0.0
    return np.array([moments["m10"], moments["m01"]]) / area, (moments["mu20"] + moments["mu02"]) / area


def _locate_wall_opening(cavity: np.ndarray, wall: np.ndarray, cavity_centre: np.ndarray) -> np.ndarray | None:
    """Return the centroid of the cavity's border without myocardium, if that border lies to one side of the cavity."""
    centre = _compute_moments(cv2.dilate(cavity, np.ones((3, 3), np.uint8)) & ~(cavity | wall))[0]
    if centre is None or np.linalg.norm(centre - cavity_centre) < 0.3 * np.sqrt(np.count_nonzero(cavity)):
        return None
    return centre


def measure_wall_contrast(frame: np.ndarray, labels: np.ndarray) -> float:
    """Return the mean intensity of the myocardium minus that of the cavity, in standard deviations of `frame`."""
    wall, cavity = (cv2.mean(frame, (labels == value).astype(np.uint8))[0] for value in (MYOCARDIUM, CAVITY))
    return (wall - cavity) / (cv2.meanStdDev(frame)[1].item() or 1)
