"""NIfTI, MetaImage and NRRD files as scans. Frames are the slices of the last axis, as stored."""

import errno
import gzip
import math
import zlib
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from medexp.data.placement import Placement
from medexp.data.scan import Geometry, Scan, VolumeFile, check_memory
from medexp.errors import UserError


def open_volume(path: Path, slab: int | None = None) -> Scan:
    """Open `path`, decoding `slab` frames at a time, or else all of them at once."""
    volume = _open_volume_file(path)
    if len(volume.size) < 2 or sum(length > 1 for length in volume.size[2:]) > 1:
        raise UserError(f"its size is {volume.size}; only images with two or three axes are read")
    width, height, *other_lengths = volume.size
    frame_count = math.prod(other_lengths)
    slab_size = min(slab, frame_count) if slab and len(other_lengths) == 1 else frame_count
    check_memory((slab_size, height, width), volume.peak_bytes_per_voxel)

    @lru_cache(maxsize=1)
    def read_slab(start: int) -> np.ndarray:
        return volume.read_frames(start, min(slab_size, frame_count - start))

    def decode_frame(index: int) -> np.ndarray:
        return read_slab(index - index % slab_size)[index % slab_size]

    spacing = volume.pixel_spacing_mm
    if spacing == (1.0, 1.0) and frame_count == 1:
        spacing = None  # what converters give a single picture
    is_time_series = any(length > 1 for length in volume.size[3:])
    in_mm = volume.placement.in_mm and spacing is not None
    placement = None if is_time_series else replace(volume.placement, in_mm=in_mm)
    return Scan(Geometry(width, height, spacing), frame_count, decode_frame, place=lambda: placement)


def write_volume(path: Path, voxels: np.ndarray, placement: Placement) -> None:
    """The inverse of `open_volume`, for (slices, rows, columns). The format follows from the suffix."""
    if _is_nifti(path) and (placement.nifti_header is not None or placement.is_sheared):
        # ITK would write an orthogonal sform that equals its qform.
        from medexp.data.nifti import encode_header

        is_compressed = path.suffix.lower() == ".gz"
        with gzip.GzipFile(path, "wb", 1, mtime=0) if is_compressed else path.open("wb") as file:
            file.write(encode_header(voxels.shape, voxels.dtype, placement))
            for frame in voxels:
                file.write(frame.tobytes())
        return
    from medexp.data.itk_io import write_voxels

    try:
        write_voxels(path, voxels, placement)
        open_volume(path).decode(0)  # on a full disk, ITK leaves a part of most formats without complaint
    except (RuntimeError, UserError, EOFError, ValueError, zlib.error):
        raise OSError(errno.EIO, "It could not be written in full, so the disk may be full", str(path)) from None


def _is_nifti(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


def _open_volume_file(path: Path) -> VolumeFile:
    if _is_nifti(path):
        from medexp.data.nifti import open_nifti

        return open_nifti(path)
    from medexp.data.itk_io import open_itk_volume

    return open_itk_volume(path)
