"""An optional pass that speeds up a plain model without changing its results beyond rounding.

`apply_cpu_kernels` gives each supported module a subclass in which one method first tries a fast path. A fast path
returns None where it does not apply, and the plain method then runs. So the module tree, the parameters and the hooks
stay as they are. `trainer.cpu_kernels=false` skips the pass.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import nn

from medexp.training.cpu_kernels import conv2d, conv3d, fusions

# By class name, so that the pass imports no model: every run's code digest would then include those models.
_FAST_PATHS: dict[str, tuple[str, Callable[..., Any]]] = {
    "torch.nn.modules.conv.Conv2d": ("forward", conv2d.forward_conv2d),
    "torch.nn.modules.conv.Conv3d": ("forward", conv3d.forward_conv3d),
    "timm.models.resnet.ResNet": ("forward_features", fusions.forward_resnet_features),
    "medexp.models.layered_unet.LayeredUNet": ("decode", fusions.decode_layered_unet),
    "medexp.models.unet3plus.UNet3Plus": ("compute_branch", fusions.compute_unet3plus_branch),
}


def apply_cpu_kernels(model: nn.Module) -> nn.Module:
    """Add the fast paths to `model` in place, and return it. Subclasses of the supported classes are left plain."""
    for module in model.modules():
        module_class: type = type(module)
        if _get_class_name(module_class) in _FAST_PATHS:
            module.__class__ = _create_fast_class(module_class)
    return model


def _get_class_name(module_class: type) -> str:
    return f"{module_class.__module__}.{module_class.__qualname__}"


@cache
def _create_fast_class(plain_class: type) -> type:
    method_name, fast_path = _FAST_PATHS[_get_class_name(plain_class)]
    plain_method = getattr(plain_class, method_name)

    def dispatch(self: nn.Module, *arguments: Any, **keywords: Any) -> Any:
        # Exporters and tracers record the plain model, and tensor subclasses keep their own dispatch.
        is_recorded = torch.compiler.is_exporting() or torch.jit.is_tracing()
        if not keywords and not is_recorded and type(arguments[0]) is torch.Tensor:
            output = fast_path(self, *arguments)
            if output is not None:
                return output
        return plain_method(self, *arguments, **keywords)

    def reduce(self: nn.Module, protocol: int) -> tuple[Any, ...]:
        """For `pickle` and `copy`, because the class cannot be imported by its name."""
        return _create_empty_module, (plain_class,), self.__getstate__()

    namespace = {method_name: dispatch, "__reduce_ex__": reduce, "__module__": plain_class.__module__}
    namespace |= {"__qualname__": f"Fast{plain_class.__name__}", "plain_class": plain_class}
    return type(plain_class.__name__, (plain_class,), namespace)


def _create_empty_module(plain_class: type) -> object:
    return object.__new__(_create_fast_class(plain_class))
