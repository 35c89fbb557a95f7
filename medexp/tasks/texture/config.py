"""The typed form of the texture task's config."""

from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from medexp.config.schema import DatasetConfig, NoAugmentation, PooledSplit, RunConfig, Section, TaskConfig
from medexp.data.manifests import class_name

RADII, SIGMAS, PATTERNS = (1, 2, 4), (1, 2, 4), 10
BINS = {"pattern": PATTERNS * 9, "smoothed": 16, "ratio": 11}


def _bins(histogram: str, scales: tuple[int, ...]) -> tuple[str, ...]:
    return tuple(f"{histogram}_{scale}px_{n}" for scale in scales for n in range(BINS[histogram]))


Family = Literal["histogram", "gradient", "run_length", "cooccurrence", "patterns", "scales"]
FAMILIES: dict[str, dict[Family, tuple[str, ...]]] = {
    "statistics": {
        "histogram": ("mean_hu", "sd_hu", "skewness", "kurtosis"),
        "gradient": ("gradient_mean", "gradient_sd"),
        "run_length": ("short_run_emphasis", "long_run_emphasis"),
        "cooccurrence": ("asm", "contrast", "correlation", "idm", "entropy"),
    },
    "histograms": {"patterns": _bins("pattern", RADII), "scales": _bins("smoothed", SIGMAS) + _bins("ratio", SIGMAS)},
}
"""By the kind of features."""
SMALLEST_ROI, LARGEST_ROI = 5, 256
ClassName = Annotated[str, AfterValidator(class_name)]


class RoisDataset(DatasetConfig):
    roi_size: int | None = Field(None, strict=True, ge=SMALLEST_ROI, le=LARGEST_ROI)
    """Of the ROIs that are cut from slices. Without it, that of the others, or else 64."""
    least_lung: float = Field(0.25, ge=0, le=1)
    """The fraction of an ROI's pixels that must be lung. It only rejects ROIs, and changes no result."""
    names: dict[ClassName, ClassName] = Field(default_factory=dict)
    """From the user's labels to the classes that they count as."""


class Features(Section):
    """What decides the values of all features."""

    kind: Literal["statistics", "histograms"] = "statistics"
    mask_hu: tuple[float, float] = (-1024, -400)
    median: Literal[1, 3, 5] = 3
    levels: int = Field(32, strict=True, ge=2, le=256)

    @property
    def names(self) -> list[str]:
        return [name for names in FAMILIES[self.kind].values() for name in names]

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.mask_hu[0] >= self.mask_hu[1]:
            raise ValueError("mask_hu is [lowest, highest]")
        return self


def _in_order(families: list[Family]) -> list[Family]:
    return [family for family in get_args(Family) if family in families]


class TextureTaskConfig(TaskConfig):
    features: Features = Features()
    families: Annotated[
        list[Family],
        BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
        AfterValidator(_in_order),
        Field(min_length=1),
    ] = Field(default_factory=lambda: list(FAMILIES["statistics"]))

    @property
    def columns(self) -> list[int]:
        """Of the chosen features, among all."""
        chosen = {name for family in self.families for name in FAMILIES[self.features.kind][family]}
        return [column for column, name in enumerate(self.features.names) if name in chosen]

    @model_validator(mode="after")
    def _families_are_of_the_kind(self) -> Self:
        if not set(self.families) <= (known := FAMILIES[self.features.kind].keys()):
            raise ValueError(f"with features.kind={self.features.kind}, the families are {', '.join(known)}")
        return self


class TextureConfig(RunConfig):
    task: TextureTaskConfig
    dataset: RoisDataset
    split: PooledSplit
    augmentation: NoAugmentation = NoAugmentation()
