"""Keep paths, the data directory's name and case names out of generated tables, captions and reports.

A run's note is free text that may name a case, a file or a subject, so none is ever copied. A recognised note selects
a fixed statement, which takes only counts from it. Of any other note, a table says only that it exists.
"""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from medexp.config.documents import load_yaml
from medexp.runs.redaction import is_library_name, is_public_value, is_sensitive_key, truncate_to_public_key
from medexp.studies.plan import StudyPlan
from medexp.studies.schema import get_override_key

_OVERRIDE = re.compile(r"(?<!\S)([+~]*)([^\W\d][\w.]*)=(.*?)(?=\s+[+~]*[^\W\d][\w.]*=|$)", re.DOTALL)
_TYPED_PATH = re.compile(r"[^\s(]*(\\|/\S*/|/\S*\.[A-Za-z])[^\s)]*|(?<![^\s(])[~.]*/[^\s)]+")
_PLAIN_TOKEN = re.compile(r"[\w+-]*|[-+]?\d*\.\d*(e[-+]?\d+)?")
_INTERPOLATION = re.compile(r"\$\{[\w.]+\}")

_NOTE_STATEMENTS = {
    # The split
    r"This split leaks: (\d+) subjects": "This split leaks: {} subjects are on more than one side.",
    r"This split may leak: (\d+) PatientIDs": "This split may leak: {} PatientIDs are on more than one side.",
    r"This split leaks": "This split leaks.",
    r"[^:]*\bleak": "This split may leak.",
    r"Subjects are unknown": "Subjects are unknown, so one subject may be on more than one side of the split.",
    r"Each nnU-Net case is taken as another person": "Each nnU-Net case is assumed to be a different subject.",
    r"By their names, the (\d+) nnU-Net cases are of (\d+) subjects": (
        "Subjects were inferred from case names: {} cases of {} subjects."
    ),
    r"There are (\d+) folds, not split\.folds=(\d+)": "There are {} folds, not {}: one for each non-test subject.",
    r"(\d+) training or validation images are excluded": (
        "{} training or validation images are excluded, because a copy of each is held out."
    ),
    r"The given split has no test cases": (
        "The data's own split has no test cases. Validation chose the epoch, so its scores are optimistic."
    ),
    r"The export's folders or subsets give a split": "The split is that of the exported annotations.",
    r"Some images are identical.*\(with other labels\)": (
        "Some images are identical but have different labels. They stay on one side, and each counts as a case."
    ),
    r"Some images are identical": "Some images are identical. They stay on one side, and each counts as a case.",
    r"Some images are resized or re-encoded copies": (
        "Some images are resized or re-encoded copies. They stay on one side, and each counts as a case."
    ),
    r"These columns of .* are not used": "Some columns of the manifest are not used.",
    # Landmarks
    r"(\d+) images have no labelled point": "{} images have no labelled point and are left out.",
    r"Of (\d+) images, some lack a point": "Of {} images, some lack a point, which is then not scored.",
    r"(\d+) of (\d+) images have no pixel spacing": "{} of {} images have no pixel spacing.",
    r"These labelled points are not used": "Some labelled points are not used.",
    r"Only YOLO class (\d+)": "Only YOLO class {} is read.",
    r"YOLO points are read as": "YOLO points are identified by their order.",
    r"Roboflow resized these images": "The export resized the images, and the spacing applies to the resized pixels.",
    # Segmentation
    r"The masks have blended edges": "The masks have blended edges, whose pixels count as their majority class.",
    r"These segments count as background": "Some segments count as background.",
    r"Where .* lies inside .*, it counts only as": "Where one segment lies inside another, only the inner one counts.",
    r"The masks are binary": "The masks are binary, and their foreground is taken as one class.",
    r"No mask has": "Some classes occur in no mask.",
    r"These mask values count as background": "Some mask values count as background.",
    r"These masks show no class": "Some masks show no class.",
    r".* is the mask of more than one image": "Some masks belong to more than one image.",
    r"(\d+) of (\d+) images lack a spacing": "{} of {} images lack a spacing, so all distances are in pixel widths.",
    r"The volumes are cut in different planes": "The volumes are sliced in different planes.",
    r"Only one of image and mask says where": "The slice order of some images or masks is assumed.",
    r"Each slice is a case": "Each slice is a case, so scores are means over slices, not over volumes.",
    # Echo
    r"Views without masks are left out: (\d+)": "{} views without masks are left out.",
    r"Images that are not named as in CAMUS": "Images that are not named as in CAMUS are left out.",
    r"Patients of database_split are missing: (\d+)": "{} patients of the data's own split are missing.",
    r"There are only ED and ES frames": "There are only ED and ES frames, so a clip is that pair, and SGS is 0.",
    r"Patients with one view [^:]*: (\d+) of (\d+)": "{} of {} patients have only single-plane volumes and EF.",
    r"Distances are in pixel widths[^:]*: (\d+) of (\d+) views": (
        "{} of {} views lack a spacing, so distances are in pixel widths, and there is only a single-plane EF."
    ),
    r"Masks without an atrium": "Masks without an atrium are not scored on it.",
    r"Apex-down and sideways views": "Some views were rotated so that the apex is at the top.",
    r"Some cavities are under": "Some cavities have an implausible area at ED, so their spacing may be wrong.",
    r"ED and ES images go before": "Some ED and ES images differ from the frames that the Info files name.",
    # Texture
    r"Some classes have under (\d+) ROIs": "Some classes have fewer than {} ROIs.",
    r"dataset\.names has labels that": "dataset.names has labels that the data lacks.",
}
"""By a pattern for the start of a note. The first match counts. Stored runs keep their notes, so entries stay."""
_UNLISTED_STATEMENT = "Further notes on the data are withheld because they may name cases; see the runs' provenance."


@dataclass
class Redactor:
    """Replaces config values with numbered placeholders. Equal values get the same one.

    Values on the allowlist of `medexp.runs.redaction` are kept. Unless `is_strict`, so are plain words, such as
    `gelu`, that name no file in `search_directories`. `has_builtin_model` is as for `is_public_value`.
    """

    has_builtin_model: bool
    search_directories: Sequence[Path] = (Path(),)
    is_strict: bool = False
    undotted_keys: Collection[str] = ()
    """Keys such as `model`, which mark an override in a label. A dotted key always does."""
    placeholders: dict[str, str] = field(default_factory=dict)
    """By the value that each replaces."""

    @classmethod
    def from_plan(cls, plan: StudyPlan, is_strict: bool = False) -> Self:
        recipes = plan.recipes.values()
        has_builtin_model = all(is_library_name(name) for recipe in recipes for name in recipe.computing)
        keys = {get_override_key(override) for recipe in recipes for override in recipe.overrides}
        return cls(has_builtin_model, plan.import_path, is_strict, keys)

    def redact_value(self, key: str, text: str) -> str:
        """Return `text`, the value of the dotted `key` as an override spells it, or its placeholder."""
        key = re.sub(r"^data\.\w+\.", "dataset.", key)
        try:
            value = load_yaml(re.sub(r"^None$", "null", text).encode())
        except ValueError:
            value = text
        if (
            ("#" not in text and is_public_value(key, value, self.has_builtin_model))  # YAML drops a # comment
            or _INTERPOLATION.fullmatch(text)
            or (not self.is_strict and self._is_plain(key, text))
        ):
            return text
        return self._get_placeholder(text)

    def redact_label(self, label: str) -> str:
        """Redact the value of each `KEY=VALUE` in `label`, and, if `is_strict`, any other path in it."""
        label = _OVERRIDE.sub(self._redact_override, label)
        return _TYPED_PATH.sub(lambda match: self._get_placeholder(match[0]), label) if self.is_strict else label

    def redact_plan(self, plan: StudyPlan) -> StudyPlan:
        """Return a copy of `plan` for rendering. It must not be saved, because its overrides no longer compose."""
        plan = plan.model_copy(deep=True)
        for table in plan.tables:
            for cell in table.cells:
                cell.row, cell.column = self.redact_label(cell.row), self.redact_label(cell.column)
            table.baseline = table.baseline and self.redact_label(table.baseline)
            table.columns = list(map(self.redact_label, table.columns))
            table.overrides = list(map(self.redact_label, table.overrides))
        for recipe in plan.recipes.values():
            recipe.label = " / ".join(map(self.redact_label, recipe.label.split(" / ")))
            recipe.overrides = list(map(self.redact_label, recipe.overrides))
            if not recipe.data.phantom:
                recipe.data.name = "own data"  # the fingerprint still identifies it
        return plan

    def _redact_override(self, match: re.Match[str]) -> str:
        prefix, key, text = match.groups()
        if "." not in key and key not in self.undotted_keys:
            return match[0]
        if self.is_strict and (public_key := truncate_to_public_key(key, self.has_builtin_model)) != key:
            return f"{prefix}{public_key}={self._get_placeholder(match[0])}"
        return f"{prefix}{key}={self.redact_value(key, text)}"

    def _is_plain(self, key: str, text: str) -> bool:
        if "." not in key or key.endswith("._target_"):  # the name of a config option, or of a class
            return not is_sensitive_key(key) and bool(re.fullmatch(r"[\w.+-]*", text))
        if is_sensitive_key(key):
            return False
        if key.startswith("dataset.") and not is_public_value("", key.split(".")[1], False):
            return False  # a key of the user's own task, which may list cases
        return all(
            _PLAIN_TOKEN.fullmatch(token)
            and not (token and any(os.path.lexists(directory / token) for directory in self.search_directories))
            for token in re.split(r"""[\s,:\[\]{}()'"]+""", text)
        )

    def _get_placeholder(self, text: str) -> str:
        return self.placeholders.setdefault(text, f"(value {len(self.placeholders) + 1})")


def select_public_notes(notes: Iterable[str]) -> list[str]:
    """Return the statements for the `notes` of runs on one data set. Where folds differ in a count, the largest."""
    counts_by_statement: dict[str, tuple[int, ...]] = {}
    for note in dict.fromkeys(notes):
        statement, counts = _match_statement(note)
        counts_by_statement[statement] = max(counts, counts_by_statement.get(statement, ()))
    return [statement.format(*counts) for statement, counts in counts_by_statement.items()]


def is_unlisted_note(note: str) -> bool:
    return _match_statement(note)[0] == _UNLISTED_STATEMENT


def _match_statement(note: str) -> tuple[str, tuple[int, ...]]:
    for pattern, statement in _NOTE_STATEMENTS.items():
        if match := re.match(pattern, note):
            return statement, tuple(map(int, match.groups()))
    return _UNLISTED_STATEMENT, ()
