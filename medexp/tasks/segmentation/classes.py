"""Which values of the masks count, and as what."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from medexp.data.manifests import in_natural_order
from medexp.errors import UserError, some
from medexp.masks.config import COLOUR, value_text
from medexp.tasks.segmentation.config import LabelSelection

_MOST_CLASSES = 255


@dataclass(frozen=True)
class Classes:
    """In order of name. A label is 0 for the background, and then counts these from 1."""

    names: tuple[str, ...]
    values: tuple[tuple[int, ...], ...]
    """Those that each class has in the masks."""

    def labels(self, mask: np.ndarray, value_map: Mapping[int, int] | None = None) -> np.ndarray:
        """Return the label of each voxel, after `value_map` has replaced the values of `mask` that it lists."""
        lookup = np.zeros(int(mask.max()) + 1, np.uint8)
        for value, label in (self._label_by_value | dict(self.get_changed_labels(value_map or {}))).items():
            if value < len(lookup):
                lookup[value] = label
        return np.stack([lookup[pixels] for pixels in mask])

    def get_changed_labels(self, value_map: Mapping[int, int]) -> list[tuple[int, int]]:
        """Return each value that `value_map` moves to another class, with its new label."""
        labels = ((value, self._label_by_value.get(target, 0)) for value, target in sorted(value_map.items()))
        return [(value, label) for value, label in labels if label != self._label_by_value.get(value, 0)]

    @cached_property
    def _label_by_value(self) -> dict[int, int]:
        return {value: label for label, values in enumerate(self.values, 1) for value in values}

    @property
    def written(self) -> list[int]:
        """What a predicted mask holds for each class: its own value where all have just one, else its label."""
        own = all(len(values) == 1 and 0 < values[0] < 2**16 for values in self.values)
        return [values[0] if own else label for label, values in enumerate(self.values, 1)]


def classes_of(
    masks: Mapping[str, Collection[int]],
    named: Mapping[int, str],
    selection: LabelSelection,
    binary_is_the_class: bool,
    notes: list[str],
) -> Classes:
    """From the values of each case's mask, and the names that the data set has for them."""
    counts = Counter(value for values in masks.values() for value in values)
    found = sorted(counts.keys() - {0})
    if not found:
        raise UserError("Every mask is empty.")
    # Some tools save a binary mask as 0 and 1, and others as 0 and 255.
    binary = len(found) == 1 or (found == [1, 255] and not any({1, 255} <= set(values) for values in masks.values()))
    if selection.classes is None:
        background = set(selection.background or ())
        groups = _every_value([v for v in found if v not in background], named, binary and not background)
    else:
        groups = {name: [v for v in values if v in counts] for name, values in selection.classes.items()}
        if binary_is_the_class and binary and len(groups) == 1 and not any(groups.values()):
            groups = dict.fromkeys(groups, found)
            notes.append(f"The masks are binary, so their {_listed(found)} is taken as {next(iter(groups))}.")
        if not any(groups.values()):
            raise UserError(
                f"No mask has a value of dataset.classes; they have {_listed(found)}. "
                f"Say which count, as in 'dataset.classes.{next(iter(groups))}=[{value_text(found[0])}]'. "
                "For other organs, give dataset=masks."
            )
        if absent := [name for name, values in groups.items() if not values]:
            notes.append(f"No mask has {some(absent)}.")
    if others := sorted(set(found).difference(*groups.values())):
        if selection.background is not None and (strange := sorted(set(others) - set(selection.background))):
            example = next(name for name, values in masks.items() if strange[0] in values)
            raise UserError(
                f"The masks have {_listed(strange)} (as in {example}), which is in neither dataset.classes nor "
                f"dataset.background, so they may be numbered in another way. Say which count, as in "
                f"'dataset.classes.{next(iter(groups))}=[{found[0]}-{found[-1]}]', or add these to dataset.background. "
                "For other organs, give dataset=masks."
            )
        notes.append(f"These mask values count as background: {_listed(others)}.")
    counted = {value for values in groups.values() for value in values}
    if empty := [name for name, values in masks.items() if counted.isdisjoint(values)]:
        if binary_is_the_class and (mixed := [n for n in empty if set(masks[n]) - {0} in ({1}, {255})]):
            raise UserError(
                f"Some masks are numbered, but those of {some(mixed)} look binary, and would count as empty. "
                "Number them all alike, or give dataset.binary_is_the_class=false if they do show no class."
            )
        _check_same_numbering(masks, empty, selection)
        notes.append(f"These masks show no class: {some(empty)}.")
    names = in_natural_order(groups)
    return Classes(tuple(names), tuple(tuple(groups[name]) for name in names))


def _check_same_numbering(masks: Mapping[str, Collection[int]], empty: list[str], selection: LabelSelection) -> None:
    """Reject a mask that is `empty` only because its values occur in no mask with a class, like 255 among 1s."""
    known = {0, *(selection.background or ())}.union(*(masks[name] for name in masks.keys() - set(empty)))
    for name in empty:
        if (values := sorted(set(masks[name]) - {0})) and known.isdisjoint(values):
            raise UserError(
                f"The mask of {name} has only {_listed(values)}, which no mask with a class has, so it may be numbered "
                "in another way. Add that to its class in dataset.classes, or to dataset.background."
            )


def _every_value(found: Sequence[int], named: Mapping[int, str], binary: bool) -> dict[str, list[int]]:
    if not 0 < len(found) <= _MOST_CLASSES:
        raise UserError(f"The masks have {len(found)} values, and there can be 1 to {_MOST_CLASSES} classes.")
    if named and (unnamed := [value for value in found if value not in named]):
        raise UserError(f"The masks have {_listed(unnamed)}, which dataset.json does not name.")
    if binary and not named and set(found) <= {1, 255}:
        return {"1": list(found)}
    groups: dict[str, list[int]] = {}
    for value in found:
        if (name := named.get(value, value_text(value).lstrip("#"))) in groups:
            raise UserError(f"dataset.json gives two labels the name {name}.")
        groups[name] = [value]
    return groups


def _listed(values: Sequence[int]) -> str:
    """With runs of numbers as ranges."""
    runs = np.split(np.array(values), np.flatnonzero((np.diff(values) != 1) | (np.array(values[1:]) >= COLOUR)) + 1)
    return some((f"{run[0]}-{run[-1]}" if len(run) > 1 else value_text(run[0]) for run in runs), 12)
