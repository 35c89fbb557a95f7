"""What takes up the space in a folder of outputs, and deleting what can be made again."""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from medexp.config.schema import Settings
from medexp.files import remove_drafts
from medexp.runs.folder import run_folders

_FOLDERS = ("studies", "evaluations", "checks", "exports", "sweeps", "launches", "mlflow")
_OF_THE_CACHE = re.compile(r"(\.(\d+\.)?)?[0-9a-f]{16}(\.lock|\.json\.gz)?(\.part)?")
"""A folder named `cache` may hold the user's files too."""


def size_of(paths: Iterable[Path]) -> int:
    """In bytes. Links are not followed."""
    total = 0
    for path in paths:
        files = [Path(folder, name) for folder, _, names in os.walk(path) for name in names] or [path]
        total += sum(file.lstat().st_size for file in files if file.is_file())
    return total


def usage(settings: Settings) -> dict[str, list[Path]]:
    """The outputs, by kind."""
    kinds = defaultdict(list)
    for entry in cache_entries(settings):
        kinds[f"cache: {entry.parent.name}"].append(entry)
    for run in run_folders(settings.output_dir):
        kinds[f"runs: {run.stem.rpartition('-')[0]}" + ", unfinished" * (not run.finished)].append(run.path)
    return kinds | {name: [path] for name in _FOLDERS if (path := settings.output_dir / name).is_dir()}


def cache_entries(settings: Settings) -> list[Path]:
    return [path for path in settings.cache_dir.glob("*/*") if _OF_THE_CACHE.fullmatch(path.name)]


def clear(settings: Settings) -> None:
    """Nothing may be running."""
    for entry in cache_entries(settings):
        shutil.rmtree(entry) if entry.is_dir() and not entry.is_symlink() else entry.unlink()
    for run in run_folders(settings.output_dir):
        remove_drafts(run.path)
        if run.finished:  # it was killed in its last moment
            run.checkpoint_file.unlink(missing_ok=True)
