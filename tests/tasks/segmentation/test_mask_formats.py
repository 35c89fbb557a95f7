"""Named segments, cropped masks, blended edges and scaled labels."""

import json
from pathlib import Path

import cv2
import highdicom
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom.sr.codedict import codes
from samples import dicom, itk_file, itk_image, noise
from scipy import ndimage

from medexp.data.images import open_scan
from medexp.data.phantoms import write_series
from medexp.masks.stacks import load_mask, load_stack
from medexp.tasks.segmentation.config import MasksDataset
from medexp.tasks.segmentation.reading import read_masks

SHAPE = (6, 13, 15)  # 195 pixels a frame, so one-bit frames start inside a byte
LIVER, TUMOR = np.zeros((2, *SHAPE), bool)
LIVER[1:5, 2:9, 3:10], TUMOR[2, 4:6, 5:8] = True, True
LABELS = (LIVER.astype(np.uint8) + TUMOR).astype(np.uint8)
VOXELS = noise(shape=SHAPE, top=100, dtype=np.int16) + 500 * LABELS.astype(np.int16)
TEETH = {"classes": {"teeth": "11-18,21-28,31-38,41-48"}, "background": "1-10", "binary_is_the_class": True}


def read_rows(rows, columns="image,mask", **options):
    Path("masks.csv").write_text("\n".join([columns, *rows]))
    return read_masks(Path.cwd(), MasksDataset(**options), Path(".cache"), by_slice=False)


def read_volumes(*masks, **options):
    """Pair each ITK image of `masks` with a copy of `VOXELS`."""
    for index, mask in enumerate(masks):
        itk_file(Path(f"{index}.mha"), itk_image(VOXELS + index))
        itk_file(Path(f"{index}.seg.nrrd"), mask)
    return read_rows([f"{index}.mha,{index}.seg.nrrd" for index in range(len(masks))], **options)


def read_pictures(*masks, suffix="png", **options):
    for index, mask in enumerate(masks):
        mask = mask if isinstance(mask, Image.Image) else Image.fromarray(mask)
        mask.save(f"m{index}.{suffix}", quality=90)
        Image.fromarray(noise(index, mask.size[::-1])).save(f"{index}.png")
    return read_rows([f"{index}.png,m{index}.{suffix}" for index in range(len(masks))], **options)


def assert_labels(dataset, names, *expected):
    assert not dataset.problems
    assert dataset.cases[0].pair.classes.names == names
    for case, labels in zip(dataset.cases, expected, strict=True):
        np.testing.assert_array_equal(case.pair.load()[1].squeeze(), labels)


def assert_rejected(dataset, cause):
    assert cause in dataset.problems[0]


def make_slicer_mask(*layers, box=np.s_[:, :, :], legacy=False):
    """Each layer maps segment names to regions, which are numbered from 1 within it. `box` is in ITK's order."""
    values, fields = np.zeros((*SHAPE, len(layers)), np.uint8), []
    for layer_index, layer in enumerate(layers):
        for value, (name, region) in enumerate(layer.items(), 1):
            values[region, layer_index] = value
            fields.append({"Name": name} | ({} if legacy else {"LabelValue": value, "Layer": layer_index}))
    image = itk_image(values if len(layers) > 1 else values[..., 0])[box]
    for index, entry in enumerate(fields):
        for key, text in entry.items():
            image.SetMetaData(f"Segment{index}_{key}", str(text))
    return image


LIVER_FIRST = {"liver": LIVER & ~TUMOR, "tumor": TUMOR}
TUMOR_FIRST = {"Tumor": TUMOR, "LIVER": LIVER & ~TUMOR}


@pytest.mark.parametrize("classes", [None, {"liver": 1, "tumor": 2}, {"liver": 7, "tumor": "tumor"}])
def test_slicer_segments_are_matched_by_name(classes):
    dataset = read_volumes(
        make_slicer_mask(LIVER_FIRST),
        make_slicer_mask(TUMOR_FIRST, box=np.s_[3:10, 2:9, 1:5]),
        make_slicer_mask({"tumor": TUMOR}, {"liver": LIVER}),
        make_slicer_mask({"liver": LIVER}, {"tumor": TUMOR}, legacy=True, box=np.s_[:12, :11, :5]),
        make_slicer_mask({"tumor": TUMOR}, box=np.s_[:, :, 2:3]),
        make_slicer_mask({"background": ~LIVER, "liver": LIVER}),
        make_slicer_mask({"liver": LIVER}, box=np.s_[:1, :1, :1]),
        classes=classes,
    )
    assert_labels(dataset, ("liver", "tumor"), LABELS, LABELS, LABELS, LABELS, 2 * TUMOR, LIVER, 0 * LABELS)


def test_dataset_classes_selects_and_merges_segments():
    masks = make_slicer_mask(LIVER_FIRST), make_slicer_mask(TUMOR_FIRST)
    assert_labels(read_volumes(*masks, classes={"tumor": 1}), ("tumor",), TUMOR, TUMOR)
    assert_labels(read_volumes(*masks, background=["liver"]), ("tumor",), TUMOR, TUMOR)
    for classes in ({"liver": [1, 2]}, {"liver": ["liver", "Tumor"]}):
        assert_labels(read_volumes(*masks, classes=classes), ("liver",), LIVER, LIVER)
    assert_rejected(read_volumes(*masks, classes={"lesion": 2}), "number their segments per file")


def test_names_that_may_be_one_structure_are_rejected():
    masks = make_slicer_mask({"tumor": TUMOR}), make_slicer_mask({"tumour": TUMOR})
    assert_rejected(read_volumes(*masks), "may be one structure")
    assert_labels(read_volumes(*masks, classes={"tumor": "tumor,tumour"}), ("tumor",), TUMOR, TUMOR)
    masks = make_slicer_mask({"liver": LIVER}), make_slicer_mask({"Leber": LIVER})
    assert_rejected(read_volumes(*masks, classes={"liver": 1}), "leber")


def test_plain_masks_among_named_ones_need_classes():
    masks = make_slicer_mask(TUMOR_FIRST), itk_image(LABELS)
    assert_rejected(read_volumes(*masks), "only numbers them")
    assert_labels(read_volumes(*masks, classes={"liver": 1, "tumor": 2}), ("liver", "tumor"), LABELS, LABELS)


def test_default_name_beside_a_real_one_is_a_class():
    masks = make_slicer_mask({"Segment_1": LIVER & ~TUMOR, "tumor": TUMOR}), make_slicer_mask({"Segment_1": LIVER})
    assert_labels(read_volumes(*masks), ("segment_1", "tumor"), LABELS, LIVER)
    masks = make_slicer_mask({"Segment_1": LIVER}), make_slicer_mask({"Segment_2": LIVER})
    assert_labels(read_volumes(*masks), ("segment_2",), LIVER, LIVER)


def test_dataset_json_numbers_named_segments():
    itk_file(Path("imagesTr/a_0000.nrrd"), itk_image(VOXELS))
    itk_file(Path("labelsTr/a.nrrd"), make_slicer_mask(TUMOR_FIRST))
    Path("dataset.json").write_text(json.dumps({"labels": {"background": 0, "liver": 1, "tumor": 2}}))
    assert_labels(read_masks(Path.cwd(), MasksDataset(), Path(".cache"), by_slice=False), ("liver", "tumor"), LABELS)


def test_fingerprint_changes_only_where_names_change_labels():
    classes = {"liver": 1, "tumor": 2}
    plain = read_volumes(itk_image(LABELS), classes=classes).fingerprint()
    assert read_volumes(make_slicer_mask(LIVER_FIRST), classes=classes).fingerprint() == plain
    renamed = make_slicer_mask({"tumor": LIVER & ~TUMOR, "liver": TUMOR})
    assert read_volumes(renamed, classes=classes).fingerprint() != plain
    unnamed = make_slicer_mask({"Segment_1": LIVER & ~TUMOR, "Segment_2": TUMOR})
    assert read_volumes(unnamed).fingerprint() == read_volumes(itk_image(LABELS)).fingerprint()


def test_partly_overlapping_segments_are_rejected_unless_one_is_chosen():
    mask = make_slicer_mask({"liver": LIVER}, {"kidney": np.roll(LIVER, 4, axis=2)})
    assert_rejected(read_volumes(mask), "overlap in 84 voxels")
    assert_labels(read_volumes(mask, classes={"liver": 1}), ("liver",), LIVER)


@given(
    margins=st.tuples(*[st.integers(1, 3)] * 2, *[st.integers(0, 2)] * 2, *[st.integers(0, 1)] * 2),
    orientation=st.sampled_from(["LPS", "RAS", "ASL", "IRP"]),
)
def test_cropped_mask_is_padded_to_the_image(tmp_path_factory, margins, orientation):
    directory = tmp_path_factory.mktemp("crop")
    image, mask = (itk_image(voxels, turn_deg=(10, -15, 20)) for voxels in (VOXELS, LABELS))
    cropped = sitk.DICOMOrient(sitk.Crop(mask, margins[::2], margins[1::2]), orientation)
    stack = load_stack(open_scan(itk_file(directory / "image.mha", image)))
    np.testing.assert_array_equal(load_mask(itk_file(directory / "mask.mha", cropped), stack), LABELS)


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (itk_image(LABELS[1:5]), "needs its own origin"),
        (itk_image(LABELS[1:5], origin=(10, -20, 31)), "origin or direction"),
        (itk_image(LABELS[1:5], origin=(10, -20, 32.8)), "inside the image"),
        (itk_image(LABELS, origin=(10, -20, 30.7)), "origin or direction"),
    ],
)
def test_mask_that_is_no_crop_is_rejected(mask, cause):
    assert_rejected(read_volumes(mask), cause)


def write_segmentation(path, sources, regions, kind="BINARY"):
    """Write `regions`, a mapping from segment label to (frames, rows, columns), on the DICOM files `sources`."""
    headers = [pydicom.dcmread(source) for source in sources]
    for header in headers:
        for keyword in ("PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate"):
            setattr(header, keyword, header.get(keyword, ""))
        header.StudyTime, header.SliceThickness = "", 0.7
        if "ImagePositionPatient" in header:
            header.FrameOfReferenceUID = "1.2.3"
    descriptions = [
        highdicom.seg.SegmentDescription(number, label, codes.SCT.Organ, codes.SCT.Liver, "MANUAL")
        for number, label in enumerate(regions, 1)
    ]
    pixels = np.stack(list(regions.values()), axis=-1)
    pixels = np.where(pixels, 0.8, 0.2 * np.roll(pixels, 1, axis=2)) if kind == "FRACTIONAL" else pixels
    identifiers = highdicom.UID(), 1, highdicom.UID(), 1, "medexp", "test", "1", "1"
    highdicom.seg.Segmentation(headers, pixels, kind, descriptions, *identifiers).save_as(path)


@pytest.fixture
def series():
    write_series(Path("ct"), VOXELS, open_scan(itk_file(Path("ct.mha"), itk_image(VOXELS))).place(), "someone")
    return sorted(Path("ct").iterdir())


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_dicom_seg_is_matched_by_position_and_label(series, kind):
    write_segmentation("a.dcm", series, LIVER_FIRST, kind)
    Path("seg").mkdir()
    write_segmentation("seg/1-1.dcm", series, TUMOR_FIRST, kind)
    itk_file(Path("sagittal.nii.gz"), sitk.DICOMOrient(itk_image(VOXELS + 1), "ASL"))
    assert_labels(read_rows(["ct,a.dcm", "sagittal.nii.gz,seg"]), ("liver", "tumor"), LABELS, LABELS)
    dataset = read_rows(["ct,a.dcm,0", "ct,a.dcm,2"], "image,mask,frame")
    assert_labels(dataset, ("liver", "tumor"), LABELS[0], LABELS[2])


def test_dicom_seg_of_another_grid_is_rejected(series):
    write_segmentation("a.dcm", series, {"liver": LIVER, "tumor": TUMOR})
    assert_labels(read_rows(["ct,a.dcm"]), ("liver", "tumor"), LABELS)
    itk_file(Path("shifted.mha"), itk_image(VOXELS, origin=(10, -20, 30.3)))
    itk_file(Path("thin.mha"), itk_image(VOXELS.repeat(2, axis=0), spacing=(0.5, 0.6, 0.35)))
    itk_file(Path("short.mha"), itk_image(VOXELS[:3]))
    for image, cause in (("shifted.mha", "origin"), ("thin.mha", "0.7 mm apart"), ("short.mha", "outside it")):
        assert_rejected(read_rows([f"{image},a.dcm"]), cause)


def test_dicom_seg_on_a_radiograph():
    source = dicom(Path("xray.dcm"), noise(shape=SHAPE[1:]))
    write_segmentation("a.dcm", [source], {name: region[2:3] for name, region in TUMOR_FIRST.items()})
    assert_labels(read_rows(["xray.dcm,a.dcm"]), ("liver", "tumor"), LABELS[2])


def test_rtstruct_is_named(series):
    dicom(Path("contours.dcm"), Modality="RTSTRUCT", PixelData=None, Rows=None)
    assert_rejected(read_rows(["ct,contours.dcm"]), "DICOM RTSTRUCT")


def write_tiff(path, pages):
    first, *rest = map(Image.fromarray, pages)
    first.save(path, save_all=True, append_images=rest)


def test_mask_without_positions_needs_a_certain_slice_order(series):
    labels = np.where(np.arange(6)[:, None, None] < 3, LABELS, 0).astype(np.uint8)
    itk_file(Path("ct.mha"), itk_image(noise(shape=SHAPE, top=20) + 100 * labels))
    write_tiff("forward.tif", labels)
    write_tiff("reversed.tif", labels[::-1])
    assert_labels(read_rows(["ct.mha,forward.tif"]), ("1", "2"), labels)
    assert_rejected(read_rows(["ct.mha,reversed.tif"]), "slice order reversed")
    assert_rejected(read_rows(["ct,forward.tif"]), "slice order is unknown")


def read_scaled_nifti(values, dtype):
    nibabel.save(nibabel.Nifti1Image(VOXELS.T, np.diag([0.5, 0.6, 0.7, 1])), "image.nii")
    nibabel.save(nibabel.Nifti1Image(values.T.astype(float), np.diag([0.5, 0.6, 0.7, 1]), dtype=dtype), "mask.nii")
    return read_rows(["image.nii,mask.nii"], plane="stored")


@pytest.mark.parametrize(("dtype", "top"), [(np.uint8, 12), (np.uint8, 200), (np.int16, 2035)])
def test_scaled_labels_are_rounded(dtype, top):
    assert_labels(read_scaled_nifti(np.array([0, 1, top])[LABELS], dtype), ("1", str(top)), LABELS)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_interpolated_labels_and_probabilities_are_rejected(dtype):
    for values in (ndimage.shift(12.0 * LIVER, 0.3, order=1), np.where(LIVER, 0.98, 0.01)):
        assert_rejected(read_scaled_nifti(values, dtype), "not whole numbers")


def make_disc(radius, centre=(60.3, 66)):
    rows, columns = np.mgrid[:128, :128]
    return (np.hypot(rows - centre[0], columns - centre[1]) < radius).astype(np.uint8)


DISC = make_disc(30)
TWO_DISCS = np.maximum(make_disc(25, (50, 40)), 2 * make_disc(25, (70, 80)))
COLOURS = np.array([(0, 0, 0), (0, 255, 0), (255, 0, 0)], np.uint8)


@pytest.mark.parametrize(("options", "name"), [({}, "1"), ({"classes": {"organ": 255}}, "organ"), (TEETH, "teeth")])
def test_antialiased_binary_mask_is_one_class(options, name):
    for mask in (np.asarray(Image.fromarray(255 * DISC).reduce(2)), cv2.GaussianBlur(255 * DISC, (0, 0), 1.5)):
        assert_labels(read_pictures(mask, 255 * DISC, **options), (name,), mask > 127, DISC)


def test_explicit_range_is_the_threshold():
    mask = cv2.GaussianBlur(255 * DISC, (0, 0), 1.5)
    assert_labels(read_pictures(mask, classes={"organ": "200-255"}), ("organ",), mask >= 200)


def test_jpeg_masks_keep_their_classes():
    assert_labels(read_pictures(255 * DISC, suffix="jpg"), ("1",), DISC)
    dataset = read_pictures(COLOURS[TWO_DISCS], suffix="jpg", classes={"a": "#00ff00", "b": "#ff0000"})
    assert np.mean(dataset.cases[0].pair.load()[1][0] != TWO_DISCS) < 0.002
    assert_rejected(read_pictures(TWO_DISCS, suffix="jpg"), "JPEG")


@pytest.mark.parametrize("is_indexed", [False, True])
def test_blended_colours_get_their_main_class(is_indexed):
    mask = Image.fromarray(COLOURS[TWO_DISCS]).reduce(4)
    (case,) = read_pictures(mask.quantize(256) if is_indexed else mask).cases
    coverage = np.stack([(label == TWO_DISCS).reshape(32, 4, 32, 4).mean(axis=(1, 3)) for label in range(3)])
    is_clear = coverage.max(axis=0) > 0.6
    assert case.pair.classes.names == ("00ff00", "ff0000")
    np.testing.assert_array_equal(case.pair.load()[1][0][is_clear], coverage.argmax(axis=0)[is_clear])


def test_ambiguous_blends_are_rejected():
    grey = np.array([0, 128, 255], np.uint8)
    wall = Image.fromarray(grey[DISC + make_disc(35)]).resize((90, 90), Image.Resampling.LANCZOS)
    for mask in (Image.fromarray(grey[TWO_DISCS]).reduce(2), wall, cv2.GaussianBlur(255 * make_disc(12), (0, 0), 9)):
        assert_rejected(read_pictures(mask), "smoothed edges")


def make_antialiased_wall(width_px):
    rows, columns = np.mgrid[:1024, :1024] / 8
    distance = np.hypot(rows - 60.3, columns - 66)
    return Image.fromarray(np.select([distance < 30, distance < 30 + width_px], [255, 128]).astype(np.uint8)).reduce(8)


def test_antialiased_wall_is_not_merged_into_its_neighbours():
    assert_rejected(read_pictures(make_antialiased_wall(1.5)), "smoothed edges")
    assert_rejected(read_pictures(make_antialiased_wall(1), classes={"wall": 128, "lumen": 255}), "smoothed edges")


def test_grey_classes_and_thin_walls_stay_classes():
    nested = DISC + make_disc(20) + make_disc(10)
    assert_labels(read_pictures(85 * nested), ("85", "170", "255"), nested)
    nested[30, 66] = 4
    stray = np.array([0, 85, 170, 255, 200], np.uint8)[nested]
    assert_labels(read_pictures(stray, classes={"core": 255}), ("core",), nested == 3)
    walled = DISC + ndimage.binary_dilation(DISC)
    assert_labels(read_pictures(np.array([0, 128, 255], np.uint8)[walled]), ("128", "255"), walled)


def make_teeth_mask(values, jaw_values=()):
    """Return a picture with a block of about one size for each of `values`, and a large one for each jaw."""
    mask = np.zeros((60, 200), np.uint8)
    for index, value in enumerate(values):
        mask[2 : 8 + index % 5, 2 + 4 * index : 5 + 4 * index] = value
    for index, value in enumerate(jaw_values):
        mask[20 + 15 * index : 30 + 15 * index, 10:190] = value
    return mask


@pytest.mark.parametrize(
    "values", [range(1, 17), range(2, 16), range(7, 13), [*range(2, 16), 18, *range(21, 29), 31], range(1, 33)]
)
def test_teeth_numbered_from_one_are_rejected(values):
    mask = make_teeth_mask(values)
    assert_rejected(read_pictures(mask, **TEETH), "dataset.classes.teeth=")
    assert_labels(read_pictures(mask, **TEETH | {"classes": {"teeth": "1-32"}}), ("teeth",), mask > 0)


def test_toothfairy_numbering_is_accepted():
    full = make_teeth_mask([*range(3, 11), *range(11, 19), *range(41, 49)], jaw_values=[1, 2])
    upper = make_teeth_mask([3, 4, 8, 9, 10, 11, 12, 13], jaw_values=[2])
    assert_labels(read_pictures(full, upper, **TEETH), ("teeth",), full > 10, upper > 10)
    assert_labels(read_pictures(upper, **TEETH), ("teeth",), upper > 10)
    assert_rejected(read_pictures(full, make_teeth_mask(range(1, 17)), **TEETH), "as in 1.png")


def test_mask_in_another_numbering_is_not_read_as_empty():
    assert_rejected(read_pictures(DISC, 255 * DISC, classes={"organ": 1}), "has only 255")
    assert_labels(read_pictures(DISC, 255 * DISC, classes={"organ": 1}, background=255), ("organ",), DISC, 0 * DISC)
    assert_labels(read_pictures(TWO_DISCS, DISC, classes={"lesion": 2}), ("lesion",), TWO_DISCS == 2, 0 * DISC)


def test_one_mask_file_needs_one_subject():
    read_pictures(DISC, DISC)
    assert_rejected(read_rows(["0.png,m0.png,a", "1.png,m0.png,b"], "image,mask,subject"), "the same mask file")
    assert_labels(read_rows(["0.png,m0.png,a", "1.png,m0.png,a"], "image,mask,subject"), ("1",), DISC, DISC)


def test_mask_may_lie_on_the_qform_of_a_sheared_image():
    qform = np.diag([0.5, 0.6, 0.7, 1])
    image = nibabel.Nifti1Image(VOXELS.T, qform + np.diag([0, 0.25, 0], k=1))
    image.set_qform(qform, 1)
    nibabel.save(image, "image.nii")
    nibabel.save(nibabel.Nifti1Image(LABELS.T, qform), "mask.nii")
    assert_labels(read_rows(["image.nii,mask.nii"], plane="stored"), ("1", "2"), LABELS)


def test_subjects_may_share_an_empty_mask_file():
    read_pictures(DISC, 0 * DISC, DISC)
    dataset = read_rows(["0.png,m0.png,a", "1.png,m1.png,b", "2.png,m1.png,c"], "image,mask,subject")
    assert_labels(dataset, ("1",), DISC, 0 * DISC, 0 * DISC)


def test_left_and_right_segments_are_two_classes():
    dataset = read_volumes(make_slicer_mask({"femur_l": TUMOR}), make_slicer_mask({"femur_r": TUMOR}))
    assert_labels(dataset, ("femur_l", "femur_r"), TUMOR, 2 * TUMOR)
