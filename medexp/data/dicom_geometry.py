"""Spacing, slice order and placement from DICOM headers. SimpleITK would invent what a header lacks."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydicom import Dataset

from medexp.data.placement import Placement
from medexp.data.scan import Geometry, valid_spacing
from medexp.errors import UserError

Spacing = tuple[float, float]

_NEVER_ONE_MM = {"CR", "DX", "MG", "RF", "RG", "US", "XA", "OT", "SC"}
"""No detector or probe of these modalities has pixels of exactly 1 mm; converters write that as a filler."""
_CENTIMETRES, _TWO_DIMENSIONAL = 3, 1
_ROUNDING_TOLERANCE = 2e-3
"""Of spacings (relative) and of direction cosines."""
_SAME_POSITION_MM = 1e-3
_MAX_MAGNIFICATION = 10


class DicomFrame(NamedTuple):
    header: Dataset
    frame_index: int = 0

    def get_group(self, sequence_name: str) -> Dataset:
        """Return the frame's functional group of an enhanced file, or else the top-level data set."""
        sources = (("PerFrameFunctionalGroupsSequence", self.frame_index), ("SharedFunctionalGroupsSequence", 0))
        for source, index in sources:
            groups = self.header.get(source) or []
            if len(groups) > index and groups[index].get(sequence_name):
                group: Dataset = groups[index].get(sequence_name)[0]
                return group
        return self.header

    def get_position(self) -> np.ndarray | None:
        return get_numbers(self.get_group("PlanePositionSequence"), "ImagePositionPatient", 3)

    def get_orientation(self) -> np.ndarray | None:
        """Return the directions along a row and down a column, as (2, 3). Anonymizers may write zeros instead."""
        cosines = get_numbers(self.get_group("PlaneOrientationSequence"), "ImageOrientationPatient", 6)
        if cosines is None or abs(math.hypot(*compute_normal(cosines)) - 1) >= 0.01:
            return None
        return cosines.reshape(2, 3)


def compute_normal(orientation: np.ndarray) -> np.ndarray:
    """Return the cross product of the two directions of `orientation`. `np.cross` is too slow to call per slice."""
    ax, ay, az, bx, by, bz = orientation.ravel().tolist()
    return np.array([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx])


def get_numbers(header: Dataset, keyword: str, count: int) -> np.ndarray | None:
    """Return the `count` finite values of an element, or None if it is absent, empty or malformed."""
    try:
        element = header.get(keyword)
        values = [] if element is None else list(map(float, element if count > 1 else [element]))
    except (ValueError, TypeError):
        return None
    return np.array(values) if len(values) == count and all(map(math.isfinite, values)) else None


def get_number(header: Dataset, keyword: str) -> float:
    """Return the value of an element, or 0 if it is absent, empty or malformed."""
    values = get_numbers(header, keyword, 1)
    return 0.0 if values is None else float(values[0])


def get_geometry(frames: Sequence[DicomFrame]) -> Geometry:
    """Return the grid of `frames[0]`, after checking that the others have it too, up to rounding."""
    first, *others = map(_get_frame_geometry, frames)
    for index, other in enumerate(others, 1):
        if other.size != first.size or not _are_close(_get_scale(other), _get_scale(first)):
            raise UserError(
                f"its slices are not of one size and spacing: frame 0 has {_format_geometry(first)}, and frame "
                f"{index} has {_format_geometry(other)}; resample them to one grid, or store each grid separately"
            )
    return first


def get_slice_offsets(frames: Sequence[DicomFrame]) -> np.ndarray | None:
    """Return each frame's position along the slice normal in mm, or None unless all frames have one."""
    positions, orientation = _stack([frame.get_position() for frame in frames]), frames[0].get_orientation()
    return None if positions is None or orientation is None else positions @ compute_normal(orientation)


def get_series_order(frames: Sequence[DicomFrame]) -> np.ndarray:
    """Return the indices that sort the slices of a series by position, or else by instance number."""
    offsets = get_slice_offsets(frames)
    if offsets is None:
        numbers = _stack([get_numbers(frame.header, "InstanceNumber", 1) for frame in frames])
        if numbers is None:
            raise UserError("the series has neither positions nor instance numbers, so its order is unknown")
        offsets = numbers.ravel()
    _check_gaps(np.sort(offsets))
    return np.argsort(offsets)


def sort_frames(frames: list[DicomFrame]) -> list[DicomFrame]:
    """Sort the frames of a multi-frame volume by position. A clip, or a volume in either order, is unchanged."""
    offsets = get_slice_offsets(frames)
    if offsets is None or (np.diff(offsets) < 0).all() or (np.diff(np.sort(offsets)) < _SAME_POSITION_MM).any():
        return frames
    if not _are_parallel(_stack([frame.get_orientation() for frame in frames])):
        return frames
    return [frames[index] for index in np.argsort(offsets)]


def get_placement(frames: Sequence[DicomFrame]) -> Placement | None:
    """The step between slices is the one between their positions, which a tilted gantry makes oblique."""
    header, spacing = frames[0].header, _get_spacing(frames[0])
    positions = _stack([frame.get_position() for frame in frames])
    orientations = _stack([frame.get_orientation() for frame in frames])
    if spacing is None or positions is None or orientations is None:
        return None
    if not _are_parallel(orientations):
        raise UserError("its slices are not parallel, so they are not one volume")
    along_row, down_column = orientations[0]
    normal = compute_normal(orientations[0])
    if np.ptp(positions, axis=0).max() >= _SAME_POSITION_MM:
        step = _get_slice_step(positions, normal)
    elif len(frames) == 1:
        step = normal * (abs(get_number(header, "SliceThickness")) or 1)
    elif get_number(header, "SpacingBetweenSlices") and header.get("Modality") == "CT":  # as some CBCT scanners do
        step = normal * get_number(header, "SpacingBetweenSlices")
    else:
        return None
    return Placement(positions[0], np.array([step, down_column * spacing[1], along_row * spacing[0]]))


def _stack(rows: list[np.ndarray | None]) -> np.ndarray | None:
    return None if any(row is None for row in rows) else np.array(rows)


def _are_parallel(orientations: np.ndarray | None) -> bool:
    return orientations is not None and np.abs(orientations - orientations[0]).max() <= _ROUNDING_TOLERANCE


def _are_close(first: Sequence[float], second: Sequence[float]) -> bool:
    return first == second or np.allclose(first, second, rtol=_ROUNDING_TOLERANCE, atol=0)


def _check_gaps(sorted_offsets: np.ndarray) -> None:
    gaps = np.diff(sorted_offsets)
    if gaps.min() < _SAME_POSITION_MM:
        raise UserError("two slices are at one position; remove duplicates, and store each phase or echo separately")
    if gaps.max() > 1.5 * gaps.min() + 1e-6:
        raise UserError(f"a slice is missing after frame {gaps.argmax()}: a gap of {gaps.max():g}, not {gaps.min():g}")


def _get_slice_step(positions: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Return the vector between consecutive `positions`, which must be evenly spaced up to their rounding."""
    _check_gaps(np.sort(positions @ normal))
    step: np.ndarray = (positions[-1] - positions[0]) / (len(positions) - 1)
    residuals = positions - positions[0] - np.outer(range(len(positions)), step)
    distances, slice_spacing = np.linalg.norm(residuals, axis=1), abs(step @ normal)
    if distances.max() < 0.1 * slice_spacing:
        return step
    varying = positions[:, np.ptp(positions, axis=0) > 0]
    for decimals in (1, 2):
        is_rounded = np.allclose(varying, varying.round(decimals), rtol=0, atol=1e-7)
        if is_rounded and np.abs(residuals).max() < 10**-decimals - 1e-7 < 0.5 * slice_spacing:
            return step
    raise UserError(f"its slices are unevenly spaced: frame {distances.argmax()} is {distances.max():.2g} mm off")


def _get_scale(geometry: Geometry) -> tuple[float, float]:
    return geometry.spacing_mm or (0, geometry.aspect)


def _format_geometry(geometry: Geometry) -> str:
    spacing = "{:g}×{:g} mm".format(*geometry.spacing_mm) if geometry.spacing_mm else "unknown spacing"
    return f"{geometry.width}×{geometry.height} pixels of {spacing}"


def _get_frame_geometry(frame: DicomFrame) -> Geometry:
    ratio = get_numbers(frame.header, "PixelAspectRatio", 2)
    aspect = float(ratio[0] / ratio[1]) if ratio is not None and ratio.all() else 1.0
    return Geometry(int(frame.header.Columns), int(frame.header.Rows), _get_spacing(frame), aspect)


def _get_spacing(frame: DicomFrame) -> Spacing | None:
    """Return the pixel spacing in the patient, along x and y, in mm."""
    header = frame.header
    regions = [
        region
        for region in header.get("SequenceOfUltrasoundRegions") or []
        if region.get("RegionSpatialFormat") == _TWO_DIMENSIONAL
        and region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _CENTIMETRES
    ]
    if regions:
        return _get_ultrasound_spacing(header, regions)
    spacing = _get_spacing_element(frame.get_group("PixelMeasuresSequence"), "PixelSpacing", header)
    at_detector = _get_spacing_element(header, "ImagerPixelSpacing", header)
    if at_detector is None:
        return spacing
    # A PixelSpacing that merely repeats ImagerPixelSpacing has not been calibrated (DICOM PS3.3, 10.7.1.1).
    if spacing and (header.get("PixelSpacingCalibrationType") or not _are_close(spacing, at_detector)):
        return spacing
    (x, y), magnification = spacing or at_detector, _get_magnification(header)
    return x / magnification, y / magnification


def _get_spacing_element(group: Dataset, keyword: str, header: Dataset) -> Spacing | None:
    values = get_numbers(group, keyword, 2)
    spacing = None if values is None else valid_spacing(values[1], values[0])
    return None if spacing == (1.0, 1.0) and header.get("Modality") in _NEVER_ONE_MM else spacing


def _get_magnification(header: Dataset) -> float:
    """Return the stated factor, else the distance ratio that defines it, else 1. Impossible values are ignored."""
    factors = [get_number(header, "EstimatedRadiographicMagnificationFactor")]
    if patient_distance := get_number(header, "DistanceSourceToPatient"):
        factors.append(get_number(header, "DistanceSourceToDetector") / patient_distance)
    return next((factor for factor in factors if 1 <= factor <= _MAX_MAGNIFICATION), 1.0)


def _get_ultrasound_spacing(header: Dataset, regions: list[Dataset]) -> Spacing | None:
    """Return the spacing that all 2D `regions` share, unless the image was resized after they were recorded."""
    spacings = [[round(10 * abs(get_number(region, f"PhysicalDelta{axis}")), 9) for axis in "XY"] for region in regions]
    if not all(_are_close(spacing, spacings[0]) for spacing in spacings) or _is_resized(header):
        return None
    return valid_spacing(*spacings[0])


def _is_resized(header: Dataset) -> bool:
    """Return whether the ultrasound regions were recorded for an image of another size.

    They then overflow its width, or fit in its top-left quarter. An overflow at the bottom alone is a crop.
    """
    regions = header.SequenceOfUltrasoundRegions
    right = max(get_number(region, "RegionLocationMaxX1") for region in regions) / header.Columns
    bottom = max(get_number(region, "RegionLocationMaxY1") for region in regions) / header.Rows
    return bool(right > 1.02 or 0 < max(right, bottom) <= 0.5)
