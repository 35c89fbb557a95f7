"""What every kind of label file is read into."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError

from medexp.data.cases import Role
from medexp.data.columns import parse_role
from medexp.data.manifests import Extras, key_of, read_text
from medexp.errors import UserError

Model = TypeVar("Model", bound=BaseModel)
Place = tuple[float, float]


class Mark(NamedTuple):
    name: str
    place: Place | None
    """None for a point that is marked as not visible."""
    group: str = ""
    """The skeleton or category that it belongs to."""


@dataclass(frozen=True)
class Annotation:
    """One image's points, in the label file's own coordinates."""

    where: str
    image: str
    marks: list[Mark]
    extras: Extras = Extras()  # noqa: RUF009
    recorded_size: tuple[int, int] | None = None
    """Width and height of the picture that was annotated."""
    folder_split: Role | None = None
    """What the export's folders or subsets say."""


@dataclass
class Labels:
    """All of a data set's annotations, and how to understand them."""

    annotations: list[Annotation] = field(default_factory=list)
    corner_origin: bool = True
    """(0, 0) is the top-left corner of the image, and not the centre of that pixel."""
    normalised: bool = False
    """Coordinates are fractions of the width and height."""
    exact_paths: bool = False
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def get_visible_point(x: float, y: float, visibility: float = 1) -> Place | None:
    """Return None if `visibility` is not positive, or at the placeholders (0, 0) and (-1, -1) for a missing point."""
    return (x, y) if visibility > 0 and (x, y) not in ((0, 0), (-1, -1)) else None


def numbered(label: str, places: Sequence[Place]) -> list[Mark]:
    """A shape of one point has its label as that point's name; several are LABEL_1, LABEL_2 and so on."""
    return [Mark(label if len(places) == 1 else f"{label}_{n}", place) for n, place in enumerate(places, 1)]


def point_names(annotations: Iterable[Annotation]) -> dict[tuple[str, str], str]:
    """The name of each (group, name). A name that several groups use gets its group in front."""
    found = {(mark.group, mark.name) for annotation in annotations for mark in annotation.marks}
    groups = defaultdict(set)
    for group, name in found:
        groups[key_of(name)].add(key_of(group))
    return {
        (group, name): key_of(f"{group}_{name}" if group and len(groups[key_of(name)]) > 1 else name)
        for group, name in found
    }


def split_in(folders: Iterable[str], file: str = "") -> Role | None:
    """The split that a folder like `valid` or a file like `keypoints_train2017` stands for; not `test_scanner`."""
    words = [*folders, re.split(r"[_. -]", file)[-1]]
    roles = {parse_role(word.rstrip("0123456789")) for word in words} - {None}
    return roles.pop() if len(roles) == 1 else None


def contains(path: Path, suffix: str, text: bytes) -> bool:
    """Whether a file has the suffix and, in its first or last megabyte, the text."""
    if path.suffix.lower() != suffix:
        return False
    with path.open("rb") as file:
        start = file.read(2**20)
        file.seek(max(len(start), path.stat().st_size - 2**20))
        return text in start + file.read()


def json_files(files: Iterable[Path], key: bytes) -> list[Path]:
    """Those with the key, and those that are cut short, which might have had it."""

    def is_whole(path: Path) -> bool:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - 64))
            return file.read().rstrip().endswith((b"}", b"]"))

    found = (path for path in files if path.suffix.lower() == ".json")
    return [path for path in found if contains(path, ".json", key) or not is_whole(path)]


def parse_json(path: Path, model: type[Model]) -> Model:
    try:
        return model.model_validate_json(read_text(path))
    except ValidationError as error:
        fault = error.errors()[0]
        raise UserError(f"{'.'.join(map(str, fault['loc'])) or 'the file'}: {fault['msg']}") from None
