"""Detecting input files that change between reading a data set and storing a result under its fingerprint."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from medexp.errors import UserError, some

FileStamp = tuple[str, int, int, int]
"""A file's path, size, modification time and change time."""

_recordings: list[set[FileStamp]] = []
_guarded: list[frozenset[FileStamp]] = []


class InputsChangedError(UserError):
    """An input file was written to, replaced or deleted while it was in use."""

    @classmethod
    def from_names(cls, names: Iterable[str]) -> Self:
        return cls(
            f"These inputs changed while they were in use, so no result was stored: {some(names, 3)}. Run the command "
            "again: it uses the data as it is now, or resumes if you restore the files."
        )


@contextmanager
def record_inputs() -> Iterator[set[FileStamp]]:
    """Yield the set that receives every stamp passed to `register_inputs` inside the block."""
    _recordings.append(set())
    try:
        yield _recordings[-1]
    finally:
        _recordings.pop()


def register_inputs(stamps: Iterable[FileStamp]) -> None:
    if _recordings:
        _recordings[-1].update(stamps)


@contextmanager
def guard_inputs(stamps: frozenset[FileStamp]) -> Iterator[None]:
    """Make `verify_inputs` check `stamps` inside the block, and check them once more at its end."""
    _guarded.append(stamps)
    try:
        try:
            yield
        except UserError:
            verify_inputs()  # a changed file is the likelier cause, and has another remedy
            raise
        verify_inputs()
    finally:
        _guarded.pop()


def verify_inputs() -> None:
    """Raise `InputsChangedError` if a guarded file has changed. Call this before storing anything derived from one."""
    if changed := sorted(stamp[0] for stamps in _guarded for stamp in stamps if not _is_current(stamp)):
        raise InputsChangedError.from_names(changed)


def _is_current(stamp: FileStamp) -> bool:
    try:
        status = Path(stamp[0]).stat()
    except FileNotFoundError:
        return False
    return (status.st_size, status.st_mtime_ns, status.st_ctime_ns) == stamp[1:]
