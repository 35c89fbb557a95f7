"""CSV files and Excel workbooks as a header and rows of text, with any usual separator and any title above."""

import csv
import io
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from medexp.data.workbooks import read_sheets
from medexp.errors import UserError, some

MAX_LABEL_FILE_BYTES, MAX_ROWS = 500_000_000, 2_000_000
_MAX_TITLE_ROWS = 50


class MissingHeaderError(UserError):
    """No row of a file has the required columns."""


@dataclass(frozen=True)
class Table:
    header: list[str]
    """Normalized by `key_of`, up to the last column that has a name."""
    rows: dict[int, list[str]]
    """The rows below the header that are not empty, by their numbers in a spreadsheet."""
    separator: str | None
    """`None` for a workbook."""
    numbers: dict[tuple[int, int], float] = field(default_factory=dict)
    """A workbook's numeric cells, by row number and column index."""


def key_of(name: str) -> str:
    """A column's or point's name with letter case, spaces and hyphens evened out."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip()).casefold()


def check_workbook_matches(workbook_path: Path, csv_path: Path, exported: Table, required: Sequence[str]) -> None:
    """Raise `UserError` unless the table `exported`, from `csv_path`, could be an export of `workbook_path`."""
    try:
        original = read_workbook(workbook_path, required)
    except MissingHeaderError:
        return  # it is no manifest
    if (difference := _find_difference(original, exported)) is not None:
        raise UserError(
            f"{csv_path.name} and {workbook_path.name} differ in {difference}. Remove or rename the outdated file."
        )


def parse_csv(text: str, path: Path, required: Sequence[str]) -> Table:
    """Parse `text`, the content of `path`, from the first row that has all `required` columns."""
    if max(text.count("\n"), text.count("\r")) > MAX_ROWS:
        raise UserError(f"{path.name} is over the limit of {MAX_ROWS:,} rows")
    start = "".join(text.splitlines(keepends=True)[:_MAX_TITLE_ROWS])
    try:
        for separator in ",;\t|":
            if (header_index := _find_header(_parse_records(start, separator), required)) is not None:
                return Table(*_split_at_header(_parse_records(text, separator), header_index), separator)
    except csv.Error as error:
        raise UserError(f"{path.name} is not readable as CSV: {error}") from None
    raise _build_header_error(path, required)


def _parse_records(text: str, separator: str) -> list[list[str]]:
    records = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    return [[cell.strip() for cell in record] for record in records]


def read_workbook(path: Path, required: Sequence[str]) -> Table:
    """Read the one visible sheet of the `.xlsx` file `path` that has the `required` columns."""
    tables = {}
    for sheet in read_sheets(path, MAX_LABEL_FILE_BYTES, MAX_ROWS):
        if (header_index := _find_header(sheet.rows[:_MAX_TITLE_ROWS], required)) is None:
            continue
        if sheet.uncalculated:
            raise UserError(
                f"{path.name} does not store the results of its formulas, in {some(sheet.uncalculated, 3)}. "
                "Open it in Excel or LibreOffice, and save it."
            )
        header, rows = _split_at_header(sheet.rows, header_index)
        # A workbook has no separators that could shift a row, so a cell beside the table is only a remark.
        rows = {number: (row + [""] * len(header))[: len(header)] for number, row in rows.items()}
        numbers = {(row_index + 1, column): value for (row_index, column), value in sheet.numbers.items()}
        tables[sheet.title] = Table(header, {number: row for number, row in rows.items() if any(row)}, None, numbers)
    if not tables:
        raise _build_header_error(path, required)
    filled = {title: table for title, table in tables.items() if table.rows} or dict([tables.popitem()])
    if len(filled) > 1:
        raise UserError(
            f"{path.name} has {' and '.join(required)} among the columns of several sheets: {some(filled)}. "
            "Put all rows in one sheet, and hide or delete the others."
        )
    return filled.popitem()[1]


def _find_header(rows: Sequence[list[str]], required: Sequence[str]) -> int | None:
    is_header = (len(row) > 1 and set(required) <= set(map(key_of, row)) for row in rows)
    return next((index for index, found in enumerate(is_header) if found), None)


def _split_at_header(rows: list[list[str]], header_index: int) -> tuple[list[str], dict[int, list[str]]]:
    header = [key_of(cell) for cell in rows[header_index]]
    while not header[-1]:
        header.pop()
    below = enumerate(rows[header_index + 1 :], start=header_index + 2)
    return header, {number: row for number, row in below if any(row) and row != rows[header_index]}


def _build_header_error(path: Path, required: Sequence[str]) -> MissingHeaderError:
    return MissingHeaderError(f"{path.name} has no header row with {' and '.join(required)} among its columns")


def _find_difference(original: Table, exported: Table) -> str | None:
    """Describe the first difference that is not due to the formats in which a CSV export writes cells."""
    if original.header != exported.header:
        return "their columns"
    if len(original.rows) != len(exported.rows):
        return "their numbers of rows"
    for (number, row), exported_row in zip(original.rows.items(), exported.rows.values(), strict=True):
        for index, (cell, text) in enumerate(zip(row, exported_row, strict=False)):
            if cell != text and not _is_formatted_value(cell, original.numbers.get((number, index)), text):
                return f"column {original.header[index]} of row {number}"
    return None


def _is_formatted_value(cell: str, number: float | None, text: str) -> bool:
    """Return whether `text` may be the workbook's `cell`, whose value is `number`, rounded or in a local format."""
    if number is None:
        return bool(text and re.fullmatch(r"TRUE|FALSE|\d{4}-\d\d-\d\d.*|\d\d:\d\d:\d\d.*", cell))
    if plain := re.fullmatch(r"-?\d+(?:[.,](\d+))?", text):
        is_grouped = number.is_integer() and re.sub("[.,]", "", text) == cell
        return is_grouped or abs(float(text.replace(",", ".")) - number) <= 0.5001 * 10 ** -len(plain[1] or "")
    return bool(re.search(r"\d", text))
