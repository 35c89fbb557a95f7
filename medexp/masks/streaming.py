"""Writing a label image a slice at a time, so that the volume is never in memory."""

import gzip
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image, TiffImagePlugin

from medexp.data.placement import Placement
from medexp.data.volumes import write_volume
from medexp.files import replacing


def write_slices(path: Path, slices: Iterator[np.ndarray], count: int, placement: Placement | None) -> None:
    """`count` slices of uint8, to a `labels_path`."""
    first = next(slices)
    with replacing(path) as draft, draft.open("w+b") as file:
        if path.suffix == ".png":
            Image.fromarray(first).save(file, "PNG")
        elif placement is None:
            with TiffImagePlugin.AppendingTiffWriter(file) as pages:
                for pixels in chain([first], slices):
                    Image.fromarray(pixels).save(pages, "TIFF", compression="tiff_adobe_deflate")
                    pages.newFrame()
        else:
            plain, packed = _header(path, first, count, placement)
            file.write(plain)
            with gzip.GzipFile("", "wb", 1, file, mtime=0) as stream:
                stream.write(packed)
                for pixels in chain([first], slices):
                    stream.write(pixels.tobytes())


def _header(path: Path, first: np.ndarray, count: int, placement: Placement) -> tuple[bytes, bytes]:
    """Return the bytes that go before the compressed stream, and those at its start."""
    if path.suffix != ".nrrd":
        from medexp.data.nifti import encode_header

        return b"", encode_header((count, *first.shape), first.dtype, placement)
    # SimpleITK writes the header for one slice, and only the number of slices is changed in it.
    write_volume(path, first[None], placement)
    text = path.read_bytes().partition(b"\n\n")[0] + b"\n\n"
    path.unlink()
    return re.sub(rb"(?m)^(sizes: \d+ \d+) 1$", rb"\1 %d" % count, text), b""
