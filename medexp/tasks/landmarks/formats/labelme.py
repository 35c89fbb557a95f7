"""LabelMe: a JSON file an image."""

import os
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, Field, FiniteFloat

from medexp.data.manifests import key_of
from medexp.errors import collect
from medexp.tasks.landmarks.config import LandmarksDataset
from medexp.tasks.landmarks.formats.annotation import (
    Annotation,
    Labels,
    Mark,
    contains,
    json_files,
    numbered,
    parse_json,
    split_in,
)

_KEY = b'"shapes"'


class _Shape(BaseModel):
    label: str
    points: list[tuple[FiniteFloat, FiniteFloat]]
    shape_type: str | None = None

    def marks(self) -> list[Mark]:
        """A circle stands for its centre. Shapes that outline an area have no landmarks."""
        kind = key_of(self.shape_type or "")
        if kind not in ("point", "points", "line", "linestrip", "circle"):
            return []
        return numbered(self.label, self.points[:1] if kind == "circle" else self.points)


class _File(BaseModel):
    shapes: list[_Shape]
    image: str = Field(alias="imagePath")
    width: int = Field(alias="imageWidth")
    height: int = Field(alias="imageHeight")


def claims(path: Path) -> bool:
    return contains(path, ".json", _KEY)


def read(files: Sequence[Path], root: Path, config: LandmarksDataset) -> Labels:
    labels = Labels()
    for path in json_files(files, _KEY):
        name = path.relative_to(root)
        with collect(labels.problems, name.as_posix()):
            file = parse_json(path, _File)
            labels.annotations.append(
                Annotation(
                    name.as_posix(),
                    os.path.normpath(name.parent / file.image.replace("\\", "/")),
                    [mark for shape in file.shapes for mark in shape.marks()],
                    recorded_size=(file.width, file.height),
                    folder_split=split_in(name.parent.parts),
                )
            )
    return labels
