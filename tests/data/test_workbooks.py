"""Manifests as Excel workbooks."""

import zipfile
from datetime import datetime

import pytest
from openpyxl import Workbook
from samples import png

from medexp.data import tables
from medexp.data.manifests import Extras, find_manifest, manifest_in, read_manifest
from medexp.errors import UserError
from medexp.tasks.landmarks.config import LandmarksDataset
from medexp.tasks.landmarks.reading import read_landmarks

ROWS = [["image", "subject", "x"], ["a.png", "p1", 1.234]]


def write_workbook(path, *sheets, edit=None):
    workbook = Workbook()
    for index, rows in enumerate(sheets):
        sheet = workbook.create_sheet(f"sheet {index}") if index else workbook.active
        for row in rows:
            sheet.append(row)
    if edit:
        edit(workbook)
    workbook.save(path)
    return path


def replace_xml(path, *replacements):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in members.items():
            for old, new in replacements:
                text = text.replace(old, new)
            archive.writestr(name, text)


def test_workbook_gives_the_same_data_set_as_csv(tmp_path):
    for directory in ("csv", "xlsx"):
        png(tmp_path / directory / "a.png", 0)
        png(tmp_path / directory / "b.png", 1)
    (tmp_path / "csv/landmarks.csv").write_text("image,tip_x,tip_y,end_x,end_y\na.png,1.234,20,,\nb.png,5,6.5,7,8\n")
    (tmp_path / "csv/subjects.csv").write_text("image,Patient #,train_test\na.png,007,train\nb.png,123456789012,test\n")
    rows = [["Hip study"], [], ["Image", "tip x", "tip y", "end x", "end y"], ["a.png", 1.234, 20], []]
    write_workbook(tmp_path / "xlsx/Landmarks.XLSX", [["Notes"]], [*rows, ["b.png", 5, "6,5", 7, 8, None, "checked"]])
    write_workbook(
        tmp_path / "xlsx/subjects.xlsx",
        [["image", "Patient #", "train_test"], ["a.png", 7, "train"], ["b.png", 123456789012.0, "test"]],
        edit=lambda workbook: setattr(workbook.active["B2"], "number_format", "000"),
    )
    (tmp_path / "xlsx/~$Landmarks.XLSX").write_bytes(b"lock")
    expected, actual = (read_landmarks(tmp_path / name, LandmarksDataset(), tmp_path) for name in ("csv", "xlsx"))
    assert (actual.problems, [case.subject for case in actual.cases]) == ([], ["007", "123456789012"])
    assert actual.fingerprint() == expected.fingerprint()


def test_typed_cells_become_text(tmp_path):
    rows = [["image", "date", "is_test", "spacing_mm"], ["a", datetime(2024, 1, 5), True, 1.125], ["b", None, False]]
    row = read_manifest(write_workbook(tmp_path / "m.xlsx", rows), ["image"]).rows[0]
    assert (row.where, row.text("date")) == ("m.xlsx row 2", "2024-01-05")
    assert row.extras() == Extras(None, "test", (1.125, 1.125))


def test_formulas_need_stored_results(tmp_path):
    path = write_workbook(tmp_path / "m.xlsx", [["image", "x", "y"], ["a", "=2*3", '=""']])
    with pytest.raises(UserError, match="results of its formulas, in B2, C2"):
        read_manifest(path, ["image"])
    replace_xml(path, ("2*3</f><v />", "2*3</f><v>0</v>"), ('<c r="C2"', '<c r="C2" t="str"'))
    with pytest.raises(UserError, match=r"results of its formulas, in B2\."):
        read_manifest(path, ["image"])
    replace_xml(path, ("<v>0</v>", "<v>6</v>"), ('fullCalcOnLoad="1"', ""), ('ref="A1:C2"', 'ref="A1"'))
    row = read_manifest(path, ["image"]).rows[0]
    assert (row.number("x"), row.number("y")) == (6, None)


def test_several_sheets_with_rows_are_rejected_unless_hidden(tmp_path):
    path = write_workbook(tmp_path / "m.xlsx", ROWS, ROWS[:1], ROWS)
    with pytest.raises(UserError, match="several sheets: Sheet, sheet 2"):
        read_manifest(path, ["image"])
    write_workbook(path, ROWS, ROWS, edit=lambda workbook: setattr(workbook["sheet 1"], "sheet_state", "hidden"))
    assert len(read_manifest(path, ["image"]).rows) == 1


def test_csv_must_match_the_workbook_beside_it(tmp_path):
    workbook_path = write_workbook(tmp_path / "rois.xlsx", ROWS)
    assert manifest_in(tmp_path, "rois.csv") == workbook_path
    (tmp_path / "rois.csv").write_text("image;subject;x\na.png;p1;1,23\n")
    assert read_manifest(find_manifest(tmp_path, "rois"), ["image"]).rows[0].number("x") == 1.23
    (tmp_path / "rois.csv").write_text("image,subject,x\na.png,p1,1.3\n")
    with pytest.raises(UserError, match=r"rois\.csv and rois\.xlsx differ in column x of row 2"):
        read_manifest(find_manifest(tmp_path, "rois"), ["image"])


@pytest.mark.parametrize(("limit", "value"), [("MAX_ROWS", 1), ("MAX_LABEL_FILE_BYTES", 1000)])
def test_size_limits_apply_to_workbooks(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(tables, limit, value)
    with pytest.raises(UserError, match="over the limit"):
        read_manifest(write_workbook(tmp_path / "m.xlsx", ROWS), ["image"])


def test_truncated_workbook_is_rejected(tmp_path):
    path = write_workbook(tmp_path / "m.xlsx", ROWS)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(UserError, match="not readable as an Excel workbook"):
        read_manifest(path, ["image"])
