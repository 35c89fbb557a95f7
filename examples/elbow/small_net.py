"""A model of our own."""

import torch
from torch import nn


class SmallNet(nn.Module):
    """From images (batch, 1, size, size) to (batch, points, 2): x and y, from -1 to 1 across the image."""

    def __init__(self, points: int, image_size: int, width: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs in (1, width, width):
            layers += [nn.Conv2d(inputs, width, 5, stride=2, padding=2), nn.BatchNorm2d(width), nn.ReLU()]
        self.features = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(6), nn.Flatten())
        self.head = nn.Linear(36 * width, 2 * points)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        features = self.features(images)
        with torch.autocast(images.device.type, enabled=False):  # bf16 would round the coordinates
            return self.head(features.float()).view(len(images), -1, 2)
