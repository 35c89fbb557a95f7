"""Writing files so that a kill or a second process never leaves half of one."""

import gzip
import hashlib
import json
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from medexp.console import log
from medexp.errors import reading_back


def digest(value: object) -> str:
    """A short hash of plain data, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    """Of its content. A process reads a file again only when that has changed."""
    stat = path.stat()
    return _content_digest(path.resolve(), stat.st_size, stat.st_ctime_ns)


@lru_cache
def _content_digest(path: Path, *_stamp: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a name to write to; what it holds becomes `path` in one step if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.getpid()}.{path.name}.part")
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)  # a failed write names no file
        raise
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(folder: Path) -> None:
    """Delete what killed writers left in a folder that the caller has locked."""
    for draft in folder.glob(".*.part"):
        draft.unlink(missing_ok=True)


@contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """`replacing`, for a folder that the caller has locked."""
    draft = folder.with_name(f".{folder.name}.part")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    try:
        yield draft
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def locked(path: Path, waiting: str | None = None) -> Iterator[None]:
    """Hold a lock that ends with the process, saying `waiting` if another has it."""
    lock = FileLock(path)
    try:
        # Not at once: a process that only asks whether the lock is held takes it for a moment.
        lock.acquire(timeout=0.5)
    except Timeout:
        if waiting:
            log.info(waiting)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def is_locked(path: Path) -> bool:
    try:
        with FileLock(path, blocking=False):
            return False
    except Timeout:
        return True


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


def format_json(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def write_json(path: Path, value: object) -> None:
    write_text(path, format_json(value))


def read_json(path: Path) -> Any:
    with reading_back(path):
        return json.loads(path.read_bytes())


def write_sealed(path: Path, content: bytes) -> None:
    """For what can be worked out again. gzip adds a checksum."""
    with replacing(path) as draft:
        draft.write_bytes(gzip.compress(content, 1))


def read_sealed(path: Path) -> bytes | None:
    """None where it is missing or damaged."""
    try:
        return gzip.decompress(path.read_bytes())
    except (OSError, EOFError, zlib.error):
        return None
