"""DICOM spacing, frame order, rescaling and series selection."""

import tracemalloc

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate
from samples import dicom, noise

from medexp.data.images import is_image, list_files, open_scan, read_frame, read_image
from medexp.data.series import with_series_joined
from medexp.errors import UserError

AXIAL, CORONAL, SAGITTAL = [1, 0, 0, 0, 1, 0], [1, 0, 0, 0, 0, -1], [0, 1, 0, 0, 0, -1]
VOXELS = noise(shape=(5, 6, 8), top=2000, dtype=np.uint16)
# 85 * arange(48) as 6×8 pixels of 12 bits, encoded by OpenJPH. No installed library encodes HTJ2K.
HTJ2K_CODESTREAM = bytes.fromhex(
    "ff4fff5100294000000000080000000600000000000000000000000800000006000000000000000000010b0101ff500008000200000005ff"
    "52000c00020001000104044001ff5c00072068686868ff64001700014f70656e4a50482056657220302e33312e302eff90000a0000000000"
    "450001ff93c002d9ff7fd5552ff0aab7ca5e4e246dbe4e70f5005f732100d0b800c002a60015802814eaa042310276004e75aa539dfac052"
    "81beb600ffd9"
)


def make_dataset(**elements):
    dataset = Dataset()
    dataset.update(elements)
    return dataset


def read_all_frames(scan):
    return np.stack([read_frame(scan, index) for index in range(scan.n_frames)])


def write_slice(path, pixels=VOXELS[0], z=0, **tags):
    defaults = {"SOPClassUID": uid.CTImageStorage, "Modality": "CT", "SeriesInstanceUID": "1.2.3"}
    geometry = {"ImagePositionPatient": [0, 0, z], "ImageOrientationPatient": AXIAL}
    tags = {name: value for name, value in (defaults | geometry | tags).items() if value is not None}
    return dicom(path, pixels, **tags)


def write_ct(directory, positions=(0, 2, 4, 6, 8)):
    for index, z in enumerate(positions):
        write_slice(directory / f"IM{index:02}", VOXELS[index % len(VOXELS)], z)
    return directory


def write_non_image(path, sop_class):
    dataset = make_dataset(SOPClassUID=sop_class, SOPInstanceUID="1.2.9.1", SeriesInstanceUID="1.2.9")
    dataset.file_meta = FileMetaDataset(make_dataset(TransferSyntaxUID=uid.ExplicitVRLittleEndian))
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_enhanced(path, order, spacings=(0.5,) * 5):
    """Store `VOXELS[order]`, with slices 2.5 mm apart and a different intercept for each."""
    groups = [
        make_dataset(
            PlanePositionSequence=[make_dataset(ImagePositionPatient=[0, 0, 2.5 * index])],
            PixelMeasuresSequence=[make_dataset(PixelSpacing=[spacings[index]] * 2)],
            PixelValueTransformationSequence=[make_dataset(RescaleSlope=1, RescaleIntercept=-10 * index)],
        )
        for index in order
    ]
    shared = make_dataset(PlaneOrientationSequence=[make_dataset(ImageOrientationPatient=AXIAL)])
    tags = {"PerFrameFunctionalGroupsSequence": groups, "SharedFunctionalGroupsSequence": [shared]}
    return dicom(path, VOXELS[list(order)], PixelSpacing=None, **tags)


def write_encapsulated(path, transfer_syntax, codestream):
    header = pydicom.dcmread(dicom(path, VOXELS[0], bits=12))
    header.file_meta.TransferSyntaxUID = transfer_syntax
    header.PixelData = encapsulate([codestream])
    header["PixelData"].is_undefined_length = True
    header.save_as(path)
    return path


@given(st.permutations(range(5)))
def test_enhanced_frames_are_in_position_order(tmp_path_factory, order):
    scan = open_scan(write_enhanced(tmp_path_factory.mktemp("enhanced") / "ct.dcm", order))
    expected_order = np.array(order if order == [4, 3, 2, 1, 0] else range(5))
    np.testing.assert_array_equal(read_all_frames(scan), VOXELS[expected_order] - 10 * expected_order[:, None, None])
    np.testing.assert_allclose(scan.place().positions(np.outer(range(5), [1, 0, 0]))[:, 2], 2.5 * expected_order)


def test_enhanced_file_with_missing_or_repeated_frames_is_not_a_volume(tmp_path):
    with pytest.raises(UserError, match="slice is missing"):
        open_scan(write_enhanced(tmp_path / "ct.dcm", [4, 0, 1, 3])).place()
    with pytest.raises(UserError, match="each phase"):
        open_scan(write_enhanced(tmp_path / "ct.dcm", [0, 1, 0, 1])).place()


def test_per_frame_spacing_must_agree_up_to_rounding(tmp_path):
    rounded = write_enhanced(tmp_path / "a.dcm", range(5), [0.488281, 0.4883, 0.488, 0.48828125, 0.488281])
    assert open_scan(rounded).geometry.spacing_mm == (0.488281, 0.488281)
    with pytest.raises(UserError, match=r"frame 3 has 8×6 pixels of 0\.6×0\.6 mm"):
        open_scan(write_enhanced(tmp_path / "b.dcm", range(5), [0.5, 0.5, 0.5, 0.6, 0.5]))


@pytest.mark.parametrize(("slice_spacing", "decimals"), [(0.625, 1), (0.25, 1), (0.625, 2), (0.033, 2)])
def test_series_accepts_rounded_positions(tmp_path, slice_spacing, decimals):
    positions = (np.arange(12) * slice_spacing + 0.04).round(decimals).tolist()
    placement = open_scan(write_ct(tmp_path, positions)).place()
    assert placement.spacing[0] == pytest.approx(slice_spacing, abs=10**-decimals / 11)


def test_series_accepts_rounded_spacing_and_orientation(tmp_path):
    write_ct(tmp_path)
    write_slice(tmp_path / "IM02", z=4, PixelSpacing=[0.500001, 0.4999], ImageOrientationPatient=[1, 1e-4, 0, 0, 1, 0])
    np.testing.assert_array_equal(open_scan(tmp_path).place().spacing, [2, 0.5, 0.5])
    write_slice(tmp_path / "IM02", z=4, PixelSpacing=[0.51, 0.51])
    with pytest.raises(UserError, match="one size and spacing"):
        open_scan(tmp_path)


def test_series_skips_objects_that_are_not_slices(tmp_path):
    directory = write_ct(tmp_path / "ct")
    sop_classes = [uid.RTStructureSetStorage, uid.XRayRadiationDoseSRStorage, uid.RTPlanStorage, "1.3.46.670589.11.0.0"]
    for index, sop_class in enumerate([*sop_classes, uid.GrayscaleSoftcopyPresentationStateStorage]):
        write_non_image(directory / f"A{index}.dcm", sop_class)
    capture = {"SOPClassUID": uid.SecondaryCaptureImageStorage, "ImagePositionPatient": None}
    images = [
        {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]},
        {"ImageOrientationPatient": CORONAL},
        {"ImageOrientationPatient": SAGITTAL, "SeriesInstanceUID": "1.4"},
        *({"ImageOrientationPatient": plane, "SeriesInstanceUID": "1.5"} for plane in [AXIAL, CORONAL, SAGITTAL] * 3),
        {**capture, "ImageOrientationPatient": None, "SeriesInstanceUID": "1.6"},
        {"Modality": "SEG", "SeriesInstanceUID": "1.7"},
        {"Modality": "RTDOSE", "SeriesInstanceUID": "1.8", "pixels": VOXELS},
    ]
    for index, tags in enumerate(images):
        write_slice(directory / f"B{index}.dcm", **tags)
    np.testing.assert_array_equal(read_all_frames(open_scan(directory)), VOXELS)
    problems = []
    sources = with_series_joined({f"ct/{path.name}": path for path in list_files(directory)}, problems)
    assert (sources, problems) == ({"ct": sorted(directory.glob("IM*"))}, [])


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless])
def test_series_decodes_slices_repeatedly_without_keeping_them(tmp_path, syntax):
    voxels = noise(shape=(6, 256, 256))
    for index, pixels in enumerate(voxels):
        header = pydicom.dcmread(path := write_slice(tmp_path / f"IM{index}", pixels, index))
        if syntax.is_compressed:
            header.compress(syntax)
        header.file_meta.TransferSyntaxUID = syntax
        header.save_as(path)
    scan = open_scan(tmp_path)
    tracemalloc.start()
    try:
        for _ in range(2):
            np.testing.assert_array_equal(read_all_frames(scan), voxels)
        retained_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert retained_bytes < voxels.nbytes / 2


def test_a_second_volume_is_not_skipped_as_a_localizer(tmp_path):
    write_ct(tmp_path)
    for index in range(3):
        tags = {"ImagePositionPatient": [0, index, 0], "ImageOrientationPatient": CORONAL}
        write_slice(tmp_path / f"MPR{index}", SeriesInstanceUID="1.4", **tags)
    with pytest.raises(UserError, match="2 DICOM series"):
        open_scan(tmp_path)
    sources = with_series_joined({path.name: path for path in list_files(tmp_path)}, [])
    assert sorted(map(len, sources.values())) == [3, 5]


def test_a_slice_truncated_at_any_length_is_an_error(tmp_path):
    last_slice = write_ct(tmp_path, [0, 2, 4]) / "IM02"
    write_non_image(tmp_path / "RS.dcm", uid.RTStructureSetStorage)
    content = last_slice.read_bytes()
    for length in range(0, len(content) - 1, 7):
        last_slice.write_bytes(content[:length])
        with pytest.raises(UserError, match="IM02"):
            read_all_frames(open_scan(tmp_path))


def test_a_report_is_not_an_image_and_is_not_called_damaged(tmp_path):
    report = write_non_image(tmp_path / "report.dcm", uid.ComprehensiveSRStorage)
    assert not is_image(report)
    with pytest.raises(UserError, match="Comprehensive SR Storage, which has no pixels"):
        open_scan(report)
    problems = []
    assert with_series_joined({"report.dcm": report}, problems) == {}
    assert "has no pixels" in problems[0]


@pytest.mark.parametrize(
    ("right", "bottom", "expected"),
    [
        (59, 39, (0.25, 0.25)),
        (60, 40, (0.25, 0.25)),
        (55, 70, (0.25, 0.25)),
        (28, 36, (0.25, 0.25)),
        (115, 76, None),
        (80, 38, None),
        (28, 19, None),
    ],
    ids=["whole", "off_by_one", "cropped", "left_pane", "halved", "squeezed", "doubled"],
)
def test_ultrasound_region_gives_no_spacing_after_resizing(tmp_path, right, bottom, expected):
    units = {"RegionSpatialFormat": 1, "PhysicalUnitsXDirection": 3, "PhysicalUnitsYDirection": 3}
    corner = {"RegionLocationMaxX1": right, "RegionLocationMaxY1": bottom}
    regions = [make_dataset(**units, **corner, PhysicalDeltaX=cm, PhysicalDeltaY=cm) for cm in (0.025, 0.02500001)]
    path = dicom(tmp_path / "us.dcm", Modality="US", SequenceOfUltrasoundRegions=regions)
    assert open_scan(path).geometry.spacing_mm == expected


@pytest.mark.parametrize(
    ("tags", "expected_mm"),
    [
        ({"EstimatedRadiographicMagnificationFactor": 1.25}, 0.16),
        ({"DistanceSourceToDetector": 1000, "DistanceSourceToPatient": 800}, 0.16),
        ({"EstimatedRadiographicMagnificationFactor": 1.25, "PixelSpacing": [0.2, 0.2]}, 0.16),
        ({"EstimatedRadiographicMagnificationFactor": 1.25, "PixelSpacing": [0.17, 0.17]}, 0.17),
        (
            {
                "EstimatedRadiographicMagnificationFactor": 1.25,
                "PixelSpacing": [0.2, 0.2],
                "PixelSpacingCalibrationType": "FIDUCIAL",
            },
            0.2,
        ),
        ({"EstimatedRadiographicMagnificationFactor": "", "DistanceSourceToDetector": 1000}, 0.2),
        ({"DistanceSourceToDetector": 1000, "DistanceSourceToPatient": 0}, 0.2),
    ],
)
def test_detector_spacing_is_divided_by_the_magnification(tmp_path, tags, expected_mm):
    path = dicom(tmp_path / "a.dcm", **{"PixelSpacing": None, "ImagerPixelSpacing": [0.2, 0.2], **tags})
    assert open_scan(path).geometry.spacing_mm == pytest.approx((expected_mm, expected_mm))


@pytest.mark.parametrize(
    ("tags", "slope", "intercept"),
    [
        ({"RescaleSlope": "", "RescaleIntercept": ""}, 1, 0),
        ({"RescaleSlope": "", "RescaleIntercept": -1024}, 1, -1024),
        ({"RescaleSlope": 2, "RescaleIntercept": ""}, 2, 0),
        ({"RescaleIntercept": -1024}, 1, -1024),
        ({"RescaleSlope": 2, "RescaleIntercept": -5, "ModalityLUTSequence": []}, 2, -5),
    ],
)
def test_empty_rescale_elements_are_neutral(tmp_path, tags, slope, intercept):
    path = dicom(tmp_path / "a.dcm", VOXELS[0], **tags)
    np.testing.assert_array_equal(read_image(path), VOXELS[0].astype(float) * slope + intercept)


@pytest.mark.parametrize("transfer_syntax", [uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K])
def test_htj2k_is_decoded(tmp_path, transfer_syntax):
    path = write_encapsulated(tmp_path / "a.dcm", transfer_syntax, HTJ2K_CODESTREAM)
    np.testing.assert_array_equal(read_image(path), 85 * np.arange(48).reshape(6, 8))


def test_unsupported_transfer_syntax_is_named(tmp_path):
    with pytest.raises(UserError, match=r"^its transfer syntax, MPEG-4 .* is not supported"):
        read_image(write_encapsulated(tmp_path / "a.dcm", uid.MPEG4HP41, b"video "))
