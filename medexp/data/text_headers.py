"""The fields of NRRD and MetaImage headers that ITK ignores or mishandles."""

import os
import re
import zlib
from pathlib import Path

import numpy as np

from medexp.errors import UserError

DATA_FILE_FIELD = re.compile(rb"(?mi)^(ElementDataFile *= *|data ?file: *)([^\r\n]+)")

_MAX_HEADER_BYTES = 2**20
_MAX_FIELD_LENGTH = 500
_DETECT_ZLIB_OR_GZIP = zlib.MAX_WBITS + 32
_MM_PER_UNIT = {
    r"m|met(er|re)s?": 1e3,
    r"cm|centimet(er|re)s?": 10.0,
    r"mm|millimet(er|re)s?": 1.0,
    r"[uμ]m|microns?|micromet(er|re)s?": 1e-3,
    r"nm|nanomet(er|re)s?": 1e-6,
    r"in|inch(es)?": 25.4,
}
_NO_UNIT = ("", "?", "???", "unknown", "none")
_PIXEL_UNIT = r"px|pixels?|voxels?"


def read_text_header(path: Path) -> bytes:
    """Return the header of a NRRD or MetaImage file, without the voxels that may follow it."""
    lines = []
    with path.open("rb") as file:
        is_nrrd = file.peek(4).startswith(b"NRRD")
        while file.tell() < _MAX_HEADER_BYTES and (line := file.readline(_MAX_HEADER_BYTES)):
            lines.append(line)
            if not line.strip() if is_nrrd else re.match(rb"(?i)ElementDataFile *= *LOCAL\s*$", line):
                break
    return b"".join(lines)


def get_data_file(header_path: Path) -> Path | None:
    """Return the file that a detached header names, or None if it has a list or a numbered pattern of files."""
    field = DATA_FILE_FIELD.search(read_text_header(header_path))
    name = field[2].strip() if field else b""
    if re.fullmatch(rb"(?i)|LOCAL|LIST( +\dD?)?|.*%\d*d.*( +-?\d+){3,4}|.{4096,}", name):
        return None
    return header_path.parent / os.fsdecode(name)


def check_header(header: bytes) -> None:
    """Reject what crashes the process in ITK: an invalid NDims, or a long NRRD field that a message would quote."""
    if re.search(rb"(?m)^NDims *=(?! *[1-9]\s*$)", header):
        raise UserError("its header is damaged: NDims must be from 1 to 9")
    if header.startswith(b"NRRD"):
        for line in header.splitlines():
            if len(line) > _MAX_FIELD_LENGTH and b":=" not in line and not line.startswith((b"#", b"content: ")):
                raise UserError(f"a field of its NRRD header is over the limit of {_MAX_FIELD_LENGTH} characters")


def has_spacing_field(header: bytes) -> bool:
    return bool(re.search(rb"(?m)^\s*(ElementSpacing|ElementSize|spacings|space directions)", header))


def has_unknown_slice_spacing(header: bytes) -> bool:
    """NRRD writes NaN for an unknown spacing, which ITK reads as 1."""
    return bool(re.search(rb"(?mi)^spacings:.* nan\s*$", header))


def verify_metaimage_checksum(path: Path, header: bytes, voxels: np.ndarray | None) -> None:
    """Raise if the compressed voxels of `path` are corrupt: ITK only prints a message, and returns garbage.

    If the checksum matches `voxels`, the whole decoded volume, nothing is decompressed again.
    """
    data_file = get_data_file(path)
    is_local = header.rstrip().upper().endswith(b"LOCAL")
    if not re.search(rb"(?mi)^CompressedData *= *True", header) or not (data_file or is_local):
        return
    with (data_file or path).open("rb") as file:
        file.seek(-4, os.SEEK_END)
        if voxels is not None and int.from_bytes(file.read()) == zlib.adler32(voxels.data):
            return
        file.seek(0 if data_file else len(header))
        decompressor = zlib.decompressobj(_DETECT_ZLIB_OR_GZIP)
        while not decompressor.eof:
            if not (chunk := file.read(2**16)):
                raise UserError("the file is cut short")
            decompressor.decompress(chunk)


def get_length_units(header: bytes) -> list[str]:
    """Return the stated unit of each spatial axis, in lower case. The list is empty if none is stated."""
    text = header.decode(errors="replace").replace("\ufffdm", "um").casefold()  # µ may be Latin-1
    if field := re.search(r"(?m)^distanceunits *= *(\S+)", text):
        units = [field[1]] * 3
    elif field := re.search(r"(?m)^space ?units:(.*)", text) or re.search(r"(?m)^units:(.*)", text):
        units = [quoted.strip() or bare for quoted, bare in re.findall(r'"([^"]*)"|(\S+)', field[1])]
    else:
        return []
    return [unit for unit in units if unit not in _NO_UNIT][:3]


def get_unit_scales(units: list[str]) -> np.ndarray:
    """Return the millimetres per unit along x, y and z: NaN for pixels or, along z, for a time."""
    scales = np.ones(3)
    for axis, unit in enumerate(units):
        scale = next((mm for pattern, mm in _MM_PER_UNIT.items() if re.fullmatch(pattern, unit)), np.nan)
        if np.isnan(scale) and axis < 2 and not re.fullmatch(_PIXEL_UNIT, unit):
            raise UserError(f"its header has the unknown length unit {unit!r:.40}; use mm, cm, m or um")
        scales[axis:] = scale
    return scales
