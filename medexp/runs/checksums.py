"""`checksums.json`: the SHA-256 of each file that a finished run's results depend on."""

import hashlib
from pathlib import Path

from pydantic import TypeAdapter

from medexp.errors import Damaged, reading_back
from medexp.files import write_json

CHECKSUMS_FILE = "checksums.json"
_UNCHECKED_FILES = (CHECKSUMS_FILE, "job.json", "checkpoint.safetensors")
_UNCHECKED_SUFFIXES = (".log", ".txt", ".md", ".ipynb")
"""Logs, and notes that a user may keep in the directory."""
_CHECKSUMS = TypeAdapter(dict[str, str])


def write_checksums(directory: Path, pending: dict[str, bytes]) -> None:
    """Record the files at the top of `directory`, and the `pending` contents of files that are about to be written."""
    checksums = {
        path.name: _hash_file(path)
        for path in sorted(directory.glob("[!.]*"))
        if path.is_file() and path.name not in _UNCHECKED_FILES and path.suffix not in _UNCHECKED_SUFFIXES
    }
    checksums |= {name: hashlib.sha256(content).hexdigest() for name, content in pending.items()}
    write_json(directory / CHECKSUMS_FILE, checksums)


def read_checksums(directory: Path) -> dict[str, str] | None:
    """Return the checksums by file name, or `None` if `directory` has none."""
    path = directory / CHECKSUMS_FILE
    if not path.exists():
        return None
    with reading_back(path):
        return _CHECKSUMS.validate_json(path.read_bytes())


def verify_checksum(path: Path, expected: str | None) -> None:
    """Raise `Damaged` unless the SHA-256 of the file at `path` is `expected`."""
    if _hash_file(path) != expected:
        raise Damaged(
            f"{path} is damaged or was edited: its checksum differs from the one in {CHECKSUMS_FILE}. "
            "Restore the file, or delete the run's directory to train the run again."
        )


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
