"""The typed form of the landmarks task's config."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Discriminator, Field, ModelWrapValidatorHandler, Tag, model_validator

from medexp.config.schema import (
    Count,
    DatasetConfig,
    Index,
    Jitter,
    Positive,
    RunConfig,
    Section,
    Spec,
    TaskConfig,
    TrainerConfig,
)
from medexp.data.manifests import key_of

PointName = Annotated[str, AfterValidator(key_of)]
ExifFrame = Literal["upright", "stored", "scaled"]
"""Points are pixels of the upright image, pixels of the stored one, or upright fractions times the stored size."""
NEEDS_PAIRS = (
    "mirrors images, which turns left into right. Say which points then swap, as in "
    "'dataset.pairs=[[left_eye,right_eye]]', or 'dataset.pairs=[]' if none has a side."
)


class LandmarksDataset(DatasetConfig):
    of_one_folder = (
        *DatasetConfig.of_one_folder,
        "format",
        "names",
        "rescale",
        "origin",
        "yolo_class",
        "exif_frame",
        "original_size",
    )

    format: Literal["auto", "csv", "cvat", "coco", "labelme", "yolo"] = "auto"
    points: list[PointName] | None = Field(None, min_length=1)
    names: dict[PointName, PointName | None] = Field(default_factory=dict)
    pairs: list[tuple[PointName, PointName]] | None = None
    rescale: bool | Literal["stretch"] = False
    origin: Literal["auto", "centre", "corner"] = "auto"
    yolo_class: Index = 0
    exif_frame: ExifFrame | None = None
    """For pictures with an EXIF orientation. `None` infers it from the labels."""
    original_size: tuple[Count, Count] | None = None
    """Width and height before Roboflow stretched the images. It gives the pixel aspect where no spacing is known."""
    anatomy: Spec | None = None
    _has_spacing_per_axis: bool = False

    @property
    def has_spacing_per_axis(self) -> bool:
        """Whether `spacing_mm` was written as [x, y]. One number says nothing about a stretched image's aspect."""
        return self._has_spacing_per_axis

    @model_validator(mode="wrap")
    @classmethod
    def _record_spacing_form(cls, written: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        config = validate(written)
        if isinstance(written, dict):
            config._has_spacing_per_axis = isinstance(written.get("spacing_mm"), list | tuple)
        return config

    @model_validator(mode="after")
    def _each_point_once(self) -> Self:
        sources = [self.names.get(point) or point for point in self.points or []]
        paired = [point for pair in self.pairs or [] for point in pair]
        if len(set(sources)) < len(sources) or len(set(paired)) < len(paired):
            raise ValueError("points, names and pairs may each use a point only once")
        return self


class Preprocessing(Section):
    size: int = Field(strict=True, ge=64, le=2048)
    equalise: bool = True
    edge_enhance: bool = True


class Scoring(Section):
    oks_k: Positive = 0.009
    oks_frame_px: Positive = 224
    detection_px: tuple[Positive, ...] = (2, 4, 8)
    detection_mm: tuple[Positive, ...] = (2, 2.5, 3, 4)


class LandmarksTaskConfig(TaskConfig):
    image: Preprocessing
    scoring: Scoring = Scoring()
    loss_frame_px: Positive = 224


class Pipeline(Section):
    copies: Index
    transforms: list[Spec] = Field(min_length=1)


class Copies(Section):
    seed: Index = 0
    pipelines: dict[str, Pipeline] = Field(default_factory=dict)


def _kind(written: object) -> str:
    is_jitter = isinstance(written, Jitter) or (isinstance(written, dict) and written.keys() & Jitter.model_fields)
    return "[jitter]" if is_jitter else "[copies]"


Augmentation = Annotated[Annotated[Copies, Tag("[copies]")] | Annotated[Jitter, Tag("[jitter]")], Discriminator(_kind)]
"""The paper's fixed copies, or changes that are drawn anew for each batch."""


class LandmarksConfig(RunConfig):
    task: LandmarksTaskConfig
    dataset: LandmarksDataset
    augmentation: Augmentation
    trainer: TrainerConfig

    @property
    def copies(self) -> Copies:
        return self.augmentation if isinstance(self.augmentation, Copies) else Copies()

    @property
    def jitter(self) -> Jitter:
        return self.augmentation if isinstance(self.augmentation, Jitter) else Jitter()

    @model_validator(mode="after")
    def _mirrors_knowingly(self) -> Self:
        if self.jitter.mirror and self.dataset.pairs is None:
            raise ValueError(f"augmentation.mirror {NEEDS_PAIRS}")
        return self
