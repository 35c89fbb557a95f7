"""Landmark detection with two heatmap stages: one on the downsampled image, and one on a crop around each point.

Coordinates are (x, y), from −1 to 1 across the image. A heatmap is a softmax over its cells, and a point is its
soft-argmax: the probability-weighted mean of the cell centers, which has sub-pixel precision (Nibali et al. 2018).
"""

from typing import Annotated

import torch
from pydantic import Field, PositiveInt, validate_call
from torch import nn
from torch.nn import functional

from medexp.errors import UserError
from medexp.models.backbones import Pretrained
from medexp.models.feature_pyramid import PyramidDecoder, PyramidEncoder

_HEATMAP_STRIDE = 4
_MAX_TRAINING_CROPS = 6
"""Per image, so that the time of a training step does not grow with the number of points."""
_PEAK_RADIUS_CELLS = 2.5
"""The coarse soft-argmax ignores cells further from the maximum, such as a second peak on the other hip."""

InputSize = Annotated[int, Field(strict=True, ge=16, le=2048, multiple_of=8)]


class CoarseToFineHeatmapNet(nn.Module):
    """The fine stage (`close_*`) also gets the coarse features and logits, which identify the structure in its crop.

    Args:
        points: The number of landmarks.
        image_size: The side of the input, in pixels.
        backbone: The name of the timm model that encodes in both stages.
        pretrained: Whether to load the backbone's published weights, or a file of weights.
        widths: The coarse decoder's channel counts at strides 4, 8 and so on.
        overview: The side to which the coarse stage downsamples the image, in pixels.
        crop: The side of the fine stage's crops, in pixels of the input.
    """

    has_own_loss = True

    @validate_call
    def __init__(
        self,
        points: int,
        image_size: int,
        backbone: str,
        pretrained: Pretrained,
        widths: Annotated[list[PositiveInt], Field(min_length=1, max_length=4)],
        overview: InputSize,
        crop: InputSize,
    ) -> None:
        super().__init__()
        if crop > image_size:
            raise UserError(f"model.crop={crop} is larger than the image, of task.image.size={image_size}.")
        self.overview_size, self.crop_size = overview, crop
        self.crop_radius = crop / image_size  # half of the crop's side, in coordinates from −1 to 1
        strides = [_HEATMAP_STRIDE * 2**level for level in range(len(widths))]
        self.encoder = PyramidEncoder(backbone, pretrained, strides)
        self.decoder = PyramidDecoder(self.encoder.widths, widths)
        self.close_encoder = PyramidEncoder(backbone, pretrained, [_HEATMAP_STRIDE])
        self.close_decoder = PyramidDecoder([self.close_encoder.widths[0] + widths[0]], widths[:1])
        self.head = nn.Conv2d(widths[0], points, 1, bias=False)
        self.close_head = nn.Conv2d(widths[0], points, 1, bias=False)

    def forward(
        self, images: torch.Tensor, targets: torch.Tensor | None = None
    ) -> torch.Tensor | tuple[torch.Tensor, torch.Tensor]:
        """Locate the points in `images` (batch, 1, size, size).

        Returns:
            Without `targets`, (batch, points, 3): x, y and a confidence, which is the probability in the coarse peak.
            With `targets` (batch, points, 2), which are NaN where not visible, the coarse points and the loss.
        """
        size = self.overview_size
        downsampled = functional.interpolate(images, (size, size), mode="bilinear", antialias=True)
        features = self.decoder(self.encoder(downsampled)).float()
        with torch.autocast(images.device.type, enabled=False):
            logits = self.head(features).contiguous()
            grid, cell_size = _create_grid(logits.shape[-1], images.device), 2 / logits.shape[-1]
            heatmaps = logits.flatten(2).softmax(2)
            squared_distances = _compute_squared_distances(grid, grid[heatmaps.argmax(2)])
            peaks = heatmaps * (squared_distances <= (_PEAK_RADIUS_CELLS * cell_size) ** 2)
            confidences = peaks.sum(2, keepdim=True)
            coarse_points = _compute_soft_argmax(peaks / confidences, grid)

        point_count = coarse_points.shape[1]
        if targets is None:
            indices = torch.arange(point_count, device=images.device)
            fine_logits, fine_grids = self._compute_fine_logits(images, features, logits, coarse_points, indices)
            return torch.cat([_compute_soft_argmax(fine_logits.softmax(2), fine_grids), confidences], dim=2)

        # The fine stage trains on crops around the targets, with a random offset.
        indices = torch.randperm(point_count, device=images.device)[:_MAX_TRAINING_CROPS]
        crop_targets = targets[:, indices]
        centers = crop_targets.nan_to_num() + (torch.rand_like(crop_targets) - 0.5) * self.crop_radius
        fine_logits, fine_grids = self._compute_fine_logits(images, features, logits, centers, indices)
        fine_cell_size = 2 * self.crop_radius * _HEATMAP_STRIDE / self.crop_size
        coarse_loss = _compute_loss(logits.flatten(2), grid, targets, cell_size)
        return coarse_points, coarse_loss + _compute_loss(fine_logits, fine_grids, crop_targets, fine_cell_size)

    def _compute_fine_logits(
        self,
        images: torch.Tensor,
        coarse_features: torch.Tensor,
        coarse_logits: torch.Tensor,
        centers: torch.Tensor,
        point_indices: torch.Tensor,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Run the fine stage on a crop at each of `centers` (batch, crops, 2), for the points `point_indices`.

        Return the logits (batch, crops, cells), and the coordinates of their cells (batch, crops, cells, 2).
        """
        size = self.crop_size // _HEATMAP_STRIDE
        pixel_grids = centers[:, :, None] + self.crop_radius * _create_grid(self.crop_size, images.device)
        cell_grids = centers[:, :, None] + self.crop_radius * _create_grid(size, images.device)

        (detail,) = self.close_encoder(_sample_crops(images, pixel_grids, self.crop_size))
        context = _sample_crops(coarse_features, cell_grids, size)
        context = context.to(detail.dtype).contiguous(memory_format=torch.channels_last)
        features = self.close_decoder([torch.cat([detail, context], dim=1)]).float()
        with torch.autocast(images.device.type, enabled=False):
            # Each crop needs only the head's output channel for its own point.
            weights = self.close_head.weight[point_indices].flatten(1)[..., None]
            residual = (features.reshape(-1, len(weights), features.shape[1], size * size) * weights).sum(2)
        selected_logits = coarse_logits[:, point_indices].flatten(0, 1)[:, None]
        prior = _sample_crops(selected_logits, cell_grids.flatten(0, 1)[:, None], size)
        return residual + prior.view_as(residual), cell_grids


def _create_grid(size: int, device: torch.device) -> torch.Tensor:
    """Return the cell centers (size², 2) of a `size`×`size` grid from −1 to 1, in row-major order."""
    steps = (torch.arange(size, device=device) * 2 + 1) / size - 1
    return torch.stack(torch.meshgrid(steps, steps, indexing="xy"), dim=2).flatten(0, 1)


def _sample_crops(maps: torch.Tensor, grids: torch.Tensor, size: int) -> torch.Tensor:
    """Sample `maps` at `grids` (batch, crops, size², 2). Return (batch·crops, channels, size, size)."""
    with torch.autocast(maps.device.type, enabled=False):
        samples = functional.grid_sample(maps, grids, padding_mode="border", align_corners=False)
    return samples.transpose(1, 2).reshape(-1, maps.shape[1], size, size)


def _compute_squared_distances(grid: torch.Tensor, points: torch.Tensor) -> torch.Tensor:
    """Return (batch, points, cells), from the cells of `grid` (..., cells, 2) to `points` (batch, points, 2)."""
    return (grid - points[:, :, None]).square().sum(3)


def _compute_soft_argmax(heatmaps: torch.Tensor, grid: torch.Tensor) -> torch.Tensor:
    """Return the mean (batch, points, 2) of `grid` under the probabilities `heatmaps` (batch, points, cells)."""
    return (heatmaps[..., None] * grid).sum(2)


def _compute_loss(logits: torch.Tensor, grid: torch.Tensor, targets: torch.Tensor, cell_size: float) -> torch.Tensor:
    """Average over the visible `targets`: KL divergence from a Gaussian of σ = 1 cell, plus the error in cells."""
    is_visible, targets = ~targets[..., 0].isnan(), targets.nan_to_num()
    log_expected = (-_compute_squared_distances(grid, targets) / (2 * cell_size**2)).log_softmax(2)
    log_predicted = logits.log_softmax(2)
    divergence = (log_expected.exp() * (log_expected - log_predicted)).sum(2)
    errors = _compute_soft_argmax(log_predicted.exp(), grid) - targets
    distance = (errors.square().sum(2) / cell_size**2 + 1e-4).sqrt()
    return ((divergence + distance) * is_visible).sum() / is_visible.sum().clamp_min(1)
