"""Reading MetaImage and NRRD, and writing volumes, through SimpleITK."""

import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, ParamSpec

import numpy as np
import SimpleITK as sitk

from medexp.data import text_headers
from medexp.data.images import volume_suffix
from medexp.data.placement import Placement
from medexp.data.scan import VolumeFile, valid_spacing
from medexp.errors import Result, UserError, is_out_of_memory

sitk.ProcessObject.SetGlobalWarningDisplay(False)

Arguments = ParamSpec("Arguments")
_ITK_LOCK = threading.Lock()
_UNSAFE_CHARACTER = re.compile(r"[^A-Za-z0-9_./+-]")


class ItkHeader(NamedTuple):
    size: tuple[int, ...]
    spacing: tuple[float, ...]
    placement: Placement
    bytes_per_voxel: int


def _with_itk_lock(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """ITK sometimes crashes the process when two threads are in it. None of its objects outlives `function`."""

    @wraps(function)
    def call_locked(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with _ITK_LOCK:
            try:
                return function(*arguments, **options)
            except RuntimeError as error:
                reason = str(error)  # the traceback would keep ITK's objects alive
        raise MemoryError(reason) if is_out_of_memory(RuntimeError(reason)) else RuntimeError(reason)

    return call_locked


def open_itk_volume(path: Path) -> VolumeFile:
    """Parse the header of a MetaImage or NRRD file, converting its lengths to millimetres."""
    text = text_headers.read_text_header(path)
    text_headers.check_header(text)
    header, units = read_itk_header(path), text_headers.get_length_units(text)
    if not all(header.spacing):
        raise UserError("its header gives a spacing of 0; correct that field")
    scales = text_headers.get_unit_scales(units)
    is_length, scales = np.isfinite(scales), np.nan_to_num(scales, nan=1)
    placement = header.placement
    in_mm = is_length.all() and not text_headers.has_unknown_slice_spacing(text)
    scaled = replace(placement, origin=placement.origin * scales, steps=placement.steps * scales, in_mm=bool(in_mm))
    spacing = valid_spacing(*(np.abs(header.spacing[:2]) if (scales == 1).all() else scaled.spacing[:0:-1]))
    # ITK writes these values, and no unit, for an array that was given no geometry.
    is_default = set(header.spacing) == {1} and not placement.origin.any() and placement.is_axis_aligned and not units
    if is_default or not is_length[0] or not text_headers.has_spacing_field(text):
        spacing = None

    def read_frames(start: int, count: int) -> np.ndarray:
        width, height, *other_lengths = header.size
        is_slab = len(other_lengths) == 1 and count < other_lengths[0]
        voxels = read_voxels(path, [0, 0, start], [width, height, count]) if is_slab else read_voxels(path)
        if start == 0:
            text_headers.verify_metaimage_checksum(path, text, None if is_slab else voxels)
        return voxels.reshape(count, height, width, -1)

    return VolumeFile(header.size, scaled, spacing, 2 * header.bytes_per_voxel, read_frames)


@_with_itk_lock
def read_itk_header(path: Path) -> ItkHeader:
    reader = sitk.ImageFileReader()
    with _link_for_reading(path) as name:
        reader.SetFileName(name)
        reader.ReadImageInformation()
    dimension = reader.GetDimension()
    axes, origin, steps = min(dimension, 3), np.zeros(3), np.eye(3)
    origin[:axes] = reader.GetOrigin()[:axes]
    steps[:axes, :axes] = (np.reshape(reader.GetDirection(), (dimension, -1)) * reader.GetSpacing())[:axes, :axes]
    bits = re.search(r"\d+", sitk.GetPixelIDValueAsString(reader.GetPixelID()))
    bytes_per_voxel = int(bits[0] if bits else 8) // 8 * reader.GetNumberOfComponents()
    placement = Placement(origin, steps.T[::-1], axes=axes)
    return ItkHeader(reader.GetSize(), reader.GetSpacing(), placement, bytes_per_voxel)


@_with_itk_lock
def read_voxels(path: Path, start: Sequence[int] = (), size: Sequence[int] = (), image_io: str = "") -> np.ndarray:
    """Return all voxels, or the box at `start` of `size`, both in ITK's axis order."""
    reader = sitk.ImageFileReader()
    reader.SetImageIO(image_io)
    reader.SetExtractIndex(start)
    reader.SetExtractSize(size)
    with _link_for_reading(path) as name:
        reader.SetFileName(name)
        return np.asarray(sitk.GetArrayFromImage(reader.Execute()))


@_with_itk_lock
def write_voxels(path: Path, voxels: np.ndarray, placement: Placement) -> None:
    """Write `voxels` (slices, rows, columns), compressed, in the format of the suffix of `path`."""
    axes = placement.axes
    image = sitk.GetImageFromArray(voxels if axes == 3 else voxels[0])
    steps = placement.steps[::-1][:axes, :axes].T
    lengths = np.linalg.norm(steps, axis=0)
    image.SetOrigin(placement.origin[:axes].tolist())
    image.SetSpacing(lengths.tolist())
    image.SetDirection((steps / lengths).ravel().tolist())
    with _link_for_writing(path) as name:
        sitk.WriteImage(image, name, useCompression=True, compressionLevel=1)


def _is_safe_for_itk(path: Path) -> bool:
    """ITK crashes on a name that is not UTF-8, interprets `%` and `\\`, and requires a lower-case suffix."""
    return not _UNSAFE_CHARACTER.search(str(path)) and path.name.endswith(volume_suffix(path) or "")


@contextmanager
def _link_for_reading(path: Path) -> Iterator[str]:
    """Yield a name under which ITK can read `path`: its own, or that of a temporary symbolic link."""
    suffix = volume_suffix(path) or ""
    has_text_header = suffix in (".mha", ".mhd", ".nrrd", ".nhdr")
    data_file = text_headers.get_data_file(path) if has_text_header else None
    if data_file:
        if not data_file.exists():
            raise UserError(f"its data file {data_file.name} is missing; copy it together with the header")
        data_file.open("rb").close()  # ITK would report a PermissionError as a corrupt file
    if _is_safe_for_itk(path) and _is_safe_for_itk(data_file or path):
        yield str(path)
        return
    with TemporaryDirectory() as temporary_directory:
        link = Path(temporary_directory, f"image{suffix}")
        if data_file:
            link.with_name("voxels").symlink_to(data_file.absolute())
            link.write_bytes(text_headers.DATA_FILE_FIELD.sub(rb"\1voxels", text_headers.read_text_header(path)))
        else:
            link.symlink_to(path.absolute())
            if suffix in (".mhd", ".nhdr"):  # it has a list or a pattern of data files
                for sibling in path.absolute().parent.iterdir():
                    if sibling.name != link.name:
                        link.with_name(sibling.name).symlink_to(sibling)
        yield str(link)


@contextmanager
def _link_for_writing(path: Path) -> Iterator[str]:
    """Yield a name under which ITK can write the file that becomes `path`."""
    if _is_safe_for_itk(path):
        yield str(path)
        return
    with TemporaryDirectory() as temporary_directory:
        directory_link = Path(temporary_directory, "output")
        directory_link.symlink_to(path.absolute().parent)
        draft_name = f".{os.urandom(8).hex()}{volume_suffix(path)}"
        try:
            yield str(directory_link / draft_name)
            path.with_name(draft_name).replace(path)
        finally:
            path.with_name(draft_name).unlink(missing_ok=True)
