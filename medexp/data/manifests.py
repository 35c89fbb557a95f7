"""Manifests, as CSV files or Excel workbooks: their columns, numbers, subjects and splits."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from medexp.data.cases import Role
from medexp.data.columns import (
    Columns,
    SplitColumns,
    SubjectColumns,
    detect_split_columns,
    detect_subject_columns,
    is_identity_column,
    parse_role,
)
from medexp.data.identifiers import Ambiguities, conceal_identity
from medexp.data.images import stem
from medexp.data.tables import MAX_LABEL_FILE_BYTES, Table, check_workbook_matches, key_of, parse_csv, read_workbook
from medexp.errors import UserError, collect, some, suggestion

MANIFEST_SUFFIXES = (".csv", ".xlsx")
"""In order of preference."""
NO_SUBJECT_COLUMN = "none"
"""The value of `dataset.subject_column` which states that no column identifies the subject."""

# Left unread, such a column would leave a wrong spacing in place.
_SPACING_HEADER = re.compile(r"((pixel_?)?spacing|pixel_?size)_?[(\[]?mm[)\]]?")
_SUMMARY_LABEL = re.compile(r"(?:(?:grand )?totals?|sum|summe|gesamt|mean|average|합계|合计|合計):?", re.IGNORECASE)
"""The first cell of a spreadsheet's row of totals."""
_NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_GROUPED_WITH_DECIMALS = re.compile(r"[+-]?\d{1,3}([.,])\d{3}(?!\1)[.,]\d+")
_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d?[.,]\d{3}")


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_LABEL_FILE_BYTES:
        raise UserError(f"{path.name} is over the limit of {MAX_LABEL_FILE_BYTES // 10**6} MB for a label file")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f'{path.name} is not UTF-8 text. Save it as UTF-8 (in Excel, "CSV UTF-8").') from None


def class_name(name: str) -> str:
    """As it can stand in a metric's and a file's name."""
    kept = (letter if unicodedata.category(letter)[0] in "LMN" else " " for letter in key_of(name))  # M: vowel signs
    if not (word := "_".join("".join(kept).split())[:80]):
        raise ValueError("a class needs a name with a letter or digit")
    return word


def in_natural_order(names: Iterable[str]) -> list[str]:
    """With `point_2` before `point_10`."""
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(9), name))


@dataclass(frozen=True)
class Extras:
    """The optional columns that every manifest may have."""

    subject: str | None = None
    split: Role | None = None
    spacing_mm: tuple[float, float] | None = None
    frame: int | None = None
    ambiguities: Ambiguities | None = field(default=None, compare=False)

    def filled_from(self, other: "Extras") -> "Extras":
        """Return these values, with those of `other` for the missing ones. A subject replaces a case id."""
        values = {name: value for name, value in vars(self).items() if value is not None}
        if other.subject and self.ambiguities and self.ambiguities.is_case_id:
            values |= {"subject": other.subject, "ambiguities": replace(self.ambiguities, is_case_id=False)}
        return replace(other, **values)


@dataclass(frozen=True)
class Row:
    where: str
    """File and row, numbered as a spreadsheet does."""
    cells: dict[str, str]
    decimal_marks: frozenset[str]
    """The marks that numbers in this file use beyond doubt."""
    numbers: dict[str, float] = field(default_factory=dict)
    """The values of a workbook's numeric cells."""
    is_identity: bool = False
    """The subject cell is a record number or a name, which must not be stored."""
    ambiguities: Ambiguities = field(default_factory=Ambiguities)
    defaults: Extras = Extras()
    """The values of `subjects.csv`, for optional cells that are missing or empty."""

    def text(self, column: str) -> str:
        return self.cells.get(column, "")

    def required(self, column: str) -> str:
        if not self.text(column):
            raise UserError(f"the {column} cell is empty; fill it in, or delete the row if it holds units or remarks")
        return self.text(column)

    def number(self, column: str) -> float | None:
        return self.numbers[column] if column in self.numbers else self._parse(self.text(column), column)

    def extras(self) -> Extras:
        split = parse_role(self.text("split"))
        if self.text("split") and split is None:
            raise UserError(f"split is {self.text('split')!r}; it must be train, val or test")
        frame = self.number("frame")
        if frame is not None and not frame.is_integer():
            raise UserError(f"frame is {frame:g}; it must be a whole number")
        subject = unicodedata.normalize("NFC", self.text("subject"))
        subject = conceal_identity(subject) if self.is_identity else subject
        frame_index = None if frame is None else int(frame)
        ambiguities = None if self.ambiguities == Ambiguities() else self.ambiguities
        return Extras(subject or None, split, self._spacing_mm(), frame_index, ambiguities).filled_from(self.defaults)

    def _spacing_mm(self) -> tuple[float, float] | None:
        text = self.text("spacing_mm")
        if text.casefold() in _NO_VALUE:
            return None
        parts = re.split(r"\s*[xX×]\s*|\s+", text.removesuffix("mm").strip())
        values = [self.numbers.get("spacing_mm") or self._parse(part, "spacing_mm") or 0 for part in parts]
        if len(values) > 2 or min(values) <= 0:
            raise UserError(f"spacing_mm is {text!r}; give one positive number, or x and y as in 0.2x0.3")
        return values[0], values[-1]

    def _parse(self, text: str, column: str) -> float | None:
        if text.casefold() in _NO_VALUE:
            return None
        text = unicodedata.normalize("NFKC", text)
        plain = re.sub(r"(?<=\d)[\s'’](?=\d{3}\b)", "", text.replace("−", "-"))  # noqa: RUF001
        if grouped := _GROUPED_WITH_DECIMALS.fullmatch(plain):
            plain = plain.replace(grouped[1], "")
        elif _COULD_BE_THOUSANDS.fullmatch(plain) and self.decimal_marks != {plain[-4]}:
            raise UserError(f"{column} is {text}, where {plain[-4]!r} may mark thousands or decimals; reformat it")
        plain = plain.replace(",", ".")
        if not _PLAIN_NUMBER.fullmatch(plain) or not math.isfinite(float(plain)):
            raise UserError(f"{column} is {text!r}, which is not a number")
        return float(plain)


@dataclass(frozen=True)
class Manifest:
    name: str
    columns: list[str]
    rows: list[Row]
    problems: list[str]

    def unused(self, *known: str) -> list[str]:
        """A note on the other columns."""
        others = sorted(set(self.columns) - set(known))
        return [f"These columns of {self.name} are not used: {some(others)}."] if others else []


def is_manifest(path: Path, name: str) -> bool:
    """Return whether `path` is `name.csv` or `name.xlsx`, in any letter case."""
    return path.name.casefold() in (name + suffix for suffix in MANIFEST_SUFFIXES)


def find_manifest(root: Path, name: str) -> Path | None:
    """Return `name.csv` or else `name.xlsx` in the directory `root`. `read_manifest` checks that both agree."""
    paths = [path for path in root.iterdir() if is_manifest(path, name)]
    return min(paths, key=lambda path: MANIFEST_SUFFIXES.index(path.suffix.casefold()), default=None)


def manifest_in(root: Path, name: str) -> Path:
    """Return the manifest `name`, such as `rois.csv`, or its workbook. Raise `UserError` if `root` has neither."""
    if path := find_manifest(root, name.removesuffix(".csv")):
        return path
    raise UserError(f"{root} has no {name}.{how_to_start(root)}")


def how_to_start(root: Path) -> str:
    """What to tell someone whose folder lacks its labels."""
    for path in sorted(root.iterdir()):
        is_table = path.name.casefold().endswith((".xlsx", ".xlsm", ".xls", ".ods", ".csv.csv", ".csv.txt"))
        if is_table and not path.name.startswith(("~$", ".")):
            return f' If the labels are in {path.name}, save them under that name, as "CSV UTF-8" or .xlsx.'
    return " `medexp data phantom` writes an example to copy."


def read_manifest(
    path: Path, required: Sequence[str], subject_column: str | None = None, has_other_manifest: bool = False
) -> Manifest:
    """Read the rows of `path` below the first that has all `required` columns.

    The subject and split columns are renamed `subject` and `split`. `subject_column` names the former, and `None`
    detects it. It must exist unless `has_other_manifest`, in which case the caller checks that one manifest has it.
    """
    table = _read_table(path, required)
    header = table.header
    if "spacing_mm" not in header:
        header = ["spacing_mm" if _SPACING_HEADER.fullmatch(name) else name for name in header]
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise UserError(f"{path.name} has more than one column named {some(repeated)}")

    lines, problems = {}, []
    for number, line in table.rows.items():
        # A missing or extra separator shifts every later value into the wrong column.
        if len(line) < len(header) or any(line[len(header) :]):
            problems.append(f"{path.name} row {number}: {len(line)} cells under a header of {len(header)}")
        elif not (_SUMMARY_LABEL.fullmatch(line[0]) and _lacks_file(line, header.index(required[0]), path.parent)):
            lines[number] = line
    columns = {name: [line[index] for line in lines.values()] for index, name in enumerate(header) if name}
    optional = {name: cells for name, cells in columns.items() if name not in required}
    split = _select_split_columns(optional)
    if subject_column is None:
        subject = detect_subject_columns({name: cells for name, cells in optional.items() if name not in split.names})
    else:
        subject = _select_subject_column(subject_column, columns, path.name, has_other_manifest)

    rows, marks = [], _find_decimal_marks(table)
    is_identity = subject.selected is not None and is_identity_column(subject.selected)
    split_problem = split.problem and f"{path.name}: {split.problem}"
    for index, (number, line) in enumerate(lines.items()):
        cells = dict(zip(header, line, strict=False))
        candidates = {name: cells[name] for name in subject.candidates}
        cells["subject"] = cells[subject.selected] if subject.selected else ""
        cells["split"] = (split.cells[index] or "") if split.names else ""
        numbers = {name: table.numbers[number, at] for at, name in enumerate(header) if (number, at) in table.numbers}
        ambiguities = Ambiguities(candidates, is_case_id=subject.is_case_id, split_problem=split_problem)
        rows.append(Row(f"{path.name} row {number}", cells, marks, numbers, is_identity, ambiguities))
    renamed = {*split.names, subject.selected, "subject", "split"} - {*required}
    names = [name for name in columns if name not in renamed]
    return Manifest(
        path.name, names + ["subject"] * bool(subject.selected) + ["split"] * bool(split.names), rows, problems
    )


def read_side_table(
    path: Path, problems: list[str], subject_column: str | None = None, has_other_manifest: bool = False
) -> Manifest:
    """`subjects.csv`, which gives the optional columns to labels that have none."""
    manifest = read_manifest(path, ["image"], subject_column, has_other_manifest)
    problems += manifest.problems
    if subject_column is None and not set(vars(Extras())) & set(manifest.columns):
        raise UserError(
            f"{path} has no subject column; it has {some(manifest.columns)}. Name it with dataset.subject_column."
        )
    return manifest


def read_subjects(path: Path, problems: list[str], subject_column: str | None = None) -> dict[str, Extras]:
    """`subjects.csv`, by a case's name or its image's stem."""
    manifest, table = read_side_table(path, problems, subject_column), dict[str, Extras]()
    for row in manifest.rows:
        with collect(problems, row.where):
            if "subject" in manifest.columns:
                row.required("subject")
            if table.setdefault(stem(row.text("image")).rpartition("/")[2], row.extras()) != row.extras():
                raise UserError(f"{row.text('image')} is listed twice, with different values")
    return table


def reject_subject_column(subject_column: str | None, root: Path) -> None:
    """Raise `UserError` if `subject_column` names a column. For a `root` in which no manifest has it."""
    if subject_column is not None and key_of(subject_column) != NO_SUBJECT_COLUMN:
        raise UserError(
            f"dataset.subject_column={subject_column}, but no manifest in {root} has that column. "
            f"Add a subjects.csv with the columns image and {subject_column}."
        )


def _read_table(path: Path, required: Sequence[str]) -> Table:
    if path.suffix.casefold() == ".xlsx":
        return read_workbook(path, required)
    table = parse_csv(read_text(path), path, required)
    for sibling in path.parent.iterdir():
        if sibling.name.casefold() == f"{path.stem.casefold()}.xlsx":
            check_workbook_matches(sibling, path, table, required)
    return table


def _lacks_file(line: Sequence[str], file_index: int, directory: Path) -> bool:
    """Return whether the cell `file_index` of `line` is empty, or is the first cell and no path in `directory`."""
    return not line[file_index] or (file_index == 0 and not (directory / line[0]).exists())


def _find_decimal_marks(table: Table) -> frozenset[str]:
    marks = frozenset(
        match[1]
        for line in table.rows.values()
        for cell in line
        if (match := re.fullmatch(r"[+-]?\d+([.,])\d+", cell)) and not _COULD_BE_THOUSANDS.fullmatch(cell)
    )
    # A semicolon comes from a country where 1.234 may be a whole number.
    return marks or frozenset("" if table.separator == ";" else ".")


def _select_split_columns(columns: Columns) -> SplitColumns:
    """Take the column `split`, else one that has only roles, else `set` or a synonym, whose rows then fail."""
    if any(columns.get("split", ())):
        return SplitColumns(("split",), columns["split"])
    synonyms = [name for name in ("set", "subset", "partition") if any(columns.get(name, ()))]
    valid = [name for name in synonyms if all(map(parse_role, set(columns[name]) - {""}))]
    if len(valid) != 1 and ((detected := detect_split_columns(columns)).names or valid or not synonyms):
        return detected
    name = (valid or synonyms)[0]
    if not any(map(parse_role, set(columns[name]))):
        return SplitColumns(problem=f"column {name} may give a split, but has {some(sorted(set(columns[name])), 3)}")
    return SplitColumns((name,), columns[name])


def _select_subject_column(subject_column: str, columns: Columns, file: str, is_optional: bool) -> SubjectColumns:
    if (name := key_of(subject_column)) in columns:
        return SubjectColumns(name)
    if name != NO_SUBJECT_COLUMN and not is_optional:
        raise UserError(
            f"dataset.subject_column={subject_column}, but {file} has only the columns {some(columns, 12)}."
            + suggestion(name, columns)
        )
    return SubjectColumns(None)
