"""A process pool in which a worker that crashes fails only its current call, and is replaced.

Workers are new interpreters, because CUDA and OpenMP are not fork-safe. They are started with `subprocess`, because
`multiprocessing` would import the caller's `__main__` in each worker, and so run a user's script again.
"""

import gc
import json
import logging
import os
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe, wait
from typing import Self, TypeVar

from medexp.console import console, show_only
from medexp.errors import UserError, describe

Item = TypeVar("Item")

_EXIT_POLL_INTERVAL_S = 1
# The parent handles Ctrl-C, and kills its workers.
_WORKER_SCRIPT = (
    "import json, signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); "
    f"sys.path[:], *arguments = json.loads(sys.argv[1]); from {__name__} import serve_calls; serve_calls(*arguments)"
)


@dataclass(frozen=True)
class CallFailure:
    message: str
    worker_exited: bool = False
    """The process exited during the call, so the called function could not record an error."""


class _WorkerProcess:
    def __init__(self, environment: Mapping[str, str], show_progress_bars: bool) -> None:
        self.connection, child_connection = Pipe()
        # Nothing is sent through this pipe: the worker reads end-of-file when the parent exits.
        child_exit_pipe, self._exit_pipe = Pipe(duplex=False)
        with child_connection, child_exit_pipe:
            descriptors = child_connection.fileno(), child_exit_pipe.fileno()
            arguments = [list(map(str, sys.path)), *descriptors, show_progress_bars]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _WORKER_SCRIPT, json.dumps(arguments)],
                env={**os.environ, **environment},
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
            )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def send_call(self, function: Callable[[Item], object], item: Item) -> None:
        with suppress(OSError):  # the process has exited, which `receive_result` reports
            self.connection.send((function, item))

    def receive_result(self) -> tuple[CallFailure | None, bool]:
        """Return the failure of the current call, if any, and whether the worker can be reused."""
        with suppress(EOFError, OSError):
            if self.connection.poll():
                failure, is_reusable = self.connection.recv()
                return failure, is_reusable
        return CallFailure(_describe_exit_code(self._process.wait()), worker_exited=True), False

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        self.connection.close()
        self._exit_pipe.close()


def _describe_exit_code(exit_code: int) -> str:
    if exit_code == -signal.SIGKILL:
        return "Killed by SIGKILL, which often means that the machine ran out of memory"
    if exit_code < 0:
        return f"Killed by {signal.Signals(-exit_code).name}"
    return f"The worker process exited with status {exit_code}"


class WorkerPool:
    """One worker for each of `environments`, which hold additional environment variables. Workers start on demand."""

    def __init__(self, environments: Sequence[Mapping[str, str]]) -> None:
        self._environments = environments
        self._workers: dict[int, _WorkerProcess] = {}

    def map_unordered(
        self,
        function: Callable[[Item], object],
        items: Iterable[Item],
        on_start: Callable[[Item], object] | None = None,
    ) -> Iterator[tuple[Item, CallFailure | None]]:
        """Call `function` on each of `items` in a worker, and yield each item with its failure as its call ends.

        `on_start` is called in this process, just before an item is sent to a worker.
        """
        pending_items, items_by_worker = deque(items), dict[int, Item]()
        while pending_items or items_by_worker:
            for index in range(len(self._environments)):
                if pending_items and index not in items_by_worker:
                    items_by_worker[index] = item = pending_items.popleft()
                    if on_start:
                        on_start(item)
                    self._get_worker(index).send_call(function, item)
            for index in self._wait_for_workers(items_by_worker):
                failure, is_reusable = self._workers[index].receive_result()
                if not is_reusable:
                    self._workers.pop(index).kill()
                yield items_by_worker.pop(index), failure

    def _get_worker(self, index: int) -> _WorkerProcess:
        if index not in self._workers or not self._workers[index].is_alive:
            self._workers[index] = _WorkerProcess(self._environments[index], len(self._environments) == 1)
        return self._workers[index]

    def _wait_for_workers(self, indices: Collection[int]) -> list[int]:
        """Return those of `indices` whose worker has sent a result or has exited, which may be none."""
        workers = {index: self._workers[index] for index in indices}
        # A killed worker's connection stays open while a process that it forked is alive, so poll its exit too.
        readable = wait([worker.connection for worker in workers.values()], _EXIT_POLL_INTERVAL_S)
        return [index for index, worker in workers.items() if worker.connection in readable or not worker.is_alive]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._workers:
            self._workers.popitem()[1].kill()
        console.show_cursor()  # a worker's progress bar hides it


def serve_calls(connection_descriptor: int, exit_descriptor: int, show_progress_bars: bool) -> None:
    """Run the calls that arrive on `connection_descriptor`. This is the main loop of a worker process."""
    connection = Connection(connection_descriptor)
    show_only(logging.WARNING, show_progress_bars)
    threading.Thread(target=_exit_with_parent, args=[exit_descriptor], daemon=True).start()
    with suppress(EOFError, ConnectionError):
        while True:
            function, item = connection.recv()
            try:
                function(item)
            except Exception as error:
                # After an unexpected error, GPU memory may still be allocated, or the CUDA context may be invalid.
                is_reusable = isinstance(error, UserError)
                connection.send((CallFailure(describe(error)), is_reusable))
            else:
                connection.send((None, True))
            _release_memory()


def _release_memory() -> None:
    """Free the last run's model, which Lightning's reference cycles keep alive. Other workers may share the GPU."""
    gc.collect()
    gc.freeze()  # the remaining objects belong to libraries, and later collections can skip them
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.empty_cache()


def _exit_with_parent(exit_descriptor: int) -> None:
    os.read(exit_descriptor, 1)
    os._exit(1)
