"""The paper's loss."""

import torch
from torch.nn import functional


def smooth_l1(predicted: torch.Tensor, truth: torch.Tensor, frame_px: float) -> dict[str, torch.Tensor]:
    """Smooth L1 on coordinates in pixels of a `frame_px` image, over each sample's visible points.

    Both are (batch, points, 2) in the unit frame. The mean distance in that frame comes with it.
    """
    visible = ~truth[..., 0].isnan()
    weights = visible / visible.sum(dim=1, keepdim=True).clamp_min(1) / len(truth)
    offsets = (predicted.float() - truth.nan_to_num()) * (frame_px / 2)
    losses = functional.smooth_l1_loss(offsets, torch.zeros_like(offsets), reduction="none").mean(dim=2)
    return {"loss": (losses * weights).sum(), "frame_error_px": (offsets.detach().norm(dim=2) * weights).sum()}
