"""Weights and checkpoints as safetensors: tensors and plain data, so that opening one runs no code."""

import json
import os
import re
import zlib
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import pandas as pd
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from medexp.console import log
from medexp.errors import UserError
from medexp.files import replacing
from medexp.runs.folder import RunFolder
from medexp.runs.tables import write_table

Tensors = dict[str, torch.Tensor]


@dataclass
class Progress:
    """The finished epochs of a run."""

    history: list[dict[str, float]] = field(default_factory=list)
    best_weights: Tensors = field(default_factory=dict)

    @property
    def best_epoch(self) -> int:
        """The first epoch, counted from 1, that has the lowest validation loss."""
        return int(min(self.history, key=lambda row: row["val/loss"])["epoch"])


def snapshot(model: torch.nn.Module) -> Tensors:
    return {name: _copy(tensor) for name, tensor in model.state_dict().items()}


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)


def save_weights(path: Path, weights: Mapping[str, torch.Tensor], metadata: dict[str, str] | None = None) -> None:
    with replacing(path) as draft:
        try:
            save_file(dict(weights), draft, metadata)
        except SafetensorError as error:  # how it reports a full disk
            if code := re.search(r"os error (\d+)", str(error)):
                raise OSError(int(code[1]), os.strerror(int(code[1]))) from None
            raise


def load_weights(path: Path, model: torch.nn.Module) -> None:
    try:
        model.load_state_dict(load_file(path))
    except (OSError, SafetensorError, RuntimeError) as error:
        raise UserError(f"{path} is damaged, or does not fit the model as it is now: {error!s:.300}") from None


class Checkpoints:
    """Writes a run's checkpoints while it trains on. The last is on disk when the block ends, however it does."""

    def __init__(self, run: RunFolder) -> None:
        self._run, self._writer = run, ThreadPoolExecutor(1)
        self._writes: list[Future[None]] = []
        self._next: deque[tuple[Tensors, list[dict[str, float]]]] = deque(maxlen=1)
        """One that a slow disk has not begun gives way to a newer one."""

    def save(self, progress: Progress, model: torch.nn.Module, optimizer: torch.optim.Optimizer | None) -> None:
        """After the last epoch there is no `optimizer`, and only the best weights are still needed."""
        self._writes = [write for write in self._writes if not write.done() or write.result()]  # a failure raises
        tensors = {f"best/{name}": tensor for name, tensor in progress.best_weights.items()}
        if optimizer is not None:
            if progress.best_epoch != len(progress.history):
                tensors |= {f"last/{name}": tensor for name, tensor in snapshot(model).items()}
            for name, parameter in model.named_parameters():
                state = optimizer.state[parameter]
                tensors |= {f"optimizer/{name}/{key}": _copy(value) for key, value in state.items()}
        self._next.append((tensors, list(progress.history)))
        self._writes.append(self._writer.submit(self._write))

    def _write(self) -> None:
        """One file, replaced in one step, so that its parts always belong to the same epoch."""
        if not self._next:
            return
        tensors, history = self._next.pop()
        metadata = {"history": json.dumps(history)}
        save_weights(
            self._run.checkpoint_file, tensors, metadata | {"crc32": _compute_crc32(tensors, metadata["history"])}
        )
        # After the checkpoint, so that MLflow never sees an epoch that a kill could undo.
        write_table(self._run.history_file, pd.DataFrame(history))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        self._writer.shutdown()
        for write in self._writes if kind is None else ():
            write.result()


def _compute_crc32(tensors: Tensors, history: str) -> str:
    checksum = zlib.crc32(history.encode())
    for name in sorted(tensors):
        content = tensors[name].reshape(-1).view(torch.uint8).numpy()
        checksum = zlib.crc32(content.data, zlib.crc32(name.encode(), checksum))
    return f"{checksum:08x}"


def load_checkpoint(path: Path, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> Progress:
    """Restore the model and optimiser, where there is a checkpoint. Both must be on their device."""
    if not path.exists():
        return Progress()
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        history, tensors = json.loads(metadata["history"]), load_file(path)
        if metadata["crc32"] != _compute_crc32(tensors, metadata["history"]):
            raise ValueError("checksum mismatch")
    except (SafetensorError, ValueError, KeyError):
        log.warning("The checkpoint is damaged, so training starts again from the first epoch.")
        return Progress()

    def below(prefix: str) -> Tensors:
        return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}

    best = {name: tensor.clone() for name, tensor in below("best/").items()}
    model.load_state_dict(below("last/") or best)
    for name, parameter in model.named_parameters():
        for key, value in below(f"optimizer/{name}/").items():
            # Fused optimisers walk through raw memory, so a moment must have its parameter's layout.
            like = value if key == "step" else parameter
            optimizer.state[parameter][key] = torch.empty_like(like, device=parameter.device).copy_(value)
    return Progress(history, best)
