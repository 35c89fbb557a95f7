import os

import cv2
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom import Dataset, examples, uid
from samples import dicom, noise, png

from medexp.data.images import is_image, list_files, open_scan, read_frame, read_image, stem
from medexp.data.placement import UNPLACED
from medexp.data.volumes import write_volume
from medexp.errors import UserError


def write(path, pixels):
    if path.suffix in (".png", ".tif"):
        Image.fromarray(pixels).save(path)
    elif path.suffix in (".dcm", ""):
        dicom(path, pixels)
    else:
        sitk.WriteImage(sitk.GetImageFromArray(pixels), path)
    return path


FORMATS = ["a.png", "a.tif", "a.dcm", "a", "a.nii", "a.nii.gz", "a.mha", "a.mhd", "a.nrrd"]


@given(st.sampled_from(FORMATS), st.tuples(st.integers(2, 40), st.integers(2, 40)), st.booleans())
def test_every_format_gives_the_same_pixels(tmp_path_factory, name, shape, deep):
    pixels = noise(0, shape, 65536, np.uint16) if deep else noise(0, shape)
    path = write(tmp_path_factory.mktemp("format") / name, pixels)
    assert is_image(path)
    assert open_scan(path).geometry.size == shape[::-1]
    np.testing.assert_array_equal(read_image(path), pixels)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.dcm", "a.nii", "a.nii.gz", "a.mha", "a.nrrd"])
@pytest.mark.parametrize("kept", [0, 0.7])
def test_a_file_that_is_cut_short_is_refused(tmp_path, name, kept):
    path = write(tmp_path / name, noise(shape=(200, 200)))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(UserError, match="cut short" if kept else "empty"):
        read_image(path)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.nii.gz", "a.mha", "a.nrrd"])
def test_spacing_is_not_invented(tmp_path, name):
    assert open_scan(write(tmp_path / name, noise())).geometry.spacing_mm is None


@pytest.mark.parametrize("name", ["a.nii.gz", "a.mha", "a.nrrd"])
@pytest.mark.parametrize("spacing", [(0.25, 0.5, 2.0), (1.0, 1.0, 1.0)])
def test_volumes_have_frames_and_spacing(tmp_path, name, spacing):
    pixels = noise(shape=(3, 20, 30))
    image = sitk.GetImageFromArray(pixels)
    image.SetSpacing(spacing)
    image.SetOrigin((-10, 5, 0))  # 1 mm at the origin is what an array without geometry gets
    sitk.WriteImage(image, tmp_path / name)
    assert open_scan(tmp_path / name).geometry.spacing_mm == spacing[:2]
    np.testing.assert_array_equal(read_image(tmp_path / name, 2), pixels[2])


def test_monochrome1_reads_like_its_monochrome2_twin(tmp_path):
    pixels = noise(top=4096, dtype=np.uint16)
    path = dicom(tmp_path / "a.dcm", 4095 - pixels, "MONOCHROME1", bits=12)
    np.testing.assert_array_equal(read_image(path), pixels)


def test_the_modality_lut_is_applied(tmp_path):
    pixels = noise(top=3000, dtype=np.int16)
    path = dicom(tmp_path / "a.dcm", pixels, RescaleSlope=2, RescaleIntercept=-1024)
    np.testing.assert_array_equal(read_image(path), 2.0 * pixels - 1024)


def test_grey_stored_as_colour_is_unchanged(tmp_path):
    grey, deep = noise(), noise(top=4096, dtype=np.uint16)
    Image.fromarray(grey).convert("P").save(tmp_path / "palette.png")
    Image.fromarray(grey).convert("RGBA").save(tmp_path / "alpha.png")
    dicom(tmp_path / "rgb.dcm", np.dstack([grey] * 3), "RGB")
    cv2.imwrite(tmp_path / "deep.png", np.dstack([deep] * 3))
    for name in ("palette.png", "alpha.png", "rgb.dcm"):
        np.testing.assert_array_equal(read_image(tmp_path / name), grey)
    np.testing.assert_array_equal(read_image(tmp_path / "deep.png"), deep)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
def test_exif_rotation_is_applied(tmp_path, name):
    pixels = np.tile(np.linspace(0, 255, 60).astype(np.uint8), (40, 1))
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(pixels).save(tmp_path / name, exif=exif)
    assert open_scan(tmp_path / name).geometry.size == (40, 60)
    np.testing.assert_allclose(read_image(tmp_path / name), np.rot90(pixels, -1), atol=4)


def test_frame_0_is_never_assumed(tmp_path):
    pixels = noise(shape=(3, 20, 30))
    clip = dicom(tmp_path / "clip.dcm", pixels)
    pages = [Image.fromarray(frame) for frame in pixels]
    pages[0].save(tmp_path / "clip.tif", save_all=True, append_images=pages[1:])
    for path in (clip, tmp_path / "clip.tif"):
        np.testing.assert_array_equal(read_image(path, 1), pixels[1])
        with pytest.raises(UserError, match="3 frames"):
            read_image(path)
        with pytest.raises(UserError, match="no frame 3"):
            read_image(path, 3)


@pytest.mark.parametrize("syntax", ["JPEGLosslessProcess14_1", "JPEGLSLossless", "JPEG2000Lossless", "RLELossless"])
def test_compressed_dicom(tmp_path, syntax):
    import gdcm

    pixels = noise(shape=(64, 80), top=4096, dtype=np.uint16)
    reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
    reader.SetFileName(str(dicom(tmp_path / "plain.dcm", pixels)))
    assert reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, syntax)))
    change.SetInput(reader.GetImage())
    assert change.Change()
    writer.SetFileName(str(tmp_path / "small.dcm"))
    writer.SetFile(reader.GetFile())
    writer.SetImage(change.GetOutput())
    assert writer.Write()
    assert pydicom.dcmread(tmp_path / "small.dcm").file_meta.TransferSyntaxUID.is_compressed
    np.testing.assert_array_equal(read_image(tmp_path / "small.dcm"), pixels)


def test_12_bit_jpeg_and_palette_dicom():
    for name in ("JPGExtended.dcm", "examples_palette.dcm"):
        scan = open_scan(examples.get_path("ct").with_name(name))
        pixels = read_frame(scan, None)
        assert pixels.shape == scan.geometry.size[::-1]
        assert len(np.unique(pixels)) > 100


def test_dicom_without_preamble_or_suffix(tmp_path):
    header = pydicom.dcmread(dicom(tmp_path / "a.dcm"))
    del header.file_meta
    header.preamble = None
    pydicom.dcmwrite(tmp_path / "IM1", header, implicit_vr=True)
    assert is_image(tmp_path / "IM1")
    np.testing.assert_array_equal(read_image(tmp_path / "IM1"), noise())


@pytest.mark.parametrize(
    ("tags", "spacing", "aspect"),
    [
        ({"PixelSpacing": [0.2, 0.1]}, (0.1, 0.2), 2),
        ({"PixelSpacing": [0.1, 0.1], "ImagerPixelSpacing": [0.14, 0.14]}, (0.1, 0.1), 1),
        ({"PixelSpacing": None, "ImagerPixelSpacing": [0.14, 0.14]}, (0.14, 0.14), 1),
        ({"PixelSpacing": None, "PixelAspectRatio": [3, 2]}, None, 1.5),
        ({"PixelSpacing": [0, 0]}, None, 1),
        ({"PixelSpacing": [1, 1]}, None, 1),
        ({"PixelSpacing": [1, 1], "Modality": "MR"}, (1, 1), 1),
    ],
)
def test_dicom_spacing(tmp_path, tags, spacing, aspect):
    geometry = open_scan(dicom(tmp_path / "a.dcm", **tags)).geometry
    assert (geometry.spacing_mm, geometry.aspect) == (spacing, aspect)


def test_ultrasound_spacing_comes_from_its_tissue_region():
    clip, with_ecg = open_scan(examples.get_path("ybr_color")), open_scan(examples.get_path("palette_color"))
    assert clip.n_frames == 30
    assert clip.geometry.spacing_mm is None  # it was halved, and its region was not
    assert with_ecg.geometry.spacing_mm == pytest.approx((0.2623, 0.2623), abs=1e-4)


def test_enhanced_dicom_keeps_spacing_and_rescale_in_groups(tmp_path):
    measures, values, shared = Dataset(), Dataset(), Dataset()
    measures.PixelSpacing, values.RescaleSlope, values.RescaleIntercept = [0.4, 0.3], 1, -100
    shared.PixelMeasuresSequence, shared.PixelValueTransformationSequence = [measures], [values]
    pixels = noise(shape=(2, 20, 30))
    path = dicom(tmp_path / "a.dcm", pixels, PixelSpacing=None, SharedFunctionalGroupsSequence=[shared])
    assert open_scan(path).geometry.spacing_mm == (0.3, 0.4)
    np.testing.assert_array_equal(read_image(path, 1), pixels[1] - 100.0)


def series(folder, places, series_uid="1.2.3"):
    for index, z in enumerate(places):
        tags = {"ImagePositionPatient": [0, 0, z], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
        dicom(folder / f"{series_uid}-{index}", noise(z), SeriesInstanceUID=series_uid, InstanceNumber=index, **tags)
    return folder


def test_a_series_is_ordered_by_position(tmp_path):
    (series(tmp_path, [4, 0, 6, 2]) / ".DS_Store").write_bytes(b"x")
    for frame, z in enumerate([0, 2, 4, 6]):
        np.testing.assert_array_equal(read_image(tmp_path, frame), noise(z))


def test_a_broken_series_is_refused(tmp_path):
    with pytest.raises(UserError, match="slice is missing"):
        open_scan(series(tmp_path, [0, 2, 6]))
    with pytest.raises(UserError, match="2 DICOM series"):
        open_scan(series(tmp_path, [4], uid.generate_uid()))


def test_an_image_past_the_limit_is_refused_before_decoding(tmp_path):
    with pytest.raises(UserError, match="over the limit"):
        open_scan(dicom(tmp_path / "a.dcm", Rows=60000, Columns=60000))


def test_the_patient_is_a_pseudonym(tmp_path):
    first, again, other = (
        open_scan(dicom(tmp_path / "a.dcm", PatientID=number)).patient for number in ("MRN4711", "MRN4711", "MRN4712")
    )
    assert first == again != other
    assert "4711" not in first
    assert open_scan(dicom(tmp_path / "a.dcm", PatientID="")).patient is None


def test_listing_skips_litter_and_survives_a_link_loop(tmp_path):
    for name in ("a/b.png", "a/._b.png", "__MACOSX/b.png"):
        png(tmp_path / name)
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert list_files(tmp_path) == [tmp_path / "a/b.png"]


def test_stems():
    assert {stem(name) for name in ("1.2.840.7", "1.2.840.7.DCM", "1.2.840.7.dcm.png", "1.2.840.7.nii.gz")} == {
        "1.2.840.7"
    }


def test_all_of_pydicoms_files_are_read_as_by_itk_or_refused_with_a_cause():
    damaged = ("JPEG2000-embedded-sequence-delimiter.dcm", "badVR.dcm", "MR_truncated.dcm")  # on purpose
    paths, compared = [path for path in examples.get_path("ct").parents[1].rglob("*") if is_image(path)], 0
    for path in paths:
        try:
            scan = open_scan(path)
            frames = np.stack([read_frame(scan, frame) for frame in range(scan.n_frames)])
        except UserError as error:
            assert "no image" in str(error) or path.name in damaged, (path, error)
            continue
        header = pydicom.dcmread(path, force=True)  # ITK scales single bits and doses, which medexp does not
        if header.PhotometricInterpretation == "MONOCHROME2" and header.BitsAllocated > 1 and "dose" not in path.name:
            np.testing.assert_allclose(
                frames, sitk.GetArrayFromImage(sitk.ReadImage(path)), atol=0.01, err_msg=path.name
            )
            compared += 1
    assert compared > 40


@pytest.mark.parametrize("name", ["mask.nii.gz", "mask.nii", "mask.nrrd", "mask.mha"])
def test_a_volume_that_a_full_disk_cuts_short_is_an_error(tmp_path, monkeypatch, name):
    def silently_cut(image, path, **options):
        write(image, path, **options)
        os.truncate(path, 4096)

    write = sitk.WriteImage
    monkeypatch.setattr(sitk, "WriteImage", silently_cut)
    with pytest.raises(OSError, match="disk may be full"):
        write_volume(tmp_path / name, noise(shape=(4, 40, 40)), UNPLACED)
