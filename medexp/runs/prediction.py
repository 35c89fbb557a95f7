"""Applying finished runs to files, whatever the task."""

import os
import shutil
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, Self

import pandas as pd
from pydantic import BaseModel

from medexp.config.schema import DatasetConfig
from medexp.console import log
from medexp.data.images import list_files
from medexp.data.own_outputs import PREDICTION_RECORD
from medexp.errors import UserError, reading_back, some
from medexp.files import digest, file_digest, filling, locked, write_json
from medexp.generated import list_relative_paths
from medexp.runs.delivery import TABLE
from medexp.runs.opening import Ensemble, caption_of


@dataclass(frozen=True)
class Prediction:
    caption: str
    files: int
    problems: list[str]
    directory: Path
    """Where the results are: `out`, or its `incomplete` directory if they would have erased earlier ones."""


class _Record(BaseModel):
    runs: list[str] = []
    model: str = ""
    overrides: dict[str, Any] = {}
    """The `dataset` keys by which the inputs were read, such as a corrected spacing."""
    request: str
    wrote: dict[str, str | None] = {}
    """Each file's digest, or none while they are being replaced."""
    inputs: list[str] = []
    failed: list[str] = []

    @classmethod
    def of(cls, folder: Path) -> Self:
        with reading_back(folder / PREDICTION_RECORD):
            return cls.model_validate_json((folder / PREDICTION_RECORD).read_bytes())

    def save(self, folder: Path, wrote: Mapping[str, str | None]) -> None:
        write_json(folder / PREDICTION_RECORD, self.model_dump() | {"wrote": wrote})


def predict(members: Ensemble, given: Sequence[Path], out: Path, overwrite: bool) -> Prediction:
    kind = type(members[0][0])
    inputs = _name_inputs(given, kind.is_input)
    runs = [run.name for _, run in members]
    request = digest([runs, sorted(str(path.resolve()) for path in given)])
    earlier = _Record.of(out) if (out / PREDICTION_RECORD).exists() else _Record(request=request)
    if earlier.request != request and not overwrite:
        raise UserError(f"{out} holds predictions of other runs or inputs. Choose another --out, or give --overwrite.")
    if not overwrite and (removed := sorted(set(earlier.inputs).difference(inputs))):
        raise UserError(
            f"{out} holds predictions of inputs that are no longer there: {some(removed, 3)}. "
            "Choose another --out, or give --overwrite."
        )
    for name, was in earlier.wrote.items():
        if was and not overwrite and (out / name).is_file() and file_digest(out / name) != was:
            raise UserError(f"{out / name} has been edited since. Choose another --out, or give --overwrite.")
    caption = caption_of(members)
    # Results gather in a hidden folder first, so that an interruption leaves the earlier ones as they were.
    new = out / ".medexp-new"
    with locked(out / ".medexp.lock"):
        with filling(new) as draft:
            problems = sorted(kind.predict([(task.config, run) for task, run in members], inputs, draft, caption))
        try:
            _add_training_data_column(new / TABLE, members)
            record = _Record(runs=runs, model=caption, request=request, inputs=list(inputs), failed=problems)
            record.overrides = _get_dataset_overrides(members[0][0].config.dataset)
            if problems and set(earlier.wrote).difference(list_relative_paths(new)):
                candidates = (out / f"incomplete-{index}" for index in count(1))
                directory = next(path for path in candidates if not path.exists())
                log.warning(f"Some inputs failed, so the earlier results in {out} are kept as they are.")
                if not list_relative_paths(new):
                    return Prediction(caption, len(inputs), problems, out)
                _move_in(new, directory, (), record)
            else:
                _move_in(new, directory := out, earlier.wrote, record)
        finally:
            shutil.rmtree(new)
    return Prediction(caption, len(inputs), problems, directory)


def _get_dataset_overrides(dataset: DatasetConfig) -> dict[str, Any]:
    """Return the keys of `dataset` that describe the input files. Opening a run resets them, so they are the user's."""
    values = dataset.model_dump(mode="json", include=set(dataset.of_one_folder), exclude_defaults=True)
    return {f"dataset.{key}": value for key, value in values.items()}


def _add_training_data_column(table: Path, members: Ensemble) -> None:
    """Name the training data in each row, so that a row that is copied elsewhere still shows a phantom's model."""
    if table.exists():
        rows = pd.read_csv(table, dtype=str, keep_default_na=False)
        rows["trained_on"] = "; ".join(dict.fromkeys(str(run.provenance().data) for _, run in members))
        rows.to_csv(table, index=False, lineterminator="\n")


def _move_in(new: Path, out: Path, earlier: Collection[str], record: _Record) -> None:
    """Replace the files that an earlier prediction wrote, and no others."""
    names = list_relative_paths(new)
    if foreign := [name for name in set(names).difference(earlier) if (out / name).exists()]:
        raise UserError(f"{out / min(foreign)} exists and was not written by `medexp predict`. Choose another --out.")
    record.save(out, dict.fromkeys([*earlier, *names]))
    for name in set(earlier).difference(names):
        if (out / name).resolve().is_relative_to(out):
            (out / name).unlink(missing_ok=True)
    for name in names:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (new / name).replace(out / name)
    record.save(out, {name: file_digest(out / name) for name in names})


def _name_inputs(given: Sequence[Path], is_input: Callable[[Path], bool]) -> dict[str, Path]:
    """Every input file, by its path from the deepest folder that holds them all, which makes names unique."""
    paths = [Path(os.path.abspath(path.expanduser())) for path in given]  # noqa: PTH100 (links keep their names)
    files = []
    for path in paths:
        if not path.exists():
            raise UserError(f"No such file or folder: {path}")
        found = list(filter(is_input, list_files(path))) if path.is_dir() else [path]
        if not found:
            raise UserError(f"{path} has no images, nor anything else that this run takes.")
        files += found
    top = os.path.commonpath([path if path.is_dir() else path.parent for path in paths])
    # An archive from Windows leaves names that are not UTF-8, which no table could hold.
    return {os.fsencode(file.relative_to(top)).decode(errors="backslashreplace"): file for file in files}
