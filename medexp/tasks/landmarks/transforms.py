"""The paper's augmentations (its section 2.4), where albumentations has none that is exact.

Its `ElasticTransform` and `Resize` leave labels up to 2 px from their anatomy, which alone would cap OKS.
Keypoints here are (n, 2 or more), with x and y first.
"""

from typing import Annotated, Any

import cv2
import numpy as np
from albumentations import DualTransform, ImageOnlyTransform
from pydantic import AfterValidator, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, validate_call
from pydantic import Field as Bounds
from scipy.interpolate import CubicSpline


def _ordered(limits: tuple[float, float]) -> tuple[float, float]:
    if limits[0] > limits[1]:
        raise ValueError("the lower limit comes first")
    return limits


Range = Annotated[tuple[NonNegativeFloat, NonNegativeFloat], AfterValidator(_ordered)]
Probability = Annotated[float, Bounds(ge=0, le=1)]


class PadAndRotate(DualTransform):
    """Zero padding that is resized back, then a rotation about the centre, in one resampling.

    Width and height each grow by their own draw, half on either side, in pixels of a `frame_px` image
    whatever the size that is trained on.
    """

    @validate_call
    def __init__(
        self,
        max_pad_px: NonNegativeInt = 100,
        pad_step_px: PositiveInt = 5,
        frame_px: PositiveInt = 224,
        max_angle_deg: NonNegativeFloat = 90,
        angle_step_deg: PositiveFloat = 5,
        p: Probability = 1.0,
    ) -> None:
        super().__init__(p=p)
        self._scales = frame_px / (frame_px + np.arange(0, max_pad_px + 1, pad_step_px))
        steps = int(max_angle_deg / angle_step_deg)
        self._angles_deg = angle_step_deg * np.arange(-steps, steps + 1)

    def get_params_dependent_on_data(self, params: dict[str, Any], data: dict[str, Any]) -> dict[str, Any]:
        rotation = cv2.getRotationMatrix2D((0, 0), self.random_generator.choice(self._angles_deg), 1)[:, :2]
        linear = rotation * self.random_generator.choice(self._scales, 2)
        centre = (np.array(params["shape"][1::-1]) - 1) / 2
        return {"matrix": np.column_stack([linear, centre - linear @ centre])}

    def apply(self, image: np.ndarray, matrix: np.ndarray, **params: Any) -> np.ndarray:
        return cv2.warpAffine(image, matrix, image.shape[1::-1], flags=cv2.INTER_LINEAR)

    def apply_to_keypoints(self, keypoints: np.ndarray, matrix: np.ndarray, **params: Any) -> np.ndarray:
        return np.column_stack([keypoints[:, :2] @ matrix[:, :2].T + matrix[:, 2], keypoints[:, 2:]])


class Elastic(DualTransform):
    """A smooth warp: control points on a grid are jittered, and a cubic spline moves all between them.

    The jitter's standard deviation is a draw from `scale`, as a fraction of the image's side. The output at
    q shows the input at q + shift(q), so a keypoint's new place is found by solving that for q.
    """

    @validate_call
    def __init__(
        self, scale: Range = (0.01, 0.05), grid: Annotated[int, Bounds(ge=2)] = 4, p: Probability = 1.0
    ) -> None:
        super().__init__(p=p)
        self._scale, self._grid = scale, grid
        self._weights = CubicSpline(np.linspace(0, 1, grid), np.eye(grid), bc_type="natural")
        self._lattice = [self._weights(np.linspace(0, 1, 8 * grid), order) for order in (0, 1)]

    def get_params_dependent_on_data(self, params: dict[str, Any], data: dict[str, Any]) -> dict[str, Any]:
        """`jitter` is (x or y, grid row, grid column). A warp that would fold the image is drawn again."""
        value, slope = self._lattice
        for _ in range(100):
            deviation = self.random_generator.uniform(*self._scale)
            jitter = self.random_generator.normal(0, deviation, (2, self._grid, self._grid))
            by_x, by_y = value @ jitter @ slope.T, slope @ jitter @ value.T
            if ((1 + by_x[0]) * (1 + by_y[1]) - by_x[1] * by_y[0]).min() > 0.25:
                return {"jitter": jitter}
        raise ValueError(f"an elastic scale of {self._scale} folds the image")

    def apply(self, image: np.ndarray, jitter: np.ndarray, **params: Any) -> np.ndarray:
        height, width = image.shape[:2]
        ys, xs = np.linspace(0, 1, height), np.linspace(0, 1, width)
        shift = self._weights(ys) @ jitter @ self._weights(xs).T
        source_x, source_y = (xs + shift[0]) * (width - 1), (ys[:, None] + shift[1]) * (height - 1)
        return cv2.remap(image, source_x.astype(np.float32), source_y.astype(np.float32), cv2.INTER_LINEAR)

    def apply_to_keypoints(self, keypoints: np.ndarray, jitter: np.ndarray, **params: Any) -> np.ndarray:
        """Newton's method. A point that it cannot place has left the image, and is put outside it."""
        extent = np.array(params["shape"][1::-1]) - 1
        wanted = keypoints[:, :2] / extent
        place = wanted.copy()
        for _ in range(20):
            value, slope = self._weights(place), self._weights(place, 1)  # (point, x or y, grid)
            miss = place + np.einsum("pr,arc,pc->pa", value[:, 1], jitter, value[:, 0]) - wanted
            if np.abs(miss).max() < 1e-7:
                break
            by_x = np.einsum("pr,arc,pc->pa", value[:, 1], jitter, slope[:, 0])
            by_y = np.einsum("pr,arc,pc->pa", slope[:, 1], jitter, value[:, 0])
            jacobian = np.eye(2) + np.stack([by_x, by_y], axis=2)
            place = np.clip(place - np.linalg.solve(jacobian, miss[..., None])[..., 0], -0.1, 1.1)
        place[np.abs(miss).max(axis=1) > 1e-6] = -1
        return np.column_stack([place * extent, keypoints[:, 2:]])


class GaussianNoise(ImageOnlyTransform):
    """Noise of zero mean, whose variance in 8-bit grey levels is a uniform draw from `variance`."""

    @validate_call
    def __init__(self, variance: Range = (10, 50), p: Probability = 1.0) -> None:
        super().__init__(p=p)
        self._variance = variance

    def apply(self, image: np.ndarray, **params: Any) -> np.ndarray:
        deviation = np.sqrt(self.random_generator.uniform(*self._variance))
        noise = deviation * self.random_generator.standard_normal(image.shape, np.float32)
        return np.asarray(np.clip(np.rint(image + noise), 0, 255), dtype=np.uint8)
