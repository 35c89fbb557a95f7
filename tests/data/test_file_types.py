"""A file that cannot be read is reported as what it is."""

import errno
import gzip
import os
from pathlib import Path

import cv2
import numpy as np
import pytest
from samples import dicom, png

from medexp.data.images import decoding, list_files, open_scan, read_image
from medexp.errors import UserError

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12345\n"


def get_error_message(path):
    with pytest.raises(UserError) as raised:
        read_image(path)
    message = str(raised.value)
    assert "damaged" not in message
    assert "cut short" not in message
    return message


@pytest.mark.parametrize("name", ["a.dcm", "a.png", "a.nii.gz", "a.nrrd", "a.mha"])
@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (LFS_POINTER, "git lfs pull"),
        (b"/annex/objects/MD5E-s1--0.nii.gz\n", "git annex get"),
        (b"<!DOCTYPE html><html>Sign in</html>", "HTML"),
        (b"PK\x03\x04" + bytes(600), "archive"),
    ],
    ids=["lfs", "annex", "html", "zip"],
)
def test_other_content_is_named(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content)
    assert expected in get_error_message(tmp_path / name)


def test_a_slice_that_was_not_checked_out_is_not_skipped(tmp_path):
    dicom(tmp_path / "IM1")
    (tmp_path / "IM2").write_bytes(LFS_POINTER.replace(b"12345", b"123456789"))
    assert "IM2: it is a Git LFS pointer" in get_error_message(tmp_path)
    (tmp_path / "IM2").unlink()
    (tmp_path / "IM2").symlink_to("missing")
    assert "IM2: no such file: it is a symbolic link" in get_error_message(tmp_path)


def test_wrong_suffix_is_named(tmp_path):
    assert "a PNG file; rename" in get_error_message(png(tmp_path / "a.png").rename(tmp_path / "a.dcm"))
    assert "a DICOM file; rename" in get_error_message(dicom(tmp_path / "b.jpg"))
    (tmp_path / "c.dcm.gz").write_bytes(gzip.compress((tmp_path / "b.jpg").read_bytes()))
    assert "decompress" in get_error_message(tmp_path / "c.dcm.gz")
    (tmp_path / "d.png").symlink_to("missing.png")
    assert "symbolic link" in get_error_message(tmp_path / "d.png")


def test_unsupported_variant_is_not_called_damaged(tmp_path):
    cv2.imwrite(tmp_path / "a.tif", np.ones((4, 5, 3), np.float64), [cv2.IMWRITE_TIFF_COMPRESSION, 1])
    header = "NRRD0004\ntype: uchar\ndimension: 2\nsizes: 2 2\nencoding: bzip2\n\nBZh9"
    (tmp_path / "a.nrrd").write_text(header)
    for name in ("a.tif", "a.nrrd"):
        assert "not supported" in get_error_message(tmp_path / name)


def test_system_errors_are_not_called_damage():
    with pytest.raises(UserError, match=r"^no permission"), decoding():
        raise PermissionError(errno.EACCES, "Permission denied")
    with pytest.raises(UserError, match=r"^the operating system cannot read it \(Too many open files"), decoding():
        raise OSError(errno.EMFILE, "")
    with pytest.raises(MemoryError), decoding():
        raise MemoryError
    with pytest.raises(UserError, match="name too long"):
        open_scan(Path("a" * 300))


def test_unreadable_directory_is_not_skipped_silently(tmp_path, monkeypatch):
    def scan_directory(path):
        if Path(path).name == "site2":
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return original(path)

    png(tmp_path / "site2/a.png")
    original = os.scandir
    monkeypatch.setattr(os, "scandir", scan_directory)  # file modes do not restrict root
    with pytest.raises(UserError, match=r"no permission to read the directory .*site2"):
        list_files(tmp_path)
