"""A finished run's network, ready to be applied."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from medexp.config.schema import TrainerConfig
from medexp.runs.folder import RunFolder
from medexp.training import hardware
from medexp.training.checkpoints import load_weights

_ONE_AT_A_TIME = threading.Lock()
"""Cases are read and scored on threads, but a network already uses the whole device."""


class Applied:
    def __init__(self, model: torch.nn.Module, config: TrainerConfig, run: RunFolder) -> None:
        self.device = hardware.pick_device(config.accelerator)
        self._bf16 = hardware.pick_precision(config, self.device) == "bf16"
        hardware.prepare()
        load_weights(run.weights_file, model)
        self.network = hardware.prepare_model(model, config, self.device).eval()

    @contextmanager
    def model(self) -> Iterator[torch.nn.Module]:
        """In the configured precision, and for this thread alone."""
        precision = torch.autocast(self.device.type, torch.bfloat16, enabled=self._bf16)
        with _ONE_AT_A_TIME, torch.inference_mode(), precision:
            yield self.network
