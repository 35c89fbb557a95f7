"""From a label file's coordinates to checked pixel centres of the upright image."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from medexp.data.scan import Geometry
from medexp.errors import UserError, caught
from medexp.tasks.landmarks.anatomy import Anatomy, on_square_grid
from medexp.tasks.landmarks.config import ExifFrame, LandmarksDataset
from medexp.tasks.landmarks.exif import AnnotatedPicture, Candidates
from medexp.tasks.landmarks.formats.annotation import Labels
from medexp.tasks.landmarks.geometry import rescaled, to_unit


@dataclass(frozen=True)
class PointConverter:
    names: Sequence[str]
    labels: Labels
    anatomy: Anatomy
    config: LandmarksDataset

    def convert_points(self, points: np.ndarray, picture: AnnotatedPicture, geometry: Geometry) -> Candidates:
        """Convert `points`, labelled on `picture`, to the image of `geometry`, in each frame that they could be in."""
        convert = partial(self._convert_from_frame, points, picture, geometry)
        return {frame: caught(convert, frame) for frame in picture.list_frames(self.config.exif_frame)}

    def _convert_from_frame(
        self, points: np.ndarray, picture: AnnotatedPicture, geometry: Geometry, frame: ExifFrame
    ) -> np.ndarray:
        if min(size := picture.get_label_size(frame)) <= 0:
            raise UserError(_describe_sizes(size, geometry))
        if self.labels.normalised:
            points = points * size
        if self.labels.corner_origin if self.config.origin == "auto" else self.config.origin == "corner":
            points = points - 0.5
        points = self._rescale_points(*picture.rotate_upright(points, frame), geometry)
        self._check_points(points, geometry)
        return points

    def _rescale_points(self, points: np.ndarray, size: tuple[int, int], geometry: Geometry) -> np.ndarray:
        if size == geometry.size:
            return points
        sizes = _describe_sizes(size, geometry)
        if not self.config.rescale:
            raise UserError(f"{sizes}. If that was a resized copy of the whole image, give dataset.rescale=true")
        heights = size[0] * geometry.height / geometry.width * np.array([1, geometry.aspect])
        if self.config.rescale != "stretch" and np.abs(heights - size[1]).min() > 1 + 0.005 * size[1]:
            raise UserError(
                f"{sizes}, which is another shape. If the copy was stretched, give dataset.rescale=stretch; "
                "one that was cropped, padded or turned cannot be used"
            )
        return rescaled(points, size, geometry.size)

    def _check_points(self, points: np.ndarray, geometry: Geometry) -> None:
        if not (points > 1).any():
            raise UserError(
                "every point is in the top-left pixel; coordinates must be pixels, not fractions of the image"
            )
        outside = (np.abs(to_unit(points, geometry.size)) > 1 + 1e-9).any(axis=1)
        faults = [
            f"{name} at ({x:g}, {y:g}) is outside the {geometry.width}×{geometry.height} image"
            for name, (x, y), is_outside in zip(self.names, points, outside, strict=True)
            if is_outside
        ]
        if faults := faults or self.anatomy.faults(on_square_grid(self.names, points, geometry.aspect)):
            raise UserError("; ".join(faults))


def _describe_sizes(size: tuple[int, int], geometry: Geometry) -> str:
    description = f"it was annotated at {size[0]}×{size[1]}, but the image is {geometry.width}×{geometry.height}"
    if size == (geometry.height, geometry.width):
        return f"{description}, as if an EXIF rotation had been applied to only one of them"
    return description
