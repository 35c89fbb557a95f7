import pytest
from hypothesis import given
from hypothesis import strategies as st

from medexp.data.manifests import Extras, read_manifest
from medexp.errors import UserError


def read(folder, text, encoding="utf-8"):
    (folder / "m.csv").write_bytes(text.encode(encoding))
    return read_manifest(folder / "m.csv", ["image"])


@given(
    values=st.lists(st.integers(-200_000, 200_000).map(lambda n: n / 100), min_size=1, max_size=5),
    separator=st.sampled_from(",;\t|"),
    mark=st.sampled_from(".,"),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    top=st.sampled_from(["", "\ufeff", "Hip study, 2024\n\n", "sep=;\n"]),
    header=st.sampled_from([("image", "a_x"), (" Image ", "A X"), ("IMAGE", "a-x")]),
)
def test_files_as_people_save_them(tmp_path_factory, values, separator, mark, end, top, header):
    lines = [separator.join(header), ""]
    for value in values:
        lines += [f'영상 1.png{separator}"{f"{value:.2f}".replace(".", mark)}"', separator]
    manifest = read(tmp_path_factory.mktemp("csv"), top + end.join(lines))
    assert not manifest.problems
    assert [(row.text("image"), row.number("a_x")) for row in manifest.rows] == [("영상 1.png", v) for v in values]


@pytest.mark.parametrize(
    ("cells", "value"),
    [
        (["1.234", "123.456"], 1.234),
        (["1,234", "2,5"], 1.234),
        (["1,234.5"], 1234.5),
        (["1.234,5"], 1234.5),
        (["NA"], None),
    ],
)
def test_numbers(tmp_path, cells, value):
    assert read(tmp_path, "image;x\n" + "".join(f"a;{cell}\n" for cell in cells)).rows[0].number("x") == value


@pytest.mark.parametrize(
    "cells", [["1,234"], ["1.234", "987"], ["1.234", "2,5"], ["1,234", "2.5"], ["12 px"], ["inf"], ["1e999"], ["1.2,3"]]
)
def test_doubtful_numbers_are_refused(tmp_path, cells):
    row = read(tmp_path, "image;x\n" + "".join(f"a;{cell}\n" for cell in cells)).rows[0]
    with pytest.raises(UserError, match="x is"):
        row.number("x")


@pytest.mark.parametrize("header", ["Patient ID,Set", "PatientID,subset", "subject_id,split", "patient,partition"])
def test_other_names_for_subject_and_split(tmp_path, header):
    assert read(tmp_path, f"image,{header}\na,kim,test\n").rows[0].extras() == Extras("kim", "test")


@pytest.mark.parametrize("header", ["Spacing (mm)", "PixelSpacing [mm]", "pixel size mm"])
def test_other_names_for_the_spacing(tmp_path, header):
    assert read(tmp_path, f"image,{header}\na,0.5\n").rows[0].extras().spacing_mm == (0.5, 0.5)


def test_optional_columns(tmp_path):
    rows = read(tmp_path, "image,subject,split,spacing_mm,frame\na,007,Validation,0.2x0.3,4\nb,NA,,0.5 mm,\n").rows
    assert [row.extras() for row in rows] == [Extras("007", "val", (0.2, 0.3), 4), Extras("NA", None, (0.5, 0.5))]


@pytest.mark.parametrize(("column", "cell"), [("split", "dev"), ("frame", "1.5"), ("spacing_mm", "0")])
def test_wrong_optional_values_are_named(tmp_path, column, cell):
    with pytest.raises(UserError, match=column):
        read(tmp_path, f"image,{column}\na,{cell}\n").rows[0].extras()


def test_a_shifted_row_is_a_problem_with_its_number(tmp_path):
    manifest = read(tmp_path, "Title\nimage,x,y\na,1,5,2,5\nb,1,2\nc,1\n")
    assert [problem.split(":")[0] for problem in manifest.problems] == ["m.csv row 3", "m.csv row 5"]
    assert [row.text("image") for row in manifest.rows] == ["b"]


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        ("file,x\na,1", "utf-8", "no header row with image"),
        ("", "utf-8", "no header row"),
        ("image,x,X\na,1,2", "utf-8", "more than one column named x"),
        ("image,x\n영상,1", "cp949", "CSV UTF-8"),
        ("image,x\na,1", "utf-16", "CSV UTF-8"),
    ],
)
def test_unreadable_files_name_the_cause(tmp_path, text, encoding, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, text, encoding)
