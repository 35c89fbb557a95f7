"""Reading of Hounsfield units, and rejection of images that have other values."""

import numpy as np

from medexp.data.images import decoding, read_frame
from medexp.data.scan import Scan
from medexp.errors import UserError

_MIN_HU, _MAX_FRACTION_BELOW_MIN, _MIN_PADDING_FRACTION = -1300, 0.1, 0.03


def read_hu(scan: Scan, frame: int | None) -> np.ndarray:
    """Return the stored `frame` of `scan` in Hounsfield units."""
    hu = read_frame(scan, frame)
    check_hounsfield_units(scan, hu)
    return hu


def check_hounsfield_units(scan: Scan, hu: np.ndarray) -> None:
    """Raise `UserError` unless the values of `hu`, a slice of `scan`, can be Hounsfield units."""
    if scan.modality not in (None, "CT"):
        raise UserError(f"it is {scan.modality}, which has no Hounsfield units")
    if scan.n_frames > 1 and not hu.any():
        return  # zero padding of a volume
    if hu.min() >= 0:  # any CT image of a lung has negative values
        with decoding():
            stored = scan.decode(0)
        if stored.dtype.itemsize == 1 or hu.max() <= 255:
            raise UserError(
                "it is an 8-bit picture, which has no Hounsfield units; use DICOM, NIfTI or signed 16-bit TIFF"
            )
        raise UserError(
            f"its values are {hu.min():g} to {hu.max():g}, so they are not Hounsfield units, where lung is negative; "
            "save it signed and without an offset"
        )
    # Padding is below air too, but it has a single value.
    sample = hu[::2, ::2]
    _, counts = np.unique(np.rint(sample[sample < _MIN_HU]), return_counts=True)
    fraction = counts[counts < _MIN_PADDING_FRACTION * sample.size].sum() / sample.size
    if fraction > _MAX_FRACTION_BELOW_MIN:
        raise UserError(
            f"{fraction:.0%} of its values are below {_MIN_HU}, so they are not Hounsfield units, where air is -1000; "
            "save it with the rescale slope and intercept applied exactly once"
        )
