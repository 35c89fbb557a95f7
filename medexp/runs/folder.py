"""The run folder, which is the truth about a run. `docs/training.md` describes its files."""

import math
import traceback
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import TypeAdapter

from medexp.config.documents import load_yaml
from medexp.config.migration import migrate_config, migrate_result_names
from medexp.errors import Damaged, UserError, describe, reading_back, some
from medexp.files import format_json, is_locked, read_json, write_json, write_text
from medexp.runs.checksums import CHECKSUMS_FILE, read_checksums, verify_checksum, write_checksums
from medexp.runs.provenance import FORMAT_VERSION, Provenance
from medexp.runs.tables import read_table

if TYPE_CHECKING:
    import pandas as pd

State = Literal["finished", "running", "failed", "interrupted", "missing"]
_METRICS = TypeAdapter(dict[str, int | float])


class _File:
    """A file of the run folder, as an attribute."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, run: "RunFolder", owner: type) -> Path:
        return run.path / self.name


@dataclass(frozen=True)
class RunFolder:
    path: Path

    config_file = _File("config.yaml")
    provenance_file = _File("provenance.json")
    split_file = _File("split.csv")
    signatures_file = _File("signatures.json")
    history_file = _File("history.csv")
    cases_file = _File("cases.csv")
    weights_file = _File("weights.safetensors")
    checkpoint_file = _File("checkpoint.safetensors")
    code_dir = _File("code")
    figures_dir = _File("figures")
    curves_file = _File("figures/learning_curves.png")
    examples_file = _File("figures/overlays.png")
    job_file = _File("job.json")
    log_file = _File("run.log")
    error_file = _File("error.txt")
    metrics_file = _File("metrics.json")
    mirrored_file = _File(".mirrored.json")
    lock_file = _File(".lock")

    @classmethod
    def of(cls, output_dir: Path, experiment: str, identity: str, code: str) -> "RunFolder":
        return cls(output_dir / "runs" / f"{experiment}-{identity[:12]}-{code[:8]}")

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def stem(self) -> str:
        """The name less its code digest: what runs of one config and data have in common."""
        return self.name.rpartition("-")[0]

    @property
    def code(self) -> str:
        return self.name.rpartition("-")[2]

    def under(self, code: str) -> "RunFolder":
        """The run of the same config and data under another code digest."""
        return RunFolder(self.path.with_name(f"{self.stem}-{code[:8]}"))

    @property
    def output_dir(self) -> Path:
        return self.path.parents[1]

    @property
    def finished(self) -> bool:
        return self.metrics_file.exists()

    def state(self) -> State:
        if not self.finished and self.lock_file.exists() and is_locked(self.lock_file):
            return "running"
        if self.finished:
            return "finished"
        return "failed" if self.error_file.exists() else "interrupted" if self.provenance_file.exists() else "missing"

    def record_failure(self, error: BaseException | str) -> None:
        """The cause on the first line, and then the traceback."""
        cause = error if isinstance(error, str) else describe(error)
        trace = "" if isinstance(error, str) else "".join(traceback.format_exception(error))
        with suppress(OSError):  # the disk may be full
            write_text(self.error_file, f"{' '.join(cause.split())[:400]}\n\n{trace}")

    def failure(self) -> str:
        return self.error_file.read_text(encoding="utf-8", errors="replace").partition("\n")[0]

    def forget_failure(self) -> None:
        """Before another attempt. The traceback moves to the log."""
        if self.error_file.exists():
            with self.log_file.open("ab") as log:
                log.write(b"Failed: " + self.error_file.read_bytes())
            self.error_file.unlink()

    def stale_twins(self) -> list["RunFolder"]:
        """Finished runs of the same config and data, made by other code."""
        twins = map(RunFolder, sorted(self.path.parent.glob(f"{self.stem}-*")))
        return [twin for twin in twins if twin != self and twin.finished]

    def config(self) -> dict[str, Any]:
        is_format_1 = not self.verify_files(self.config_file) and self.finished
        with reading_back(self.config_file):
            stored = load_yaml(self.config_file.read_bytes())
            if not all(isinstance(stored[group], dict) for group in ("task", "dataset", "model")):
                raise ValueError("it is no run's config")
            return migrate_config(stored) if is_format_1 else dict(stored)

    def provenance(self) -> Provenance:
        with reading_back(self.provenance_file):
            stored = read_json(self.provenance_file)
            if stored["format_version"] > FORMAT_VERSION:
                raise UserError(f"{self.name} was written by a newer medexp. Upgrade to open it.")
            provenance = Provenance.model_validate(stored)
        self.verify_files(self.provenance_file)
        return provenance

    def write_provenance(self, provenance: Provenance) -> None:
        write_json(self.provenance_file, provenance.model_dump(mode="json"))

    def metrics(self) -> dict[str, float]:
        is_current_format = self.verify_files(self.metrics_file)
        with reading_back(self.metrics_file):
            metrics = _METRICS.validate_json(self.metrics_file.read_bytes())
        return (
            metrics
            if is_current_format
            else dict(zip(migrate_result_names(metrics).values(), metrics.values(), strict=True))
        )

    def cases(self) -> "pd.DataFrame":
        is_current_format = self.verify_files(self.cases_file)
        rows = read_table(self.cases_file)
        if not is_current_format:
            rows = rows.rename(columns=migrate_result_names(list(rows)))
            self._verify_means(rows)
        return rows

    def read_split(self) -> "pd.DataFrame":
        self.verify_files(self.split_file)
        return read_table(self.split_file)

    def finish(self, metrics: dict[str, float]) -> None:
        """Write the checksums of the run's files, and then `metrics.json`, which marks the run as finished."""
        text = format_json(metrics)
        write_checksums(self.path, {self.metrics_file.name: text.encode()})
        write_text(self.metrics_file, text)

    def verify_files(self, *paths: Path) -> bool:
        """Raise `Damaged` if one of `paths`, or by default any file that the run still has, changed since it finished.

        Return whether there were checksums to compare. An unfinished run and a run of format 1 have none.
        """
        if not self.finished:
            return False
        checksums = read_checksums(self.path)
        if checksums is None:
            with reading_back(self.provenance_file):
                if self.provenance_file.exists() and read_json(self.provenance_file)["format_version"] > 1:
                    raise Damaged(
                        f"{self.path / CHECKSUMS_FILE} is missing. Restore it, or delete the run's directory."
                    )
            return False
        for path in paths or filter(Path.exists, [self.path / Path(name).name for name in checksums]):
            if path.exists():
                verify_checksum(path, checksums.get(path.name))
            elif path.name in checksums:
                raise Damaged(f"{path} is missing. Restore it, or delete the run's directory to train the run again.")
        return True

    def _verify_means(self, rows: "pd.DataFrame") -> None:
        """Check a run without checksums: in medexp's own tasks, a metric named like a column is that column's mean."""
        metrics = self.metrics()
        with reading_back(self.cases_file):
            by_split = rows.groupby("split")
            expected = by_split.mean(numeric_only=True).assign(cases=by_split.size()).stack()
        mismatches = [
            key
            for (role, name), value in expected.dropna().items()
            if (key := f"{role}/{name}") in metrics
            and not math.isclose(value, metrics[key], rel_tol=1e-5, abs_tol=1e-9)
        ]
        if mismatches and str(self.config()["task"].get("_target_")).startswith("medexp.tasks."):
            raise Damaged(
                f"{self.metrics_file} or {self.cases_file.name} is damaged or was edited: they disagree on "
                f"{some(mismatches, 3)}. Restore them, or delete the run's directory to train the run again."
            )

    def history(self) -> "pd.DataFrame":
        import pandas as pd

        if not self.history_file.exists():
            return pd.DataFrame()
        self.verify_files(self.history_file)
        return read_table(self.history_file)


def run_folders(output_dir: Path) -> list[RunFolder]:
    """Those of runs that are only queued too."""
    return [RunFolder(path) for path in sorted((output_dir / "runs").glob("[!.]*")) if path.is_dir()]


def all_runs(output_dir: Path) -> list[RunFolder]:
    """Those that have begun."""
    return [run for run in run_folders(output_dir) if run.provenance_file.exists()]


def is_run(path: Path) -> bool:
    return RunFolder(path).provenance_file.exists() and RunFolder(path).config_file.exists()


def find_run(reference: str, output_dir: Path) -> RunFolder:
    """A finished run, by its folder or by a part of its name that no other run in `output_dir` has."""
    path = Path(reference).expanduser().resolve()
    matches = [RunFolder(path)] if is_run(path) else [r for r in all_runs(output_dir) if reference in r.name]
    if not matches:
        raise UserError(f"{reference} is not a run. Give the folder that `medexp train` printed last.")
    if len(matches) > 1:
        raise UserError(f"{reference} could be any of {some(run.name for run in matches)}.")
    if not matches[0].finished:
        raise UserError(f"{matches[0].name} has not finished. Its `medexp train` command continues it.")
    return matches[0]
