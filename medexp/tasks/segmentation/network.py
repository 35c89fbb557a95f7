"""Building, training and applying the configured network."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from medexp.config.schema import Jitter
from medexp.config.targets import build, without_download
from medexp.data.scan import beyond
from medexp.errors import UserError
from medexp.networks.labels import enlarged, most_likely
from medexp.runs.facts import Facts
from medexp.runs.folder import RunFolder
from medexp.task import Members
from medexp.tasks.segmentation.config import SegmentationConfig
from medexp.tasks.segmentation.losses import focal_iou
from medexp.tasks.segmentation.preprocessing import to_grey, to_input
from medexp.tasks.segmentation.threshold import Range
from medexp.training.applying import Applied
from medexp.training.batches import Batch
from medexp.training.jitter import centred, jitter

_BATCH_PIXELS = {"cpu": 2**16, "cuda": 2**21, "mps": 2**19}
"""For applying a trained network. A CPU is fastest on maps that stay in its cache."""
_MOST_PROBABILITIES = 2**26
_ALONE = 0.1
"""The share of training slices that are their own neighbours, as one without its volume will be."""
_MOST_SPACING_GAP = 1.5


@dataclass(frozen=True)
class Learnt(Facts):
    """The classes that a run predicts, and what it knows of its training cases."""

    file = "classes.json"
    names: list[str]
    written: list[int]
    """Each class's value in a predicted mask."""
    thresholds: list[Range]
    planes: list[str]
    """Empty where no training case was turned upright."""
    modalities: list[str]
    on_volumes: bool
    spacing_is_given: bool
    """Some training files stated a wrong spacing, so new files may too."""
    slice_mm: list[float]
    """The least and the most between the slices of training volumes, where that is known."""
    corrected_keys: list[str] = field(default_factory=list)
    """The keys of `dataset` that corrected the training files' spacing. Empty where a run did not record them."""


def build_model(config: SegmentationConfig, n_classes: int, *, download: bool = True) -> torch.nn.Module:
    spec = config.model if download else without_download(config.model)
    channels = {"channels": config.task.image.channels} if config.task.image.neighbours else {}
    model: torch.nn.Module = build(spec, classes=n_classes + 1, **channels)
    return model


def check_model(config: SegmentationConfig, n_classes: int) -> None:
    given = (1, config.task.image.channels, config.task.image.size, config.task.image.size)
    model = build_model(config, n_classes).eval()
    try:
        with torch.no_grad():
            shape = tuple(_outputs(model, torch.zeros(given))[0].shape)
    except RuntimeError as error:
        raise UserError(f"The model fails on grey images of shape {given}: {error}") from None
    if shape != (wanted := (1, n_classes + 1, *given[2:])):
        raise UserError(f"The model must return (batch, classes, height, width), here {wanted}, but gives {shape}.")


def objective(model: torch.nn.Module, batch: Batch, config: SegmentationConfig) -> dict[str, torch.Tensor]:
    images, labels = centred(batch[0]), batch[1]
    if model.training and config.augmentation != Jitter():
        images, labels = jitter(images, labels, config.augmentation)
    if model.training and (middle := config.task.image.neighbours):
        is_alone = torch.rand(len(images), 1, 1, 1, device=images.device) < _ALONE
        images = torch.where(is_alone, images[:, middle, None], images)
    return focal_iou(_outputs(model, images)[: None if model.training else 1], labels, config.task.loss)


def logits_of(model: torch.nn.Module, grey: torch.Tensor) -> torch.Tensor:
    return _outputs(model, centred(grey))[0].float()


def _outputs(model: torch.nn.Module, images: torch.Tensor) -> list[torch.Tensor]:
    outputs = model(images)
    return [outputs] if isinstance(outputs, torch.Tensor) else list(outputs)


class Segmenter:
    """A finished run's network."""

    def __init__(self, config: SegmentationConfig, run: RunFolder) -> None:
        self.learnt, self.steps, self.window = Learnt.of(run), config.task.image, config.dataset.window
        self.applied = Applied(build_model(config, len(self.learnt.names), download=False), config.trainer, run)
        self.device = self.applied.device
        # A network that saw images or frames as they were stored must not get them turned.
        self.plane = config.dataset.plane if self.learnt.planes else "stored"

    def doubts(self, slices: int, slice_mm: float | None) -> list[str]:
        """About the neighbours of a stack's slices."""
        if not (self.steps.neighbours and self.learnt.on_volumes):
            return []
        if slices == 1:
            return ["the model does best with neighbouring slices, and this has none"]
        if slice_mm and (apart := beyond(self.learnt.slice_mm, [slice_mm], _MOST_SPACING_GAP)):
            return [f"the neighbouring slices were {apart} mm apart in training and are {slice_mm:.2g} here"]
        return []

    def logits(self, grey: np.ndarray, part: slice) -> torch.Tensor:
        """(slices, labels, rows, columns), at the slices' own size."""
        images = torch.from_numpy(to_input(grey, part, self.steps, self.learnt.on_volumes)).to(self.device)
        with self.applied.model() as model:
            logits = logits_of(model, images)
        return enlarged(logits, grey.shape[1:])


def segmenters_of(members: Members[SegmentationConfig]) -> list[Segmenter]:
    networks = [Segmenter(config, run) for config, run in members]
    if any(network.learnt.names != networks[0].learnt.names for network in networks):
        raise UserError("These runs predict different classes, so they cannot be an ensemble.")
    if len({network.plane for network in networks}) > 1:
        raise UserError("These runs cut volumes in different planes, so they cannot be an ensemble.")
    return networks


class Segmented(NamedTuple):
    grey: np.ndarray
    """The stack, in the first network's window."""
    labels: np.ndarray
    dissent: np.ndarray | None
    """Of an ensemble: how many of its networks give each voxel another label."""
    voters: int

    def disagreement(self, part: slice = slice(None)) -> dict[str, float]:
        """The share of dissenting votes, over the voxels that any network gives a class."""
        if self.dissent is None:
            return {}
        marked = int(np.count_nonzero(self.labels[part] | self.dissent[part]))
        return {"disagreement": float(self.dissent[part].sum() / (self.voters * max(marked, 1)))}


def segment(networks: Sequence[Segmenter], voxels: np.ndarray) -> Segmented:
    """The label of highest mean probability."""
    greys = {window: to_grey(voxels, window) for window in {network.window for network in networks}}
    first, labels = networks[0], np.empty(voxels.shape, np.uint8)
    dissent = np.empty_like(labels) if len(networks) > 1 else None
    fitting = _MOST_PROBABILITIES // (labels[0].size * (len(first.learnt.names) + 1))
    step = max(1, min(fitting, _BATCH_PIXELS[first.device.type] // first.steps.size**2))
    with torch.inference_mode():
        for part in (slice(start, start + step) for start in range(0, len(labels), step)):
            votes = [network.logits(greys[network.window], part) for network in networks]
            labels[part] = most_likely(votes)
            if dissent is not None:
                dissent[part] = np.minimum(sum(most_likely([vote]) != labels[part] for vote in votes), 255)
    return Segmented(greys[first.window], labels, dissent, len(networks))
