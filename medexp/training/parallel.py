"""Data-parallel training on the devices of one machine.

The process that owns the run is rank 0. It starts the other ranks, which call the task's `fit` like it and end
with the training loop. Only rank 0 writes and scores, so no case is scored twice. No command line is replayed,
and so this works the same under `train`, any launcher and SLURM.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as dist

from medexp.errors import UserError
from medexp.runs.folder import RunFolder

_PLACE = "MEDEXP_RANK"
"""Tells a helper its rank, its threads, where the ranks meet, and the pipe on which it says that it is ready."""


@dataclass(frozen=True)
class Team:
    """The processes that train one run, as one of them sees it."""

    device: torch.device
    rank: int = 0
    size: int = 1

    def wrap(self, model: torch.nn.Module) -> torch.nn.Module:
        """The model whose gradients are averaged over the ranks."""
        if self.size == 1:
            return model
        return torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)

    def share_buffers(self, model: torch.nn.Module) -> None:
        """Give every rank rank 0's batch-norm statistics, so that all validate the model that is kept."""
        for buffer in model.buffers() if self.size > 1 else ():
            dist.broadcast(buffer, 0)

    def total(self, sums: dict[str, float]) -> dict[str, float]:
        if self.size == 1:
            return sums
        values = torch.tensor(list(sums.values()), dtype=torch.float64, device=self.device)
        dist.all_reduce(values)
        return dict(zip(sums, values.tolist(), strict=True))


def unwrapped(model: torch.nn.Module) -> torch.nn.Module:
    """The model that `Team.wrap` was given, which may since have been compiled."""
    model = getattr(model, "_orig_mod", model)
    return model.module if isinstance(model, torch.nn.parallel.DistributedDataParallel) else model


@contextmanager
def team_of(size: int, device: torch.device, run: RunFolder) -> Iterator[Team]:
    """In rank 0, start the other ranks. In those, the process ends with the block."""
    if size == 1:
        yield Team(device)
    elif _PLACE in os.environ:
        rank, threads, meeting, pipe = json.loads(os.environ[_PLACE])
        os.write(pipe, b"!")
        with _joined(rank, size, threads, device, meeting) as team:
            yield team
        os._exit(0)
    else:
        threads = max(1, torch.get_num_threads() // size)
        with tempfile.TemporaryDirectory() as folder, ExitStack() as helpers:
            meeting = str(Path(folder, "store"))
            pipes = [helpers.enter_context(_helper(rank, threads, meeting, run)) for rank in range(1, size)]
            # Torch would wait half an hour for a rank that died while it started.
            if not all(os.read(pipe, 1) for pipe in pipes):
                raise UserError(f"Not all of the trainer.devices={size} processes could start.")
            with _joined(0, size, threads, device, meeting) as team:
                yield team


@contextmanager
def _helper(rank: int, threads: int, meeting: str, run: RunFolder) -> Iterator[int]:
    """Yield the pipe on which it says that it is ready."""
    ours, theirs = os.pipe()
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, run.path, json.dumps(sys.path)],
        env=os.environ | {_PLACE: json.dumps([rank, threads, meeting, theirs])},
        stdin=subprocess.PIPE,
        pass_fds=[theirs],
        process_group=0,  # Ctrl-C is for rank 0, which ends the others
    )
    os.close(theirs)
    with process:
        try:
            yield ours
        finally:
            process.kill()
            os.close(ours)


@contextmanager
def _joined(rank: int, size: int, threads: int, device: torch.device, meeting: str) -> Iterator[Team]:
    for library in ("GLOO", "NCCL"):  # or they listen on the network
        os.environ[f"{library}_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    if device.type == "cuda":
        device = torch.device("cuda", rank)
        torch.cuda.set_device(device)
    threads_before = torch.get_num_threads()
    torch.set_num_threads(threads)
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=dist.FileStore(meeting, size), rank=rank, world_size=size)
    try:
        yield Team(device, rank, size)
    finally:
        torch.set_num_threads(threads_before)
        dist.destroy_process_group()


def _help(run: RunFolder) -> None:
    from medexp.console import console
    from medexp.runs.planning import plan_run
    from medexp.task import load_task

    def end_with_rank_0() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=end_with_rank_0, daemon=True).start()
    console.quiet = True
    plan = plan_run(load_task(run.config() | {"output_dir": run.output_dir}))
    if plan.run != run:
        raise SystemExit(f"The data or code of {run.name} changed while it started.")
    try:
        plan.task.fit(plan.dataset, plan.split, run)
    except UserError:  # rank 0 meets it too, and says so
        os._exit(1)


if __name__ == "__main__":
    sys.path[:] = json.loads(sys.argv[2])
    _help(RunFolder(Path(sys.argv[1])))
