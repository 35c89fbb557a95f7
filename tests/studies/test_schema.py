"""Parsing and validating study files, and selecting cells."""

import pytest

from medexp.errors import UserError
from medexp.studies.grid import iterate_grid_cells, select_cells
from medexp.studies.loading import find_study_files, load_study

HEADER = "experiment: toy\nmetrics: test/error\n"


def write_and_load_study(tmp_path, table, header=HEADER, encoding="utf-8"):
    (tmp_path / "s.yaml").write_text(f"{header}tables:\n  t:\n    " + table.replace("\n", "\n    "), encoding)
    return load_study(tmp_path / "s.yaml")


@pytest.mark.parametrize(
    "row",
    [
        "a=1e-3 b.c=[x,y]",
        "a=1e-3, b.c=[x,y]",
        "[a=1e-3, 'b.c=[x,y]']",
        "{a: 1e-3, b.c: [x, y]}",
        "{a: 1e-3, b: {c: [x, y]}}",
        "{overrides: a=1e-3, b.c: [x, y]}",
    ],
)
def test_override_syntaxes_are_equivalent(tmp_path, row):
    assert write_and_load_study(tmp_path, f"rows:\n  A: {row}").tables["t"].rows["A"].overrides == [
        "a=1e-3",
        "b.c=[x,y]",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_load_study_keeps_scalars_as_strings(tmp_path, encoding):
    text = "rows: {No: , 1.10: 'x=my scans', 007: \"y='a b=c'\"}\npublished: {test/error: {No: 0.90, 007: 1 ± 2}}"
    table = write_and_load_study(tmp_path, text, encoding=encoding).tables["t"]
    assert {label: row.overrides for label, row in table.rows.items()} == {
        "No": [],
        "1.10": ["x=my scans"],
        "007": ["y='a b=c'"],
    }
    assert [table.get_published_value("test/error", row, "") for row in table.rows] == ["0.90", None, "1 ± 2"]


def test_row_sweeps_are_expanded(tmp_path):
    rows = write_and_load_study(tmp_path, "rows:\n  - a=1,2 b=range(2)\n  - c=3").tables["t"].rows
    assert list(rows) == ["a=1 b=0", "a=1 b=1", "a=2 b=0", "a=2 b=1", "c=3"]


def test_row_can_omit_or_override_single_cells(tmp_path):
    text = "overrides: a=0\ncolumns: {L: c=1, R: c=2}\nrows:\n  A: a=1\n  B: {cells: {L: null, R: c=3}}"
    overrides = {
        (cell.row, cell.column): cell.overrides for cell in iterate_grid_cells(write_and_load_study(tmp_path, text))
    }
    assert overrides == {("A", "L"): ["a=1", "c=1"], ("A", "R"): ["a=1", "c=2"], ("B", "R"): ["a=0", "c=3"]}


@pytest.mark.parametrize(
    ("table", "expected_fragments"),
    [
        ("rows:\n  A: a=1\n  A: a=2", ["duplicate key A", "line 7"]),
        ("rows: {A: resnet18}", ["resnet18 is not KEY=VALUE"]),
        ("rows: {A: seed=1}", ["`seeds`"]),
        ("rows: {A: output_dir=x}", ["command line"]),
        ("rows: {Alpha: a=1}\nbaseline: Alpah", ["Did you mean Alpha"]),
        ("rows: {A: a=1}\ncolums: {}", ["colums: unknown key"]),
        ("rows: {A: a=1}\nmetrics: [error]", ["val/", "test/"]),
        ("rows: {A: a=1}\npublished: {test/error: {B: 1}}", ["no row B"]),
        ("rows: {A: a=1}\ncolumns: [c=1, c=2]\npublished: {test/error: {A: 1}}", ["each of the 2 columns"]),
        ("rows: {A: {data: ct}}", ["no data set ct"]),
        ("rows: {A: a=1}\ncolumns: {B: a=2}", ["both set a"]),
        ("rows: {A: a=1 a=2}", ["a is set twice"]),
        ("rows: {A: {folds: 2}}", ["`folds`"]),
        ("rows: [A: a=1]", ["without a dash"]),
        ("rows: {A: a=1}\nmetrics: [test/x, {key: test/x, interval: folds}]", ["a metric twice"]),
        ("rows: {A: {metrics: {E: test/x}}, B: {metrics: {E: val/x}}}", ["below E", "same cases"]),
        ("rows: [", ["not valid YAML"]),
    ],
)
def test_invalid_table_error_names_the_cause(tmp_path, table, expected_fragments):
    with pytest.raises(UserError) as error:
        list(iterate_grid_cells(write_and_load_study(tmp_path, table)))
    assert all(fragment in str(error.value) for fragment in expected_fragments), error.value


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [("seeds: 42", r"write \[42\]"), ("folds: 1", r"write \[0\]"), ("budget: smoke", "overrides: budget")],
)
def test_load_study_rejects_invalid_field(tmp_path, line, expected_message):
    with pytest.raises(UserError, match=expected_message):
        write_and_load_study(tmp_path, "rows: {A: a=1}", f"{HEADER}{line}\n")


def test_find_study_files_lists_all_and_suggests_names(tmp_path):
    assert [path.stem for path in find_study_files("all", None)] == ["ddh", "echo", "hip_stress", "lung", "teeth"]
    with pytest.raises(UserError, match="Did you mean ddh"):
        find_study_files("dddh", None)


def test_select_cells_unites_within_an_axis_and_intersects_axes():
    addresses = [(table, row, column) for table in ("t1", "t2") for row in ("A", "B, C") for column in "xy"]
    assert select_cells(addresses, []) == set(addresses)
    assert select_cells(addresses, ["T1,t2", "b, c", "X"]) == {("t1", "B, C", "x"), ("t2", "B, C", "x")}
    assert select_cells([("t", "A", "B"), ("t", "A", "C"), ("u", "B", "")], ["t", "B"]) == {("t", "A", "B")}
    with pytest.raises(UserError, match="no table, row or column"):
        select_cells(addresses, ["z"])
