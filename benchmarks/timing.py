"""Timing whole commands, each in a process of its own, and printing the results as Markdown."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple, TypeVar

import psutil

Result = TypeVar("Result")
_SAMPLE_S = 0.2


class Timed(NamedTuple):
    seconds: float
    peak_gb: float
    """Of all its processes together, less the files that they map, which the system can drop at any time."""
    last_line: str


def timed(module: str, *arguments: object, status: int = 0) -> Timed:
    """`python -m module`, which must end with this `status`."""
    paths = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]))
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        command, began, peak = [sys.executable, "-m", module, *map(str, arguments)], time.perf_counter(), 0
        process = subprocess.Popen(command, stdout=out, stderr=err, env=os.environ | {"PYTHONPATH": paths})
        while process.returncode is None:
            with suppress(psutil.Error):
                family = [top := psutil.Process(process.pid), *top.children(recursive=True)]
                peak = max(
                    peak, sum(one.rss - getattr(one, "shared", 0) for one in map(psutil.Process.memory_info, family))
                )
            with suppress(subprocess.TimeoutExpired):
                process.wait(min(_SAMPLE_S, (time.perf_counter() - began) / 20))
        seconds = time.perf_counter() - began
        out.seek(0)
        err.seek(0)
        if process.returncode != status:
            sys.exit(f"{' '.join(command)}\n{err.read()[-3000:]}")
        return Timed(seconds, peak / 1e9, (out.read().splitlines() or [""])[-1])


def medexp(*arguments: object, status: int = 0) -> Timed:
    return timed("medexp", *arguments, status=status)


def plain(module: str, command: str, run: object, data: Path) -> Timed:
    return timed("benchmarks.plain", module, command, run, data)


def in_turns(trials: int, ways: Mapping[str, Callable[[], Result]]) -> dict[str, list[Result]]:
    rounds = [[way() for way in ways.values()] for _ in range(trials)]
    return dict(zip(ways, map(list, zip(*rounds, strict=True)), strict=True))


def cost(trials: Sequence[Timed]) -> str:
    return f"{median(one.seconds for one in trials):.1f} s, {max(one.peak_gb for one in trials):.1f} GB"


def ratio(theirs: Sequence[Timed] | Sequence[float], ours: Sequence[Timed] | Sequence[float]) -> str:
    """The median over the trials, and its range."""
    seconds = [[one.seconds if isinstance(one, Timed) else one for one in side] for side in (theirs, ours)]
    ratios = [a / b for a, b in zip(*seconds, strict=True)]
    return f"{median(ratios):.2f}×" + f" ({min(ratios):.2f} to {max(ratios):.2f})" * (len(ratios) > 1)


def head(*titles: str) -> None:
    print()
    row(*titles)
    print("|---" * len(titles) + "|")


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
