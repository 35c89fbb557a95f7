"""Building, training and applying the configured network."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from medexp.config.schema import Jitter
from medexp.config.targets import build, without_download
from medexp.errors import UserError
from medexp.networks.labels import enlarged, most_likely
from medexp.runs.facts import Facts
from medexp.runs.folder import RunFolder
from medexp.tasks.echo.config import EchoConfig, Loss
from medexp.tasks.echo.losses import area_change, clas_losses, merge_atrium_into_background, one_hot, sga
from medexp.tasks.echo.motion import follow, played_backwards
from medexp.tasks.echo.sector import Side
from medexp.tasks.echo.structures import ATRIUM, N_LABELS, cleaned
from medexp.training.applying import Applied
from medexp.training.batches import Batch, Samples, picked
from medexp.training.jitter import centred, jitter
from medexp.training.parallel import unwrapped


@dataclass(frozen=True)
class Learnt(Facts):
    """What a run knows of its training clips."""

    file = "clips.json"
    frames: int
    views: list[str]
    spacing_is_given: bool
    """Training did not use the files' own spacing, so that of new files may be wrong too."""
    is_apex_up: bool = False
    """Every training clip was turned apex-up. Otherwise the orientation that the network expects is unknown."""
    sector_box_fraction: float | None = None
    """The median `Sector.box_fraction` of the training views."""
    validation_confidence: float | None = None
    """The median of `compute_confidence` over validation clips."""


def build_model(config: EchoConfig, *, download: bool = True) -> torch.nn.Module:
    model: torch.nn.Module = build(config.model if download else without_download(config.model), classes=N_LABELS)
    return model


def check_model(config: EchoConfig) -> bool:
    """Reject a model whose outputs have the wrong shapes. Return whether it predicts motion."""
    size, model = config.task.image.size, build_model(config).eval()
    try:
        with torch.no_grad():
            logits, flows = _outputs(model, torch.zeros(1, 2, size, size))
    except (RuntimeError, ValueError) as error:
        raise UserError(f"The model fails on a clip of two frames of {size}×{size}: {error}") from None
    shapes = [tuple(output.shape) for output in (logits[0], flows) if output is not None]
    if shapes != (wanted := [(1, 2, N_LABELS, size, size), (1, 1, 4, size, size)][: len(shapes)]):
        raise UserError(f"For a clip of two frames the model must give {wanted}, but gives {shapes}.")
    return flows is not None


def train(
    config: EchoConfig, clips: Samples, val: Samples, run: RunFolder, has_partial_atria: bool
) -> dict[str, float]:
    """Stage 1 is equation 5, and stage 2 equation 6. `has_partial_atria` means that only some masks have an atrium."""
    from medexp.training import loop

    task = config.task
    first, second = (
        partial(objective, loss=loss, augmentation=config.augmentation, has_partial_atria=has_partial_atria)
        for loss in (task.loss.model_copy(update={"sgs": 0, "ots": 0}), task.loss)
    )
    extras = loop.Extras((round(task.first_stage * config.trainer.max_epochs), first), {"motion": task.motion_lr})
    return loop.fit(partial(build_model, config), second, [clips], [val], config.trainer, config.run_seed, run, extras)


def objective(
    model: torch.nn.Module, batch: Batch, loss: Loss, augmentation: Jitter, has_partial_atria: bool = False
) -> dict[str, torch.Tensor]:
    """A network for single frames sees only the labelled ones. One without flows has only SGA and the area's change."""
    clips, labels = centred(batch[0] if _takes_clips(model) else picked(batch[0], [0, -1])), batch[1]
    if has_partial_atria:  # before augmentation, which may crop the atrium
        lacks_atrium = ~(labels == ATRIUM).flatten(2).any(2).all(1)
        labels = labels.masked_fill(lacks_atrium.view(-1, 1, 1, 1) & (labels == ATRIUM), 0)
    if model.training and augmentation != Jitter():
        clips, labels = jitter(clips, labels, augmentation)
    if getattr(unwrapped(model), "learns_from_ends", False):
        logits, flows = [model(clips, only_ends=True)[0].float()], None
    else:
        logits, flows = _outputs(model, clips)
    with torch.autocast(clips.device.type, enabled=False):
        if has_partial_atria:
            logits = [merge_atrium_into_background(one, lacks_atrium) for one in logits]
        if flows is not None:
            return clas_losses(clips, labels, logits[0], flows, loss)
        ends, truth = [picked(one, [0, -1]) for one in logits], one_hot(labels, logits[0])
        terms, change = [sga(one, truth) for one in ends], area_change(ends[0], truth)
        return {"loss": torch.stack(terms).mean() + loss.area_change * change, "sga": terms[0], "area_change": change}


def _takes_clips(model: torch.nn.Module) -> bool:
    return getattr(unwrapped(model), "takes_clips", False)


def _outputs(model: torch.nn.Module, clips: torch.Tensor) -> tuple[list[torch.Tensor], torch.Tensor | None]:
    """Logits, of which the first predict and any others are deep supervision, and flows."""
    if _takes_clips(model):
        logits, flows = model(clips)
        return [logits.float()], None if flows is None else flows.float()
    found = model(clips.flatten(0, 1).unsqueeze(1))
    return [one.float().unflatten(0, clips.shape[:2]) for one in ([found] if torch.is_tensor(found) else found)], None


def logits_and_flows(model: torch.nn.Module, grey: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
    logits, flows = _outputs(model, centred(grey))
    return logits[0], flows


class Network:
    """A finished run's."""

    def __init__(self, config: EchoConfig, run: RunFolder) -> None:
        self.learnt, self.size = Learnt.of(run), config.task.image.size
        model = build_model(config, download=False)
        self.takes_any_length = getattr(model, "learns_from_ends", False) and self.learnt.frames > 3
        self.takes_clips, self.applied = _takes_clips(model), Applied(model, config.trainer, run)

    @property
    def requires_sequences(self) -> bool:
        """Whether the network was trained with the frames between ED and ES as context."""
        return self.takes_clips and self.learnt.frames > 2

    def validate_orientation(self, vertex_side: Side) -> None:
        """Reject a clip that must be turned apex-up, unless the network is known to expect that orientation."""
        if vertex_side != "top" and not self.learnt.is_apex_up:
            raise UserError(
                f"the transducer is at the {vertex_side} of the image, and the run does not record the orientation of "
                "its training images; train it again"
            )

    def apply(self, clip: np.ndarray) -> tuple[torch.Tensor, torch.Tensor | None]:
        """The logits and flows of one clip that `to_input` has made."""
        with self.applied.model() as model:
            logits, flows = logits_and_flows(model, torch.from_numpy(clip).to(self.applied.device)[None])
        return logits[0], None if flows is None else flows[0]


def compute_confidence(logits: torch.Tensor) -> float:
    """Return the mean probability of the predicted class over the predicted heart, or 0 if `logits` show none."""
    probabilities, classes = logits.softmax(-3).max(-3)
    return float(probabilities[classes > 0].sum() / (classes > 0).sum().clamp_min(1))


def measure_validation_confidence(network: Network, clips: np.ndarray) -> float:
    """Return the median confidence at ED and ES over preprocessed `clips` (clips, frames, size, size)."""
    inputs = clips if network.takes_clips else clips[:, [0, -1]]
    return float(np.median([compute_confidence(network.apply(clip)[0][[0, -1]]) for clip in inputs]))


def labels_of(members: Sequence[torch.Tensor], shape: Sequence[int]) -> np.ndarray:
    """The class of highest mean probability on the image's own grid, post-processed, from each network's logits."""
    labels = np.empty((len(members[0]), *shape), np.uint8)
    for index, frames in enumerate(zip(*members, strict=True)):
        labels[index] = cleaned(most_likely([enlarged(logits[None], shape) for logits in frames])[0])
    return labels


def followed(points: np.ndarray, flows: torch.Tensor, size: tuple[int, int], from_es: bool = False) -> np.ndarray:
    """(frames, points, 2), from points of the first or last frame. x and y are pixels of an image of this `size`."""
    scale = np.divide(flows.shape[:-3:-1], size)
    places = follow(flows.new_tensor((points + 0.5) * scale - 0.5), played_backwards(flows) if from_es else flows)
    return np.asarray((places.cpu().numpy()[:: -1 if from_es else 1] + 0.5) / scale - 0.5)
