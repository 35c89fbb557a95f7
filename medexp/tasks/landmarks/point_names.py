"""Which of the labelled points are learnt, under which names and in which order."""

from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches

import numpy as np

from medexp.data.manifests import in_natural_order
from medexp.errors import UserError, some
from medexp.tasks.landmarks.config import LandmarksDataset
from medexp.tasks.landmarks.formats.annotation import Annotation, point_names

_MIN_NAME_SIMILARITY = 0.88


def select_points(
    annotations: Sequence[Annotation], config: LandmarksDataset, notes: list[str]
) -> tuple[tuple[str, ...], dict[tuple[str, str], int]]:
    """The points to learn, and the index among them of each mark that is one."""
    written = point_names(annotations)
    ours = {theirs: name for name, theirs in config.names.items() if theirs}
    if absent := ours.keys() - written.values():
        there = sorted(set(written.values()))
        raise UserError(f"dataset.names has {some(sorted(absent))}, but the labels' points are {some(there, 12)}.")
    renamed = {mark: ours.get(name, name) for mark, name in written.items()}
    found = in_natural_order(set(renamed.values()))
    names = tuple(config.points or found)
    if missing := [name for name in names if name not in found]:
        raise UserError(
            f"The labels have no point named {some(missing)}; they have {some(found, 12)}. If this is the "
            f"right experiment, map yours with dataset.names.{missing[0]}=YOURS. dataset=landmarks takes any points."
        )
    if unknown := [name for pair in config.pairs or [] for name in pair if name not in names]:
        raise UserError(f"dataset.pairs names {some(unknown)}, but the points are {some(names, 12)}.")
    if unused := [name for name in found if name not in names]:
        _reject_misspelt_names(annotations, renamed, names)
        notes.append(f"These labelled points are not used: {some(unused)}.")
    return names, {mark: names.index(name) for mark, name in renamed.items() if name in names}


def _reject_misspelt_names(
    annotations: Sequence[Annotation], name_by_mark: dict[tuple[str, str], str], used_names: Sequence[str]
) -> None:
    """A rare name that resembles one of `used_names`, and never occurs with it, would lose that point's labels."""
    names_by_image = [{name_by_mark[m.group, m.name] for m in item.marks if m.place} for item in annotations]
    counts = Counter(name for names in names_by_image for name in names)
    for name in sorted(counts.keys() - set(used_names)):
        for similar in get_close_matches(name, used_names, n=1, cutoff=_MIN_NAME_SIMILARITY):
            if 2 * counts[name] < counts[similar] and not any({name, similar} <= names for names in names_by_image):
                first = next(item for item, names in zip(annotations, names_by_image, strict=True) if name in names)
                raise UserError(
                    f"{counts[name]} images have a point {name} in place of {similar}, such as {first.where}. "
                    "Correct the spelling, or give that point a distinct name."
                )


def build_point_array(item: Annotation, slots: dict[tuple[str, str], int], count: int) -> np.ndarray:
    points = np.full((count, 2), np.nan)
    for mark in item.marks:
        if mark.place and (slot := slots.get((mark.group, mark.name))) is not None:
            if not np.isnan(points[slot, 0]):
                raise UserError(f"{mark.name} is marked more than once; each point needs its own name")
            points[slot] = mark.place
    return points
