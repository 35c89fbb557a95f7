"""What every image reader returns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from medexp.data.placement import Placement
from medexp.errors import UserError
from medexp.machine import memory_gb

MAX_FRAME_PIXELS = 80_000_000
MAX_FILE_PIXELS = 2_000_000_000
_LARGEST_IMAGE_MM = 2500

Pixels = NDArray[np.float32]
"""Grey values (rows, columns), in the modality's units, where more is brighter."""


@dataclass(frozen=True)
class Geometry:
    """The grid of one frame. x is the column, y the row, and (0, 0) the centre of the top-left pixel."""

    width: int
    height: int
    spacing_mm: tuple[float, float] | None = None
    """Along x and y. Never invented: without it there are no millimetre figures."""
    stated_aspect: float = 1.0
    """A pixel's height over its width, for formats that can give this without a spacing."""

    def __post_init__(self) -> None:
        if self.width * self.height > MAX_FRAME_PIXELS:
            raise UserError(f"{self.width}×{self.height} pixels is over the limit of {MAX_FRAME_PIXELS:,}")

    def with_spacing(self, spacing_mm: tuple[float, float] | None) -> "Geometry":
        """The user's word, where there is one, goes before the file's."""
        return replace(self, spacing_mm=spacing_mm or self.spacing_mm)

    def check_extent(self) -> None:
        """A spacing in the wrong unit shows in the size of the image."""
        if self.spacing_mm and (extent := max(np.multiply(self.size, self.spacing_mm))) > _LARGEST_IMAGE_MM:
            raise UserError(f"at a spacing of {max(self.spacing_mm):g} mm the image is {extent / 1000:.1f} m across")

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def aspect(self) -> float:
        return self.spacing_mm[1] / self.spacing_mm[0] if self.spacing_mm else self.stated_aspect


@dataclass(frozen=True)
class VolumeFile:
    """The parsed header of a NIfTI, MetaImage or NRRD file."""

    size: tuple[int, ...]
    """The length of each axis: columns, rows, slices, and any further ones."""
    placement: Placement
    """Of the first three axes. `in_mm` is false where the file has no slice spacing."""
    pixel_spacing_mm: tuple[float, float] | None
    """Along x and y, or None where the file has only its writer's default."""
    peak_bytes_per_voxel: int
    """The memory that `read_frames` requires."""
    read_frames: Callable[[int, int], np.ndarray]
    """Given `start` and `count`, returns those frames as (count, rows, columns, components)."""


@dataclass(frozen=True)
class Scan:
    """An opened file or series. Frames are decoded when they are asked for."""

    geometry: Geometry
    n_frames: int
    decode: Callable[[int], np.ndarray]
    """One frame as grey (rows, columns) or RGB (rows, columns, 3)."""
    identify: Callable[[], str | None] = lambda: None
    modality: str | None = None
    """In plain words, where the file names one that tells what the image shows."""
    place: Callable[[], Placement | None] = lambda: None
    """Where its frames lie in the patient, if the file says. Raises where they form no regular grid."""

    @property
    def patient(self) -> str | None:
        """A pseudonym, which is slow to make on purpose."""
        return self.identify()

    def __post_init__(self) -> None:
        if self.geometry.width * self.geometry.height * self.n_frames > MAX_FILE_PIXELS:
            raise UserError(f"{self.n_frames} frames of this size are over the limit of {MAX_FILE_PIXELS:,} pixels")


def check_memory(shape: Sequence[int], stored_bytes_per_voxel: int = 0) -> None:
    """Reject a volume of `shape` (slices, rows, columns) if its stored values and a float32 copy exceed the memory."""
    required_gb = math.prod(shape) * (stored_bytes_per_voxel + 4) / 1e9
    if required_gb > (available_gb := memory_gb()):
        raise UserError(
            f"its {'×'.join(map(str, shape[::-1]))} voxels require at least {required_gb:.3g} GB of memory, and "
            f"{available_gb:.3g} GB are available; crop or downsample it, or use a machine or job with more memory"
        )


def valid_spacing(x: float, y: float) -> tuple[float, float] | None:
    """Some writers store 0 for a spacing that they do not know."""
    return (float(x), float(y)) if math.isfinite(x + y) and min(x, y) > 0 else None


def beyond(known_mm: Sequence[float], spacings_mm: Sequence[float], factor: float) -> str:
    """The `known_mm` least and most in words, if some of `spacings_mm` are outside them by more than this factor."""
    if not known_mm or max(known_mm[0] / min(spacings_mm), max(spacings_mm) / known_mm[1]) <= factor:
        return ""
    return " to ".join(dict.fromkeys(f"{mm:.2g}" for mm in known_mm))
