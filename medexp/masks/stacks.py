"""An image or a volume as upright slices, with its mask on the same grid. A 2D image is a stack of one slice."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from medexp.data.file_types import has_dicom_signature, read_prefix
from medexp.data.images import decoding, is_picture, list_files, open_scan, read_frame, refuse_blank, volume_suffix
from medexp.data.placement import UNPLACED, Placement, Plane, Shape, Turn
from medexp.data.scan import Scan, check_memory
from medexp.errors import UserError, some
from medexp.masks.alignment import MaskAlignment, align_mask, check_pixel_spacing, check_shape
from medexp.masks.segments import Mask, merge_slicer_layers, read_slicer_segments
from medexp.masks.values import mask_values, round_labels

_SPACING_TOLERANCE = 0.02


@dataclass(frozen=True)
class Stack:
    voxels: np.ndarray
    """Upright (slices, rows, columns), in the modality's units."""
    scan: Scan
    frame: int | None
    placement: Placement | None
    """Of the voxels as they are stored, and as the file has it."""
    turn: Turn
    """From stored to upright."""
    plane: str | None
    measured: Placement
    """Of the upright voxels, with the user's spacing. In pixel widths unless all of the spacing is known."""

    @property
    def aspect(self) -> float:
        return float(self.measured.spacing[1] / self.measured.spacing[2])

    @property
    def corrected_keys(self) -> list[str]:
        """The keys of `dataset` whose spacing contradicts the file's."""
        stated_mm = self.scan.geometry.spacing_mm
        if not (stated_mm and self.measured.in_mm):
            return []
        slice_mm, *pixel_mm = self.measured.spacing[np.argsort(self.turn.order)]
        keys = []
        if not np.allclose(pixel_mm, stated_mm[::-1], rtol=_SPACING_TOLERANCE):
            keys.append("spacing_mm")
        stated_slice_mm = self.placement.spacing[0] if self.placement and len(self.voxels) > 1 else slice_mm
        if not np.isclose(slice_mm, stated_slice_mm, rtol=_SPACING_TOLERANCE):
            keys.append("slice_spacing_mm")
        return keys

    def canonical(self) -> np.ndarray:
        """The voxels in one order, in whichever plane they are cut."""
        stored = self.turn.undo(self.voxels)
        return self.placement.upright("axial")[0].apply(stored) if self.placement and len(stored) > 1 else stored


def load_stack(
    scan: Scan,
    spacing_mm: tuple[float, float] | None = None,
    slice_spacing_mm: float | None = None,
    cut: Plane | Literal["auto", "stored"] = "stored",
    frame: int | None = None,
) -> Stack:
    """Every frame, or only `frame`. Turning is exact, so a volume gives the same slices however it was stored."""
    frames = range(scan.n_frames) if frame is None else [frame]
    shape = len(frames), scan.geometry.height, scan.geometry.width
    if len(frames) > 1:
        check_memory(shape)
    voxels = np.empty(shape, np.float32)
    for index, number in enumerate(frames):
        voxels[index] = read_frame(scan, number)
    refuse_blank(voxels)
    with decoding():
        placement = scan.place() if frame is None or scan.n_frames == 1 else None

    geometry = scan.geometry.with_spacing(spacing_mm)
    between = slice_spacing_mm or (placement.spacing[0] if placement and placement.in_mm else None)
    grid = placement or UNPLACED
    if geometry.spacing_mm and (between or len(frames) == 1):
        lengths, in_mm = [between or 1, *geometry.spacing_mm[::-1]], True
    else:
        lengths, in_mm = [1, geometry.aspect, 1], False
    measured = replace(grid, steps=grid.directions * np.array(lengths)[:, None], in_mm=in_mm)

    turn, plane = Turn(), None
    if placement and len(frames) > 1 and cut != "stored":
        turn, plane = measured.upright(cut)
    return Stack(turn.apply(voxels), scan, frame, placement, turn, plane, measured.turned(turn, voxels.shape))


def load_mask(path: Path, stack: Stack, check_spacing: bool = True) -> np.ndarray:
    """Return the values of `read_mask`, for a caller that has no use for segment names."""
    mask = read_mask(path, stack, check_spacing)
    if mask.overlaps:
        names = some(mask.names[value] for value in next(iter(mask.overlaps.values())))
        raise UserError(f"the segments {names} of its mask overlap; save it as one label map")
    return mask.values


def read_mask(path: Path, stack: Stack, check_spacing: bool = True) -> Mask:
    """Return the mask `path` on the upright grid of `stack`. It may be stored cropped, flipped or transposed.

    `check_spacing` compares the pixel spacings of files that have no position.
    """
    if path.is_dir() and len(files := list_files(path)) == 1:
        path = files[0]  # archives keep a DICOM SEG in a series directory of its own
    with decoding():
        grid, header = stack.scan.place(), None
        if is_dicom_source(path) and path.is_file() and has_dicom_signature(read_prefix(path)):
            from medexp.masks import dicom_seg

            header = dicom_seg.read_segmentation_header(path)
        if header is not None:
            mask = dicom_seg.decode_segmentation(header, grid, _get_shape(stack.scan), stack.frame)
        else:
            mask = _read_label_map(path, stack, grid, check_spacing)
    return replace(mask, values=stack.turn.apply(mask.values))


def is_dicom_source(source: Path | Sequence[Path]) -> bool:
    """Return whether `open_scan` reads `source` as DICOM."""
    return not isinstance(source, Path) or not (is_picture(source) or volume_suffix(source))


def _read_label_map(path: Path, stack: Stack, grid: Placement | None, check_spacing: bool) -> Mask:
    """Return the mask `path` on the stored grid of `stack`, whose whole file has the placement `grid`."""
    scan, segments = open_scan(path), read_slicer_segments(path)
    placement, frame = scan.place(), stack.frame
    image_shape, mask_shape = _get_shape(stack.scan), _get_shape(scan)
    if segments and mask_shape == (1, 1, 1):  # how Slicer saves a segmentation whose segments are all empty
        return Mask(np.zeros(stack.turn.undo(stack.voxels).shape, np.uint8))
    if frame is not None and scan.n_frames == 1:
        if image_shape[0] > 1:
            # The mask of one frame lies on that frame, unless it has no third axis to say so.
            has_position = placement and placement.axes == 3 and placement.in_mm
            grid = _get_frame_placement(grid, frame) if grid and has_position else None
        image_shape, frame = (1, *image_shape[1:]), None
    if scan.n_frames == 1 < image_shape[0]:
        is_crop = grid and placement and placement.axes == 3 and (segments or mask_shape[1:] != image_shape[1:])
        if not is_crop:
            raise UserError(
                f"the image has {image_shape[0]} frames and its mask one; say which in a frame column (0 is first)"
            )

    alignment = MaskAlignment(Turn(), (0, 0, 0), mask_shape, image_shape)
    if grid and placement:
        alignment = align_mask(grid, image_shape, placement, mask_shape, is_segmentation=bool(segments))
    else:
        if check_spacing:
            check_pixel_spacing(stack.scan.geometry.spacing_mm, scan.geometry.spacing_mm)
        check_shape(image_shape, mask_shape)

    frames = [frame] if frame is not None and alignment.is_identity else range(scan.n_frames)
    if segments:
        layers = np.stack([round_labels(scan, np.atleast_3d(scan.decode(index))) for index in frames])
        mask = merge_slicer_layers(layers, segments)
    else:
        mask = Mask(np.stack([mask_values(path, scan, index) for index in frames]))
    if not alignment.is_identity:
        values = alignment.pad_to_image(mask.values)
        mask = replace(mask, values=values if frame is None else values[frame : frame + 1])
    return replace(mask, has_slice_positions=image_shape[0] == 1 or bool(grid and placement))


def _get_frame_placement(grid: Placement, frame: int) -> Placement:
    alternative = grid.alternative and _get_frame_placement(grid.alternative, frame)
    return replace(grid, origin=grid.origin + frame * grid.steps[0], alternative=alternative)


def _get_shape(scan: Scan) -> Shape:
    return scan.n_frames, scan.geometry.height, scan.geometry.width
