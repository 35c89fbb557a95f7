"""NIfTI, NRRD and MetaImage geometry and voxels, compared with nibabel and SimpleITK."""

import os
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from samples import itk_file, itk_image, noise
from scipy.spatial.transform import Rotation

from medexp.data.images import open_scan, read_frame
from medexp.data.placement import UNPLACED
from medexp.data.volumes import write_volume
from medexp.errors import UserError
from medexp.masks.export import labels_path, mask_path, write_mask
from medexp.masks.stacks import load_stack
from medexp.masks.streaming import write_slices

VOXELS = noise(shape=(4, 5, 6), dtype=np.int16)
LABELS = (VOXELS > 128).astype(np.uint8)
AFFINE = np.array([[-0.8, 0, 0, 12], [0, -0.8, 0, 15], [0, 0, 2.5, 40], [0, 0, 0, 1]])
LPS_TO_RAS = np.array([-1, -1, 1])


def write_nifti(path, sform=AFFINE, qform=None, codes=(1, 1), unit="mm", voxels=VOXELS, image_class=nib.Nifti1Image):
    """`codes` are those of the sform and the qform. pixdim follows the qform, if there is one."""
    image = image_class(voxels.T, sform)
    image.set_sform(sform, codes[0])
    image.set_qform(sform if qform is None else qform, codes[1], update_affine=False)
    image.header.set_xyzt_units(unit)
    image_class(image.dataobj, None, image.header).to_filename(path)
    return path


def write_nrrd(path, *fields):
    lines = ["NRRD0005", "type: short", "dimension: 3", "sizes: 6 5 4", "endian: little", "encoding: raw", *fields]
    path.write_bytes("\n".join([*lines, "", ""]).encode() + VOXELS.astype("<i2").tobytes())
    return path


def get_affine(placement):
    return (np.vstack([placement.steps[::-1], placement.origin]) * LPS_TO_RAS).T


def read_all_frames(scan):
    return np.stack([read_frame(scan, index) for index in range(scan.n_frames)])


def tilt_affine(degrees):
    affine = AFFINE.copy()
    affine[1:3, 1] = -0.8 * np.cos(np.radians(degrees)), 0.8 * np.sin(np.radians(degrees))
    return affine


@given(
    angles=st.tuples(*[st.integers(-180, 180)] * 3),
    spacing=st.tuples(st.floats(0.2, 0.9), st.floats(0.2, 0.9), st.sampled_from([-2.5, 0.7])),
    codes=st.sampled_from([(1, 1), (2, 0), (0, 1), (2, 1), (2, 2), (4, 1), (0, 0)]),
    dtype=st.sampled_from(["u1", "i1", "i2", "u2", "i4", "f4", "f8"]),
    byte_order=st.sampled_from("<>"),
    is_scaled=st.booleans(),
    slab=st.sampled_from([None, 3]),
)
def test_ordinary_nifti_is_read_exactly_as_by_itk(
    tmp_path_factory, angles, spacing, codes, dtype, byte_order, is_scaled, slab
):
    affine = AFFINE.copy()
    affine[:3, :3] = Rotation.from_euler("xyz", angles, degrees=True).as_matrix() * spacing
    image = nib.Nifti1Image((VOXELS // 2).T.astype(dtype), affine, nib.Nifti1Header(endianness=byte_order), dtype=dtype)
    image.set_sform(affine, codes[0])
    image.set_qform(affine, codes[1])
    if is_scaled:
        image.header.set_slope_inter(0.047, -3.3)
    image.to_filename(path := tmp_path_factory.mktemp("nifti") / "a.nii.gz")
    scan, expected = open_scan(path, slab), sitk.ReadImage(path)
    np.testing.assert_array_equal(read_all_frames(scan), sitk.GetArrayFromImage(expected).astype(np.float32))
    assert scan.geometry.spacing_mm == expected.GetSpacing()[:2]
    corner = expected.TransformIndexToPhysicalPoint((5, 4, 3))
    assert scan.place().positions(np.array([3, 4, 5])) == pytest.approx(corner, abs=1e-9)


@pytest.mark.parametrize("shape", [(5, 6, 3), (4, 5, 6, 3), (4, 5, 6, 2)])
def test_nifti_components_are_read_as_by_itk(tmp_path, shape):
    voxels = noise(shape=shape)
    scan = open_scan(itk_file(tmp_path / "a.nii.gz", sitk.GetImageFromArray(voxels, isVector=True)), slab=3)
    np.testing.assert_array_equal(np.reshape([scan.decode(index) for index in range(scan.n_frames)], shape), voxels)


@pytest.mark.parametrize("image_class", [nib.Nifti1Image, nib.Nifti2Image])
@pytest.mark.parametrize(
    ("sform", "qform", "codes"),
    [
        (tilt_affine(20), None, (1, 1)),
        (tilt_affine(20), None, (2, 0)),
        (tilt_affine(0.02), None, (2, 0)),
        (tilt_affine(0.02), None, (2, 1)),
        (AFFINE, np.diag([0.8, 0.8, 2.5, 1]), (2, 1)),
        (AFFINE, np.eye(4), (1, 0)),
    ],
    ids=["tilt", "no_qform", "tiny_skew", "tiny_skew_with_qform", "other_qform", "unset_pixdim"],
)
def test_sform_is_read_and_copied_to_masks(tmp_path, sform, qform, codes, image_class):
    path = write_nifti(tmp_path / "ct.nii", sform, qform, codes, image_class=image_class)
    stack = load_stack(open_scan(path), cut="auto")
    np.testing.assert_array_equal(stack.turn.undo(stack.voxels), VOXELS)
    np.testing.assert_allclose(get_affine(stack.placement), sform[:3], atol=1e-6)
    assert abs(np.linalg.det(stack.measured.steps)) == pytest.approx(abs(np.linalg.det(sform)))

    write_mask(whole := mask_path(tmp_path, "ct.nii", stack), stack.turn.apply(LABELS), stack, [1])
    write_slices(
        streamed := labels_path(tmp_path / "streamed.nii", 4, stack.placement), iter(LABELS), 4, stack.placement
    )
    source = nib.load(path).header
    for mask in map(nib.load, (whole, streamed)):
        np.testing.assert_array_equal(np.asarray(mask.dataobj).T, LABELS)
        np.testing.assert_array_equal(mask.affine, source.get_sform())
        np.testing.assert_array_equal(mask.header.get_qform(), source.get_qform())


def test_a_changed_placement_is_written_instead_of_the_source_header(tmp_path):
    placement = open_scan(write_nifti(tmp_path / "ct.nii")).place()
    flipped = placement.turned(placement.upright("coronal")[0], VOXELS.shape)
    write_volume(tmp_path / "mask.nii.gz", LABELS, flipped)
    np.testing.assert_allclose(nib.load(tmp_path / "mask.nii.gz").affine[:3], get_affine(flipped), atol=1e-5)


@pytest.mark.parametrize(
    ("sform", "codes"), [(np.diag([0.9, 0.9, 2.2, 1]), (4, 1)), (np.eye(4), (2, 1)), (np.eye(4), (2, 0))]
)
def test_template_or_placeholder_sform_does_not_give_the_voxel_size(tmp_path, sform, codes):
    placement = open_scan(write_nifti(tmp_path / "a.nii", sform, AFFINE, codes)).place()
    assert placement.spacing == pytest.approx([2.5, 0.8, 0.8])


def test_conflicting_voxel_sizes_are_rejected(tmp_path):
    with pytest.raises(UserError, match=r"0\.8×0\.8×2\.5 in the sform and 0\.4×0\.4×2\.5 in pixdim"):
        open_scan(write_nifti(tmp_path / "a.nii", AFFINE, np.diag([0.4, 0.4, 2.5, 1])))


def test_zero_pixdim_gives_no_slice_spacing(tmp_path):
    content = bytearray(write_nifti(tmp_path / "a.nii", codes=(0, 0)).read_bytes())
    content[88:92] = bytes(4)  # pixdim[3]
    (tmp_path / "a.nii").write_bytes(content)
    scan = open_scan(tmp_path / "a.nii")
    assert scan.geometry.spacing_mm == pytest.approx((0.8, 0.8))
    assert not scan.place().in_mm


@pytest.mark.parametrize(("unit", "mm_per_unit"), [("meter", 1e3), ("micron", 1e-3)])
def test_nifti_units_are_converted(tmp_path, unit, mm_per_unit):
    affine = np.vstack([tilt_affine(20)[:3] / mm_per_unit, AFFINE[3]])
    placement = open_scan(write_nifti(tmp_path / "a.nii", affine, unit=unit)).place()
    write_volume(tmp_path / "mask.nii", LABELS, placement)
    for result in (placement, open_scan(tmp_path / "mask.nii").place()):
        np.testing.assert_allclose(get_affine(result), tilt_affine(20)[:3], atol=1e-5)


@pytest.mark.parametrize(("unit", "mm_per_unit"), [("mm", 1), ("cm", 10), ("m", 1e3), ("microns", 1e-3), ("µm", 1e-3)])
@pytest.mark.parametrize(("space", "signs"), [("left-posterior-superior", 1), ("RAS", LPS_TO_RAS), ("LAS", [1, -1, 1])])
def test_nrrd_units_and_spaces_are_converted(tmp_path, unit, mm_per_unit, space, signs):
    grid = ["space directions: (0.5,0,0) (0,0.6,0) (0,0,2)", "space origin: (1,2,3)"]
    scan = open_scan(write_nrrd(tmp_path / "a.nrrd", f"space: {space}", *grid, "space units:" + f' "{unit}"' * 3))
    assert scan.geometry.spacing_mm == pytest.approx((0.5 * mm_per_unit, 0.6 * mm_per_unit))
    assert scan.place().positions(np.ones(3)) == pytest.approx(np.array([1.5, 2.6, 5]) * signs * mm_per_unit)


def test_per_axis_and_metaimage_units_are_converted(tmp_path):
    nrrd = write_nrrd(tmp_path / "a.nrrd", "spacings: 500 600 2", 'units: "um" "um" "mm"', "content: " + "x" * 900)
    mha = itk_file(tmp_path / "a.mha", itk_image(VOXELS, (0.05, 0.06, 0.2)))
    mha.write_bytes(mha.read_bytes().replace(b"ElementSpacing", b"DistanceUnits = cm\nElementSpacing"))
    for path in (nrrd, mha):
        assert open_scan(path).place().spacing == pytest.approx([2, 0.6, 0.5])
    pixels = write_nrrd(nrrd, "spacings: 2 2 2", 'units: "pixel" "pixel" "pixel"')
    assert open_scan(pixels).geometry.spacing_mm is None
    with pytest.raises(UserError, match="unknown length unit 'furlong'"):
        open_scan(write_nrrd(nrrd, "spacings: 2 2 2", 'units: "furlong" "furlong" "furlong"'))


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".mha", ".nrrd"])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_non_finite_voxels_are_rejected(tmp_path, suffix, value):
    voxels = VOXELS.astype(np.float32)
    voxels[2, 1, :3] = value
    with pytest.raises(UserError, match="frame 2 has 3 NaN or infinite pixels"):
        read_all_frames(open_scan(itk_file(tmp_path / f"a{suffix}", itk_image(voxels))))


def test_one_millimetre_counts_only_where_the_header_states_it(tmp_path):
    def copy_with_itk(path):
        return itk_file(path.with_name(f"itk_{path.name}"), sitk.ReadImage(path))

    def copy_as_mask(path):
        write_volume(mask := path.with_name(f"mask_{path.name}"), LABELS, open_scan(path).place())
        return mask

    array = nib.Nifti1Image(VOXELS.T, np.eye(4))
    array.to_filename(nibabel_array := tmp_path / "array.nii")
    array.slicer[::-1].to_filename(flipped_array := tmp_path / "flipped.nii")
    itk_arrays = [itk_file(tmp_path / f"b{suffix}", sitk.GetImageFromArray(VOXELS)) for suffix in (".nii", ".nrrd")]
    for path in (nibabel_array, flipped_array, copy_with_itk(nibabel_array), *itk_arrays, copy_as_mask(itk_arrays[0])):
        assert open_scan(path).geometry.spacing_mm is None, path.name

    with_unit = write_nifti(tmp_path / "unit.nii", np.eye(4))
    with_origin = write_nifti(tmp_path / "origin.nii", nib.affines.from_matvec(np.eye(3), [-90, -126, -72]), unit=0)
    nrrd = write_nrrd(tmp_path / "unit.nrrd", "spacings: 1 1 1", 'units: "mm" "mm" "mm"')
    for path in (with_unit, with_origin, nrrd, copy_as_mask(with_unit)):
        assert open_scan(path).place().in_mm, path.name


def test_every_hippocampus_volume_has_millimetres(real_data):
    paths = list((real_data / "hippocampus/imagesTr").glob("*.nii.gz"))
    assert [open_scan(path).place().in_mm for path in paths] == [True] * 260


def test_nifti_compression_is_detected_by_content(tmp_path):
    for name, other_name in (("a.nii", "b.nii.gz"), ("c.nii.gz", "d.nii")):
        path = write_nifti(tmp_path / name).rename(tmp_path / other_name)
        np.testing.assert_array_equal(read_all_frames(open_scan(path)), VOXELS)


def test_nifti_checksum_is_verified(tmp_path):
    content = bytearray(write_nifti(path := tmp_path / "a.nii.gz", voxels=noise(shape=(4, 60, 60))).read_bytes())
    content[-6] ^= 1
    path.write_bytes(content)
    with pytest.raises(UserError, match="CRC"):
        read_all_frames(open_scan(path))


@pytest.mark.parametrize("suffix", [".mha", ".mhd", ".nrrd"])
@pytest.mark.parametrize("slab", [None, 3])
def test_corrupt_compressed_voxels_are_rejected(tmp_path, suffix, slab):
    voxels = noise(shape=(4, 60, 60))
    sitk.WriteImage(itk_image(voxels), path := tmp_path / f"a{suffix}", useCompression=True)
    np.testing.assert_array_equal(read_all_frames(open_scan(path, slab)), voxels)
    data_file = path.with_suffix(".zraw") if suffix == ".mhd" else path
    content = data_file.read_bytes()
    data_file.write_bytes(content[:5000] + bytes(100) + content[5100:])
    with pytest.raises(UserError, match="damaged"):
        read_all_frames(open_scan(path, slab))


def test_invalid_dimension_count_does_not_reach_itk(tmp_path):
    path = itk_file(tmp_path / "a.mha", itk_image(VOXELS))
    path.write_bytes(path.read_bytes().replace(b"NDims = 3", b"NDims = 1e308"))
    with pytest.raises(UserError, match="NDims must be"):
        open_scan(path)


def test_nan_spacing_in_nrrd_gives_no_slice_spacing(tmp_path):
    scan = open_scan(write_nrrd(tmp_path / "a.nrrd", "spacings: 0.5 0.6 NaN"))
    assert (scan.geometry.spacing_mm, scan.place().in_mm) == ((0.5, 0.6), False)


NAMES = [os.fsdecode(b"caf\xe9"), "50%d %s?", "[a] \"b\" 'c' (d)*#", "환자 1", "a\nb", "a\\b", " -a: ="]


@pytest.mark.parametrize("suffix", [".nii.gz", ".NII", ".mha", ".nrrd", ".NRRD", ".mhd", ".nhdr"])
def test_any_character_works_in_a_path(tmp_path, suffix):
    for name in NAMES:
        (tmp_path / name).mkdir()
        write_volume(path := Path(name, name + suffix), VOXELS, UNPLACED)
        np.testing.assert_array_equal(read_all_frames(open_scan(path)), VOXELS)


@pytest.mark.parametrize("name", [os.fsdecode(b"caf\xe9"), "50%", "환자 1"])
def test_any_character_works_in_the_name_of_a_data_file(tmp_path, name):
    header = itk_file(tmp_path / "a.mhd", itk_image(VOXELS))
    header.write_bytes(header.read_bytes().replace(b"a.raw", os.fsencode(f"{name}.raw")))
    with pytest.raises(UserError, match=r"data file .*\.raw is missing"):
        open_scan(header)
    (tmp_path / "a.raw").rename(tmp_path / f"{name}.raw")
    np.testing.assert_array_equal(read_all_frames(open_scan(header)), VOXELS)


@pytest.mark.parametrize("suffix", [".nii.gz", ".mha", ".nrrd"])
def test_volume_larger_than_memory_is_rejected_from_its_header(tmp_path, monkeypatch, suffix):
    path = itk_file(tmp_path / f"a{suffix}", itk_image(VOXELS))
    monkeypatch.setattr("medexp.data.scan.memory_gb", lambda: VOXELS.size * 4 / 1e9)
    with pytest.raises(UserError, match=r"6×5×4 voxels require at least .* GB of memory"):
        open_scan(path)
    np.testing.assert_array_equal(read_all_frames(open_scan(path, slab=1)), VOXELS)


def test_itk_allocation_failure_is_a_memory_error(tmp_path, monkeypatch):
    def fail_allocation(_reader):
        raise RuntimeError("Exception thrown in SimpleITK ImageFileReader_Execute: std::bad_alloc")

    scan = open_scan(itk_file(tmp_path / "a.mha", itk_image(VOXELS)))
    monkeypatch.setattr(sitk.ImageFileReader, "Execute", fail_allocation)
    with pytest.raises(MemoryError):
        read_frame(scan, 0)
