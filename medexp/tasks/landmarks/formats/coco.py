"""COCO keypoints."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, ConfigDict, FiniteFloat

from medexp.errors import UserError, collect
from medexp.tasks.landmarks.config import LandmarksDataset
from medexp.tasks.landmarks.formats.annotation import (
    Annotation,
    Labels,
    Mark,
    contains,
    get_visible_point,
    json_files,
    parse_json,
    split_in,
)

_KEY = b'"categories"'


class _Entry(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class _Image(_Entry):
    id: str
    file_name: str
    width: int
    height: int


class _Category(_Entry):
    id: str
    name: str = ""
    keypoints: list[str] | None = None


class _Object(_Entry):
    image_id: str
    category_id: str
    keypoints: list[FiniteFloat] | None = None


class _File(_Entry):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Object] | None = None


def claims(path: Path) -> bool:
    return contains(path, ".json", _KEY)


def read(files: Sequence[Path], root: Path, config: LandmarksDataset) -> Labels:
    labels = Labels()
    for path in json_files(files, _KEY):
        name = path.relative_to(root)
        with collect(labels.problems, name.as_posix()):
            labels.annotations += _annotations(parse_json(path, _File), name)
    # COCO's own keypoints are whole pixel indices. Annotation tools write the fractional position that was
    # clicked, which they measure from the image's corner.
    places = (mark.place for annotation in labels.annotations for mark in annotation.marks if mark.place)
    labels.corner_origin = not all(value.is_integer() for place in places for value in place)
    return labels


def _annotations(file: _File, name: Path) -> list[Annotation]:
    categories = {category.id: category for category in file.categories}
    images = {image.id for image in file.images}
    if len(images) < len(file.images):
        raise UserError("two images have the same id")
    marks: dict[str, list[Mark]] = defaultdict(list)
    for item in file.annotations or []:
        if item.image_id not in images or item.category_id not in categories:
            raise UserError(
                f"an annotation has image {item.image_id} and category {item.category_id}; one is not listed"
            )
        marks[item.image_id] += _marks(item, categories[item.category_id])
    return [
        Annotation(
            f"{name.as_posix()}, image {image.file_name}",
            (name.parent / image.file_name).as_posix(),
            marks[image.id],
            recorded_size=(image.width, image.height),
            folder_split=split_in(name.parent.parts, name.stem),
        )
        for image in file.images
    ]


def _marks(item: _Object, category: _Category) -> list[Mark]:
    values = item.keypoints or []
    names = category.keypoints or [f"point_{n + 1}" for n in range(len(values) // 3)]
    if not values:
        return []
    if len(values) != 3 * len(names):
        raise UserError(f"image {item.image_id} has {len(values)} keypoint values for {len(names)} points")
    # A point with v = 0 was not labelled, whatever coordinates it has.
    triples = zip(names, values[::3], values[1::3], values[2::3], strict=True)
    return [Mark(name, get_visible_point(x, y, v), category.name) for name, x, y, v in triples]
