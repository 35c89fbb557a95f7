"""The schema of `hydra.launcher`. `docs/configuration.md` explains each key."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from medexp.config.schema import Count, Positive, Section, validate
from medexp.errors import UserError

_RESERVED_SBATCH_OPTIONS = {"job_name", "array", "clusters", "output", "nodes", "ntasks", "ntasks_per_node"}
_ShellLines = Annotated[list[str], BeforeValidator(lambda lines: [lines] if isinstance(lines, str) else lines)]


class LocalOptions(Section):
    workers: Literal["auto"] | Count = "auto"
    detach: bool = False


class SlurmOptions(Section):
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    timeout_min: Count = 240
    cpus_per_device: Count = 4
    mem_gb_per_device: Positive | None = None
    array_parallelism: Count = 256
    setup: _ShellLines = Field(default_factory=list)
    sbatch: dict[str, str | bool] = Field(default_factory=dict)
    detach: bool = False

    @field_validator("sbatch")
    @classmethod
    def _validate_sbatch_options(cls, options: dict[str, str | bool]) -> dict[str, str | bool]:
        options = {key.replace("-", "_"): value for key, value in options.items()}
        if reserved_keys := options.keys() & _RESERVED_SBATCH_OPTIONS:
            raise ValueError(f"{min(reserved_keys)} cannot be set, because medexp uses it to run and track its jobs")
        return options


LauncherOptions = LocalOptions | SlurmOptions


def parse_launcher_options(launcher_config: Mapping[str, Any]) -> LauncherOptions:
    """Validate `launcher_config`, which is the resolved `hydra.launcher`."""
    values = {key: value for key, value in launcher_config.items() if key not in ("_target_", "kind")}
    if launcher_config.get("kind") == "local":
        return validate(LocalOptions, values)
    if launcher_config.get("kind") == "slurm":
        return validate(SlurmOptions, values)
    raise make_unsupported_launcher_error()


def make_unsupported_launcher_error() -> UserError:
    return UserError(
        "Use hydra/launcher=local or hydra/launcher=slurm. Other launchers work only with `medexp train -m`."
    )
