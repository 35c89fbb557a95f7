"""Identifying a file by its content, so that a read error names the real cause."""

import errno
import os
import re
from pathlib import Path

LFS_SIGNATURE = b"version https://git-lfs"

_NON_IMAGE_SOP_CLASS = re.compile(
    r"1\.2\.840\.10008\.1\.3\.10"  # DICOMDIR
    r"|1\.2\.840\.10008\.5\.1\.4\.1\.1\.("
    r"(9|11|68|78|88|104|200)(\.\d+)+"  # waveforms, presentation states, meshes, measurements, reports, PDF, protocols
    r"|481\.([3-9]|1\d|2[0-25])"  # radiotherapy structure sets, plans and records
    r"|4\.2|66|66\.[1-356]|67"  # spectroscopy, raw data, registrations, fiducials, surfaces, value mappings
    r")"
    r"|1\.3\.12\.2\.1107\.5\.9\.1"  # Siemens CSA non-image storage
)
_MEDIA_SOP_CLASS_ELEMENT = re.compile(rb"\x02\x00\x02\x00UI..([\d.]+)\x00?\x02\x00", re.DOTALL)

_CONVERT = "convert it to DICOM, NIfTI, MetaImage, NRRD, PNG, JPEG, TIFF or BMP"
_OTHER_CONTENT = {
    LFS_SIGNATURE: "a Git LFS pointer, not the data; run `git lfs pull`",
    rb"[./]*(git/)?annex/objects/": "a git-annex pointer, not the data; run `git annex get` or `datalad get`",
    rb"(?i)\s*<(!doctype html|html)": "an HTML page, not an image; download the file again",
    rb"\x00\x05\x16\x07": "macOS metadata (AppleDouble), not an image",
    rb"PK\x03\x04|7z\xbc\xaf|Rar!": "an archive, not an image; extract it",
    rb"%PDF": "a PDF document, not an image",
    rb"\x93NUMPY": f"a NumPy array, which is not supported as an image; {_CONVERT}",
    rb"\x89HDF|MATLAB": f"an HDF5 or MATLAB file, which is not supported; {_CONVERT}",
    rb"....ftyp|RIFF": f"a video, or a HEIC, AVIF or WebP image, which is not supported; {_CONVERT}",
}
_IMAGE_FORMATS = {
    "DICOM": (rb".{128}DICM", (".dcm", ".dicom", ".ima")),
    "PNG": (rb"\x89PNG", (".png",)),
    "JPEG": (rb"\xff\xd8\xff", (".jpg", ".jpeg")),
    "TIFF": (rb"II[*+]\x00|MM\x00[*+]", (".tif", ".tiff")),
    "NIfTI": (rb".{344}n\+1|....n\+2", (".nii", ".nii.gz")),
    "NRRD": (rb"NRRD000", (".nrrd", ".nhdr")),
    "MetaImage": (rb"ObjectType|NDims", (".mha", ".mhd")),
}
_UNSUPPORTED_FEATURE = re.compile(r"(?i)unsupported|not (yet |currently )?(supported|implemented|available)|too large")


def read_prefix(path: Path, byte_count: int = 512) -> bytes:
    """Return the first `byte_count` bytes of `path`, or none if it cannot be read. Decoding it then reports why."""
    try:
        with path.open("rb") as file:
            return file.read(byte_count)
    except OSError:
        return b""


def has_dicom_signature(prefix: bytes) -> bool:
    """Files from before the preamble existed start with an element of group 0008."""
    return prefix[128:132] == b"DICM" or (prefix[:2] == b"\x08\x00" and prefix[3:4] == b"\x00")


def is_non_image_class(sop_class_uid: str) -> bool:
    """Return whether objects of this DICOM SOP class never have pixel data."""
    return bool(_NON_IMAGE_SOP_CLASS.fullmatch(sop_class_uid))


def is_non_image_dicom(path: Path) -> bool:
    """Apply `is_non_image_class` to the file meta information of `path`, without importing pydicom."""
    element = _MEDIA_SOP_CLASS_ELEMENT.search(read_prefix(path), 132)
    return element is not None and is_non_image_class(element[1].decode())


def describe_missing_file(path: Path) -> str:
    if path.is_symlink():
        return "no such file: it is a symbolic link whose target is missing; restore or download the target"
    return "no such file"


def describe_other_content(path: Path) -> str | None:
    """Return an error message if `path` is recognizably something other than its suffix says."""
    prefix = read_prefix(path)
    for name, (signature, suffixes) in _IMAGE_FORMATS.items():
        if re.match(signature, prefix, re.DOTALL):
            has_right_suffix = path.name.lower().endswith(suffixes)
            return None if has_right_suffix else f"it is a {name} file; rename it to end in {suffixes[0]}"
    for signature, description in _OTHER_CONTENT.items():
        if re.match(signature, prefix, re.DOTALL):
            return f"it is {description}"
    if prefix.startswith(b"\x1f\x8b") and not path.name.lower().endswith((".nii", ".nii.gz")):
        return "it is compressed with gzip; decompress it, or rename it to end in .nii.gz if it is NIfTI"
    if re.fullmatch(rb"[\t\n\r\x20-\x7e]+", prefix) and path.suffix.lower() not in (".mha", ".mhd"):
        return "it is a text file, not an image"
    return None


def describe_read_error(error: Exception, path: Path | None = None) -> str:
    """Return the message for a decoder's `error`. The file is called damaged only if no other cause is found."""
    if isinstance(error, PermissionError):
        return "no permission to read it; change its permissions, or copy it as a user who has them"
    if isinstance(error, FileNotFoundError) and error.filename:
        return describe_missing_file(Path(error.filename))
    if isinstance(error, OSError) and error.errno and error.errno != errno.EINVAL:  # EINVAL: a corrupt file offset
        return f"the operating system cannot read it ({os.strerror(error.errno)})"
    if path and (description := describe_other_content(path)):
        return description
    text = re.sub(r"ITK ERROR: \S+|\nReason: .*", "", str(error))  # ITK's "Reason" is an unrelated, earlier errno
    reason = (text.strip().splitlines() or [type(error).__name__])[-1].strip()
    if _UNSUPPORTED_FEATURE.search(reason):
        return f"it uses a feature that is not supported ({reason:.200}); convert it to another format"
    return f"it cannot be decoded, so it may be damaged or cut short ({reason:.200})"
