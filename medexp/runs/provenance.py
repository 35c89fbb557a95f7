"""`provenance.json`: what made a run."""

import json
import os
import platform
import subprocess
from contextlib import suppress
from datetime import datetime
from functools import cache
from importlib import metadata
from pathlib import Path

from pydantic import BaseModel

from medexp.config.schema import Name

FORMAT_VERSION = 2

_LIBRARIES = (
    *("medexp", "torch", "torchvision", "pytorch-lightning", "timm", "albumentations", "scikit-learn"),
    *("numpy", "scipy", "pandas", "pillow", "opencv-python-headless", "pydicom", "python-gdcm", "simpleitk"),
    *("hydra-core", "omegaconf", "mlflow", "monai", "numba", "skops", "scikit-fem", "meshio"),
)


class Data(BaseModel):
    name: str
    """`phantom`, or the name of the data's folder."""
    phantom: bool
    fingerprint: str

    def __str__(self) -> str:
        return "synthetic phantom" if self.phantom else f"data {self.name}"


class Provenance(BaseModel):
    format_version: int = FORMAT_VERSION
    experiment: Name
    identity: str
    code_digest: str
    budget: str
    fold: int | None
    """None where the run does all folds."""
    seed: int
    data: Data
    notes: list[str]
    started: datetime
    resumed: list[datetime] = []
    git_commit: str | None
    libraries: dict[str, str]
    hardware: dict[str, str | int]
    precision: str | None = None
    """Of training; several, joined by `+`, where a run was continued on other hardware."""

    def caption(self) -> str:
        """What every figure and summary says of its origin."""
        fold = "all folds" if self.fold is None else f"fold {self.fold}"
        return f"{self.experiment} | {self.data} | {self.budget} budget | {fold}, seed {self.seed}"


@cache
def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def host_hardware() -> dict[str, str | int]:
    processor = platform.processor() or platform.machine()
    with suppress(OSError, StopIteration), Path("/proc/cpuinfo").open() as lines:
        processor = next(line for line in lines if line.startswith("model name")).partition(":")[2].strip()
    return {"system": platform.platform(), "processor": processor, "cores": os.cpu_count() or 1}


def git_commit() -> str | None:
    """The commit of medexp itself: that of its clone, or the one that pip installed from a git URL."""
    clone = Path(__file__).resolve().parents[2]
    with suppress(OSError, subprocess.SubprocessError):
        if (clone / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.run(command, cwd=clone, capture_output=True, text=True, check=True).stdout.strip()
    with suppress(metadata.PackageNotFoundError, KeyError):
        origin = json.loads(metadata.distribution("medexp").read_text("direct_url.json") or "{}")
        return str(origin["vcs_info"]["commit_id"])
    return None
