"""Excel workbooks as rows of text, as a CSV export of each sheet would have them."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, time
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from medexp.errors import UserError

if TYPE_CHECKING:
    from openpyxl import Workbook

_MAX_CELLS = 50_000_000


class Sheet(NamedTuple):
    title: str
    rows: list[list[str]]
    """From row 1, each without its trailing empty cells."""
    numbers: dict[tuple[int, int], float]
    """The value of each numeric cell, by row and column index. It has no decimal mark to misread."""
    uncalculated: list[str]
    """The coordinates, such as `C2`, of formulas whose results the file does not store."""


def read_sheets(path: Path, max_bytes: int, max_rows: int) -> list[Sheet]:
    """Read the visible sheets of the `.xlsx` file `path`, with each formula's stored result.

    `max_bytes` limits the uncompressed size of the file, and `max_rows` the length of each sheet.
    """
    from openpyxl import load_workbook

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > max_bytes:
                raise UserError(f"{path.name} is over the limit of {max_bytes // 10**6} MB for a label file, unzipped")
            # Libraries that cannot calculate store 0 as each result, and set this flag.
            is_stale = bool(re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml")))
        with (
            warnings.catch_warnings(action="ignore"),
            path.open("rb") as file,
            closing(load_workbook(file, read_only=True, data_only=True)) as results,
            closing(load_workbook(file, read_only=True)) as formulas,
        ):
            titles = [sheet.title for sheet in results.worksheets if sheet.sheet_state == "visible"]
            return [_read_sheet(results, formulas, title, is_stale, max_rows) for title in titles]
    except (UserError, PermissionError, MemoryError):
        raise
    except Exception as error:  # openpyxl passes on the errors of its ZIP and XML parsers, and of its descriptors
        raise UserError(
            f"{path.name} is not readable as an Excel workbook ({error!s:.100}). "
            'Save it as .xlsx without a password, or as "CSV UTF-8".'
        ) from None


def _read_sheet(results: "Workbook", formulas: "Workbook", title: str, is_stale: bool, max_rows: int) -> Sheet:
    sheet, suspects = Sheet(title, [], {}, []), set[tuple[int, int]]()
    for row_index, row in enumerate(_iterate_rows(results, title, max_rows)):
        texts = [_format_cell(cell) for cell in row]
        while texts and not texts[-1]:
            texts.pop()
        sheet.rows.append(texts)
        for column_index, cell in enumerate(row):
            if type(cell.value) in (int, float):
                sheet.numbers[row_index, column_index] = float(cell.value)
            # A formula that gives empty text has the type `str`. A cell that the file omits has no coordinate.
            is_blank = cell.value is None and cell.data_type == "n" and hasattr(cell, "coordinate")
            if is_blank or (is_stale and cell.value == 0):
                suspects.add((row_index, column_index))
    for row_index, row in enumerate(_iterate_rows(formulas, title, max_rows) if suspects else ()):
        for column_index, cell in enumerate(row):
            if cell.data_type == "f" and (row_index, column_index) in suspects:
                sheet.uncalculated.append(cell.coordinate)
    return sheet


def _iterate_rows(workbook: "Workbook", title: str, max_rows: int) -> Iterator[tuple[Any, ...]]:
    worksheet, cell_count = workbook[title], 0
    worksheet.reset_dimensions()  # some programs state a size of one cell
    for row_number, row in enumerate(worksheet.iter_rows(), 1):
        cell_count += len(row)
        if row_number > max_rows or cell_count > _MAX_CELLS:
            raise UserError(f"Sheet {title} is over the limit of {max_rows:,} rows or {_MAX_CELLS:,} cells")
        yield row


def _format_cell(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime):
        return value.date().isoformat() if value.time() == time() else value.isoformat(" ")
    if isinstance(value, int | float):
        if not float(value).is_integer():
            return f"{value:.15g}"
        # Identifiers are often numbers with a format such as `000` or `"P"000`.
        padding = re.fullmatch(r'((?:"[^"]*"|\\.)*)(0+)', cell.number_format or "")
        return re.sub(r'["\\]', "", padding[1]) + f"{int(value):0{len(padding[2])}}" if padding else str(int(value))
    return str(value).strip()
