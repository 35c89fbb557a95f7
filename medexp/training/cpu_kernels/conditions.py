"""The conditions under which a fast path cannot be distinguished from the plain model."""

import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn.modules import module as module_hooks


def can_run_custom_kernel(features: torch.Tensor) -> bool:
    """Return whether `features` are on a CPU in eager mode. Compilers and `torch.func` cannot trace the kernels."""
    return (
        features.is_cpu
        and not torch.compiler.is_compiling()
        and not torch._C._are_functorch_transforms_active()
        and forward_ad._current_level < 0
        and features.numel() > 0
    )


def is_full_precision(features: torch.Tensor) -> bool:
    """Return whether a convolution of `features` on a CPU runs in fp32 or fp64, as Winograd's algorithm requires."""
    return features.dtype in (torch.float32, torch.float64) and not torch.is_autocast_enabled("cpu")


def requires_plain_backward(gradient: torch.Tensor) -> bool:
    """Return whether this backward pass is itself differentiated (`create_graph=True`) or vectorized."""
    return (
        torch.is_grad_enabled()
        or torch._C._are_functorch_transforms_active()
        or torch._C._functorch.is_legacy_batchedtensor(gradient)
    )


def can_bypass(module: nn.Module, expected_class: type | None = None) -> bool:
    """Return whether a fast path may skip calling `module`: it has no hooks, and is an unmodified `expected_class`."""
    module_class = type(module).__dict__.get("plain_class", type(module))
    if "forward" in module.__dict__ or (expected_class is not None and module_class is not expected_class):
        return False
    return not (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or module_hooks._global_forward_hooks
        or module_hooks._global_forward_pre_hooks
        or module_hooks._global_backward_hooks
        or module_hooks._global_backward_pre_hooks
    )


def is_dense_convolution(conv: nn.Conv2d | nn.Conv3d) -> bool:
    """Return whether `conv` has no groups, no dilation and explicit zero padding."""
    is_zero_padded = conv.padding_mode == "zeros" and not isinstance(conv.padding, str)
    return is_zero_padded and conv.groups == 1 and max(conv.dilation) == 1
