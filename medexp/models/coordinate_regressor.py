"""The networks of Kim et al. 2023, section 2.3: an ImageNet architecture whose last layer regresses coordinates."""

from typing import Any

import timm
import torch
import torchvision
from pydantic import validate_call
from torch import nn

from medexp.errors import UserError
from medexp.models.backbones import Pretrained, create_backbone


class CoordinateRegressor(nn.Module):
    """`backbone` is `alexnet` or the name of a timm model. It gets one input channel and loses its classifier."""

    @validate_call
    def __init__(self, backbone: str, points: int, image_size: int, pretrained: Pretrained = False) -> None:
        super().__init__()
        if backbone == "alexnet":
            self.backbone = _create_alexnet(pretrained)
        else:
            self.backbone = _create_timm_backbone(backbone, image_size, pretrained)
        self.head = nn.Linear(_count_features(self.backbone, backbone, image_size), 2 * points)
        # Every point starts at the image center, instead of far outside the image.
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Map `images` (batch, 1, size, size) to (batch, points, 2): x and y, from −1 to 1 across the image."""
        features = self.backbone(images)
        # bf16 has 8 bits of precision, which would round coordinates to about 1 px in 224.
        with torch.autocast(images.device.type, enabled=False):
            coordinates: torch.Tensor = self.head(features.float())
        return coordinates.view(len(images), -1, 2)


def _create_alexnet(pretrained: Pretrained) -> nn.Module:
    if pretrained:
        raise UserError("model.pretrained=true needs a timm backbone, and timm has no AlexNet.")
    network: nn.Module = torchvision.models.alexnet()
    network.set_submodule("features.0", nn.Conv2d(1, 64, kernel_size=11, stride=4, padding=2))
    network.set_submodule("classifier.6", nn.Identity())
    return network


def _create_timm_backbone(name: str, image_size: int, pretrained: Pretrained) -> nn.Module:
    defaults = timm.get_pretrained_cfg(name.partition(".")[0])
    options: dict[str, Any] = {"img_size": image_size} if defaults and defaults.fixed_input_size else {}
    if name.startswith("vgg"):
        options["drop_rate"] = 0.5  # as VGG was published; timm's default is 0
    return create_backbone(name, pretrained, in_chans=1, num_classes=0, **options)


def _count_features(backbone: nn.Module, name: str, image_size: int) -> int:
    """Return the length of the feature vector that `backbone` computes for an image of `image_size`."""
    try:
        with torch.no_grad():
            return int(backbone.eval()(torch.zeros(1, 1, image_size, image_size)).shape[1])
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"{name} does not take images of task.image.size={image_size}: {error}") from None
    finally:
        backbone.train()
