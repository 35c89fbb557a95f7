"""Exports whose geometry differs from the image's: EXIF orientation, Roboflow's resizing, and missing points."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image, ImageOps
from samples import SMOKE, dicom, noise, png

from medexp.config.composition import compose
from medexp.errors import UserError
from medexp.tasks.landmarks.anatomy import Pelvis, on_square_grid
from medexp.tasks.landmarks.config import LandmarksDataset
from medexp.tasks.landmarks.reading import read_landmarks

XRAY = compose(["+experiment=ddh_xray"])["dataset"]
WITHOUT_ANATOMY = {"points": Pelvis.points}
POINTS = np.array([[6, 10], [18, 16], [40, 16], [52, 10]])
"""On an upright image of 60×40. Both acetabular indices are atan(1 / 2)."""
NARROW_POINTS = np.array([[6, 10], [14, 14], [26, 14], [34, 10]])
"""These also fit an image of 40×60."""


def read_dataset(root=".", base=XRAY, **keys):
    return read_landmarks(Path(root).resolve(), LandmarksDataset(**base | keys), Path(".cache"))


def write_coco(image, points, size):
    content = {
        "images": [{"id": 1, "file_name": image.name, "width": size[0], "height": size[1]}],
        "categories": [{"id": 3, "keypoints": Pelvis.points}],
        "annotations": [{"image_id": 1, "category_id": 3, "keypoints": np.c_[points + 0.5, [2] * 4].ravel().tolist()}],
    }
    image.with_suffix(".json").write_text(json.dumps(content))


def write_cvat(image, points, size):
    pairs = zip(Pelvis.points, points + 0.5, strict=True)
    shapes = "".join(f'<points label="{name}" points="{x},{y}"/>' for name, (x, y) in pairs)
    element = f'<image name="{image.name}" width="{size[0]}" height="{size[1]}">{shapes}</image>'
    image.with_suffix(".xml").write_text(f"<annotations>{element}</annotations>")


def write_labelme(image, points, size):
    pairs = zip(Pelvis.points, (points + 0.5).tolist(), strict=True)
    shapes = [{"label": name, "shape_type": "point", "points": [point]} for name, point in pairs]
    content = {"shapes": shapes, "imagePath": image.name, "imageWidth": size[0], "imageHeight": size[1]}
    image.with_suffix(".json").write_text(json.dumps(content))


def write_yolo(image, points, size):
    values = np.c_[(points + 0.5) / size, [2] * 4].ravel()
    image.with_suffix(".txt").write_text(f"0 0.5 0.5 1 1 {' '.join(map(str, values))}\n")


def write_oriented_image(image, orientation, upright_points):
    """Return the stored size, and where Pillow takes each of `upright_points` from in the stored image."""
    shape = (60, 40) if orientation >= 5 else (40, 60)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(np.arange(2400, dtype=np.uint16).reshape(shape)).save(image, exif=exif)
    with Image.open(image) as picture:
        indices = np.asarray(ImageOps.exif_transpose(picture))[upright_points[:, 1], upright_points[:, 0]]
    return shape[::-1], np.column_stack(np.unravel_index(indices, shape)[::-1])


@pytest.mark.parametrize("write_labels", [write_coco, write_cvat, write_labelme])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_exif_points_are_read_upright_or_rejected(write_labels, orientation):
    stored_size, stored_points = write_oriented_image(image := Path("hip.png"), orientation, POINTS)
    for size in (stored_size, (60, 40)):
        write_labels(image, POINTS, size)
        np.testing.assert_allclose(read_dataset().cases[0].points, POINTS)
    write_labels(image, stored_points, stored_size)
    assert "EXIF" in read_dataset(base=WITHOUT_ANATOMY, rescale="stretch").problems[0]
    np.testing.assert_allclose(read_dataset(exif_frame="stored").cases[0].points, POINTS)


def test_exif_frame_is_inferred_from_other_images_of_the_export():
    for name, orientation, points in (("a.png", 6, NARROW_POINTS), ("b.png", 3, POINTS)):
        write_coco(Path(name), points, write_oriented_image(Path(name), orientation, points)[0])
    assert ["EXIF" in problem for problem in read_dataset(base=WITHOUT_ANATOMY).problems] == [True, True]
    write_coco(Path("c.png"), POINTS, write_oriented_image(Path("c.png"), 8, POINTS)[0])
    cases = read_dataset(base=WITHOUT_ANATOMY).cases
    np.testing.assert_allclose([case.points for case in cases], [NARROW_POINTS, POINTS, POINTS])


def test_upright_fractions_of_the_stored_size_are_not_taken_for_pixels():
    stored_size, _ = write_oriented_image(image := Path("hip.png"), 6, POINTS)
    write_coco(image, (POINTS + 0.5) / (60, 40) * stored_size - 0.5, stored_size)
    np.testing.assert_allclose(read_dataset(exif_frame="scaled").cases[0].points, POINTS)
    assert "EXIF" in read_dataset(base=WITHOUT_ANATOMY).problems[0]


def write_roboflow_export(steps, readme_directory="export", write_labels=write_coco, count=1, side=48):
    for seed in range(count):
        image = png(Path(f"export/train/hip{seed}_png.rf.{seed:032}.jpg"), seed, (side, side))
        write_labels(image, (POINTS + 0.5) / (60, 40) * side - 0.5, (side, side))
    if steps:
        Path(readme_directory).mkdir(exist_ok=True)
        Path(readme_directory, "README.roboflow.txt").write_text(f"Pre-processing:\r\n* {steps}\r\n")


def get_acetabular_index(case):
    return Pelvis().angles(on_square_grid(case.point_names, case.points, case.geometry.aspect))["left_acetabular_index"]


@pytest.mark.parametrize("write_labels", [write_coco, write_yolo])
@pytest.mark.parametrize(
    ("root", "readme_directory"), [("export", "export"), ("export/train", "export"), (".", "export"), (".", "notes")]
)
def test_stretched_export_needs_the_pixel_aspect(write_labels, root, readme_directory):
    write_roboflow_export("Resize to 48x48 (Stretch)", readme_directory, write_labels)
    for keys in ({}, {"spacing_mm": 0.25}, {"base": WITHOUT_ANATOMY, "spacing_mm": 0.25}):
        (problem,) = read_dataset(root, **keys).problems
        assert "dataset.spacing_mm=[X,Y]" in problem
    for keys in ({"spacing_mm": [0.3, 0.2]}, {"original_size": [60, 40]}):
        dataset = read_dataset(root, **keys)
        assert not dataset.problems
        assert get_acetabular_index(dataset.cases[0]) == pytest.approx(np.degrees(np.arctan(0.5)))
    assert dataset.cases[0].geometry.spacing_mm is None
    assert not read_dataset(root, base=WITHOUT_ANATOMY).problems
    assert not read_dataset(root, spacing_mm=[0.25, 0.25]).problems


@pytest.mark.parametrize("mode", ["Fit within", "Fit (black edges)", "Fit (reflect edges)", "Fill (with center crop)"])
def test_resize_modes_that_keep_the_aspect_are_accepted(mode):
    write_roboflow_export(f"Resize to 640x640 ({mode})", side=640)
    assert not read_dataset("export").problems


def test_export_of_the_default_size_without_readme_is_rejected():
    write_roboflow_export(None, side=640)
    assert "missing README.roboflow.txt" in read_dataset("export").problems[0]


def test_sheared_copies_are_not_scored(medexp):
    write_roboflow_export("Random shear of between -10° to +10° horizontally", count=6)
    assert medexp("data", "check", *SMOKE, "dataset.root=export", "split.subject=image").refused("random shear")


def test_predict_rejects_stretched_images_without_the_pixel_aspect(medexp, smoke_run):
    write_roboflow_export("Resize to 48x48 (Stretch)")
    command = ("predict", smoke_run.path, "export/train", "--out", "results")
    assert medexp(*command).refused("dataset.spacing_mm=[X,Y]")
    assert medexp(*command, "dataset.spacing_mm=[0.3,0.2]").status == 0


def test_predict_gives_no_angle_for_another_modality(medexp, smoke_run):
    dicom(Path("ultrasound.dcm"), Modality="US")
    rows = pd.read_csv(medexp("predict", smoke_run.path, "ultrasound.dcm", "--out", "out").folder / "predictions.csv")
    assert rows.filter(like="_deg").isna().to_numpy().tolist() == [[True, True]]


def test_evaluate_needs_a_spacing_if_the_training_files_stated_a_wrong_one(medexp, phantom, without_figures):
    run = medexp("train", *SMOKE, f"dataset.root={phantom}", "dataset.spacing_mm=0.05", "augmentation=none").run
    write_coco(dicom(Path("other/hip.dcm")), POINTS, (60, 40))
    assert medexp("evaluate", run.path, "dataset.root=other").refused("dataset.spacing_mm")
    rows = pd.read_csv(
        medexp("evaluate", run.path, "dataset.root=other", "dataset.spacing_mm=0.05").folder / "cases.csv"
    )
    assert rows["error_mm"][0] == pytest.approx(0.05 * rows["error_px"][0], rel=1e-3)


@pytest.mark.parametrize(
    "values",
    [
        "0.5 0.25 -1 -1 0.25 0.5",
        "0.5 0.25 2 -1 -1 0 0.25 0.5 1",
        "0.5 0.25 2 -1.000000 -1.000000 -1 0.25 0.5 2",
        "0.5 0.25 2 -1 -1 2 0.25 0.5 2",
        "0.5 0.25 2 0 0 2 0.25 0.5 2",
        "0.5 0.25 0.98 0 0 0.01 0.25 0.5 0.9 0 0 0.02",
    ],
)
def test_yolo_placeholders_are_not_visible(values):
    png(Path("hip.png")).with_suffix(".txt").write_text(f"0 0.4 0.4 0.4 0.4 {values}\n")
    np.testing.assert_array_equal(read_dataset(base={}).cases[0].points[:3], [[29.5, 9.5], [np.nan] * 2, [14.5, 19.5]])


def test_yolo_copy_is_compared_with_an_original_in_another_directory():
    dicom(Path("originals/hip.dcm"))
    write_yolo(copy := png(Path("export/hip.png")), POINTS, (60, 40))
    Image.fromarray(noise().repeat(2, 0).repeat(2, 1)).save(copy)
    np.testing.assert_allclose(read_dataset("export", images="originals").cases[0].points, POINTS)
    Image.fromarray(np.pad(noise(), [(10, 10), (0, 0)])).save(copy)
    assert "is another image" in read_dataset("export", images="originals").problems[0]


@pytest.mark.parametrize("annotations", [None, [], [{"image_id": 1, "category_id": 3, "keypoints": None}]])
def test_coco_without_keypoints_is_rejected(annotations):
    write_coco(png(Path("hip.png")), POINTS, (60, 40))
    Path("hip.json").write_text(json.dumps(json.loads(Path("hip.json").read_text()) | {"annotations": annotations}))
    assert "Export the keypoints" in read_dataset().problems[0]


def test_coco_placeholder_is_not_visible():
    write_coco(png(Path("hip.png")), np.vstack([[-0.5, -0.5], POINTS[1:]]), (60, 40))
    np.testing.assert_array_equal(read_dataset().cases[0].points, [[np.nan] * 2, *POINTS[1:]])


def test_misspelt_point_name_is_rejected():
    for seed in range(4):
        write_labelme(png(Path(f"{seed}.png"), seed), POINTS, (60, 40))
    Path("2.json").write_text(Path("2.json").read_text().replace("left_outer", "left_outter"))
    with pytest.raises(UserError, match=r"left_outter in place of left_outer, such as 2\.json"):
        read_dataset()
