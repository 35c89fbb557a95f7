"""Reading one DICOM file. `series` joins several, and `dicom_geometry` interprets their headers."""

import logging
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.errors import InvalidDicomError
from pydicom.pixels import apply_color_lut, apply_modality_lut, get_decoder, pixel_array

from medexp.data.dicom_geometry import DicomFrame, get_geometry, get_placement, sort_frames
from medexp.data.file_types import describe_other_content, has_dicom_signature, is_non_image_class, read_prefix
from medexp.data.identifiers import compute_pseudonym
from medexp.data.scan import Scan
from medexp.errors import UserError

# pydicom quotes header values when it warns about them, and those may be identities.
warnings.filterwarnings("ignore", module="pydicom")
logging.getLogger("pydicom").disabled = True
logging.getLogger("pydicom").propagate = False

PIXEL_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")

_MODALITIES = {"CR": "X-ray", "DX": "X-ray", "RG": "X-ray", "US": "ultrasound", "CT": "CT", "MR": "MRI"}
_DEFER_SIZE = "16 KB"
_MAX_FRAME_COUNT = 1_000_000


class NonImageError(UserError):
    """The file is a valid DICOM object of a class that has no pixel data, such as a report."""


def open_dicom(path: Path) -> Scan:
    """Open a DICOM image. The frames of a multi-frame volume are in order of position."""
    header = read_header(path)
    frames = [DicomFrame(header, index) for index in range(get_frame_count(header))]
    has_per_frame_geometry = "PerFrameFunctionalGroupsSequence" in header
    if has_per_frame_geometry:
        frames = sort_frames(frames)
    return Scan(
        get_geometry(frames if has_per_frame_geometry else frames[:1]),
        len(frames),
        lambda index: decode_frame(frames[index], path),
        partial(compute_pseudonym, str(header.get("PatientID") or "").strip()),
        _MODALITIES.get(str(header.get("Modality"))),
        partial(get_placement, frames),
    )


def get_frame_count(header: Dataset) -> int:
    frame_count = int(header.get("NumberOfFrames") or 1)
    if not 1 <= frame_count <= _MAX_FRAME_COUNT:
        raise UserError(f"its NumberOfFrames is {frame_count}; it must be from 1 to {_MAX_FRAME_COUNT:,}")
    return frame_count


def get_sop_class(header: Dataset) -> uid.UID:
    return uid.UID(str(header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID") or ""))


def read_header(path: Path) -> Dataset:
    """Read a DICOM image, deferring its pixel data. Raise `NonImageError` for a valid object of another kind."""
    try:
        header = pydicom.dcmread(path, defer_size=_DEFER_SIZE)
    except InvalidDicomError:  # it has no preamble
        if description := describe_other_content(path):
            raise UserError(description) from None
        header = pydicom.dcmread(path, force=True, defer_size=_DEFER_SIZE)
    if "Rows" not in header or not any(keyword in header for keyword in PIXEL_KEYWORDS):
        raise _explain_missing_pixels(header, path)
    if "TransferSyntaxUID" not in header.file_meta:
        implicit, little_endian = header.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little_endian else uid.ExplicitVRBigEndian
        header.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    return header


def _explain_missing_pixels(header: Dataset, path: Path) -> UserError:
    sop_class = get_sop_class(header)
    is_vendor_object = sop_class.is_private and "SeriesInstanceUID" in header and "Rows" not in header
    is_dose_histogram = sop_class == uid.RTDoseStorage and "Rows" not in header
    if is_non_image_class(sop_class) or is_vendor_object or is_dose_histogram:
        name = "a private class" if sop_class.name == sop_class else f"the class {sop_class.name}"
        return NonImageError(f"no image in this file: it is a DICOM object of {name}, which has no pixels")
    prefix = read_prefix(path)
    if not any(prefix):
        return UserError("no image in this file: it is empty or zero-filled; copy it again")
    if has_dicom_signature(prefix):
        return UserError("no image in this file: it is cut short, or was saved without its pixel data")
    return UserError("no image in this file: it is not DICOM, NIfTI, MetaImage, NRRD, PNG, JPEG, TIFF or BMP")


def decode_frame(frame: DicomFrame, path: Path) -> np.ndarray:
    """Return `frame` of the file at `path` in the modality's units, where more is brighter, or as RGB."""
    header = frame.header
    if header.file_meta.TransferSyntaxUID == uid.JPEGExtended12Bit and header.BitsStored > 8:
        return _decode_12_bit_jpeg(path, frame.frame_index)
    _check_transfer_syntax(header.file_meta.TransferSyntaxUID)
    stored = pixel_array(header, index=frame.frame_index)
    if header.PhotometricInterpretation == "PALETTE COLOR":
        return apply_color_lut(stored, header)
    if stored.ndim == 3:
        return stored
    rescaling = frame.get_group("PixelValueTransformationSequence")
    values = _apply_rescaling(stored, rescaling)
    if header.PhotometricInterpretation != "MONOCHROME1":
        return values
    if stored.dtype.kind == "f":
        return -values
    lowest = -(2 ** (header.BitsStored - 1)) if header.PixelRepresentation else 0
    ends = _apply_rescaling(np.array([lowest, lowest + 2**header.BitsStored - 1]), rescaling)
    return np.asarray(ends.sum(dtype=np.float32) - values)


def _check_transfer_syntax(syntax: uid.UID) -> None:
    with suppress(NotImplementedError):
        if get_decoder(syntax).is_available:
            return
    raise UserError(
        f"its transfer syntax, {syntax.name}, is not supported; export it uncompressed, "
        "or as JPEG, JPEG-LS, JPEG 2000, HTJ2K or RLE"
    )


def _apply_rescaling(stored: np.ndarray, rescaling: Dataset) -> np.ndarray:
    """Apply the modality LUT. A slope that is absent, empty or 0 counts as 1, and such an intercept as 0."""
    if rescaling.get("ModalityLUTSequence"):
        return apply_modality_lut(stored, rescaling)
    slope, intercept = (float(rescaling.get(keyword) or 0) for keyword in ("RescaleSlope", "RescaleIntercept"))
    if slope in (0, 1) and intercept == 0:
        return stored  # not a whole radiograph in float64
    return stored.astype(np.float64) * (slope or 1) + intercept


def _decode_12_bit_jpeg(path: Path, frame: int) -> np.ndarray:
    """pydicom's only decoder for this is GPL. SimpleITK rescales, and inverts MONOCHROME1, by itself."""
    from medexp.data.itk_io import read_voxels

    return np.asarray(read_voxels(path, image_io="GDCMImageIO")[frame])
