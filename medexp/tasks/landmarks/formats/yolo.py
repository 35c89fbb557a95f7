"""YOLO-pose: a text file an image, beside it or under `labels/`, with rows of `class cx cy w h x y [v] ...`.

An image has one object with all of the points, or two of one class with half of them each, as MTDDH has
for the two acetabula. Which of the two is which then follows from x.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from medexp.config.documents import load_yaml
from medexp.data.cases import Role
from medexp.data.images import folded, is_image, stem
from medexp.data.manifests import read_text
from medexp.errors import UserError, collect, some
from medexp.tasks.landmarks.config import LandmarksDataset
from medexp.tasks.landmarks.formats.annotation import Annotation, Labels, Mark, Place, get_visible_point, split_in

_Row = list[float]
_BOX = 5
_BOX_TOLERANCE = 0.02
"""As a fraction of the image."""


def claims(path: Path) -> bool:
    if path.suffix.lower() != ".txt":
        return False
    with path.open("rb") as file:
        return bool(re.match(rb"(\xef\xbb\xbf)?\s*\d+(\.0*)?([ \t]+[-+\d.e]+){6}", file.read(1024)))


def read(files: Sequence[Path], root: Path, config: LandmarksDataset) -> Labels:
    labels = Labels(normalised=True)
    stems = {stem(file.name) for file in files if is_image(file)}
    objects: dict[Path, list[_Row]] = {}
    classes = set()
    for path in files:
        if claims(path) or (path.suffix.lower() == ".txt" and stem(path.stem) in stems):
            name = path.relative_to(root)
            with collect(labels.problems, name.as_posix()):
                rows = _rows(path)
                classes |= {int(row[0]) for row in rows}
                objects[name] = [row for row in rows if row[0] == config.yolo_class]
    if others := sorted(classes - {config.yolo_class}):
        labels.notes.append(f"Only YOLO class {config.yolo_class} (dataset.yolo_class) is read, not {some(others)}.")
    rows = [row for found in objects.values() for row in found]
    if not rows:
        labels.problems.append(f"no YOLO row has class {config.yolo_class} (dataset.yolo_class)")
        return labels

    stated_step, stated_names = _description(files, config.yolo_class)
    length = len(sorted(rows, key=len)[len(rows) // 2])
    step = stated_step or _infer_values_per_point([row for row in rows if len(row) == length])
    sides = _names((length - _BOX) // step, max(map(len, objects.values())), stated_names, config)
    order = " and ".join(f"({', '.join(names)})" for names in sides)
    labels.notes.append(f"YOLO points are read as {order}{', from left to right' if len(sides) > 1 else ''}.")
    listed = _listed_splits(files)
    for name, found in objects.items():
        with collect(labels.problems, name.as_posix()):
            image = "/".join("images" if part == "labels" else part for part in name.with_suffix("").parts)
            marks = _marks([row[_BOX:] for row in found], step, sides)
            split = split_in(name.parent.parts) or listed.get(stem(name.stem))
            labels.annotations.append(Annotation(name.as_posix(), image, marks, folder_split=split))
    return labels


def _rows(path: Path) -> list[_Row]:
    rows = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        try:
            row = [float(word) for word in line.split()]
        except ValueError:
            raise UserError(f"line {number} is not numbers with decimal points, separated by spaces") from None
        if row and (len(row) < _BOX + 2 or not all(map(math.isfinite, row))):
            raise UserError(f"line {number} is not a class, a box and at least one point")
        rows += [row] if row else []
    return rows


def _listed_splits(files: Sequence[Path]) -> dict[str, Role]:
    """By stem, from lists of images such as `train.txt`. A stem that is in two lists has none."""
    roles = defaultdict(set)
    for path in files:
        if path.suffix.lower() == ".txt" and (role := split_in([], path.stem)) and not claims(path):
            for line in read_text(path).splitlines():
                roles[stem(folded(line.strip()).rpartition("/")[2])].add(role)
    return {name: found.pop() for name, found in roles.items() if len(found) == 1}


def _description(files: Sequence[Path], wanted: int) -> tuple[int | None, list[str] | None]:
    """The values a point has, and the points' names, where a `data.yaml` states them."""
    for path in files:
        if path.suffix.lower() in (".yaml", ".yml") and "kpt_shape" in (text := read_text(path)):
            try:
                stated = load_yaml(text.encode())
                step = {2: 2, 3: 3}[stated["kpt_shape"][1]]
                return step, [str(name) for name in stated.get("kpt_names", {}).get(wanted, [])] or None
            except (ValueError, LookupError, TypeError, AttributeError):
                raise UserError(
                    f"{path.name}: kpt_shape must be [points, 2 or 3], kpt_names {{class: names}}."
                ) from None
    return None, None


def _infer_values_per_point(rows: list[_Row]) -> int:
    """Return the number of values per point, 2 or 3, for `rows` of equal length that start with a class and a box."""
    if (len(rows[0]) - _BOX) % 3:
        return 2
    if (len(rows[0]) - _BOX) % 2 or all(set(row[_BOX + 2 :: 3]) <= {-1, 0, 1, 2} for row in rows):
        return 3
    # A model's predictions have a confidence as the third value, which lies in the box only by chance.
    return 3 if _count_points_outside_box(rows, 3) == 0 < _count_points_outside_box(rows, 2) else 2


def _count_points_outside_box(rows: list[_Row], step: int) -> int:
    places = ((row, get_visible_point(*row[n : n + 2])) for row in rows for n in range(_BOX, len(row), step))
    return sum(
        any(abs(place[axis] - row[1 + axis]) > row[3 + axis] / 2 + _BOX_TOLERANCE for axis in (0, 1))
        for row, place in places
        if place
    )


def _names(count: int, most: int, stated: list[str] | None, config: LandmarksDataset) -> list[list[str]]:
    """The points' names for each object, from the image's left to its right."""
    if config.points and config.pairs and len(config.pairs) == count and 2 * count == len(config.points):
        return [[pair[side] for pair in config.pairs] for side in (0, 1)]
    if not stated and config.points and len(config.points) == count and not any(config.names.values()):
        return [list(config.points)]
    names = stated or [f"point_{n + 1}" for n in range(count)]
    return [names] if most == 1 else [[f"{side}_{name}" for name in names] for side in ("first", "second")]


def _marks(rows: list[_Row], step: int, sides: list[list[str]]) -> list[Mark]:
    if any(len(row) != step * len(sides[0]) for row in rows):
        raise UserError(f"a row does not have {len(sides[0])} points of {step} values each")
    objects = [places for row in rows if any(places := _places(row, step))]
    if len(objects) > len(sides):
        raise UserError(f"it has {len(objects)} objects of the class, and {len(sides)} were expected")

    def middle_x(places: list[Place | None]) -> float:
        xs = [place[0] for place in places if place]
        return sum(xs) / len(xs)

    if len(objects) == 1 and middle_x(objects[0]) > 0.5:
        sides = sides[-1:]
    pairs = zip(sides, sorted(objects, key=middle_x), strict=False)
    return [Mark(name, place) for names, places in pairs for name, place in zip(names, places, strict=True)]


def _places(row: _Row, step: int) -> list[Place | None]:
    return [get_visible_point(*row[start : start + step]) for start in range(0, len(row), step)]
