"""Pass the results of a sweep from medexp's launcher plugin to the code that called Hydra, which returns nothing.

`medexp train --help` imports this module, so it imports only the standard library.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from medexp.launchers.sweep import SweepBatch

BatchCallback = Callable[["SweepBatch"], object]
_batch_callback: ContextVar[BatchCallback | None] = ContextVar("batch_callback", default=None)


@contextmanager
def use_batch_callback(callback: BatchCallback) -> Iterator[None]:
    """Within the block, call `callback` after each batch of a sweep, even if some of its runs failed."""
    token = _batch_callback.set(callback)
    try:
        yield
    finally:
        _batch_callback.reset(token)


def call_batch_callback(batch: "SweepBatch") -> None:
    if callback := _batch_callback.get():
        callback(batch)
