"""Locating a mask on its image's voxel grid, without resampling."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from medexp.data.placement import Placement, Shape, Turn
from medexp.errors import UserError

_TOLERANCE_VOXELS = 0.1
Box = tuple[slice, ...]


@dataclass(frozen=True)
class MaskAlignment:
    """The axis permutation and whole-voxel offset that map a stored mask to its image."""

    turn: Turn
    offset: tuple[int, ...]
    """The image index of the turned mask's first voxel."""
    shape: Shape
    """Of the turned mask."""
    image_shape: Shape

    @property
    def is_identity(self) -> bool:
        return self.turn == Turn() and not any(self.offset) and self.shape == self.image_shape

    @property
    def is_inside(self) -> bool:
        return min(self.offset) >= 0 and bool((np.add(self.offset, self.shape) <= self.image_shape).all())

    def crop_to_image(self, values: np.ndarray) -> tuple[Box, np.ndarray]:
        """Return the image box that the stored mask `values` covers, and the turned values inside that box."""
        start = np.clip(self.offset, 0, self.image_shape)
        stop = np.clip(np.add(self.offset, self.shape), 0, self.image_shape)
        inside = self.turn.apply(values)[tuple(map(slice, start - self.offset, stop - self.offset))]
        if inside.size < values.size and np.count_nonzero(inside) < np.count_nonzero(values):
            raise UserError(
                "the mask does not lie on the image: it labels voxels outside it. Pair it with the image that it "
                "was drawn on, or crop it to this one"
            )
        return tuple(map(slice, start, stop)), inside

    def pad_to_image(self, values: np.ndarray) -> np.ndarray:
        """Return the stored mask `values` on the whole image grid, with 0 where the mask has no voxel."""
        box, inside = self.crop_to_image(values)
        if inside.shape == self.image_shape:
            return inside
        padded = np.zeros(self.image_shape, values.dtype)
        padded[box] = inside
        return padded


def align_mask(
    image: Placement, image_shape: Shape, mask: Placement, mask_shape: Shape, *, is_segmentation: bool
) -> MaskAlignment:
    """Return the alignment of `mask`, whose voxel centres must coincide with those of the grid of `image`.

    `is_segmentation` is true of Slicer and DICOM SEG files, whose extent is independent of the image's by design.
    Tools differ in which of a NIfTI file's two transforms they copy, so the `alternative` ones are tried too.
    """
    errors = []
    for grid, placement in product(*(filter(None, (one, one.alternative)) for one in (image, mask))):
        try:
            alignment = _locate_mask(grid, image_shape, placement, mask_shape)
            if not is_segmentation:
                _check_crop(alignment, grid, placement)
            return alignment
        except UserError as error:
            errors.append(str(error))
    raise UserError(errors[0])


def _locate_mask(image: Placement, image_shape: Shape, mask: Placement, mask_shape: Shape) -> MaskAlignment:
    """A mask of the image's own shape must start at the same voxel: a shifted one has a wrong origin."""
    turn = mask.turn_towards(image.directions)
    turned, shape = mask.turned(turn, mask_shape), tuple(mask_shape[axis] for axis in turn.order)
    to_index = np.linalg.inv(image.steps)
    offset = np.zeros(3) if shape == image_shape else np.rint((turned.origin - image.origin) @ to_index)
    errors_mm = turned.corners(shape) - image.corners(shape) - offset @ image.steps
    if np.abs(errors_mm @ to_index).max() <= _TOLERANCE_VOXELS:
        return MaskAlignment(turn, tuple(offset.astype(int).tolist()), shape, image_shape)

    axes = np.array(shape) > 1
    if np.allclose(image.spacing[axes], turned.spacing[axes], rtol=1e-3):
        cause = "its origin or direction differs"
    else:
        actual, expected = (format_extent(grid.spacing[axes][::-1]) for grid in (turned, image))
        cause = f"its spacing is {actual}, not {expected}"
    remedy = (
        "If it was drawn on this image and saved without its header, copy the image's header onto it"
        if shape == image_shape
        else "If it belongs to this image, resample it to the image's grid with nearest-neighbour interpolation"
    )
    raise UserError(
        f"the mask does not lie on the image: {cause}, which puts it up to "
        f"{np.linalg.norm(errors_mm, axis=1).max():.3g} mm away. {remedy}"
    )


def _check_crop(alignment: MaskAlignment, image: Placement, mask: Placement) -> None:
    """Reject a label map of another size than its image, unless its header shows that it is a crop.

    An array that was cropped or resized and then saved with the image's header, or with none, also lies on the
    grid, but at the wrong position. Its origin is the image's, or zero.
    """
    if alignment.shape == alignment.image_shape:
        return
    has_own_origin = not any(np.allclose(mask.origin, origin, atol=1e-3) for origin in (image.origin, 0))
    if not (alignment.is_inside and has_own_origin):
        check_shape(alignment.image_shape, alignment.shape)


def check_shape(image_shape: Shape, mask_shape: Shape) -> None:
    if image_shape != mask_shape:
        axis_count = 3 if max(image_shape[0], mask_shape[0]) > 1 else 2
        image_size, mask_size = (format_extent(shape[::-1][:axis_count]) for shape in (image_shape, mask_shape))
        raise UserError(
            f"the image's size is {image_size} and its mask's {mask_size}. Save the mask at the image's size; "
            "a cropped mask needs its own origin, inside the image"
        )


def check_pixel_spacing(image_mm: tuple[float, float] | None, mask_mm: tuple[float, float] | None) -> None:
    if image_mm and mask_mm and not np.allclose(image_mm, mask_mm, rtol=1e-3):
        raise UserError(
            f"the image's spacing is {format_extent(image_mm)} mm and its mask's {format_extent(mask_mm)}; "
            "if they do share a grid, give the right one as spacing_mm"
        )


def format_extent(lengths: object) -> str:
    return "×".join(f"{length:g}" for length in np.ravel(np.asarray(lengths)))
