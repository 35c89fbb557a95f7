"""CVAT for images 1.1: points, polylines and skeletons."""

import math
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree

from medexp.data.manifests import read_text
from medexp.errors import UserError, collect
from medexp.tasks.landmarks.config import LandmarksDataset
from medexp.tasks.landmarks.formats.annotation import Annotation, Labels, Mark, contains, numbered, split_in


def claims(path: Path) -> bool:
    return contains(path, ".xml", b"<annotations")


def read(files: Sequence[Path], root: Path, config: LandmarksDataset) -> Labels:
    labels = Labels()
    for path in filter(claims, files):
        name = path.relative_to(root)
        with collect(labels.problems, name.as_posix()):
            for image in _images(path):
                where = f"{name.as_posix()}, image {image.get('name')}"
                with collect(labels.problems, where):
                    labels.annotations.append(_annotation(image, where, name))
    return labels


def _images(path: Path) -> list[Element]:
    try:
        tree = ElementTree.fromstring(read_text(path))
    except (ParseError, ValueError) as error:
        raise UserError(f"not readable as XML: {error}") from None
    if tree.find("track") is not None:
        raise UserError('it holds video tracks; export the task as "CVAT for images"')
    return tree.findall("image")


def _annotation(image: Element, where: str, file: Path) -> Annotation:
    try:
        marks = [mark for shape in image if shape.tag in ("points", "polyline") for mark in _marks(shape)]
        for skeleton in image.findall("skeleton"):
            parts = (mark for shape in skeleton.findall("points") for mark in _marks(shape))
            marks += [mark._replace(group=skeleton.attrib["label"]) for mark in parts]
        size = int(image.attrib["width"]), int(image.attrib["height"])
        split = split_in([image.get("subset", "")]) or split_in(file.parent.parts, file.stem)
        return Annotation(
            where, (file.parent / image.attrib["name"]).as_posix(), marks, recorded_size=size, folder_split=split
        )
    except KeyError as error:
        raise UserError(f"the attribute {error} is missing") from None
    except ValueError as error:
        raise UserError(f"a size or a point is not a pair of numbers ({error})") from None


def _marks(shape: Element) -> list[Mark]:
    """An occluded point was still placed, so it counts. One that is `outside` was not."""
    if shape.get("outside") == "1":
        return [Mark(shape.attrib["label"], None)]
    places = [(float(x), float(y)) for x, y in (pair.split(",") for pair in shape.attrib["points"].split(";"))]
    if not all(math.isfinite(value) for place in places for value in place):
        raise ValueError(shape.attrib["points"])
    return numbered(shape.attrib["label"], places)
