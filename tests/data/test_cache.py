import os

import pytest
from samples import dicom, noise

from medexp.data import probes
from medexp.data.cache import cached
from medexp.data.probes import Frame, probe_all


def test_an_entry_is_built_once_and_again_when_damaged(tmp_path):
    calls = []

    def fill(folder):
        calls.append(folder)
        (folder / "data").write_text("whole")

    entry = cached(tmp_path, "things", [1], fill)
    assert cached(tmp_path, "things", [1], fill) == entry
    assert len(calls) == 1
    (entry / "data").write_text("wrong")
    assert (cached(tmp_path, "things", [1], fill) / "data").read_text() == "whole"
    assert cached(tmp_path, "things", [2], fill) != entry


def test_a_failed_fill_leaves_no_entry(tmp_path):
    def fill(folder):
        (folder / "half").touch()
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        cached(tmp_path, "things", [1], fill)
    assert not list(tmp_path.rglob("half"))


def test_a_header_follows_the_file_that_has_its_pixels(tmp_path):
    frame, digests = Frame(tmp_path / "a.mhd", None), set()
    frame.path.write_text("NDims = 2\nDimSize = 60 40\nElementType = MET_UCHAR\nElementDataFile = other.raw\n")
    for seed in (0, 1):
        (tmp_path / "other.raw").unlink(missing_ok=True)
        noise(seed).tofile(tmp_path / "other.raw")
        digests.add(probe_all([frame], tmp_path, tmp_path / "cache")[frame].digest)
    assert len(digests) == 2


def test_an_image_is_decoded_again_only_when_it_changes(tmp_path, monkeypatch):
    frame = Frame(dicom(tmp_path / "a.dcm"), None)
    first = probe_all([frame], tmp_path, tmp_path / "cache")[frame]
    with monkeypatch.context() as patch:
        patch.delattr(probes, "open_scan")
        assert probe_all([frame], tmp_path, tmp_path / "cache")[frame] == first

    before = frame.path.stat()
    frame.path.write_bytes(frame.path.read_bytes()[: -noise().size] + noise(1).tobytes())
    os.utime(frame.path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert probe_all([frame], tmp_path, tmp_path / "cache")[frame].digest != first.digest
