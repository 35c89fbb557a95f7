"""The typed form of the config keys that all tasks share. `docs/configuration.md` explains each."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import to_jsonable_python

from medexp.errors import UserError
from medexp.files import file_digest


def _has_target(spec: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(spec.get("_target_"), str):
        raise ValueError("needs a _target_: the dotted name of a class or function")
    return spec


def _absolute(path: object) -> Path:
    # Hydra reads a folder named 2024 as a number. An empty name is usually an unset shell variable.
    if not str(path).strip():
        raise ValueError("is empty; name a folder")
    return Path(str(path)).expanduser().resolve()


def _of_validation(metric: str) -> str:
    if not metric.startswith("val/"):
        raise ValueError("must start with val/: a search on the test cases would make their scores too good")
    return metric


def _both_axes(value: object) -> object:
    return (value, value) if isinstance(value, int | float) else value


def _plain(value: Any) -> Any:
    """As YAML can hold it. JSON would turn a model's `inf` into null, and keys that are numbers into text."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if type(value) is float else to_jsonable_python(value)


Spec = Annotated[dict[str, Any], AfterValidator(_has_target)]
"""A `_target_` with its arguments, for `medexp.config.targets.build`."""
Folder = Annotated[Path, BeforeValidator(_absolute)]
Name = Annotated[str, Field(pattern=r"^\w[\w.-]{0,79}$")]
"""One that a file or folder is given."""
Count = Annotated[int, Field(strict=True, ge=1)]
Index = Annotated[int, Field(strict=True, ge=0, lt=2**32)]
Positive = Annotated[float, Field(strict=True, gt=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]


class Section(BaseModel):
    """A block of the config. Unknown keys are errors."""

    # Defaults are validated too, or a default of 0 would be 0.0 in the stored config, and so another run.
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, validate_default=True
    )


class TaskConfig(Section):
    target: str = Field(alias="_target_")


class DatasetConfig(Section):
    of_one_folder: ClassVar[tuple[str, ...]] = ("root", "images", "spacing_mm", "subject_column")
    """Keys that say how to read one folder. The fingerprint covers their effect, and `evaluate` resets them."""

    root: Folder | None = None
    images: Folder | None = None
    spacing_mm: Annotated[tuple[Positive, Positive], BeforeValidator(_both_axes)] | None = None
    subject_column: str | None = None
    """The manifest column that identifies the subject. `None` detects it."""
    phantom: Spec | None = None


class SplitConfig(Section):
    is_pooled: ClassVar[bool] = False

    unit: Literal["subject", "case"] = "subject"
    test_by_subject: bool = False
    """Whole subjects make the test set, even where the folds are drawn by case."""
    subject: Literal["auto", "labels", "image"] = "auto"
    given: bool = True
    test_fraction: float = Field(0.2, gt=0, lt=1)
    folds: int = Field(10, strict=True, ge=2)
    seed: Index = 0


class PooledSplit(SplitConfig):
    """One run does all folds. Without a test set, every case is tested, by the model that did not see its fold."""

    is_pooled = True
    test_fraction: float = Field(0, ge=0, lt=1)


class NoAugmentation(Section):
    @model_validator(mode="before")
    @classmethod
    def _is_none(cls, value: object) -> object:
        if isinstance(value, dict) and value:
            raise ValueError("this task has only augmentation=none. `medexp list` shows each option's task")
        return value


class Jitter(Section):
    """The most that a training image or clip is changed, anew each time it is seen."""

    warped: float = Field(1, ge=0, le=1)
    """The share of samples that are turned, zoomed and shifted. That blurs them, which new images will not be."""
    rotation_deg: float = Field(0, ge=0, le=180)
    zoom: Fraction = 0
    stretch: Fraction = 0
    shift: Fraction = 0
    gamma: Fraction = 0
    contrast: Fraction = 0
    brightness: Fraction = 0
    mirror: bool = False


class TrainerConfig(Section):
    max_epochs: Count
    epoch_samples: Count | None = None
    batch_size: Count
    lr: Positive
    optimizer: Literal["adam", "adamw", "adamax"] = "adam"
    weight_decay: float = Field(0.0, ge=0)
    schedule: Literal["plateau", "cosine", "step", "constant"] = "plateau"
    plateau_patience: Index = 10
    plateau_factor: float = Field(0.1, gt=0, lt=1)
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    accelerator: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    devices: Count = 1
    compile: bool | Literal["auto"] = "auto"
    cpu_kernels: bool = True

    @model_validator(mode="after")
    def _two_samples_a_device(self) -> Self:
        if self.devices > 1 and self.batch_size < 2 * self.devices:
            raise ValueError("batch_size is shared among the devices, and each needs at least two samples")
        return self


class TrackingConfig(Section):
    enabled: bool = True
    uri: str | None = None
    share_cases: bool = False


class Settings(Section):
    """Where results go, and what a search looks for. None of it decides a result."""

    output_dir: Folder = Path("outputs")
    tracking: TrackingConfig = TrackingConfig()
    minimize: Annotated[str, AfterValidator(_of_validation)] | None = None
    maximize: Annotated[str, AfterValidator(_of_validation)] | None = None

    @model_validator(mode="after")
    def _one_goal(self) -> Self:
        if self.minimize and self.maximize:
            raise ValueError("give either minimize or maximize")
        return self

    @property
    def cache_dir(self) -> Path:
        return self.output_dir / "cache"


class RunConfig(Settings):
    """A task subclasses this to narrow `task` and `dataset`, and to add the groups that it uses."""

    name: Name
    budget: Literal["paper", "quick", "smoke"]
    seed: Index = 0
    fold: Index = 0
    task: TaskConfig
    dataset: DatasetConfig
    split: SplitConfig
    model: Spec

    @model_validator(mode="after")
    def _has_the_fold(self) -> Self:
        if self.split.is_pooled and self.fold:
            raise ValueError(f"fold={self.fold}, but one run of this task does all folds. split.seed draws others")
        if self.fold >= (count := self.split.folds):
            raise ValueError(f"fold={self.fold}, but the {count} folds are numbered from 0 to {count - 1}")
        return self

    @property
    def run_seed(self) -> int:
        """What a task draws from. Folds that began alike would share their luck, which no interval could see."""
        return (self.seed + 2654435761 * self.fold) % 2**32

    def recorded(self) -> dict[str, Any]:
        """What `config.yaml` holds. Not the settings: a URI may carry a password, and run folders travel."""
        return dict(_plain(self.model_dump(by_alias=True, exclude=set(Settings.model_fields))))

    def decisive(self) -> dict[str, Any]:
        """The keys that decide the result, given the content of the data."""
        keys = self.recorded()
        for key in self.dataset.of_one_folder:
            del keys["dataset"][key]
        if self.dataset.root is not None:
            del keys["dataset"]["phantom"]
        for key in ("accelerator", "compile", "cpu_kernels"):
            keys.get("trainer", {}).pop(key, None)
        if isinstance(weights := self.model.get("pretrained"), str) and (file := Path(weights).expanduser()).is_file():
            keys["model"]["pretrained"] = file_digest(file)
        return keys


SectionT = TypeVar("SectionT", bound=Section)


def validate(kind: type[SectionT], raw: Mapping[str, Any]) -> SectionT:
    """Check plain data against a schema, and name every key that is wrong."""
    try:
        return kind.model_validate(raw)
    except ValidationError as error:
        raise UserError(f"The config is not valid:\n{explain(error)}") from None


def explain(error: ValidationError) -> str:
    """A line for each wrong key."""
    lines = []
    for fault in error.errors():
        got = "" if isinstance(fault["input"], dict) else f" (got {fault['input']!r:.60})"
        reason = {"extra_forbidden": "unknown key", "missing": "needs a value"}.get(
            fault["type"], fault["msg"].removeprefix("Value error, ") + got
        )
        key = ".".join(str(part) for part in fault["loc"] if re.fullmatch(r"[^\[\]]+", str(part)))
        lines.append(f"  - {key}: {reason}" if key else f"  - {reason}")
    return "\n".join(lines)
