"""What MLflow is told of a study's folder: a parent run, above the runs of its tables."""

import re
import secrets
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from medexp.errors import Damaged, reading_back
from medexp.files import write_text
from medexp.runs.folder import RunFolder


class Summary(BaseModel):
    """The content of a study's parent run. A remote server gets `files` and `metrics` only with `share_cases`."""

    name: str
    experiment: Annotated[str, Field(pattern=r"^[^./][^/]*$")]
    key: str
    tags: dict[str, str]
    metrics: dict[str, float]
    public_metrics: dict[str, float] | None = None
    """`metrics` under names without paths or free-text values. `None` in a summary that predates this field."""
    runs: list[str]
    files: list[Annotated[str, Field(pattern=r"^(regenerated/)?\w[\w.-]*$")]]

    def get_public_metrics(self) -> dict[str, float]:
        """Return `public_metrics`, or else those `metrics` whose names contain neither an override nor a path."""
        if self.public_metrics is not None:
            return self.public_metrics
        return {name: value for name, value in self.metrics.items() if not re.search(r"[=\\~]|[ /]/", name)}


@dataclass(frozen=True)
class Parent:
    path: Path

    @property
    def name(self) -> str:
        return f"{self.path.parent.name}/{self.path.name}"

    @property
    def summary_file(self) -> Path:
        return self.path / ".summary.json"

    @property
    def mirrored_file(self) -> Path:
        return self.path / ".mirrored.json"

    def summary(self) -> Summary:
        with reading_back(self.summary_file):
            return Summary.model_validate_json(self.summary_file.read_bytes())

    def get_key(self) -> str:
        """Return the stored key of the parent run, or a random one: users of one server may run the same study."""
        with suppress(OSError, Damaged):
            return self.summary().key
        return secrets.token_hex(8)

    def children(self) -> list[RunFolder]:
        runs = (RunFolder(self.path.parents[2] / "runs" / name) for name in self.summary().runs)
        return [run for run in runs if run.finished]

    def write(self, summary: Summary) -> None:
        if not self.summary_file.exists() or self.summary_file.read_bytes() != summary.model_dump_json().encode():
            self.mirrored_file.unlink(missing_ok=True)
            write_text(self.summary_file, summary.model_dump_json())


def all_parents(output_dir: Path) -> list[Parent]:
    return [Parent(file.parent) for file in sorted((output_dir / "studies").glob("*/*/.summary.json"))]
