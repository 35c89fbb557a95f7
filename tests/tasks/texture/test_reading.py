from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image
from samples import dicom, itk_file, noise

from medexp.tasks.texture.config import Features, RoisDataset
from medexp.tasks.texture.reading import read_rois

ROOT = Path("rois")
HU = (noise(0, (61, 61), 200, np.int16) - 950).astype(np.int16)


def read(text, **keys):
    ROOT.mkdir(exist_ok=True)
    (ROOT / "rois.csv").write_text(text)
    return read_rois(ROOT.resolve(), RoisDataset(**keys), Features(), Path("cache"))


def save(name, pixels=HU):
    itk_file(ROOT / name, sitk.GetImageFromArray(pixels))


def test_every_format_gives_the_same_features():
    save("a.tiff")
    save("b.nii.gz", HU.astype(np.float32))
    save("c.mha", np.stack([HU[::-1], HU]))
    dicom(ROOT / "d", (HU + 1024).astype(np.uint16), Modality="CT", RescaleIntercept=-1024, RescaleSlope=1)
    dataset = read(
        "Image;Label;frame\na.tiff;Mild CLE;\nb.nii.gz;mild-cle;\nc.mha;NT;1\nd;007;\n", names={"nt": "Normal"}
    )
    assert not dataset.problems
    assert [case.stratum for case in dataset.cases] == ["mild_cle", "mild_cle", "normal", "007"]
    assert len({(case.digest, case.survey.features, case.survey.size) for case in dataset.cases}) == 1


def test_labels_are_merged_only_where_they_are_spellings_of_one():
    labels = ["1", "1.0", "कम", "कमी"]
    for number in range(4):
        save(f"{number}.tif", HU + number)
    cases = read("image,label\n" + "".join(f"{n}.tif,{label}\n" for n, label in enumerate(labels))).cases
    assert [case.stratum for case in cases] == ["1", "1", "कम", "कमी"]


def test_x_and_y_are_the_centre_of_what_is_cut():
    hu = (noise(1, (100, 120), 200, np.int16) - 950).astype(np.int16)
    hu[::20, ::20] = hu[1::20, ::20] = hu[::20, 1::20] = hu[1::20, 1::20] = hu[2::20, :2] = 50
    hu[10:13, 10:13] = 50  # a vessel, by which it is known as lung
    save("slice.nii", hu)
    (case,) = read("image,label,x,y\nslice.nii,a,70,40\n").cases
    np.testing.assert_array_equal(case.pixels(), hu[8:72, 38:102])
    (case,) = read("image,label,x,y,size\nslice.nii,a,5.5,40,16\n").cases
    np.testing.assert_array_equal(case.pixels(), hu[32:48, :14])
    assert case.survey.lung <= 14 / 16
    save("cut.tif")
    assert [case.survey.size for case in read("image,label,x,y\nslice.nii,a,70,40\ncut.tif,b,,\n").cases] == [61, 61]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("grey.png,a,,", "8-bit picture"),
        ("colour.jpg,a,,", "8-bit picture"),
        ("offset.png,a,,", "not Hounsfield units"),
        ("xray.dcm,a,,", "X-ray"),
        ("wall.tif,a,,", "only 16% of it is lung"),
        ("air.nii,a,30,30", "only 0% of it is lung"),
        ("oblong.tif,a,,", "give x and y"),
        ("small.tif,a,,", "one size"),
        ("good.tif,a,61,5", "outside the image"),
        ("good.tif,a,5,", "only one of x and y"),
        ("good.tif,,,", "no label"),
        ("good.tif,b,,", "in rois.csv row 2 too"),
        ("other.tif,a+,30,30", "differ only in signs"),
        ("other.tif,-a,30,30", "differ only in signs"),
    ],
)
def test_what_cannot_be_measured_is_refused_by_name(row, cause):
    wall = np.where(np.arange(61) < 10, HU, 40).astype(np.int16)
    files = {"good.tif": HU, "other.tif": HU[::-1], "wall.tif": wall, "oblong.tif": HU[:40], "small.tif": HU[:32, :32]}
    for name, pixels in (files | {"air.nii": HU // 10 - 910, "offset.png": (HU + 1024).astype(np.uint16)}).items():
        save(name, pixels)
    Image.fromarray(noise(0, (61, 61))).save(ROOT / "grey.png")
    Image.fromarray(noise(0, (61, 61, 3))).save(ROOT / "colour.jpg")
    dicom(ROOT / "xray.dcm", HU)
    problems = read(f"image,label,x,y\ngood.tif,a,,\nother.tif,b,,\n{row}\n").problems
    assert cause in problems[0]
    assert row.split(",")[0] in problems[0] or "row 4" in problems[0] or "signs" in cause


def test_pleural_roi_passes_and_least_lung_changes_no_feature():
    save("pleura.tif", np.where(np.arange(61) < 19, HU, 40).astype(np.int16))
    default, lenient = (read("image,label\npleura.tif,a\n", **keys) for keys in ({}, {"least_lung": 0}))
    assert not default.problems
    assert default.cases[0].survey.lung == pytest.approx(0.31, abs=0.005)
    assert default.cases[0].survey == lenient.cases[0].survey


def test_roi_of_air_or_of_doubly_rescaled_values_is_rejected():
    air = np.random.default_rng(0).normal(-1000, 25, HU.shape)
    images = {
        "air": air,
        "skin": np.where(np.arange(61) < 20, air, -60),
        "rescaled_twice": np.where(np.arange(61) < 40, HU, 40) - 1024,
        "bulla": np.where(np.arange(61) < 50, air, HU),
        "padded": np.where(np.arange(61) < 40, HU, -3024),
    }
    for name, hu in images.items():
        save(f"{name}.tif", hu.astype(np.int16))
    dataset = read("image,label\n" + "".join(f"{name}.tif,a\n" for name in images))
    assert [case.name for case in dataset.cases] == ["bulla.tif", "padded.tif"]
    expected_causes = ("air without parenchyma", "air without parenchyma", "not Hounsfield units")
    assert all(cause in problem for cause, problem in zip(expected_causes, dataset.problems, strict=True))


def test_gas_is_neither_an_roi_nor_part_of_one():
    hu = np.full((200, 260), 40, np.int16)
    hu[20:180, 20:120] = noise(0, (160, 100), 100, np.int16) - 900
    hu[70:130, 130:190] = -1000
    save("slice.nii", hu)
    dataset = read("image,label,x,y\nslice.nii,a,115,100\nslice.nii,a,160,100\n")
    assert dataset.cases[0].survey.features[0] == pytest.approx(-850, abs=3)
    assert "only 0% of it is lung" in dataset.problems[0]
