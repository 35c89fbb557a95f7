"""Writing generated files into a directory that the user may also write to, without losing the user's files."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from pydantic import TypeAdapter

from medexp.console import log
from medexp.files import file_digest, locked, write_json

_RECORD_FILE = ".generated.json"
_DIGESTS = TypeAdapter(dict[str, list[str]])


@contextmanager
def regenerate_directory(directory: Path) -> Iterator[Path]:
    """Yield an empty staging directory, which is passed to `replace_generated_files` if the block succeeds."""
    staging = directory.with_name(f".{directory.name}.part")
    with locked(directory.with_name(f".{directory.name}.lock")):
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(parents=True)
        try:
            yield staging
            replace_generated_files(staging, directory)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def list_relative_paths(directory: Path) -> list[str]:
    """Return the sorted POSIX paths of all files below `directory`, relative to it."""
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())


def replace_generated_files(staging: Path, directory: Path) -> None:
    """Move the files of `staging` into `directory`, in place of those that were generated there before.

    Files that the user added stay as they are. A generated file that the user edited is renamed to
    `NAME.edited-N.SUFFIX` before it is replaced, and so is one whose origin is unknown.
    """
    previous: dict[str, list[str]] = {}
    with suppress(OSError, ValueError):
        previous = _DIGESTS.validate_json((directory / _RECORD_FILE).read_bytes())
    current = {name: [file_digest(staging / name)] for name in list_relative_paths(staging)}
    # Until all files are moved, either version of each counts as generated.
    both = {name: previous.get(name, []) + current.get(name, []) for name in previous | current}
    write_json(directory / _RECORD_FILE, both)
    for name in sorted(both):
        path = directory / name
        if not (path.is_file() and path.parent.resolve().is_relative_to(directory.resolve())):
            continue  # the record may be someone else's
        if file_digest(path) not in both[name]:
            _rename_edited_file(path)
        elif name not in current:
            path.unlink()
    for name in current:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (staging / name).replace(directory / name)
    write_json(directory / _RECORD_FILE, current)


def _rename_edited_file(path: Path) -> None:
    suffix = ".nii.gz" if path.name.endswith(".nii.gz") else path.suffix
    candidates = (path.with_name(f"{path.name.removesuffix(suffix)}.edited-{index}{suffix}") for index in count(1))
    backup = path.rename(next(candidate for candidate in candidates if not candidate.exists()))
    log.warning(f"{path} differs from what medexp wrote, so it is kept as {backup.name}.")
