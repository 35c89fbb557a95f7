"""Access to a CT image as upright axial slices, whatever the order and direction of its stored axes."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from medexp.data.images import read_frame
from medexp.data.placement import Placement, Turn
from medexp.data.scan import Scan
from medexp.errors import UserError
from medexp.tasks.texture.hounsfield import check_hounsfield_units, read_hu

_SPACING_TOLERANCE = 0.02
UNKNOWN_PLANE_MESSAGE = (
    "its frames appear to be sagittal or coronal, as the body extends through opposite edges, and the file has no "
    "orientation that agrees; use the DICOM series, or a NIfTI, NRRD or MetaImage file with the true orientation"
)


class AxialVolume:
    """The axial slices of `scan`, in the stored order. A scan without a `placement` is used as stored.

    `spacing_mm` replaces the scan's spacing along its stored columns and rows. Axial frames are decoded one at a
    time; a volume that is stored in another plane is loaded whole.
    """

    def __init__(self, scan: Scan, placement: Placement | None, spacing_mm: tuple[float, float] | None) -> None:
        geometry = scan.geometry.with_spacing(spacing_mm)
        geometry.check_extent()
        self.scan, self.placement = scan, placement
        self.is_oriented = bool(placement and placement.in_mm)
        self.is_spacing_corrected = _is_spacing_corrected(scan, spacing_mm)
        upright = placement.upright("axial")[0] if placement else Turn()
        self.turn = Turn(upright.order, tuple(axis for axis in upright.flipped if axis))
        self.is_stored_axially = self.turn.order[0] == 0
        self._stored_shape = scan.n_frames, geometry.height, geometry.width
        slice_count, height, width = (self._stored_shape[axis] for axis in self.turn.order)
        self.shape = slice_count, height, width
        if not self.is_stored_axially and scan.n_frames == 1:
            raise UserError("it is a sagittal or coronal slice, and texture is measured in axial slices; use those")

        frame_spacing_mm = float(placement.spacing[0]) if placement and placement.in_mm else None
        column_mm, row_mm = geometry.spacing_mm or (None, None)
        self.slice_spacing_mm, y_mm, x_mm = ((frame_spacing_mm, row_mm, column_mm)[axis] for axis in self.turn.order)
        self.spacing_mm = (x_mm, y_mm) if x_mm and y_mm else None
        self.aspect = y_mm / x_mm if x_mm and y_mm else geometry.aspect
        if geometry.spacing_mm and not self.spacing_mm:
            raise UserError(
                "its frames are not axial and the distance between them is unknown, so axial pixels have no size; "
                "write the spacing of all three axes to its header"
            )

    @cached_property
    def _voxels(self) -> np.ndarray:
        voxels = np.empty(self._stored_shape, np.float32)
        for frame in range(len(voxels)):
            voxels[frame] = read_frame(self.scan, frame)
        return self.turn.apply(voxels)

    def read_slice(self, index: int) -> np.ndarray:
        """Return the axial slice `index` in Hounsfield units."""
        if self.is_stored_axially:
            return np.ascontiguousarray(self.turn.apply(read_hu(self.scan, index)[None])[0])
        hu = np.ascontiguousarray(self._voxels[index])
        check_hounsfield_units(self.scan, hu)
        return hu

    def locate_voxel(self, frame: int, y: int, x: int) -> tuple[int, int, int]:
        """Return the slice index, row and column of the voxel that is stored at `frame`, `y` and `x`."""
        indices = [(frame, y, x)[axis] for axis in self.turn.order]
        for axis in self.turn.flipped:
            indices[axis] = self.shape[axis] - 1 - indices[axis]
        return indices[0], indices[1], indices[2]

    def restore_frame(self, pixels: np.ndarray) -> np.ndarray:
        """Return the axial slice `pixels` as it is stored. This requires `is_stored_axially`."""
        return np.ascontiguousarray(self.turn.undo(pixels[None])[0])

    def write_labels(self, path: Path, slices: Iterator[np.ndarray]) -> None:
        """Write one uint8 image for each axial slice to `path`, on the stored grid."""
        from medexp.masks.streaming import write_slices

        frames: Iterator[np.ndarray]
        if self.is_stored_axially:
            frames = map(self.restore_frame, slices)
        else:
            frames = map(np.ascontiguousarray, self.turn.undo(np.stack(list(slices))))
        write_slices(path, frames, self.scan.n_frames, self.placement)


def _is_spacing_corrected(scan: Scan, spacing_mm: tuple[float, float] | None) -> bool:
    """Return whether the user's `spacing_mm` contradicts the one that `scan` states."""
    stated_mm = scan.geometry.spacing_mm
    return bool(stated_mm and spacing_mm and not np.allclose(stated_mm, spacing_mm, rtol=_SPACING_TOLERANCE))
