"""DICOM Segmentation objects, whose frames may be omitted, unordered, or repeated for each segment."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.pixels import iter_pixels

from medexp.data.dicom import get_frame_count, read_header
from medexp.data.dicom_geometry import DicomFrame, get_number, get_numbers
from medexp.data.placement import Placement, Shape, Turn
from medexp.errors import UserError, some
from medexp.masks.alignment import MaskAlignment, align_mask, check_shape
from medexp.masks.segments import Mask, SegmentMerger

_MAX_SLICE_SPACING_RATIO = 1.5


def read_segmentation_header(path: Path) -> Dataset | None:
    """Return the dataset of the DICOM file `path` if it is a Segmentation, and reject contour objects."""
    header = pydicom.dcmread(path, force=True, specific_tags=["Modality", "SegmentSequence"])
    if header.get("Modality") == "RTSTRUCT":
        raise UserError(
            "its mask is a DICOM RTSTRUCT, which holds contours and no voxels. Convert it to a label map on the "
            "image's grid, or to DICOM SEG, for instance with 3D Slicer's SlicerRT"
        )
    return read_header(path) if "SegmentSequence" in header else None


def decode_segmentation(header: Dataset, image: Placement | None, image_shape: Shape, frame: int | None) -> Mask:
    """Return the segments of `header` on the image's stored grid, or only on its slice `frame`.

    `image` is the image's placement, or `None` for a radiograph or a clip.
    """
    names = {
        int(item.SegmentNumber): str(item.get("SegmentLabel") or "")
        for item in header.SegmentSequence
        if item.SegmentNumber  # a LABELMAP declares its background as segment 0
    }
    frames = range(get_frame_count(header))
    placements = [_get_frame_placement(DicomFrame(header, index)) for index in frames]
    frame_shape = (1, int(header.Rows), int(header.Columns))
    if image and all(placements):
        alignments = [
            align_mask(image, image_shape, placement, frame_shape, is_segmentation=True)
            for placement in filter(None, placements)
        ]
        _check_slice_spacing(header, image, alignments)
    else:
        check_shape((1, *image_shape[1:]), frame_shape)
        indices = _get_source_frames(header, frames, image, image_shape[0], frame)
        alignments = [MaskAlignment(Turn(), (index, 0, 0), frame_shape, image_shape) for index in indices]

    merger = SegmentMerger(image_shape, names)
    for index, value, region in _iterate_regions(header):
        if value not in names:
            raise UserError(f"its mask uses segment number {value}, which its SegmentSequence lacks; export it again")
        merger.add_segment(value, *alignments[index].crop_to_image(region[None]))
    return merger.get_mask(frame)


def _iterate_regions(header: Dataset) -> Iterator[tuple[int, int, np.ndarray]]:
    """Yield the frame index, segment number and boolean region of each segment in each frame.

    A FRACTIONAL segment is the pixels above half of `MaximumFractionalValue`.
    """
    kind = header.get("SegmentationType")
    threshold = int(header.get("MaximumFractionalValue") or 255) / 2 if kind == "FRACTIONAL" else 0
    max_pixel = 0
    for index, pixels in enumerate(_iterate_frames(header)):
        if kind == "LABELMAP":
            for value in np.unique(pixels[pixels > 0]).tolist():
                yield index, value, pixels == value
        else:
            max_pixel = max(max_pixel, int(pixels.max()))
            yield index, _get_segment_number(header, index), pixels > threshold
    if 0 < max_pixel <= threshold:
        raise UserError(
            f"its mask is a FRACTIONAL DICOM SEG whose highest value, {max_pixel}, is not above half of "
            f"MaximumFractionalValue={2 * threshold:g}; threshold it and save it as BINARY"
        )


def _iterate_frames(header: Dataset) -> Iterator[np.ndarray]:
    if header.BitsAllocated != 1 or header.file_meta.TransferSyntaxUID.is_compressed:
        yield from iter_pixels(header, raw=True)
        return
    # One-bit frames are packed without padding, so a frame can start inside a byte.
    packed, size = np.frombuffer(header.PixelData, np.uint8), header.Rows * header.Columns
    for index in range(get_frame_count(header)):
        first_byte, first_bit = divmod(index * size, 8)
        bits = np.unpackbits(packed[first_byte : first_byte + size // 8 + 2], bitorder="little")
        yield bits[first_bit : first_bit + size].reshape(header.Rows, header.Columns)


def _get_segment_number(header: Dataset, index: int) -> int:
    number = DicomFrame(header, index).get_group("SegmentIdentificationSequence").get("ReferencedSegmentNumber")
    if number is None and len(header.SegmentSequence) > 1:
        raise UserError(f"frame {index} of its mask has no ReferencedSegmentNumber; export the DICOM SEG again")
    return int(header.SegmentSequence[0].SegmentNumber if number is None else number)


def _get_frame_placement(frame: DicomFrame) -> Placement | None:
    position, orientation = frame.get_position(), frame.get_orientation()
    spacing_mm = get_numbers(frame.get_group("PixelMeasuresSequence"), "PixelSpacing", 2)
    if position is None or orientation is None or spacing_mm is None:
        return None
    along_row, down_column = orientation
    steps = [np.cross(along_row, down_column), down_column * spacing_mm[0], along_row * spacing_mm[1]]
    return Placement(position, np.array(steps))


def _check_slice_spacing(header: Dataset, image: Placement, alignments: list[MaskAlignment]) -> None:
    """Reject a segmentation of a coarser grid. Its frames lie on the image, and the gaps would read as omitted."""
    axis = alignments[0].turn.order.index(0)
    gaps = np.diff(np.unique([alignment.offset[axis] for alignment in alignments]))
    stated_mm = abs(get_number(DicomFrame(header).get_group("PixelMeasuresSequence"), "SpacingBetweenSlices"))
    if gaps.size and gaps.min() > 1 and stated_mm > _MAX_SLICE_SPACING_RATIO * image.spacing[axis]:
        raise UserError(
            f"the mask's slices are {stated_mm:g} mm apart and the image's {image.spacing[axis]:g} mm. Pair it "
            "with the series that it was drawn on, or resample it with nearest-neighbour interpolation"
        )


def _get_source_frames(
    header: Dataset, frames: range, image: Placement | None, image_frame_count: int, frame: int | None
) -> list[int]:
    """Return the image frame of each of `frames`, where positions cannot tell."""
    sources = (DicomFrame(header, n).get_group("DerivationImageSequence").get("SourceImageSequence") for n in frames)
    numbers = [source[0].get("ReferencedFrameNumber") if source else None for source in sources]
    if image_frame_count == 1:
        indices = [0] * len(frames)
    elif image is None and all(isinstance(number, int) for number in numbers):
        indices = [int(number or 0) - 1 for number in numbers]
    else:
        raise UserError(
            "its mask is a DICOM SEG whose frames match the image's neither by position nor by "
            "ReferencedFrameNumber; give the DICOM image that it was drawn on"
        )
    segments = [0 if header.get("SegmentationType") == "LABELMAP" else _get_segment_number(header, n) for n in frames]
    if max(Counter(zip(segments, indices, strict=True)).values()) > 1:
        raise UserError("its mask is a DICOM SEG with more slices than the image; give the series that it was drawn on")
    # In a clip, an omitted frame is usually an unlabelled one, not an empty one.
    if not set(range(image_frame_count) if frame is None else [frame]) <= set(indices):
        raise UserError(
            f"its mask labels only frames {some(sorted(set(indices)))} of {image_frame_count}; "
            "give each a row with a frame column (0 is the first)"
        )
    return indices
