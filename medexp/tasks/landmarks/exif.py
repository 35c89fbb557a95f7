"""Points on a picture with an EXIF orientation. Images are always read upright, but annotation tools differ."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import numpy as np
from PIL import ExifTags, Image

from medexp.data.images import decoding, is_picture
from medexp.errors import UserError
from medexp.tasks.landmarks.config import ExifFrame
from medexp.tasks.landmarks.geometry import from_unit, to_unit

Size = tuple[int, int]
Candidates = Mapping[ExifFrame, np.ndarray | UserError]
"""For each frame that an image's labels could be in: its points on the upright image, or why those are invalid."""

_AXIS_SIGNS = {2: (-1, 1), 3: (-1, -1), 4: (1, -1), 5: (1, 1), 6: (-1, 1), 7: (-1, -1), 8: (1, -1)}
"""By orientation, the signs of the upright x and y in the unit frame. From 5 on, the stored axes are swapped first."""
_HEADER_BYTES = 2**16
_REMEDY = (
    "Give dataset.exif_frame=upright if the points are on the image as viewers show it, stored if the tool ignored "
    "EXIF, or scaled if they are upright fractions times the stored size, and check the contact sheets"
)


def _may_have_orientation(path: Path) -> bool:
    """Search the header for a metadata marker, which is several times faster than opening the picture."""
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    if header.startswith(b"\xff\xd8"):
        return b"\xff\xe1" in header  # a JPEG's APP1 segment, which holds EXIF or XMP
    return not header.startswith(b"\x89PNG") or any(chunk in header for chunk in (b"eXIf", b"exif", b"adobe.xmp"))


def read_orientation(path: Path) -> int:
    """Return the EXIF orientation of `path`, from 1 (upright) to 8, without decoding its pixels."""
    if not is_picture(path) or not _may_have_orientation(path):
        return 1
    with decoding(), Image.open(path) as picture:
        # The PNG subclass's override would decode the image.
        orientation = Image.Image.getexif(picture).get(ExifTags.Base.Orientation)
    return int(orientation) if orientation in _AXIS_SIGNS else 1


@dataclass(frozen=True)
class AnnotatedPicture:
    """The picture that points were placed on."""

    orientation: int
    upright_size: Size
    recorded_size: Size | None
    """As the label file states it, possibly for a resized copy."""

    @property
    def records_stored_size(self) -> bool:
        """Whether the label file has the width and height from before a rotation by 90°."""
        return self._compare_shapes() < 0

    def list_frames(self, configured_frame: ExifFrame | None) -> tuple[ExifFrame, ...]:
        """Return the frames that the points could be in. Formats that record no size are upright by convention."""
        if self.orientation == 1 or self._compare_shapes() > 0:
            return ("upright",)
        if configured_frame or not self.recorded_size:
            return (configured_frame or "upright",)
        return get_args(ExifFrame)

    def get_label_size(self, frame: ExifFrame) -> Size:
        """Return the width and height that coordinates in `frame` refer to."""
        if self.recorded_size is None:
            return self._swap_axes(self.upright_size) if frame == "stored" else self.upright_size
        return (
            self._swap_axes(self.recorded_size)
            if frame == "upright" and self.records_stored_size
            else self.recorded_size
        )

    def rotate_upright(self, points_px: np.ndarray, frame: ExifFrame) -> tuple[np.ndarray, Size]:
        """Return `points_px`, given in `frame`, on the upright picture, and that picture's size."""
        size = self.get_label_size(frame)
        if frame == "upright" or (frame == "scaled" and not self.records_stored_size):
            return points_px, size
        unit_points = to_unit(points_px, size)
        if frame == "stored":
            unit_points = (unit_points[:, ::-1] if self.orientation >= 5 else unit_points) * _AXIS_SIGNS[
                self.orientation
            ]
        return from_unit(unit_points, self._swap_axes(size)), self._swap_axes(size)

    def _swap_axes(self, size: Size) -> Size:
        return (size[1], size[0]) if self.orientation >= 5 else size

    def _compare_shapes(self) -> int:
        """Return 1 if the recorded shape is the upright one, -1 if it is the stored one, and 0 if it cannot tell."""
        if self.orientation < 5 or not self.recorded_size:
            return 0
        return int(np.sign(np.subtract(*self.recorded_size) * np.subtract(*self.upright_size)))


class FrameResolver:
    """Selects each image's frame, assuming that one tool annotated all of `images` unless they contradict that."""

    def __init__(self, images: Collection[tuple[AnnotatedPicture, Candidates]]) -> None:
        valid_frames = [set(_drop_invalid(candidates)) for picture, candidates in images if picture.orientation != 1]
        self._shared_frames = set(get_args(ExifFrame)).intersection(*filter(None, valid_frames))
        self._has_stored_sizes = any(picture.records_stored_size for picture, _ in images)

    def resolve_points(self, picture: AnnotatedPicture, candidates: Candidates) -> np.ndarray:
        """Return the one valid reading among `candidates`. Raise `UserError` if there is none or there are several."""
        valid = _drop_invalid(candidates)
        valid = {frame: points for frame, points in valid.items() if frame in self._shared_frames} or valid
        # Without a stored size as evidence, points that are valid only when mirrored may simply be mislabelled.
        if valid and ("upright" in valid or len(candidates) == 1 or self._has_stored_sizes):
            points, *others = valid.values()
            if all(np.array_equal(points, other, equal_nan=True) for other in others):
                return points
        error = next(iter(candidates.values()))
        if isinstance(error, UserError) and picture.orientation == 1:
            raise error
        cause = error if isinstance(error, UserError) else "the labels do not show whether the tool applied it"
        raise UserError(f"the picture has EXIF orientation {picture.orientation}, and {cause}. {_REMEDY}")


def _drop_invalid(candidates: Candidates) -> dict[ExifFrame, np.ndarray]:
    return {frame: points for frame, points in candidates.items() if not isinstance(points, UserError)}
