"""Choosing the device and precision, and the settings that make them fast."""

from typing import cast

import torch

from medexp.config.schema import TrainerConfig
from medexp.errors import UserError
from medexp.machine import keep_freed_memory
from medexp.training.cpu_kernels import apply_cpu_kernels

_STEPS_TO_COMPILE = 10_000
"""Compiling takes minutes, and saves some hundredths of a second a step."""


def pick_device(accelerator: str, count: int = 1) -> torch.device:
    """The kind of device, of which there must be `count`. Any number of processes can share the CPU."""
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if accelerator == "auto":
        accelerator = next(name for name in available if available[name])
    if not available[accelerator]:
        raise UserError(f"trainer.accelerator={accelerator}, but torch finds no such device on this machine.")
    found = {"cuda": torch.cuda.device_count(), "mps": 1, "cpu": count}[accelerator]
    if found < count:
        raise UserError(f"trainer.devices={count}, but torch finds only {found} {accelerator} device(s) here.")
    return torch.device(accelerator)


def pick_precision(config: TrainerConfig, device: torch.device) -> str:
    """bf16 where the hardware has instructions for it. Emulated, it is slower than fp32."""
    if config.precision != "auto":
        return config.precision
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return "bf16" if native else "fp32"


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"cpu, {torch.get_num_threads()} threads" if device.type == "cpu" else device.type


def prepare() -> None:
    """Process-wide settings, for training and prediction alike."""
    torch.backends.cudnn.allow_tf32 = False  # or convolutions in "fp32" have 10 bits on a recent GPU
    keep_freed_memory()


def prepare_model(model: torch.nn.Module, config: TrainerConfig, device: torch.device) -> torch.nn.Module:
    """Move `model` to `device` in the channels-last layout, and add the fast paths if `config.cpu_kernels` is set."""
    if config.cpu_kernels:
        apply_cpu_kernels(model)
    return convert_to_channels_last(model.to(device))


def compiled(model: torch.nn.Module, config: TrainerConfig, device: torch.device, steps: int) -> torch.nn.Module:
    """For a run of so many steps. Unless it was asked for, a model that cannot be compiled runs as it is."""
    if not (device.type == "cuda" and steps >= _STEPS_TO_COMPILE if config.compile == "auto" else config.compile):
        return model
    torch.compiler.reset()  # or a sweep's earlier models would use up the number of compilations allowed
    torch._dynamo.config.suppress_errors = config.compile == "auto"
    torch._functorch.config.force_non_lazy_backward_lowering = True  # or its errors would come too late for that
    return cast(torch.nn.Module, torch.compile(model, dynamic=False))


def convert_to_channels_last(model: torch.nn.Module) -> torch.nn.Module:
    """Store convolution weights in the layout of the fast kernels. Activations then follow by themselves."""
    for module in model.modules():
        if isinstance(module, torch.nn.Conv2d):
            module.to(memory_format=torch.channels_last)
        elif isinstance(module, torch.nn.Conv3d):
            module.to(memory_format=torch.channels_last_3d)
    return model
