"""A network that gives the stress at the cartilage's own points, without the paper's grid and code."""

import numpy as np
import torch
from torch import nn

_ROUNDING = 1e-4


class FieldNetwork(nn.Module):
    """Around a model, whose inputs and outputs it brings to unit variance. Its scales are stored with the weights.

    Where no training stress is below zero, as with a contact pressure, no prediction is; likewise above. The model is
    then free to go on smoothly past the edge of the contact, where the stress has a kink.
    """

    means: torch.Tensor
    scales: torch.Tensor
    mean_field: torch.Tensor
    spread: torch.Tensor
    bounds: torch.Tensor

    def __init__(self, model: nn.Module, inputs: int, points: int) -> None:
        super().__init__()
        self.model = model
        for name, size in {"means": inputs, "scales": inputs, "mean_field": points, "spread": 1, "bounds": 2}.items():
            self.register_buffer(name, torch.ones(size))

    def scaled_to(self, shapes: np.ndarray, forces: np.ndarray, fields: np.ndarray) -> "FieldNetwork":
        """Those of the training cases. An input that varies only by rounding, as in a planar force, is ignored."""
        inputs, most = np.hstack([shapes, forces]), np.finfo(np.float32).max
        least = np.hstack(
            [np.full(part.shape[1], _ROUNDING * np.abs(part).max(initial=0)) for part in (shapes, forces)]
        )
        spreads = inputs.std(axis=0, dtype=float)
        self.means[:] = torch.tensor(inputs.mean(axis=0))
        self.scales[:] = torch.tensor(1 / np.where(spreads > least, spreads, np.inf))
        self.mean_field[:] = torch.tensor(fields.mean(axis=0))
        self.spread[:] = np.sqrt(fields.var(axis=0).mean())
        self.bounds[:] = torch.tensor([-most * (fields.min() < 0), most * (fields.max() > 0)])
        return self

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        free = torch.addcmul(self.mean_field, self.model((inputs - self.means) * self.scales).float(), self.spread)
        bounded = free.detach().clamp(self.bounds[0], self.bounds[1])
        # The gradient passes the bound, or a point that once fell beyond it could never come back.
        return bounded + (free - free.detach()) if self.training else bounded


def nmae(predicted: torch.Tensor, true: torch.Tensor) -> torch.Tensor:
    return ((predicted - true).abs().mean(1) / true.abs().amax(1)).mean()
