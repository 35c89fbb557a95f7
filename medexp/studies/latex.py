"""Render a table as LaTeX. Users' text is never parsed as markup."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import accumulate

from medexp.studies.table_formatting import FormattedTable, TablePanel

_MATH_SYMBOLS = {
    "<": "<", ">": ">", "|": "|", "−": "-", "²": "^2", "³": "^3", "°": r"^\circ", "±": r"\pm", "×": r"\times",
    "≤": r"\leq", "≥": r"\geq", "≈": r"\approx", "≠": r"\neq", "∞": r"\infty", "∆": r"\Delta", "µ": r"\mu",
    "→": r"\to", "↑": r"\uparrow", "↓": r"\downarrow", "λ": r"\lambda", "Λ": r"\Lambda",
    **dict.fromkeys("✓✔", r"\surd"),
    **dict.fromkeys("✗✘", r"\times"),
    **{letter: "\\" + unicodedata.name(letter).split()[-1].lower() for letter in "αβγδεζηθικμνξπρστυφχψω"},
    **{letter: "\\" + unicodedata.name(letter).split()[-1].title() for letter in "ΓΔΘΞΠΣΦΨΩ"},
}  # fmt: skip
_ESCAPES = (
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", '"': "''"}
    | {character: f"${symbol}$" for character, symbol in _MATH_SYMBOLS.items()}
)


def render_latex(table: FormattedTable) -> str:
    """Return `table` as a float that requires only the booktabs package."""
    title = re.sub(r"^Table \d+[:.] +([a-z]?)", lambda match: match[1].upper(), table.title)  # LaTeX adds the number
    caption = f"{title.rstrip('.')}. {table.caption}"
    lines = [
        r"% Needs \usepackage{booktabs}.",
        r"\begin{table}",
        r"\centering",
        f"\\caption{{{_escape_latex(caption)}}}",
        f"\\label{{tab:{re.sub(r'[^A-Za-z0-9]', '-', table.name)}}}",
        r"\footnotesize",
        r"\setlength{\tabcolsep}{4pt}",
        r"\makebox[\linewidth]{%",  # centers a table that is wider than the text
        f"\\begin{{tabular}}{{l{'r' * len(table.headings)}}}",
        r"\toprule",
        *_render_header(table),
        *(line for panel in table.panels for line in _render_panel(panel, 1 + len(table.headings))),
        r"\bottomrule",
        r"\end{tabular}}",
        *(f"\\par\\smallskip {_escape_latex(note)}" for note in table.notes),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def find_unsupported_characters(text: str) -> str:
    """Return the characters of `text` that pdfLaTeX cannot typeset without another package."""
    return "".join(sorted(set(re.findall(r"[^\x00-\u017f\u2010-\u2026]", text))))


def _render_header(table: FormattedTable) -> Iterator[str]:
    if table.groups:
        labels = [f" & \\multicolumn{{{span}}}{{c}}{{{_escape_latex(label)}}}" for label, span in table.groups]
        yield "".join(labels) + r" \\"
        spans = [span for _, span in table.groups]
        yield "".join(
            f"\\cmidrule(lr){{{end - span + 2}-{end + 1}}}" for span, end in zip(spans, accumulate(spans), strict=True)
        )
    yield " & ".join(["", *map(_escape_latex, table.headings)]) + r" \\"


def _render_panel(panel: TablePanel, column_count: int) -> Iterator[str]:
    yield r"\midrule"
    if panel.title:
        yield f"\\multicolumn{{{column_count}}}{{l}}{{\\emph{{{_escape_latex(panel.title)}}}}} \\\\"
    for label, fields in panel.rows:
        texts = [re.sub(r"(?<!\w)-(?=\d)", "$-$", _escape_latex(field.text)) for field in fields]
        # The preceding rule or \\ would parse a leading (, [ or * as its argument.
        yield " & ".join([re.sub(r"^[(\[*]", r"{\g<0>}", _escape_latex(label)), *texts]) + r" \\"


def _escape_latex(text: str) -> str:
    text = re.sub(r'"(?=\w)', "``", " ".join(text.split()))
    return "".join(_ESCAPES.get(character, character) for character in text)
