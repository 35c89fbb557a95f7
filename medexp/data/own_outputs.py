"""Recognizing medexp's own outputs by their content, so that they are never read as data."""

import re
from collections.abc import Collection
from pathlib import Path

from medexp.errors import reading_back
from medexp.files import read_json

PREDICTION_RECORD = "medexp_prediction.json"

_MARKER_KEYS = {
    "provenance.json": {"format_version", "identity", "code_digest"},  # a run
    "evaluation.json": {"runs", "scored_on"},
    "plan.json": {"format_version", "recipes", "variant"},  # a study
    "jobs.json": {"import_path", "jobs"},  # a launch
}
"""For each JSON file that marks an output directory, the keys that distinguish it from another program's."""
_MARKER_DIRECTORY_NAMES = {
    ".contents.json": r"^[0-9a-f]{16}$",  # a cache entry; a copy that the user has renamed is data
    "problems.txt": r"-[0-9a-f]{12}\b",  # the result of `data check`
}
"""For each other marker file, the pattern of its directory's name."""


def is_output_directory(directory: Path, file_names: Collection[str]) -> bool:
    """Return whether `directory`, which holds `file_names`, is a cache entry, a run or another output of medexp."""
    for marker, pattern in _MARKER_DIRECTORY_NAMES.items():
        if marker in file_names and re.search(pattern, directory.name):
            return True
    if any(marker in file_names and _has_keys(directory / marker, keys) for marker, keys in _MARKER_KEYS.items()):
        return True
    return directory.name == "artifacts" and _is_mlflow_store(directory.parent)


def list_prediction_files(directory: Path, file_names: Collection[str]) -> set[Path]:
    """Return the files that `medexp predict --out directory` wrote, including its record."""
    if PREDICTION_RECORD not in file_names:
        return set()
    record = directory / PREDICTION_RECORD
    with reading_back(record):
        return {record, *(directory / name for name in read_json(record).get("wrote", ()))}


def _has_keys(json_file: Path, keys: set[str]) -> bool:
    try:
        return keys.issubset(read_json(json_file))
    except (OSError, ValueError, TypeError):
        return False


def _is_mlflow_store(directory: Path) -> bool:
    """The database is elsewhere if `tracking.uri` is set, but the artifacts are still beside the runs."""
    if directory.name != "mlflow":
        return False
    return (directory / "mlflow.db").exists() or any(directory.parent.glob("runs/*/provenance.json"))
