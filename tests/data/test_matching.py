import unicodedata

import pytest
from samples import dicom, png

from medexp.data.matching import ImageFinder
from medexp.errors import UserError


def test_a_path_typed_on_windows_finds_a_file_copied_from_a_mac(tmp_path):
    file = png(tmp_path / "Images" / unicodedata.normalize("NFD", "영상.PNG"))
    assert ImageFinder(tmp_path).by_path("images\\영상.png") == file


def test_a_manifest_is_not_matched_by_stem(tmp_path):
    dicom(tmp_path / "a.dcm")
    with pytest.raises(UserError, match=r"no such file: a\.png \(there is a\.dcm\)"):
        ImageFinder(tmp_path).by_path("a.png")


def test_a_missing_image_does_not_borrow_another_patients(tmp_path):
    png(tmp_path / "site_a/p1/IM1.png")
    png(tmp_path / "site_b/p3/IM1.png")
    with pytest.raises(UserError, match="could be any of"):
        ImageFinder(tmp_path).by_stem("site_a/p2/IM1.png")


def test_an_export_is_matched_by_unique_stem(tmp_path):
    only, one, _ = (dicom(tmp_path / name) for name in ("scans/only.dcm", "p1/hip.dcm", "p2/hip.dcm"))
    finder = ImageFinder(tmp_path)
    assert finder.by_stem("C:\\copies\\only.png") == only
    assert finder.by_stem("copies/p1/hip.png") == one
    with pytest.raises(UserError, match=r"p1/hip\.dcm, p2/hip\.dcm"):
        finder.by_stem("hip.png")
    with pytest.raises(UserError, match=r"dataset\.images"):
        finder.by_stem("other.png")


def test_by_path_finds_a_name_with_a_backslash(tmp_path):
    file = png(tmp_path / "left\\right.png")
    assert ImageFinder(tmp_path).by_path("left\\right.png") == file
