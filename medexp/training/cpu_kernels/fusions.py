"""Exact rewrites that fuse or reorder the layers of particular models. They use only torch operators, on any device.

Each skips or reorders calls of submodules, so it applies only while `can_bypass` holds for those.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from medexp.training.cpu_kernels.conditions import can_bypass, is_dense_convolution
from medexp.training.cpu_kernels.conv2d import convolve

NodeIndex = tuple[int, int]


def forward_resnet_features(resnet: Any, images: torch.Tensor) -> torch.Tensor | None:
    """The fast path of timm's `ResNet.forward_features`. Pooling before the ReLU leaves it a quarter of the work."""
    if resnet.grad_checkpointing or not (can_bypass(resnet.act1, nn.ReLU) and can_bypass(resnet.maxpool, nn.MaxPool2d)):
        return None
    if not can_bypass(resnet.bn1):  # a hook that keeps its output would see the in-place ReLU
        return None
    features = resnet.act1(resnet.maxpool(resnet.bn1(resnet.conv1(images))))
    return resnet.layer4(resnet.layer3(resnet.layer2(resnet.layer1(features))))


def compute_unet3plus_branch(model: Any, features: torch.Tensor, i: int, k: int) -> torch.Tensor | None:
    """The fast path of `UNet3Plus.compute_branch`, which fuses the upsampling with the convolution."""
    branch = model.branches[f"{i}_from_{k}"]
    if k <= i or not can_bypass(branch, nn.Sequential):
        return None
    conv, *remaining_layers = branch
    if not _can_fuse(conv):
        return None
    features = convolve_upsampled(features, conv.weight, conv.bias, 2 ** (k - i))
    for layer in remaining_layers:
        features = layer(features)
    return features


def decode_layered_unet(model: Any, *encoded: torch.Tensor) -> dict[NodeIndex, torch.Tensor] | None:
    """The fast path of `LayeredUNet.decode`.

    It fuses each upsampling with its convolution, and computes all convolutions of one feature map as one.
    """
    nodes = {(i, j): model.nodes[f"{i}_{j}"] for i, j in model.decoder_indices}
    if not all(_can_fuse_decoder_node(node) for node in nodes.values()):
        return None
    x: dict[NodeIndex, torch.Tensor] = {}
    # The branches of the nodes that are not computed yet, in the order of k and before their ReLU.
    branches: dict[str, dict[NodeIndex, list[torch.Tensor]]] = {"above": defaultdict(list), "beside": defaultdict(list)}

    def add_branches(features: torch.Tensor, group: str, k: int, row: int, first_column: int) -> None:
        """Convolve `features` for branch `k` of `group`, in all nodes of `row` from `first_column` on."""
        if indices := [(row, column) for column in range(first_column, model.depth - row)]:
            convs = [getattr(nodes[index], group)[k] for index in indices]
            for index, branch in zip(indices, _convolve_jointly(features, convs), strict=True):
                branches[group][index].append(branch)

    for k, features in enumerate(encoded):
        x[k, 0] = features
        add_branches(features, "beside", k=0, row=k, first_column=1)
        for i in range(k + 1, model.depth - 1):
            features = functional.max_pool2d(features, 2)
            add_branches(features, "above", k=k, row=i, first_column=1)
    for (i, j), node in nodes.items():
        row = node.row(torch.cat(branches["beside"].pop((i, j)), dim=1).relu_())
        below = [
            convolve_upsampled(x[i + k + 1, j - k - 1], conv.weight, conv.bias, 2 ** (k + 1))
            for k, conv in enumerate(node.below)
        ]
        x[i, j] = node.f(torch.cat([*branches["above"].pop((i, j), []), row, *below], dim=1).relu_())
        add_branches(x[i, j], "beside", k=j, row=i, first_column=j + 1)
    return x


def _can_fuse_decoder_node(node: Any) -> bool:
    if type(node).__module__ != "medexp.models.layered_unet" or not can_bypass(node):
        return False
    return all(_can_fuse(conv) for conv in (*node.above, *node.beside, node.row, *node.below))


def _can_fuse(conv: Any) -> bool:
    """Return whether `conv` is an unobserved 3×3 convolution with a bias, stride 1 and padding 1."""
    return (
        can_bypass(conv, nn.Conv2d)
        and is_dense_convolution(conv)
        and (conv.kernel_size, conv.stride, conv.padding) == ((3, 3), (1, 1), (1, 1))
        and conv.bias is not None
    )


def _convolve_jointly(features: torch.Tensor, convs: Sequence[Any]) -> Sequence[torch.Tensor]:
    """Return `[conv(features) for conv in convs]`, computed as one convolution."""
    weight, bias = torch.cat([conv.weight for conv in convs]), torch.cat([conv.bias for conv in convs])
    return convolve(features, weight, bias).split([conv.out_channels for conv in convs], dim=1)


def convolve_upsampled(features: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, scale: int) -> torch.Tensor:
    """Return `conv2d(interpolate(features, scale_factor=scale, mode="bilinear"), weight, bias, padding=1)`.

    Each of the nine taps of `weight` mixes only channels, and upsampling mixes only positions, so they commute. The
    taps are applied at the low resolution, for 1/scale² of the work. Upsampling and shifting their outputs is then one
    matrix product along each axis.
    """
    batch_size, channels, height, width = features.shape
    # The products along the axes grow with the side, and cost more than they save on a large map at scale 2.
    if 9 * channels + 9 * width * scale + 3 * height * scale**2 > 9 * channels * scale**2:
        return convolve(functional.interpolate(features, scale_factor=scale, mode="bilinear"), weight, bias)
    taps = functional.linear(features.permute(0, 2, 3, 1), weight.permute(3, 2, 0, 1).flatten(0, 2))
    taps = taps.view(batch_size, height, width, 3, 3, -1)
    vertical, horizontal = (_create_upsampling_matrix(length, scale, taps) for length in (height, width))
    rows = horizontal @ taps.permute(2, 3, 0, 1, 4, 5).reshape(3 * width, -1)
    rows = rows.view(width * scale, batch_size, 3 * height, -1).permute(1, 2, 0, 3).flatten(2)
    output = torch.baddbmm(bias.repeat(width * scale), vertical.expand(batch_size, -1, -1), rows)
    return output.view(batch_size, height * scale, width * scale, -1).permute(0, 3, 1, 2)


def _create_upsampling_matrix(length: int, scale: int, like: torch.Tensor) -> torch.Tensor:
    """Return (scale·length, 3·length): the weight of each position and tap in each output. It is exact in bf16."""
    identity = torch.eye(length, device=like.device)
    weights = functional.interpolate(identity[None], scale_factor=scale, mode="linear")[0]
    shifted = functional.pad(weights, (1, 1)).unfold(1, 3, 1)
    return shifted.permute(1, 0, 2).flatten(1).to(like.dtype)
