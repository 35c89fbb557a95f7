"""Building, training and applying the configured network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from medexp.config.schema import Jitter
from medexp.config.targets import build, without_download
from medexp.errors import UserError
from medexp.runs.facts import Facts
from medexp.runs.folder import RunFolder
from medexp.task import Members
from medexp.tasks.landmarks.config import LandmarksConfig
from medexp.tasks.landmarks.losses import smooth_l1
from medexp.tasks.landmarks.reading import LandmarkCase
from medexp.training.applying import Applied
from medexp.training.batches import Batch
from medexp.training.jitter import centred, jitter_points
from medexp.training.parallel import unwrapped

BATCH_SIZE = 16
"""For applying a trained network. It does not change the result."""


@dataclass(frozen=True)
class Learnt(Facts):
    """The points that a run predicts, and what it knows of its training cases."""

    file = "points.json"
    names: list[str]
    unit_mean: list[list[float]]
    aspect_is_given: bool
    """Some training files did not state the true shape of their pixels, so new files may not either."""
    modalities: list[str]
    spacing_is_corrected: bool | None = None
    """Some training files stated a wrong spacing, so new files may too. `None` in runs that did not record it."""

    @classmethod
    def from_cases(cls, train: Sequence[LandmarkCase]) -> Self:
        return cls(
            list(train[0].point_names),
            np.nanmean([case.unit_points for case in train], axis=0).tolist(),
            any(case.aspect_is_given for case in train),
            sorted({case.modality for case in train if case.modality}),
            any(case.spacing_is_corrected for case in train),
        )


def build_model(config: LandmarksConfig, points: int, *, download: bool = True) -> torch.nn.Module:
    spec = config.model if download else without_download(config.model)
    model: torch.nn.Module = build(spec, points=points, image_size=config.task.image.size)
    return model


def check_model(config: LandmarksConfig, points: int) -> None:
    size = config.task.image.size
    model = build_model(config, points).eval()
    try:
        with torch.no_grad():
            shape = tuple(model(torch.zeros(2, 1, size, size)).shape)
    except RuntimeError as error:
        raise UserError(f"The model fails on grey images of shape {(2, 1, size, size)}: {error}") from None
    if shape not in ((2, points, 2), (2, points, 3)):
        raise UserError(f"The model must return (batch, points, 2), here {(2, points, 2)}, but gives {shape}.")


def standardise(images: torch.Tensor) -> torch.Tensor:
    """From 8-bit (batch, size, size). The constants are the mean and deviation of a flat histogram."""
    return (images.unsqueeze(1).float() - 127.5) / 73.9


def objective(
    model: torch.nn.Module, batch: Batch, config: LandmarksConfig, mirror_order: list[int] | None
) -> dict[str, torch.Tensor]:
    """Validation is always by the paper's loss, so that the epoch is picked by its points' errors."""
    (grey, truth), frame_px = batch, config.task.loss_frame_px
    if model.training and config.jitter != Jitter():
        moved, truth = jitter_points(centred(grey[:, None]), truth, config.jitter, mirror_order)
        grey = (moved[:, 0] + 1) * 127.5
    if model.training and getattr(unwrapped(model), "has_own_loss", False):
        points, loss = model(standardise(grey), truth)
        return smooth_l1(points.detach(), truth, frame_px) | {"loss": loss}
    return smooth_l1(model(standardise(grey))[..., :2], truth, frame_px)


class Locator:
    """A finished run's network. It works in fp32, so that scores and predictions agree on any machine."""

    def __init__(self, config: LandmarksConfig, run: RunFolder) -> None:
        self.learnt, self.steps = Learnt.of(run), config.task.image
        model = build_model(config, len(self.learnt.names), download=False)
        self.applied = Applied(model, config.trainer.model_copy(update={"precision": "fp32"}), run)

    def __call__(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Points (n, k, 2) in the unit frame, for preprocessed images; (n, k, 3) with a model's confidence."""
        points = []
        with self.applied.model() as model:
            for start in range(0, len(images), BATCH_SIZE):
                batch = torch.from_numpy(np.stack(images[start : start + BATCH_SIZE])).to(self.applied.device)
                points.append(model(standardise(batch)).cpu().numpy())
        return np.concatenate(points).astype(float)


def locators_of(members: Members[LandmarksConfig]) -> list[Locator]:
    locators = [Locator(config, run) for config, run in members]
    if any(locator.learnt.names != locators[0].learnt.names for locator in locators):
        raise UserError("These runs predict different points, so they cannot be an ensemble.")
    return locators
