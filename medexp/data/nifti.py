"""NIfTI-1 and NIfTI-2 files, through nibabel. `nifti_geometry` interprets the transforms.

ITK is not used, because it reads NaN as 0, drops a sheared sform and cannot read NIfTI-2.
"""

import gzip
import io
import math
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from nibabel import Nifti1Header, Nifti2Header

from medexp.data.file_types import read_prefix
from medexp.data.nifti_geometry import get_geometry, set_geometry
from medexp.data.placement import Placement
from medexp.data.scan import VolumeFile
from medexp.errors import UserError

_HEADER_TYPES = {348: Nifti1Header, 540: Nifti2Header}
"""By `sizeof_hdr`."""
_COLOR_COMPONENTS = {128: 3, 2304: 4}
_VECTOR_INTENTS = (1005, 1006, 1007)
_EXTENSION_FLAG_BYTES = 4
_CHUNK_BYTES = 2**22
_MAX_GZIP_RATIO = 1032


def open_nifti(path: Path) -> VolumeFile:
    header = _read_header(path)
    size, component_count = _get_size(header)
    dtype = _get_dtype(header)
    bytes_per_voxel = dtype.itemsize * component_count
    max_file_bytes = path.stat().st_size * (_MAX_GZIP_RATIO if _is_gzip(path) else 1)
    if _get_data_offset(header) + math.prod(size) * bytes_per_voxel > max_file_bytes:
        raise UserError("the file is cut short")
    placement, spacing = get_geometry(header, size, path)
    return VolumeFile(size, placement, spacing, bytes_per_voxel, partial(_read_frames, path, header))


def encode_header(shape: tuple[int, ...], dtype: np.dtype, placement: Placement) -> bytes:
    """Return the bytes that precede voxels of `shape` (slices, rows, columns) and `dtype`, in native byte order."""
    source = placement.nifti_header
    header = Nifti1Header() if source is None else type(source)()
    header.set_data_shape(shape[::-1][: placement.axes])
    header.set_data_dtype(dtype)
    header.set_data_offset(header.single_vox_offset)
    set_geometry(header, placement)
    return bytes(header.binaryblock + bytes(_EXTENSION_FLAG_BYTES))


def _is_gzip(path: Path) -> bool:
    """Renaming or a browser's download often leaves a suffix that does not match the compression."""
    return read_prefix(path, 2) == b"\x1f\x8b"


def _open_stream(path: Path) -> io.BufferedIOBase:
    return gzip.open(path) if _is_gzip(path) else path.open("rb")


def _read_header(path: Path) -> Nifti1Header:
    with _open_stream(path) as stream:
        content = stream.read(max(_HEADER_TYPES))
    for (size, header_type), byte_order in product(_HEADER_TYPES.items(), "<>"):
        if content.startswith(np.array(size, f"{byte_order}i4").tobytes()) and len(content) >= size:
            # nibabel's checks would replace a missing voxel size by 1.
            header: Nifti1Header = header_type(content[:size], byte_order, check=False)
            if not header["magic"].item().startswith(b"n+"):
                raise UserError("it is the header of a .hdr/.img pair; convert the pair to a single NIfTI file")
            return header
    raise ValueError("no NIfTI header")


def _get_size(header: Nifti1Header) -> tuple[tuple[int, ...], int]:
    """Return the lengths of the spatial and temporal axes, and the number of components of a voxel."""
    dimension, *lengths = header["dim"].tolist()
    if not 1 <= dimension <= 7 or min(lengths[:dimension]) < 1:
        raise ValueError(f"invalid dimensions {header['dim']}")
    lengths, component_count = lengths[:dimension], _COLOR_COMPONENTS.get(int(header["datatype"]), 1)
    min_dimension = 3
    if int(header["intent_code"]) in _VECTOR_INTENTS and dimension == 5:
        component_count, min_dimension = lengths.pop(), 2
    while len(lengths) > min_dimension and lengths[-1] == 1:
        lengths.pop()
    return tuple(lengths), component_count


def _get_dtype(header: Nifti1Header) -> np.dtype:
    code = int(header["datatype"])
    if code in _COLOR_COMPONENTS:
        return np.dtype(np.uint8)
    dtype: np.dtype = header.get_data_dtype()
    if dtype.kind not in "iuf" or dtype.itemsize > 8:
        raise UserError(f"its NIfTI datatype {code} is not supported; save it with real values, such as float32")
    return dtype


def _get_data_offset(header: Nifti1Header) -> int:
    return max(int(header["vox_offset"]), int(header["sizeof_hdr"]) + _EXTENSION_FLAG_BYTES)


def _read_frames(path: Path, header: Nifti1Header, start: int, count: int) -> np.ndarray:
    """Return `count` frames from frame `start`, as (count, rows, columns, components), with `scl_slope` applied."""
    (width, height, *other_lengths), component_count = _get_size(header)
    frame_count, dtype = math.prod(other_lengths), _get_dtype(header)
    # Colour components are interleaved, and each vector component is a volume of its own.
    is_color = int(header["datatype"]) in _COLOR_COMPONENTS
    plane_count, interleaved_count = (1, component_count) if is_color else (component_count, 1)
    planes = np.empty((plane_count, count, height, width, interleaved_count), dtype)
    with _open_stream(path) as stream:
        for index, plane in enumerate(planes):
            stream.seek(_get_data_offset(header) + (index * frame_count + start) * plane[0].nbytes)
            target = plane.reshape(-1).view(np.uint8).data
            for offset in range(0, len(target), _CHUNK_BYTES):
                chunk = target[offset : offset + _CHUNK_BYTES]
                if stream.readinto(chunk) < len(chunk):
                    raise UserError("the file is cut short")
        if start + count == frame_count:
            stream.seek(0, io.SEEK_END)  # gzip verifies its checksum there
    voxels = np.moveaxis(planes, 0, -1).reshape(count, height, width, -1).astype(dtype.newbyteorder("="), copy=False)
    return voxels if is_color else _apply_scaling(voxels, float(header["scl_slope"]), float(header["scl_inter"]))


def _apply_scaling(voxels: np.ndarray, slope: float, intercept: float) -> np.ndarray:
    """Compute in float64 and store as float32, as ITK does. A `slope` of 0 or NaN means no scaling."""
    intercept = intercept if math.isfinite(intercept) else 0
    if not (slope and math.isfinite(slope)) or (slope, intercept) == (1, 0):
        return voxels
    scaled = voxels.astype(np.float64 if voxels.dtype == np.float64 else np.float32, copy=False)
    for frame in scaled:
        frame[...] = frame.astype(np.float64) * slope + intercept
    return scaled
