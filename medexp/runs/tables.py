"""The CSV files that medexp writes. Users' text stays text in a spreadsheet, and reads back unchanged."""

import io
from pathlib import Path
from typing import TYPE_CHECKING

from medexp.errors import reading_back
from medexp.files import replacing

if TYPE_CHECKING:
    import pandas as pd

# A spreadsheet would run a cell that starts with one of these. The apostrophe is here because it is the guard.
_GUARDED = ("=", "+", "-", "@", "\t", "\r", "'")
_TEXT_COLUMNS = ("case", "image", "subject", "patient", "digest", "true_class", "predicted_class")


def write_table(path: Path, rows: "pd.DataFrame") -> None:
    import pandas as pd

    texts = {name: rows[name].map(_guard) for name in rows if not pd.api.types.is_numeric_dtype(rows[name])}
    with replacing(path) as draft:
        rows.assign(**texts).rename(columns=_guard).to_csv(draft, index=False, lineterminator="\n")


def read_table(path: Path) -> "pd.DataFrame":
    """Only empty cells are missing, and names stay as written, such as the subjects `007` and `NA`."""
    import pandas as pd

    types, content = dict.fromkeys(_TEXT_COLUMNS, str), path.read_bytes()
    with reading_back(path):
        rows = pd.read_csv(io.BytesIO(content), dtype=types, keep_default_na=False, na_values=[""])
    if b"'" not in content:
        return rows
    texts = {name: rows[name].map(_unguard) for name in rows if not pd.api.types.is_numeric_dtype(rows[name])}
    return rows.assign(**texts).rename(columns=_unguard)


def _guard(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_GUARDED) else cell


def _unguard(cell: object) -> object:
    return cell.removeprefix("'") if isinstance(cell, str) else cell
