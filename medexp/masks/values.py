"""The whole numbers that a mask file holds, however a tool has saved them."""

from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from medexp.data.images import decoding, is_picture
from medexp.data.scan import Scan
from medexp.errors import UserError
from medexp.masks.config import COLOUR

_FLOAT_TOLERANCE = 1e-3


def mask_values(path: Path, mask: Scan, frame: int) -> np.ndarray:
    values = mask.decode(frame)
    if is_picture(path):
        values = _of_picture(path, values)
    elif values.ndim == 3 and values.shape[2] > 1:
        raise UserError(f"its mask has {values.shape[2]} layers; save it as one label map")
    return round_labels(mask, values.reshape(values.shape[:2]))


def round_labels(scan: Scan, values: np.ndarray) -> np.ndarray:
    """Return the decoded `values` of the mask `scan` as unsigned integers, or reject them if they are no labels."""
    if values.dtype.kind == "f":
        labels = np.rint(values)
        error = np.abs(values - labels).max()
        if not (error < _FLOAT_TOLERANCE or error < _FLOAT_TOLERANCE + _get_quantization_error(scan)):
            raise UserError(
                "its mask has values that are not whole numbers, like an image, a probability map or an interpolated "
                "mask. Save integer labels, resampled with nearest-neighbour interpolation and without scaling"
            )
        values = labels
    if values.min() < 0:
        raise UserError(f"its mask has the negative value {values.min():g}: are image and mask swapped?")
    return values.astype(np.min_scalar_type(int(values.max())), copy=False)


def _get_quantization_error(scan: Scan) -> float:
    """Return how far a NIfTI file's `scl_slope` can move a label: half a step of its integer storage type."""
    placement = scan.place()
    header = placement.nifti_header if placement else None
    if header is None or header.get_data_dtype().kind == "f":
        return 0
    step = abs(float(header["scl_slope"]))
    return step / 2 if step < 1 else 0


def palette_of(path: Path) -> dict[int, int]:
    """The colour of each value that an indexed picture uses. Values are its indices, unless all colours are grey."""
    if not is_picture(path):
        return {}
    with decoding(), Image.open(path) as picture:
        if picture.mode != "P":
            return {}
        colours = _packed(np.reshape(picture.getpalette() or [], (-1, 3))).tolist()
        used, coloured = np.unique(np.asarray(picture)).tolist(), max(colours) >= COLOUR
        return {index if coloured else colours[index]: colours[index] for index in used}


def check_exif(image: Path, mask: Path) -> None:
    """Some tools apply a camera's rotation before drawing and some do not. Only a change of shape would tell."""
    if is_picture(image) and is_picture(mask):
        with decoding(), Image.open(image) as first, Image.open(mask) as second:
            ours, theirs = (picture.getexif().get(ExifTags.Base.Orientation) or 1 for picture in (first, second))
            if ours != theirs and first.size == second.size:
                raise UserError("the image is turned by an EXIF tag and its mask is not; save both upright, without it")


def _of_picture(path: Path, pixels: np.ndarray) -> np.ndarray:
    """A colour picture gives a number for each colour. What is transparent is background, whatever its colour."""
    if pixels.ndim == 2:
        return pixels
    values = _packed(pixels) if pixels.shape[2] > 2 else pixels[..., 0]
    with Image.open(path) as picture:
        upright = ImageOps.exif_transpose(picture)
    if upright.mode == "P" and any(value != colour for value, colour in palette_of(path).items()):
        return np.asarray(upright)
    if upright.mode not in ("RGBA", "LA"):
        return values
    alpha = np.asarray(upright.getchannel("A"))
    shown = alpha > alpha.max() / 2
    return np.where(shown, values if shown.all() or values[shown].any() else 1, 0)


def _packed(colours: np.ndarray) -> np.ndarray:
    red, green, blue = (colours[..., channel].astype(np.uint32) for channel in range(3))
    return np.where((red == green) & (green == blue), red, COLOUR + (red << 16) + (green << 8) + blue)
