"""A multilayer perceptron, which maps a shape code and optionally a force to a stress code or a stress field."""

from itertools import pairwise
from typing import Literal

from pydantic import PositiveInt, validate_call
from torch import nn

_ACTIVATIONS = {"softplus": nn.Softplus, "silu": nn.SiLU}


@validate_call
def create_mlp(
    inputs: int, outputs: int, widths: list[PositiveInt], unit: Literal["softplus", "silu"] = "softplus"
) -> nn.Module:
    """Return a network from (batch, `inputs`) to (batch, `outputs`), with hidden layers of `widths`.

    `unit` is their activation function. Softplus follows Liang et al. 2018.
    """
    sizes = [inputs, *widths]
    layers: list[nn.Module] = []
    for in_features, out_features in pairwise(sizes):
        layers += [nn.Linear(in_features, out_features), _ACTIVATIONS[unit]()]
    return nn.Sequential(*layers, nn.Linear(sizes[-1], outputs))
