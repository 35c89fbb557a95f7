"""A row of `rois.csv`, the position of its ROI in the image, and the record of its measurements."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from medexp.data.images import decoding, open_scan, read_frame
from medexp.data.manifests import Extras
from medexp.data.scan import Geometry
from medexp.errors import UserError
from medexp.tasks.texture.axial import AxialVolume
from medexp.tasks.texture.config import LARGEST_ROI, SMALLEST_ROI


class Entry(NamedTuple):
    where: str
    file: str
    path: Path
    label: str
    centre: tuple[int, int] | None
    """x and y in the stored frame, where the ROI is cut from a slice."""
    size: int | None
    extras: Extras

    @property
    def name(self) -> str:
        frame = "" if self.extras.frame is None else f"#{self.extras.frame}"
        return self.file + frame + ("@{},{}".format(*self.centre) if self.centre else "")

    def get_size(self, geometry: Geometry, default_size: int) -> int:
        """Return the side of the ROI in pixels. `default_size` applies to one that is cut and has no `size`."""
        if self.centre:
            return self.size or default_size
        if geometry.width != geometry.height or not SMALLEST_ROI <= geometry.width <= LARGEST_ROI:
            raise UserError(
                f"it is {geometry.width}×{geometry.height}, and an ROI is a square of {SMALLEST_ROI} to {LARGEST_ROI} "
                "pixels; give x and y to cut one from it"
            )
        return geometry.width

    def locate_centre(self, volume: AxialVolume) -> tuple[int, int, int]:
        """Return the slice index, row and column of the ROI's centre in `volume`."""
        scan, frame = volume.scan, self.extras.frame
        width, height = scan.geometry.size
        if (frame is None and scan.n_frames > 1) or not 0 <= (frame or 0) < scan.n_frames:
            read_frame(scan, frame)  # raises the error for a missing or invalid frame
        x, y = self.centre or (width // 2, height // 2)
        if not (0 <= x < width and 0 <= y < height):
            raise UserError(f"its centre lies outside the image of {width}×{height}")
        return volume.locate_voxel(frame or 0, y, x)


class Survey(NamedTuple):
    digest: str
    source: str
    """The digest of the whole image, which filtering and masking see."""
    signature: str
    """The signature of the whole image."""
    size: int
    lung: float
    """The share of its pixels that are in the mask."""
    features: tuple[float, ...]
    patient: str | None
    spacing_mm: tuple[float, float] | None
    """Of the axial slice: the user's, or else the file's."""
    measured_spacing_mm: tuple[float, float] | None
    """The spacing after resampling, at which `features` were computed."""
    is_spacing_corrected: bool
    slice_shape: tuple[int, int] | None
    """Of the slice that it is cut from."""
    is_air: bool
    """It is a whole image, and shows air without parenchyma or vessels."""


def open_source(entry: Entry) -> AxialVolume:
    """Open the image of `entry`. An ROI that is a whole frame is used as stored."""
    scan, placement = open_scan(entry.path), None
    if entry.centre:
        with suppress(UserError), decoding():  # one slice needs no regular grid
            placement = scan.place()
    return AxialVolume(scan, placement, entry.extras.spacing_mm)


def cut_window(image: np.ndarray, x: int, y: int, size: int) -> np.ndarray:
    """Return the window of side `size` around `x` and `y`, without any part that lies outside `image`."""
    left, top = x - size // 2, y - size // 2
    return image[max(top, 0) : top + size, max(left, 0) : left + size]
