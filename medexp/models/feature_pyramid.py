"""A feature pyramid network (Lin et al. 2017): a timm encoder, and a top-down decoder with lateral connections."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

from medexp.errors import UserError
from medexp.models.backbones import Pretrained, create_backbone
from medexp.models.layers import create_conv3x3


class PyramidEncoder(nn.Module):
    """The stages of a timm `backbone` that compute its feature maps at `strides`. `widths` are their channel counts."""

    def __init__(self, backbone: str, pretrained: Pretrained, strides: Sequence[int], channels: int = 1) -> None:
        super().__init__()
        with torch.device("meta"):
            available = create_backbone(backbone, False, features_only=True).feature_info.reduction()  # type: ignore[operator, union-attr]
        if not set(strides) <= set(available):
            raise UserError(
                f"model.backbone={backbone} has feature maps at strides {available}, but the model requires {strides}."
            )
        levels = [available.index(stride) for stride in strides]
        self.stages = create_backbone(backbone, pretrained, features_only=True, out_indices=levels, in_chans=channels)
        self.widths: list[int] = self.stages.feature_info.channels()  # type: ignore[operator, union-attr]
        self._freeze_unused_parameters(channels)

    def _freeze_unused_parameters(self, channels: int) -> None:
        """timm keeps the later stages of some backbones, and distributed training would wait for their gradients."""
        with torch.enable_grad():
            feature_maps = self.stages.eval()(torch.zeros(1, channels, 64, 64))
            total = torch.stack([features.sum() for features in feature_maps]).sum()
            parameters = list(self.stages.train().parameters())
            gradients = torch.autograd.grad(total, parameters, allow_unused=True)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.requires_grad_(gradient is not None)

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        """Return the feature maps of `images` (batch, channels, height, width), the finest first."""
        return list(self.stages(images))


class PyramidDecoder(nn.Module):
    """P(i) = block(lateral(C(i)) + upsample(reduce(P(i + 1)))), for encoder maps C(i), the finest first.

    C(i) has `encoder_widths[i]` channels and P(i) has `widths[i]`. The lateral convolutions (`sides`) and the reducing
    ones (`narrow`) are 1×1.
    """

    def __init__(self, encoder_widths: Sequence[int], widths: Sequence[int]) -> None:
        super().__init__()
        self.sides = nn.ModuleList(nn.Conv2d(*pair, 1) for pair in zip(encoder_widths, widths, strict=True))
        self.narrow = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(widths))
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.ReLU(inplace=True), create_conv3x3(width, width), nn.BatchNorm2d(width), nn.ReLU(inplace=True)
            )
            for width in widths
        )

    def forward(self, feature_maps: Sequence[torch.Tensor]) -> torch.Tensor:
        """Return P(0), which has the resolution of `feature_maps[0]`."""
        features: torch.Tensor = self.blocks[-1](self.sides[-1](feature_maps[-1]))
        for level in reversed(range(len(feature_maps) - 1)):
            lateral = self.sides[level](feature_maps[level])
            top_down = functional.interpolate(self.narrow[level](features), lateral.shape[-2:], mode="bilinear")
            features = self.blocks[level](lateral + top_down.to(lateral.dtype))
        return features
