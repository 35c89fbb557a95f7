"""Folders that are built once and shared by all runs."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from medexp.data.input_guard import verify_inputs
from medexp.files import digest, file_digest, filling, locked, read_json, write_json

_CONTENTS = ".contents.json"
"""Each file's digest, and the size and change time at which it last had that."""


def cached(cache_dir: Path, kind: str, key: object, fill: Callable[[Path], None]) -> Path:
    """The folder that `fill` writes. `key` is plain data for all that decides its content, code included."""
    entry = cache_dir / kind / digest(key)
    if not _is_whole(entry):
        with locked(entry.with_suffix(".lock"), f"Waiting for another process to cache the {kind}"):
            if not _is_whole(entry):
                with filling(entry) as draft:
                    fill(draft)
                    verify_inputs()
                    stamps = _stamps(draft).items()
                    write_json(draft / _CONTENTS, {name: [file_digest(draft / name), at] for name, at in stamps})
    return entry


def new_array(path: Path, dtype: DTypeLike, *shape: int) -> np.memmap:
    """A memory map with its disk space reserved. Running out of that later would kill the process with SIGBUS."""
    array = np.lib.format.open_memmap(path, "w+", dtype, shape)
    if hasattr(os, "posix_fallocate"):
        with path.open("r+b") as file:
            os.posix_fallocate(file.fileno(), 0, path.stat().st_size)
    return array


def _stamps(folder: Path) -> dict[str, list[int]]:
    files = ((path, path.stat()) for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): [stat.st_size, stat.st_ctime_ns] for path, stat in files}


def _is_whole(entry: Path) -> bool:
    """Only files that have been written to, or copied, are read."""
    try:
        known, stamps = read_json(entry / _CONTENTS), _stamps(entry)
        touched = [name for name in stamps if stamps[name] != known[name][1]]
        if len(known) != len(stamps) or any(file_digest(entry / name) != known[name][0] for name in touched):
            return False
    except (OSError, ValueError, LookupError, TypeError):
        return False
    if touched:
        with suppress(OSError):  # someone else's cache may be read-only
            write_json(entry / _CONTENTS, {name: [known[name][0], at] for name, at in stamps.items()})
    return True
