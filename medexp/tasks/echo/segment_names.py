"""CAMUS's label values for a mask of named segments, which 3D Slicer and DICOM SEG number per file."""

import re

import numpy as np

from medexp.errors import UserError, some
from medexp.masks.segments import Mask
from medexp.tasks.echo.structures import ATRIUM, CAVITY, MYOCARDIUM

_BACKGROUND = 0
_NAME_PATTERNS = {
    _BACKGROUND: r"\b(background|right|r[va](endo|epi|myo)?|aorta|aortic)\b",
    ATRIUM: r"\b(la(endo)?|atrium|atrial)\b",
    MYOCARDIUM: r"\b(lv)?(myo|epi)(card\w*)?\b|\b(lvm|wall)\b",
    CAVITY: r"\b(lv)?endo(card\w*)?\b|\b(lvc?|ventricle|ventricular|cavity|blood ?pool)\b",
}
"""The first match counts, so that `LA cavity` is the atrium and `LV wall` the myocardium."""


def convert_to_labels(mask: Mask) -> np.ndarray:
    """Return `mask.values` with each segment numbered by its name. A segment of an unknown name keeps its value.

    Where the cavity and the myocardium overlap, the latter was drawn as all that the epicardium encloses.
    """
    if not mask.names:
        return mask.values
    present_values = set(np.unique(mask.values).tolist())
    present_values.update(*(mask.overlaps[value] for value in present_values & mask.overlaps.keys()))
    names = {value: name for value, name in mask.names.items() if value in present_values}
    named_labels = {value: label for value, name in names.items() if (label := _match_label(name)) is not None}
    labels = {value: named_labels.get(value, value) for value in names}
    for value in names.keys() - named_labels.keys():
        if value > ATRIUM or value in named_labels.values():
            raise UserError(
                f"its segment {names[value]!r} is not a known structure. Name the segments cavity, myocardium and "
                "atrium, and any other one background"
            )
    for value in present_values & mask.overlaps.keys():
        members = {labels[member] for member in mask.overlaps[value]} - {_BACKGROUND}
        if len(members) > 1 and ATRIUM in members:
            overlapping_names = some(names[member] for member in mask.overlaps[value])
            raise UserError(f"the segments {overlapping_names} of its mask overlap; save it as one label map")
        labels[value] = min(members, default=_BACKGROUND)
    lookup = np.arange(max(present_values) + 1)
    lookup[list(labels)] = list(labels.values())
    return lookup[mask.values]


def _match_label(name: str) -> int | None:
    words = " ".join(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).casefold()
    return next((label for label, pattern in _NAME_PATTERNS.items() if re.search(pattern, words)), None)
