"""PNG, JPEG and TIFF, through Pillow. Their DPI is a printer's setting, so it is never taken as a spacing."""

import struct
from contextlib import suppress
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from medexp.data.scan import MAX_FRAME_PIXELS, Geometry, Scan
from medexp.errors import UserError

_WHITE_IS_ZERO = 0


def open_picture(path: Path) -> Scan:
    """The picture as viewers and annotation tools show it, that is, with its EXIF rotation applied."""
    with _open_with_pillow(path) as picture:
        geometry = Geometry(*picture.size)
        # Pillow turns a TIFF by itself, and reports the size that it has then.
        if picture.format != "TIFF" and picture.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
            geometry = Geometry(geometry.height, geometry.width)
        # The second picture in a camera's JPEG is a preview, not a frame.
        n_frames = getattr(picture, "n_frames", 1) if picture.format == "TIFF" else 1
    return Scan(geometry, n_frames, partial(_decode, path))


def _open_with_pillow(path: Path) -> Image.Image:
    """Pillow raises the same error for a TIFF layout that it does not support as for a corrupt file."""
    try:
        return Image.open(path)
    except Image.DecompressionBombError:
        raise UserError(f"its size is over the limit of {MAX_FRAME_PIXELS:,} pixels; crop or downsample it") from None
    except UnidentifiedImageError:
        if _has_tiff_directory(path):
            raise UserError(
                "this TIFF's sample format or compression is not supported; "
                "save it as 8-bit, 16-bit or float32 greyscale, or as RGB"
            ) from None
        raise


def _has_tiff_directory(path: Path) -> bool:
    """Return whether `path` is a TIFF file whose first image file directory can be parsed."""
    with path.open("rb") as file, suppress(SyntaxError, struct.error):
        signature = file.read(8)
        is_big_tiff = b"+" in signature[2:4]
        directory = TiffImagePlugin.ImageFileDirectory_v2(signature + file.read(8 * is_big_tiff))
        file.seek(directory.next)
        directory.load(file)
        return TiffImagePlugin.STRIPOFFSETS in directory or TiffImagePlugin.TILEOFFSETS in directory
    return False


def _decode(path: Path, frame: int) -> np.ndarray:
    # Given a path, Pillow maps the file into memory, and then scrambles a TIFF that has to be turned.
    with path.open("rb") as file, Image.open(file) as picture:
        picture.seek(frame)
        deep_colour = picture.mode in ("RGB", "RGBA") and ";16" in str(getattr(picture, "tile", ""))
        inverted = picture.getexif().get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO
        ImageOps.exif_transpose(picture, in_place=True)
        is_deep_grey = picture.mode.startswith("I;16")
        pixels = np.asarray(picture if picture.mode[0] in "LIF" or picture.mode == "RGB" else picture.convert("RGB"))
    if deep_colour:  # Pillow keeps only the high byte, which leaves 12-bit data with 16 grey levels
        _, frames = cv2.imdecodemulti(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)
        return frames[frame][..., ::-1]
    return 65535 - pixels if is_deep_grey and inverted else pixels  # Pillow inverts only 8-bit pictures
