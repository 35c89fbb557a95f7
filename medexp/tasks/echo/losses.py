"""The four losses of CLAS, by its equations 1 to 6.

Dice is 2·Σ(a·b) / (Σa + Σb) for each frame and class, the background included, and then averaged.
"""

from typing import Any

import torch
from torch.nn import functional

from medexp.tasks.echo.config import Loss
from medexp.tasks.echo.motion import read_at, sampling_grids
from medexp.tasks.echo.structures import ATRIUM, CAVITY
from medexp.training.batches import picked

_WINDOW = 9
_EPSILON = 1e-5


def clas_losses(
    clips: torch.Tensor, labels: torch.Tensor, logits: torch.Tensor, flows: torch.Tensor, config: Loss
) -> dict[str, torch.Tensor]:
    """Equation 6, and its terms. `labels` (batch, 2, height, width) are those of the first and the last frame.

    A term without weight is still measured, but leaves no graph.
    """
    ends, both_ways = one_hot(labels, logits), torch.cat([flows[:, :, :2], flows[:, :, 2:].flip(1)])
    grids, learning = sampling_grids(both_ways), torch.is_grad_enabled()
    terms = {"sga": sga(picked(logits, [0, -1]), ends)}
    with torch.set_grad_enabled(learning and config.ota > 0):
        terms["ota"] = config.smoothness * roughness(both_ways) - similarity(clips, grids)
    with torch.set_grad_enabled(learning and config.sgs + config.ots > 0):
        forward, backward = pseudo_labels(ends, grids)
        middle = logits[:, 1:-1].softmax(2)
        sgs = [dice_loss(middle, pseudo[:, 1:-1]) for pseudo in (forward, backward) if middle.numel()]
        terms["sgs"] = sum(sgs, logits.new_zeros(())) / 2
        terms["ots"] = (dice_loss(forward[:, -1], ends[:, 1]) + dice_loss(backward[:, 0], ends[:, 0])) / 2
    # With several devices every weight needs a gradient, also where no term trains the motion head.
    total = terms["sga"] + config.ota * terms["ota"] + config.sgs * terms["sgs"] + config.ots * terms["ots"]
    return {"loss": total + 0 * flows[0, 0, 0, 0, 0], **terms}


def one_hot(labels: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
    """Shaped and typed like `logits` (..., classes, height, width)."""
    classes = torch.arange(logits.shape[-3], device=labels.device).view(-1, 1, 1)
    return (labels.unsqueeze(-3) == classes).to(logits.dtype)


def merge_atrium_into_background(logits: torch.Tensor, is_merged: torch.Tensor) -> torch.Tensor:
    """Move the atrium's probability to the background in the clips that `is_merged` (batch,) selects.

    `logits` are (batch, frames, classes, height, width). A loss is then indifferent to where the atrium is predicted.
    """
    background, ventricle, atrium = logits.split([1, ATRIUM - 1, 1], dim=2)
    merged = torch.cat([torch.logaddexp(background, atrium), ventricle, torch.full_like(atrium, -1e4)], dim=2)
    return torch.where(is_merged.view(-1, 1, 1, 1, 1), merged, logits)


def dice_loss(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    shared, total = (a * b).sum((-2, -1)), a.sum((-2, -1)) + b.sum((-2, -1))
    return 1 - ((2 * shared + _EPSILON) / (total + _EPSILON)).mean()


def sga(logits: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    """Equation 1: cross-entropy, averaged over pixels, plus Dice."""
    log_p = logits.log_softmax(-3)
    return dice_loss(log_p.exp(), truth) - (truth * log_p).sum(-3).mean()


def area_change(logits: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    """The error in the logarithm of the cavity's area at ES over that at ED. EF hangs on it, and Dice hardly does."""
    excess = ((logits.softmax(2)[:, :, CAVITY].sum((2, 3)) + 1) / (truth[:, :, CAVITY].sum((2, 3)) + 1)).log()
    return (excess[:, 1] - excess[:, 0]).abs().mean()


def pseudo_labels(ends: torch.Tensor, grids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Every frame's label as it is warped, step by step, from the first frame's and from the last one's.

    `grids` are those of the clips, and then those of the clips played backwards.
    """
    chain = [ends.transpose(0, 1).flatten(0, 1)]
    for step in grids.unbind(1):
        chain.append(read_at(chain[-1], step))
    forward, backward = torch.stack(chain, 1).chunk(2)
    return forward, backward.flip(1)


def roughness(fields: torch.Tensor) -> torch.Tensor:
    """The mean squared difference between neighbouring pixels, in grid units."""
    return (fields.diff(dim=-1).square().mean() + fields.diff(dim=-2).square().mean()) / 2


def similarity(clips: torch.Tensor, grids: torch.Tensor) -> torch.Tensor:
    """Equation 2's CC: the mean squared correlation, in 9×9 windows, of each frame with its warped neighbour."""

    def both_ways(frames: torch.Tensor, part: slice) -> torch.Tensor:
        return torch.cat([frames[:, part], frames.flip(1)[:, part]]).flatten(0, 1)

    sums = _WindowSums.apply(clips)
    spreads = _WindowSums.apply(clips.square()) - sums.square() / _WINDOW**2
    target, target_sums, target_spreads = (both_ways(maps, slice(1, None)) for maps in (clips, sums, spreads))
    warped = read_at(both_ways(clips, slice(-1)).unsqueeze(1), grids.flatten(0, 1)).squeeze(1)
    warped_sums = _WindowSums.apply(warped)
    cross = _WindowSums.apply(warped * target) - warped_sums * target_sums / _WINDOW**2
    warped_spreads = _WindowSums.apply(warped.square()) - warped_sums.square() / _WINDOW**2
    # Rounding can leave a flat window with a spread below zero.
    return (cross.square() / ((target_spreads * warped_spreads).clamp_min(0) + _EPSILON)).mean()


class _WindowSums(torch.autograd.Function):
    """Over 9×9 pixels, with zeros beyond the edge, in 8 additions: nine is three threes. It is its own transpose."""

    @staticmethod
    def forward(ctx: Any, maps: torch.Tensor) -> torch.Tensor:
        sums = functional.pad(maps, [_WINDOW // 2] * 4)
        for axis in (-2, -1):
            for step in (1, 3):
                first, second, third = (sums.narrow(axis, n * step, sums.shape[axis] - 2 * step) for n in range(3))
                sums = (first + second).add_(third)
        return sums

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> torch.Tensor:
        return _WindowSums.forward(ctx, gradient)
