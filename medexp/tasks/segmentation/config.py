"""The typed form of the segmentation task's config."""

import re
from collections.abc import Collection
from itertools import chain, compress, count
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from medexp.config.schema import DatasetConfig, Index, Jitter, Positive, RunConfig, Section, TaskConfig, TrainerConfig
from medexp.data.manifests import class_name
from medexp.data.placement import Plane
from medexp.masks.config import COLOUR


def _values(written: object) -> list[int]:
    """From numbers, ranges like `11-18` and colours like `#ff0000`."""
    values: set[int] = set()
    for item in written if isinstance(written, list | tuple) else str(written).split(","):
        if span := re.fullmatch(r"\s*(\d{1,5})\s*(?:[-–]\s*(\d{1,5})\s*)?", str(item)):
            low, high = sorted([int(span[1]), int(span[2] or span[1])])
            values.update(range(low, high + 1))
        elif colour := re.fullmatch(r"\s*#([0-9a-f]{2})([0-9a-f]{2})([0-9a-f]{2})\s*", str(item).lower()):
            is_grey = len(set(colour.groups())) == 1
            values.add(int(colour[1], 16) if is_grey else COLOUR + int("".join(colour.groups()), 16))
        elif type(item) is int and item >= COLOUR:
            values.add(item)
        else:
            raise ValueError("needs mask values, as in 1, [1,3], 11-48 or '#ff0000', or segment names")
    return sorted(values)


def _parse_labels(written: object) -> list[int | str]:
    """Return the mask values in `written`, followed by its segment names: the items that start with a letter."""
    items = written.split(",") if isinstance(written, str) else written
    if not isinstance(items, list | tuple):
        return list(_values(items))
    is_name = [isinstance(item, str) and item.strip()[:1].isalpha() for item in items]
    values = _values([item for item, named in zip(items, is_name, strict=True) if not named])
    return [*values, *sorted({class_name(item) for item in compress(items, is_name)})]


Labels = Annotated[list[int | str], BeforeValidator(_parse_labels)]


class MasksDataset(DatasetConfig):
    of_one_folder = (*DatasetConfig.of_one_folder, "slice_spacing_mm")

    slice_spacing_mm: Positive | None = None
    classes: dict[Annotated[str, AfterValidator(class_name)], Annotated[Labels, Field(min_length=1)]] | None = Field(
        None, min_length=1, max_length=255
    )
    background: Labels | None = None
    binary_is_the_class: bool = False
    channel: Index | None = None
    plane: Plane | Literal["auto", "stored"] = "auto"
    window: tuple[float, float] | None = None

    @field_validator("classes", mode="before")
    @classmethod
    def _names_differ(cls, classes: object) -> object:
        if isinstance(classes, dict) and len({class_name(str(name)) for name in classes}) < len(classes):
            raise ValueError("names must differ in more than letter case and punctuation")
        return classes

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        values = [value for values in (self.classes or {}).values() for value in values]
        if len(set(values)) < len(values):
            raise ValueError("a mask value or segment name may belong to only one of the classes")
        if "background" in (self.classes or {}):
            raise ValueError("leave the background out of classes: as a class, it would raise every mean score")
        if self.window and self.window[0] >= self.window[1]:
            raise ValueError("window is [lowest, highest], not a level and a width")
        return self


class LabelSelection:
    """`dataset.classes` and `dataset.background`, with mask values and segment names apart.

    A class that lists only names gets the lowest value that is neither listed nor among the `plain_values`, which
    are those of masks without segment names.
    """

    def __init__(self, dataset: MasksDataset, plain_values: Collection[int] = ()) -> None:
        background, classes = dataset.background or [], dataset.classes or {}
        self.background = None if dataset.background is None else [v for v in background if isinstance(v, int)]
        self.background_names = [name for name in background if isinstance(name, str)]
        self.class_by_name = {name: name for name in classes}
        self.class_by_name |= {item: name for name, items in classes.items() for item in items if isinstance(item, str)}
        used = {*plain_values, *background, *chain(*classes.values())}
        free_values = (value for value in count(1) if value not in used)
        values = {
            name: [item for item in items if isinstance(item, int)] or [next(free_values)]
            for name, items in classes.items()
        }
        self.classes = values or None
        self._class_by_value = {value: name for name, items in values.items() for value in items}

    def get_class(self, value: int) -> str | None:
        """Return the class of a mask value, or `None` for the background."""
        if self.classes is None:
            return None if value == 0 or value in (self.background or ()) else str(value)
        return self._class_by_value.get(value)

    def is_background(self, value: int) -> bool:
        """Return whether `dataset.background` lists `value`, and no class does."""
        return value in (self.background or ()) and self.get_class(value) is None


class Preprocessing(Section):
    size: int = Field(strict=True, ge=32, le=2048)
    neighbours: int = Field(0, strict=True, ge=0, le=8)
    """Slices on each side that the network sees as further channels."""

    @property
    def channels(self) -> int:
        return 2 * self.neighbours + 1


class Loss(Section):
    focal_gamma: float = Field(2, ge=0)
    iou_weight: float = Field(1, ge=0)


class SegmentationTaskConfig(TaskConfig):
    image: Preprocessing
    loss: Loss = Loss()
    score_training: bool = True


class SegmentationConfig(RunConfig):
    task: SegmentationTaskConfig
    dataset: MasksDataset
    augmentation: Jitter
    trainer: TrainerConfig
