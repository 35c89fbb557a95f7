"""Random changes to a training batch, on its device. They draw from torch's generator, which each epoch seeds."""

import torch
from torch.nn import functional

from medexp.config.schema import Jitter
from medexp.training.batches import picked


def centred(grey: torch.Tensor) -> torch.Tensor:
    """From 8 bits to the range from -1 to 1."""
    return grey.float() / 127.5 - 1


def jitter(images: torch.Tensor, labels: torch.Tensor, config: Jitter) -> tuple[torch.Tensor, torch.Tensor]:
    """For images (batch, frames, size, size) from -1 to 1, and labels (batch, ..., size, size). Outside is black."""
    with torch.autocast(images.device.type, enabled=False):
        moved, _, grid = _moved(images, config)
        planes = labels.reshape(len(labels), -1, *labels.shape[-2:]).float()
        return moved, functional.grid_sample(planes, grid, "nearest", align_corners=False).view(labels.shape)


def jitter_points(
    images: torch.Tensor, points: torch.Tensor, config: Jitter, mirror_order: list[int] | None
) -> tuple[torch.Tensor, torch.Tensor]:
    """For points (batch, points, 2) from -1 to 1 across the image. Those that leave it become NaN."""
    with torch.autocast(images.device.type, enabled=False):
        moved, matrix, _ = _moved(images, config)
        (a, b, c, d), (x, y) = matrix[..., :2].flatten(1).T[..., None], (points - matrix[:, None, :, 2]).unbind(2)
        area = a * d - b * c
        points = torch.stack([d * x - b * y, a * y - c * x], 2) / area[..., None]
        if config.mirror:
            points = torch.where(area[..., None] < 0, picked(points, mirror_order or []), points)
        return moved, points.masked_fill((points.abs() > 1).any(2, keepdim=True), torch.nan)


def _moved(images: torch.Tensor, config: Jitter) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """With the matrices (batch, 2, 3) that say where each new pixel was, and those places."""
    draws = torch.rand(10, len(images), device=images.device) * 2 - 1
    chance, side, gamma, contrast, brightness = draws[:5]
    turn, zoom, stretch, x, y = draws[5:] * (chance < 2 * config.warped - 1)
    angle, scale = torch.deg2rad(turn * config.rotation_deg), 1 + zoom * config.zoom
    cos, sin = angle.cos() * scale, angle.sin() * scale
    across = torch.where((side < 0) & config.mirror, -1, 1) * (1 + stretch * config.stretch)
    entries = [cos * across, -sin, 2 * config.shift * x, sin * across, cos, 2 * config.shift * y]
    matrix = torch.stack(entries, 1).view(-1, 2, 3)
    gain, offset = (v.view(-1, 1, 1, 1) for v in (1 + contrast * config.contrast, 2 * brightness * config.brightness))
    lifted = images + 1  # so that black is zero, which is what lies outside
    if config.gamma:  # a CPU's `pow` is far slower than this
        lifted.mul_(0.5).clamp_min_(1e-6).log_().mul_((gamma * config.gamma).exp().view(-1, 1, 1, 1)).exp_().mul_(2)
    grid = _places(matrix, *images.shape[-2:])
    moved = functional.grid_sample(lifted.mul_(gain).add_(offset + 1 - gain), grid, align_corners=False)
    return moved.sub_(1), matrix, grid


def _places(matrix: torch.Tensor, height: int, width: int) -> torch.Tensor:
    """`affine_grid`, in one pass."""
    ys, xs = ((2 * torch.arange(length, device=matrix.device) + 1) / length - 1 for length in (height, width))
    by_x, by_y, shift = matrix[..., None, None].unbind(2)
    return ((by_x * xs + shift) + by_y * ys[:, None]).permute(0, 2, 3, 1)
