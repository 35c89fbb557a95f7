"""What every task's `predict` does with its results."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from medexp.console import log
from medexp.errors import UserError
from medexp.runs.tables import write_table

TABLE = "predictions.csv"


def inside(folder: Path, name: str) -> Path:
    """A case's name may lead out of its folder."""
    return folder.joinpath(*("__" if part == ".." else part for part in name.split("/")))


class Claims:
    """So that no input's output is written over another's."""

    def __init__(self) -> None:
        self._writers: dict[Path, str] = {}

    def take(self, path: Path, name: str) -> Path:
        if (first := self._writers.setdefault(path, name)) != name:
            raise UserError(f"its {path.name} would have the name of that of {first}; predict it on its own")
        return path


def write_predictions(out: Path, rows: Sequence[Mapping[str, object]] | pd.DataFrame, digits: int) -> None:
    """Each row has a `warning`, which may be empty."""
    if len(table := pd.DataFrame(rows)):
        write_table(out / TABLE, table.round(digits))
        if flagged := table["warning"].astype(bool).sum():
            log.warning(f"{flagged} of {len(table)} predictions have a warning; {TABLE} says which.")
