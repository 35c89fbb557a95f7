"""Positions, held against SimpleITK's."""

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset
from samples import dicom, itk_file, itk_image, noise

from medexp.data.images import open_scan
from medexp.data.phantoms import write_series
from medexp.data.placement import UNPLACED, Placement, Turn
from medexp.data.volumes import write_volume
from medexp.errors import UserError

VOXELS = noise(shape=(4, 5, 6), dtype=np.int16)
TURNS = st.builds(Turn, st.permutations([0, 1, 2]).map(tuple), st.sets(st.integers(0, 2)).map(tuple))
TILTED = Placement(np.array([1.0, 2, 3]), np.array([[0, 0, 2], [0, 0.48, 0.14], [0.4, 0, 0]]))


@given(TURNS)
def test_a_turn_leaves_every_voxel_in_its_place(turn):
    turned, placement = turn.apply(VOXELS), TILTED.turned(turn, VOXELS.shape)
    assert np.array_equal(turn.undo(turned), VOXELS)
    indices = np.argwhere(np.ones(turned.shape))
    before = np.rint((placement.positions(indices) - TILTED.origin) @ np.linalg.inv(TILTED.steps)).astype(int)
    assert np.array_equal(VOXELS[*before.T], turned.ravel())
    assert np.array_equal(placement.upright("axial")[0].apply(turned), VOXELS)


def test_thick_slices_stay_whole():
    sagittal = Placement(np.zeros(3), UNPLACED.steps * np.array([0.4, 0.4, 3])[:, None])
    assert sagittal.upright("auto") == (Turn((2, 0, 1), (1,)), "sagittal")
    assert UNPLACED.upright("auto") == (Turn(), "axial")


@pytest.mark.parametrize("suffix", ["nii.gz", "mha", "nrrd"])
def test_volumes_are_placed_and_written_as_itk_has_them(tmp_path, suffix):
    image = sitk.Flip(itk_image(VOXELS, turn_deg=(20, -10, 35)), [False, True, False])
    placement = open_scan(itk_file(tmp_path / f"a.{suffix}", image)).place()
    write_volume(tmp_path / f"b.{suffix}", VOXELS, placement)
    for other in (image, sitk.ReadImage(tmp_path / f"b.{suffix}")):
        assert other.TransformIndexToPhysicalPoint((5, 3, 2)) == pytest.approx(placement.positions(np.array([2, 3, 5])))


def test_a_tilted_series_keeps_its_shear(tmp_path):
    write_series(tmp_path, VOXELS, TILTED, "someone")
    placement = open_scan(tmp_path).place()
    assert placement.is_sheared
    for index, file in enumerate(sorted(tmp_path.iterdir())):
        corner = sitk.ReadImage(file).TransformIndexToPhysicalPoint((5, 4, 0))
        assert corner == pytest.approx(placement.positions(np.array([index, 4, 5])), abs=1e-4)


@pytest.mark.parametrize(
    ("tag", "value", "cause"),
    [("ImagePositionPatient", [1, 2, 5.3], "unevenly"), ("ImageOrientationPatient", [1, 0, 0, 0, 1, 0], "parallel")],
)
def test_an_irregular_series_is_not_a_volume(tmp_path, tag, value, cause):
    write_series(tmp_path, VOXELS, TILTED, "someone")
    header = pydicom.dcmread(tmp_path / "0001.dcm")
    setattr(header, tag, value)
    header.save_as(tmp_path / "0001.dcm")
    with pytest.raises(UserError, match=cause):
        open_scan(tmp_path).place()


def test_an_enhanced_file_is_placed_by_its_frames(tmp_path):
    def group(sequence, tag, value):
        outer, inner = Dataset(), Dataset()
        setattr(inner, tag, value)
        setattr(outer, sequence, [inner])
        return [outer]

    frames = [group("PlanePositionSequence", "ImagePositionPatient", [0, 0, 9 - n])[0] for n in range(4)]
    shared = group("PlaneOrientationSequence", "ImageOrientationPatient", [1, 0, 0, 0, 1, 0])
    tags = {"PerFrameFunctionalGroupsSequence": frames, "SharedFunctionalGroupsSequence": shared}
    placement = open_scan(dicom(tmp_path / "a.dcm", VOXELS, **tags)).place()
    assert placement.positions(np.array([3, 2, 1])).tolist() == [0.5, 1, 6]
    assert open_scan(dicom(tmp_path / "clip.dcm", VOXELS)).place() is None
