"""Regenerate the files in a study directory without losing one that a user edited or added."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from medexp.console import log
from medexp.files import replacing, write_text
from medexp.studies.latex import render_latex
from medexp.studies.table_formatting import FormattedTable
from medexp.studies.tables import render_markdown

REGENERATED_DIRECTORY = "regenerated"
"""Holds the current version of each file that a user edited and whose content has changed since."""
_BACKUP_DIRECTORY = "backup"
_MANIFEST_NAME = ".written.json"


class OutputManifest(BaseModel):
    """What medexp last wrote into a study directory."""

    inputs: str = ""
    """A digest of what the files were made from. Empty while any of them is outdated."""
    files: list[str] = []
    sheets: list[FormattedTable] = []
    """The formatted tables. Empty until all of `files` are written."""
    digests: dict[str, list[str] | None] | None = None
    """By file: the digests of what medexp wrote there, or `None` if unknown. Older manifests lack the field."""

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Return the manifest of `directory`, or an empty one if it is missing or damaged."""
        with suppress(OSError, ValueError):
            return cls.model_validate_json((directory / _MANIFEST_NAME).read_bytes())
        return cls()

    def save(self, directory: Path) -> None:
        write_text(directory / _MANIFEST_NAME, self.model_dump_json())

    def get_digests(self, name: str) -> list[str] | None:
        """Return the digests that the file `name` may have if it is unedited, or `None` if they are unknown."""
        if self.digests is not None:
            return self.digests.get(name, [])
        for table in self.sheets:  # an older manifest has the tables from which its text files were rendered
            for suffix, render in (("md", render_markdown), ("tex", render_latex)):
                if name == f"{table.name}.{suffix}":
                    return [_compute_digest(render(table).encode())]
        return None


def write_generated_files(
    directory: Path, contents: Mapping[str, bytes], previous: OutputManifest
) -> tuple[OutputManifest, list[str]]:
    """Write `contents`, by file name, into the locked `directory`, and delete the unedited files that it omits.

    An edited file stays in place. If its content has changed since the version that was edited, the new content goes
    to `regenerated/`, until the user removes it from there. A file that may or may not be edited is moved to
    `backup/` before it is replaced.

    Returns the new manifest, less `inputs` and `sheets`, and the names of the edited files that are outdated.
    """
    writes, outdated_names, digests = {}, [], dict[str, list[str] | None]()
    for name, content in contents.items():
        known_digests = previous.get_digests(name)
        if known_digests is None or not _is_edited(directory / name, [*known_digests, _compute_digest(content)]):
            writes[name] = content
            continue
        regenerated_name = f"{REGENERATED_DIRECTORY}/{name}"
        if previous.sheets and regenerated_name in previous.files and not (directory / regenerated_name).exists():
            known_digests = previous.get_digests(regenerated_name) or []  # the user has merged that version
        digests[name] = known_digests
        if _compute_digest(content) in known_digests:
            log.info(f"Kept {directory / name}, which was edited. The version that it is based on is still current.")
        else:
            outdated_names.append(name)
            writes[regenerated_name] = content

    for name in {*previous.files, *(previous.digests or {})} - {*contents, *writes}:
        if Path(name).parent in (Path(), Path(REGENERATED_DIRECTORY)):  # the manifest may be someone else's
            _remove_obsolete_file(directory, name, previous.get_digests(name))
    with suppress(OSError):  # unless it is empty
        (directory / REGENERATED_DIRECTORY).rmdir()

    # After a kill, a file holds either its previous or its new content, so both must count as unedited.
    for name, content in writes.items():
        known_digests = [*(previous.get_digests(name) or []), _compute_digest(content)]
        if _is_edited(directory / name, known_digests):
            _move_to_backup(directory, name)
        digests[name] = known_digests
    files = [f"{REGENERATED_DIRECTORY}/{name}" if name in outdated_names else name for name in contents]
    OutputManifest(files=files, digests=digests).save(directory)
    for name, content in writes.items():
        with replacing(directory / name) as draft:
            draft.write_bytes(content)
        digests[name] = [_compute_digest(content)]
    return OutputManifest(files=files, digests=digests), outdated_names


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _is_edited(path: Path, known_digests: list[str]) -> bool:
    """Return whether `path` exists with none of the `known_digests`. medexp writes no links or directories."""
    if path.is_symlink() or path.is_dir():
        return True
    return path.exists() and _compute_digest(path.read_bytes()) not in known_digests


def _remove_obsolete_file(directory: Path, name: str, known_digests: list[str] | None) -> None:
    path = directory / name
    if not _is_edited(path, known_digests or []):
        path.unlink(missing_ok=True)
    elif known_digests is None:
        _move_to_backup(directory, name)
    else:
        log.warning(f"Kept {path}, which was edited. The study no longer generates it, so it will not be updated.")


def _move_to_backup(directory: Path, name: str) -> None:
    path, backup_directory = directory / name, directory / _BACKUP_DIRECTORY
    backup_directory.mkdir(exist_ok=True)
    candidates = (backup_directory / f"{path.stem}.{index}{path.suffix}" for index in count(1))
    backup_path = path.rename(next(candidate for candidate in candidates if not candidate.exists()))
    log.warning(f"{name} may have been edited, so it was moved to {backup_path}.")
