"""The one image reader, for training and prediction alike."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from medexp.data.file_types import (
    LFS_SIGNATURE,
    describe_missing_file,
    describe_read_error,
    has_dicom_signature,
    is_non_image_dicom,
    read_prefix,
)
from medexp.data.own_outputs import is_output_directory, list_prediction_files
from medexp.data.scan import Pixels, Scan
from medexp.errors import UserError

_PICTURES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp")
_VOLUMES = (".nii.gz", ".nii", ".mha", ".mhd", ".nrrd", ".nhdr")
_DICOM = (".dcm", ".dicom", ".ima")
_VIDEOS = (".avi", ".mp4", ".mov", ".wmv", ".mkv")
_SUFFIXES = _PICTURES + _VOLUMES + _DICOM
_IGNORED_PREFIXES = (".", "__MACOSX", "lost+found", "$RECYCLE.BIN", "System Volume Information")


def open_scan(path: Path | Sequence[Path], slab: int | None = None) -> Scan:
    """Open a file, a folder that holds one DICOM series, or the files of one.

    With a `slab`, no more than that many frames are kept in memory.
    """
    if not isinstance(path, Path):
        from medexp.data.series import open_series

        with decoding():
            return open_series(path)
    with decoding(path):
        is_file = path.is_file()
        if not (is_file or path.exists()):
            raise UserError(describe_missing_file(path))
        if is_file and not path.stat().st_size:
            raise UserError("the file is empty")
        if is_video(path):
            raise UserError(
                "videos are not read; export the clip as DICOM, or save its frames as one TIFF or NIfTI file"
            )
        if is_file and is_picture(path):
            from medexp.data.pictures import open_picture

            return open_picture(path)
        if is_file and volume_suffix(path):
            from medexp.data.volumes import open_volume

            return open_volume(path, slab)
        from medexp.data.dicom import open_dicom
        from medexp.data.series import open_series

        if path.is_file():
            return open_dicom(path)
        slices = [file for file in list_files(path) if file.parent == path and is_dicom(file)]
        if not slices:
            raise UserError("a folder without DICOM files")
        return open_series(slices)


def read_frame(scan: Scan, frame: int | None) -> Pixels:
    """One frame in grey. Frames count from 0, but frame 0 of several is never assumed."""
    if frame is None and scan.n_frames > 1:
        raise UserError(f"it has {scan.n_frames} frames; say which is labelled in a frame column (0 is the first)")
    if frame is not None and not 0 <= frame < scan.n_frames:
        raise UserError(f"it has no frame {frame}; its frames are numbered from 0 to {scan.n_frames - 1}")
    with decoding():
        stored = scan.decode(frame or 0)
        pixels: np.ndarray = stored.astype(np.float32)
    if pixels.shape[1::-1] != scan.geometry.size:
        raise UserError(f"its header gives a size of {scan.geometry.size}, but its pixels have {pixels.shape[1::-1]}")
    if pixels.ndim == 3 and pixels.shape[2] >= 3:
        # Whole-number luma weights leave a grey picture that was stored as RGB exactly as it was.
        pixels = (299 * pixels[..., 0] + 587 * pixels[..., 1] + 114 * pixels[..., 2]) / 1000
    elif pixels.ndim == 3:
        pixels = pixels[..., 0]
    if stored.dtype.kind == "f" and not np.isfinite(pixels).all():
        location = f"frame {frame}" if scan.n_frames > 1 else "it"
        raise UserError(
            f"{location} has {np.count_nonzero(~np.isfinite(pixels))} NaN or infinite pixels; "
            "replace them with the background value (for CT, -1000), for example with numpy.nan_to_num"
        )
    return np.ascontiguousarray(pixels, dtype=np.float32)


def read_image(path: Path, frame: int | None = None) -> Pixels:
    return read_frame(open_scan(path), frame)


def refuse_blank(pixels: Pixels) -> None:
    if not (np.ptp(pixels[::16]) or np.ptp(pixels)):  # a few rows settle it for most
        raise UserError("the image is blank")


def list_files(folder: Path) -> list[Path]:
    """Return every file below `folder`, following symbolic links.

    Hidden files, system directories and medexp's own outputs are excluded. `folder` itself may be such an output.
    """
    found: list[Path] = []
    visited: set[str] = set()
    predictions: set[Path] = set()
    for parent, subdirectories, names in os.walk(folder, followlinks=True, onerror=_reject_unreadable_directory):
        directory = Path(parent)
        visited.add(os.path.realpath(parent))
        if directory != folder and is_output_directory(directory, names):
            subdirectories.clear()
            continue
        subdirectories[:] = [
            name
            for name in subdirectories
            if not name.startswith(_IGNORED_PREFIXES) and os.path.realpath(directory / name) not in visited
        ]
        predictions |= list_prediction_files(directory, names)
        found += [directory / name for name in names if not name.startswith(".")]
    return sorted(file for file in found if file not in predictions)


def _reject_unreadable_directory(error: OSError) -> None:
    """`os.walk` would skip the directory, and so drop its cases silently."""
    if isinstance(error, PermissionError):
        raise UserError(f"no permission to read the directory {error.filename}; grant it, or move that directory away")


def is_image(path: Path) -> bool:
    """Return whether `path` is an image, by its suffix or content. DICOM reports and structure sets are not."""
    if path.name.lower().endswith(_PICTURES + _VOLUMES):
        return True
    return is_dicom(path) and not is_non_image_dicom(path)


def is_video(path: Path) -> bool:
    return path.suffix.lower() in _VIDEOS


def is_picture(path: Path) -> bool:
    return path.name.lower().endswith(_PICTURES)


def volume_suffix(path: Path) -> str | None:
    """Of a NIfTI, MetaImage or NRRD file."""
    return next((suffix for suffix in _VOLUMES if path.name.lower().endswith(suffix)), None)


def stem(name: str) -> str:
    """A file's name without its image suffixes, for matching `a.png` or `a.dcm.png` to `a.dcm`."""
    name = folded(name)
    while name.endswith(_SUFFIXES):
        name = name[: -len(next(suffix for suffix in _SUFFIXES if name.endswith(suffix)))]
    return name


def folded(name: str) -> str:
    """A path as Windows and macOS compare it. macOS also stores Korean letters decomposed."""
    return unicodedata.normalize("NFC", name).replace("\\", "/").casefold()


def is_dicom(path: Path) -> bool:
    if path.name.lower().endswith(_DICOM):
        return True
    is_broken_link = path.is_symlink() and not path.exists()
    if path.name.upper() == "DICOMDIR" or not (path.is_file() or is_broken_link):
        return False
    start = read_prefix(path, 132)
    # What an interrupted copy or an incomplete checkout leaves of a slice such as IM0007.
    if len(start) < 132 or not any(start) or start.startswith(LFS_SIGNATURE):
        return bool(re.search(r"\d", path.name)) and not re.fullmatch(r"\.[A-Za-z]\w{0,4}", path.suffix)
    return has_dicom_signature(start)


@contextmanager
def decoding(path: Path | None = None) -> Iterator[None]:
    """Convert a decoder's exception to a `UserError` that names the cause. A `MemoryError` propagates.

    Given `path`, a file whose content is not what its suffix says is reported as what it is.
    """
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:
        raise UserError(describe_read_error(error, path)) from None
