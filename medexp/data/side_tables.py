"""Joining a manifest with the `subjects.csv` beside it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from medexp.data.images import stem
from medexp.data.manifests import Extras, Manifest, find_manifest, read_manifest, reject_subject_column
from medexp.data.tables import MissingHeaderError
from medexp.errors import UserError, collect


def read_joined_manifest(
    path: Path, required: Sequence[str], subject_column: str | None, file_column: str = "image"
) -> Manifest:
    """Read the manifest `path`, and fill in its optional columns from a `subjects.csv` in the same directory.

    Rows are matched by `file_column`, which `subjects.csv` may also call `image`. It must list every file, unless the
    manifest has its own subjects.
    """
    table_path = find_manifest(path.parent, "subjects")
    manifest = read_manifest(path, required, subject_column, has_other_manifest=table_path is not None)
    table = _read_file_table(table_path, file_column, subject_column) if table_path else None
    if "subject" not in [*manifest.columns, *(table.columns if table else ())]:
        reject_subject_column(subject_column, path.parent)
    if table is None:
        return manifest
    has_subjects = "subject" in manifest.columns and not any(row.ambiguities.is_case_id for row in manifest.rows)
    if not set(vars(Extras())) & set(table.columns):
        if "subject" in manifest.columns or subject_column is not None:
            return manifest
        raise UserError(f"{table_path} has no subject column. Name it with dataset.subject_column.")

    problems, rows = manifest.problems + table.problems, []
    index = _PathIndex(table, [row.text(file_column) for row in manifest.rows], problems)
    for row in manifest.rows:
        with collect(problems, row.where):
            extras = index.find_extras(row.required(file_column))
            if extras is None and not has_subjects:
                raise UserError(f"{row.text(file_column)} is not in {table.name}")
            rows.append(replace(row, defaults=extras or Extras()))
    return replace(manifest, rows=rows, problems=problems)


def _read_file_table(path: Path, file_column: str, subject_column: str | None) -> Manifest | None:
    """Read `path` with its files in the column `image`. Return `None` if it lists none, as a demographics table."""
    for column in dict.fromkeys(["image", file_column]):
        with suppress(MissingHeaderError):
            table = read_manifest(path, [column], subject_column, has_other_manifest=True)
            rows = [replace(row, cells=row.cells | {"image": row.text(column)}) for row in table.rows]
            return replace(table, rows=rows)
    return None


class _PathIndex:
    """The rows of `subjects.csv` by path, which may have more or fewer leading directories than the manifest's."""

    def __init__(self, table: Manifest, manifest_paths: Sequence[str], problems: list[str]) -> None:
        self._table_name = table.name
        self._by_path: dict[str, set[Extras]] = defaultdict(set)
        self._by_suffix: dict[str, set[Extras]] = defaultdict(set)
        for row in (row for row in table.rows if row.text("image")):
            with collect(problems, row.where):
                extras, suffixes = row.extras(), _list_path_suffixes(row.text("image"))
                self._by_path[suffixes[0]].add(extras)
                for suffix in suffixes:
                    self._by_suffix[suffix].add(extras)
        files = {tuple(_list_path_suffixes(path)) for path in manifest_paths}
        self._file_counts = Counter(suffix for suffixes in files for suffix in suffixes)

    def find_extras(self, path: str) -> Extras | None:
        """Return the values for the manifest's `path`, by its longest suffix that no other file has."""
        suffixes = _list_path_suffixes(path)
        partial_matches = (self._by_suffix.get(suffix) for suffix in suffixes if self._file_counts[suffix] == 1)
        matches = self._by_path.get(suffixes[0]) or next(filter(None, partial_matches), set())
        if len(matches) > 1:
            raise UserError(f"{path} is listed twice in {self._table_name}, with different values")
        return next(iter(matches), None)


def _list_path_suffixes(path: str) -> list[str]:
    """Return `a/b/c`, `b/c` and `c` for the `path` `a/b/c.png`."""
    parts = [part for part in stem(path).split("/") if part not in ("", ".")] or [""]
    return ["/".join(parts[start:]) for start in range(len(parts))]
