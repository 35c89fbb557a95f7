"""Giving the named segments of 3D Slicer and DICOM SEG files the same value in every case."""

import re
from collections import defaultdict
from collections.abc import Mapping
from difflib import SequenceMatcher
from itertools import combinations, count

from medexp.data.manifests import class_name, in_natural_order
from medexp.errors import UserError, some
from medexp.tasks.segmentation.config import LabelSelection
from medexp.tasks.segmentation.survey import Survey

ValueMap = dict[int, int]
"""From a value in one mask file to the data set's value. Values that it lacks stay as they are."""

_NUMBER_OR_SIDE = re.compile(r"\d+|(?<![^_])(?:[lr]t?|left|right)(?![^_])")
_MIN_NESTED_FRACTION, _MAX_NESTED_SIZE_RATIO = 0.9, 0.8
_MIN_SPELLING_SIMILARITY = 0.85


class SegmentNumbering:
    """The data set's value for each segment name, from the `surveys` of all cases by case name.

    `selection` holds `dataset.classes` and `dataset.background`, and `label_names` the labels of `dataset.json`.
    """

    def __init__(self, surveys: Mapping[str, Survey], selection: LabelSelection, label_names: Mapping[int, str]):
        self._surveys, self._selection = surveys, selection
        self._names = _get_segment_names(surveys, selection)
        self._values_by_name: dict[str, dict[int, str]] = defaultdict(dict)
        self._cases_by_name: dict[str, set[str]] = defaultdict(set)
        for case, names in self._names.items():
            for value, name in names.items():
                self._values_by_name[name].setdefault(value, case)
                self._cases_by_name[name].add(case)
        self._check_spelling()
        self.label_names = dict(label_names)
        """The class name of each data set value, where `dataset.classes` is not given."""
        self._nested_names: set[tuple[str, str]] = set()
        self._replacements = self._number_names() if selection.classes is None else self._match_classes()

    def get_value_map(self, case: str) -> ValueMap:
        survey, value_map = self._surveys[case], {}
        for value, name in self._names[case].items():
            value_map[value] = self._replacements[name][value]
        for value, members in survey.overlaps.items():
            value_map[value] = self._resolve_overlap(case, members, value_map)
        return value_map

    def get_notes(self) -> list[str]:
        """Return notes on the segments that are background, and on the overlaps that `get_value_map` resolved."""
        notes = [
            f"Where {inner} lies inside {outer}, it counts only as {inner}." for inner, outer in self._nested_names
        ]
        get_class = self._selection.get_class
        if ignored := [name for name, new in self._replacements.items() if get_class(max(new.values())) is None]:
            notes.append(f"These segments count as background: {some(sorted(ignored), 12)}.")
        return sorted(notes)

    def _number_names(self) -> dict[str, ValueMap]:
        """Make each name a class. Values stay the files' own if all files agree on them."""
        ignored = {"background", *self._selection.background_names}
        names = in_natural_order(self._values_by_name.keys() - ignored)
        plain_values = {
            value: case
            for case, survey in self._surveys.items()
            for value in survey.counts.keys() - self._names[case].keys() - survey.overlaps.keys() - {0}
        }
        has_mixed_file = any(0 < len(self._names[case]) < len(s.segment_names) for case, s in self._surveys.items())
        own_values = [value for name in names for value in self._values_by_name[name]]
        if self.label_names:
            numbers = {name: value for value, name in self.label_names.items()}
            if unknown := [name for name in names if name not in numbers]:
                raise UserError(f"The masks have segments {some(unknown)}, which dataset.json does not name. Add them.")
        elif len(names) == len(plain_values) == 1 and not has_mixed_file:
            numbers = {names[0]: next(iter(plain_values))}
        elif names and plain_values:
            example = ",".join(f"{name}:{min(self._values_by_name[name])}" for name in names[:3])
            raise UserError(
                f"Some masks name their segments ({some(names)}), but that of {next(iter(plain_values.values()))} "
                f"only numbers them. Give each name its value in such masks, as in 'dataset.classes={{{example}}}'."
            )
        elif len(set(own_values)) == len(own_values) == len(names):
            numbers = dict(zip(names, own_values, strict=True))
        else:
            free_values = (value for value in count(1) if value not in (self._selection.background or ()))
            numbers = dict(zip(names, free_values, strict=False))
        self.label_names |= {numbers[name]: name for name in names}
        return {
            name: dict.fromkeys(values, 0 if name in ignored else numbers[name])
            for name, values in self._values_by_name.items()
        }

    def _match_classes(self) -> dict[str, ValueMap]:
        """Assign each name to a class of `dataset.classes`. A value that is already in that class stays."""
        selection, replacements = self._selection, {}
        for name, values in self._values_by_name.items():
            target = self._find_class(name)
            replacement = 0 if target is None else (selection.classes or {})[target][0]
            is_listed = name in selection.background_names or name == "background"
            replacements[name] = {
                value: value if selection.get_class(value) == target and not is_listed else replacement
                for value in values
            }
        return replacements

    def _find_class(self, name: str) -> str | None:
        """Return the class of the segment `name`: by name, or else by values that mean the same in every file."""
        selection = self._selection
        if name in selection.class_by_name or name in ("background", *selection.background_names):
            return selection.class_by_name.get(name)
        candidates = {selection.get_class(value) for value in self._values_by_name[name]}
        for candidate in candidates - {None}:
            members = [other for other in self._values_by_name if selection.class_by_name.get(other) == candidate]
            is_merged = len(candidates) == 1 and all(
                selection.get_class(value) == candidate for other in members for value in self._values_by_name[other]
            )
            if not members or (is_merged and len((selection.classes or {})[str(candidate)]) > 1):
                continue
            if not any(self._cases_by_name[name] & self._cases_by_name[other] for other in members):
                raise self._make_ambiguity_error(name)
            candidates = candidates - {candidate} | {None}  # it stands beside that class, so it is another structure
        if len(candidates) > 1:
            raise self._make_ambiguity_error(name)
        return candidates.pop()

    def _make_ambiguity_error(self, name: str) -> UserError:
        values = some(f"{value} in {case}" for value, case in self._values_by_name[name].items())
        return UserError(
            f"The masks number their segments per file, and {name} ({values}) is not named in dataset.classes. "
            f"List it under its class, as in 'dataset.classes={{CLASS:[{name}]}}', or in 'dataset.background=[{name}]'."
        )

    def _check_spelling(self) -> None:
        """Reject similar names that never share a mask, such as tumor and tumour, unless the config lists both."""
        listed = {*self._selection.class_by_name, *self._selection.background_names}
        for first, second in combinations(sorted(self._cases_by_name), 2):
            if {first, second} <= listed or self._cases_by_name[first] & self._cases_by_name[second]:
                continue
            if self._selection.classes and listed.isdisjoint({first, second}):
                continue
            is_sibling = _NUMBER_OR_SIDE.sub("0", first) == _NUMBER_OR_SIDE.sub("0", second)
            if not is_sibling and SequenceMatcher(None, first, second).ratio() >= _MIN_SPELLING_SIMILARITY:
                raise UserError(
                    f"Some masks have a segment {first} and others {second}, which may be one structure. Say which "
                    f"names make each class, as in 'dataset.classes={{{first}:[{first},{second}]}}'."
                )

    def _resolve_overlap(self, case: str, members: tuple[int, ...], value_map: ValueMap) -> int:
        """Return the value of voxels in all segments `members`: that of the innermost, if the classes are nested."""
        survey = self._surveys[case]

        def count_voxels(*segments: int) -> int:
            return sum(n for value, n in survey.counts.items() if {*segments} <= {*survey.overlaps.get(value, [value])})

        classes = {member: self._selection.get_class(value_map.get(member, member)) for member in members}
        counted = sorted((member for member in members if classes[member] is not None), key=count_voxels)
        if not counted:
            return 0
        inner = counted[0]
        for outer in (member for member in counted if classes[member] != classes[inner]):
            names, size = (survey.segment_names[inner], survey.segment_names[outer]), count_voxels(inner)
            shared = count_voxels(inner, outer)
            if shared < _MIN_NESTED_FRACTION * size or size > _MAX_NESTED_SIZE_RATIO * count_voxels(outer):
                raise UserError(
                    f"In the mask of {case}, the segments {names[0]} and {names[1]} overlap in {shared} voxels, and "
                    "neither is a part of the other, but a voxel has one class. Remove the overlap, or use "
                    "dataset.classes to choose one of them or to merge them."
                )
            self._nested_names.add((_normalize_name(names[0], inner), _normalize_name(names[1], outer)))
        return value_map.get(inner, inner)


def _get_segment_names(surveys: Mapping[str, Survey], selection: LabelSelection) -> dict[str, dict[int, str]]:
    """Return each case's normalized segment names by value.

    A default name that repeats its value, like Segment_2 for 2, is a plain value, unless the config lists it or a file
    has it beside another kind of name.
    """
    names = {
        case: {value: _normalize_name(name, value) for value, name in survey.segment_names.items()}
        for case, survey in surveys.items()
    }
    kept = {*selection.class_by_name, *selection.background_names}
    for by_value in names.values():
        if any(name not in (f"segment_{value}", f"label_{value}") for value, name in by_value.items()):
            kept.update(by_value.values())
    return {case: {v: name for v, name in by_value.items() if name in kept} for case, by_value in names.items()}


def _normalize_name(written: str, value: int) -> str:
    """Return `written` as a class name. An empty or numeric one becomes a default name."""
    try:
        name = class_name(written)
    except ValueError:
        name = str(value)
    return f"segment_{name}" if name.isdecimal() else name
