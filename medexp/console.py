"""Messages and progress bars. All go to stderr: stdout is for the folder that a command wrote."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from medexp.machine import cores

Item = TypeVar("Item")
Result = TypeVar("Result")

# Markup is off because file and point names are the user's text.
console = Console(stderr=True, markup=False, highlight=False, emoji=False)
output = Console(markup=False, highlight=False, emoji=False)
"""For the commands that write no folder, and whose answer is text."""
for _stream in (console, output):
    if not _stream.is_terminal:  # a file has room for a wide table
        _stream.width = 160


class _ToConsole(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        style = "yellow" if record.levelno >= logging.WARNING else None
        console.print(record.getMessage(), style=style, soft_wrap=True)


class _ToFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported once, by the write that stops the run."""


log = logging.getLogger("medexp")
log.setLevel(logging.INFO)
log.addHandler(_ToConsole())
log.propagate = False
_bars = True


def show_only(level: int, bars: bool) -> None:
    """For a process that shares its terminal with others. Log files still get every message."""
    global _bars
    log.handlers[0].setLevel(level)
    _bars = bars


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.{int(seconds < 10)}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    """Append the block's messages to a file as well."""
    handler = _ToFile(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        with suppress(OSError):
            handler.close()


@contextmanager
def progress_bar(title: str, total: int, done: int = 0) -> Iterator[Callable[[], None]]:
    """Show a bar on a terminal, and yield the function that advances it by one."""
    columns = TextColumn(title, markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    hidden = not (_bars and console.is_terminal) or done >= total
    with Progress(*columns, console=console, transient=True, disable=hidden, refresh_per_second=2) as bar:
        task = bar.add_task(title, total=total, completed=done)
        yield lambda: bar.advance(task)


def map_with_bar(title: str, work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map` on threads, in order. Only a window of results is held, so memory does not grow with `items`."""
    threads, waiting = min(cores(), 8), iter(items)
    with progress_bar(title, len(items)) as advance, ThreadPoolExecutor(threads) as pool:
        window = deque(pool.submit(work, item) for item in islice(waiting, 16 * threads))
        try:
            while window:
                result = window.popleft().result()
                window.extend(pool.submit(work, item) for item in islice(waiting, 1))
                advance()
                yield result
        finally:
            pool.shutdown(cancel_futures=True)
