import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from samples import dicom, noise, png

from medexp.config.composition import compose
from medexp.data.subjects import own_subjects
from medexp.errors import UserError
from medexp.tasks.landmarks.anatomy import Pelvis
from medexp.tasks.landmarks.config import LandmarksDataset
from medexp.tasks.landmarks.reading import read_landmarks

XRAY = compose(["+experiment=ddh_xray"])["dataset"]
NAMES = Pelvis.points
POINTS = np.array([[8.25, 15], [18, 20.25], [40, 21], [50.75, 14]])


def read(root, base=XRAY, **keys):
    return read_landmarks(root, LandmarksDataset(**base | keys), root / ".cache")


# Each writer takes points measured from the image's corner, NaN where hidden, and the annotated size.
def as_csv(root, points, size=None, names=NAMES, image="hip.dcm"):
    cells = ["" if np.isnan(value) else repr(float(value) - 0.5) for value in points.ravel()]
    (root / "landmarks.csv").write_text(f"image,{','.join(f'{n}_x,{n}_y' for n in names)}\n{image},{','.join(cells)}\n")


def cvat(root, shapes, size):
    image = f'<image id="0" name="hip.png" width="{size[0]}" height="{size[1]}">{shapes}</image>'
    (root / "annotations.xml").write_text(f"<annotations><version>1.1</version>{image}</annotations>")


def as_cvat_points(root, points, size):
    shown = [(name, x, y) for name, (x, y) in zip(NAMES, points, strict=True) if not np.isnan(x)]
    cvat(root, "".join(f'<points label="{name}" occluded="1" points="{x},{y}"/>' for name, x, y in shown[::-1]), size)


def as_cvat_skeleton(root, points, size):
    parts = (
        f'<points label="{name}" outside="{int(np.isnan(x))}" points="{np.nan_to_num(x)},{np.nan_to_num(y)}"/>'
        for name, (x, y) in zip(NAMES, points, strict=True)
    )
    cvat(root, f'<skeleton label="pelvis">{"".join(parts)}</skeleton>', size)


def as_coco(root, points, size, name="annotations/keypoints.json", image="hip.png"):
    values = [value for x, y in points.tolist() for value in ((7, 7, 0) if np.isnan(x) else (x, y, 2))]
    content = {
        "images": [{"id": 5, "file_name": image, "width": size[0], "height": size[1]}],
        "annotations": [{"image_id": 5, "category_id": 9, "keypoints": values}],
        "categories": [{"id": 2, "name": "ruler"}, {"id": 9, "name": "pelvis", "keypoints": NAMES}],
    }
    (root / name).parent.mkdir(exist_ok=True)
    (root / name).write_text(json.dumps(content))


def as_labelme(root, points, size):
    shapes = [{"label": "note", "shape_type": "rectangle", "points": [[0, 0], [5, 5]]}]
    for name, place in zip(NAMES, points.tolist(), strict=True):
        if not np.isnan(place[0]):
            shapes.append({"label": name.replace("_", " ").title(), "shape_type": "point", "points": [place]})
    content = {"shapes": shapes, "imagePath": "copies\\hip.png", "imageWidth": size[0], "imageHeight": size[1]}
    (root / "hip.json").write_text(json.dumps(content))


def yolo_row(kind, points, size):
    triples = ("0 0 0" if np.isnan(x) else f"{x} {y} 2" for x, y in points / size)
    return f"{kind} 0.5 0.5 0.2 0.2 {' '.join(triples)}\n"


def as_yolo(root, points, size):
    (root / "labels").mkdir()
    (root / "labels/hip.txt").write_text(yolo_row(0, points, size))


def as_mtddh(root, points, size):
    rows = (0, points[[3, 2]]), (1, POINTS[:2]), (0, points[:2]), (1, POINTS[2:])
    (root / "hip.txt").write_text("".join(yolo_row(kind, part, size) for kind, part in rows))


SIZED = [as_cvat_points, as_cvat_skeleton, as_coco, as_labelme]


@pytest.mark.parametrize("write", [as_csv, *SIZED, as_yolo, as_mtddh])
@given(seed=st.integers(0, 10**6), hidden=st.lists(st.integers(0, 3), max_size=2))
def test_every_format_gives_the_same_points(tmp_path_factory, write, seed, hidden):
    root = tmp_path_factory.mktemp("labels")
    dicom(root / "a/hip.dcm")
    points = POINTS + np.random.default_rng(seed).uniform(-2, 2, (4, 2))
    points[hidden] = np.nan
    if write is as_csv:
        as_csv(root, points + 0.5, image="a/hip.dcm")
    else:  # two exports with namesakes; the second shows every point, which some formats name only when shown
        write(root / "a", points + 0.5, (60, 40))
        write(dicom(root / "b/hip.dcm").parent, POINTS, (60, 40))
    dataset = read(root)
    assert not dataset.problems
    assert (dataset.cases[0].name, dataset.cases[0].geometry.spacing_mm) == ("a/hip.dcm", (0.5, 0.5))
    np.testing.assert_allclose(dataset.cases[0].points, points, atol=1e-9)


@pytest.mark.parametrize("write", SIZED)
def test_a_resized_copy_is_refused_until_rescale_is_given(tmp_path, write):
    dicom(tmp_path / "hip.dcm")
    write(tmp_path, (POINTS + 0.5) * 3, (180, 120))
    assert "180×120, but the image is 60×40" in read(tmp_path).problems[0]
    assert "dataset.rescale=true" in read(tmp_path).problems[0]
    np.testing.assert_allclose(read(tmp_path, rescale=True).cases[0].points, POINTS)

    write(tmp_path, (POINTS + 0.5) * (2, 3), (120, 120))
    assert "dataset.rescale=stretch" in read(tmp_path, rescale=True).problems[0]
    np.testing.assert_allclose(read(tmp_path, rescale="stretch").cases[0].points, POINTS)


def test_whole_coco_coordinates_are_pixel_indices(tmp_path):
    dicom(tmp_path / "hip.dcm")
    as_coco(tmp_path, POINTS.round(), (60, 40))
    np.testing.assert_array_equal(read(tmp_path).cases[0].points, POINTS.round())
    np.testing.assert_array_equal(read(tmp_path, origin="corner").cases[0].points, POINTS.round() - 0.5)


def test_splits_come_from_an_exports_folders_and_subjects_from_beside_it(tmp_path):
    for seed, folder in enumerate(("train", "valid", "test")):
        png(tmp_path / folder / "hip.png", seed)
        as_coco(tmp_path, POINTS, (60, 40), f"{folder}/_annotations.coco.json")
    (tmp_path / "subjects.csv").write_text(
        "image;subject\ntrain/hip.png;007\nvalid/hip;NA\ntest\\hip.dcm;3\nelsewhere.dcm;4\n"
    )
    found = [(case.name, case.given_split, case.subject) for case in read(tmp_path).cases]
    assert found == [("test/hip.png", "test", "3"), ("train/hip.png", "train", "007"), ("valid/hip.png", "val", "NA")]


def test_subjects_csv_serves_a_copy_and_must_list_every_image(tmp_path):
    for folder in ("test_scanner", "ward"):
        png(dicom(tmp_path / folder / "hip.dcm").with_suffix(".png"))
        as_cvat_points(tmp_path / folder, POINTS, (60, 40))
    (tmp_path / "subjects.csv").write_text("image,subject\ntest_scanner/hip.dcm,kim\n")
    dataset = read(tmp_path)
    assert [(case.subject, case.given_split) for case in dataset.cases] == [("kim", None)]
    assert "ward/hip.dcm is not in subjects.csv" in dataset.problems[0]


@pytest.mark.parametrize("write", [as_cvat_points, as_yolo])
def test_a_dicom_goes_before_its_copy_whose_size_is_still_checked(tmp_path, write):
    original = dicom(tmp_path / "dicom/hip.dcm")
    copy = png(tmp_path / "images/forgotten.png").with_name("hip.png")
    Image.fromarray(255 - noise().repeat(2, 0).repeat(2, 1)).save(copy)
    write(tmp_path, (POINTS + 0.5) * 2, (120, 80))
    assert "dataset.rescale=true" in read(tmp_path).problems[0]
    dataset = read(tmp_path, rescale=True)
    assert dataset.cases[0].path == original
    np.testing.assert_allclose(dataset.cases[0].points, POINTS)
    assert "1 images have no labelled point and are left out." in dataset.notes

    png(copy, seed=1, shape=(80, 120))
    assert "images/hip.png was annotated, but is another image" in read(tmp_path, rescale=True).problems[0]


def test_yolo_lists_give_the_split_and_roboflow_copies_are_one_source(tmp_path):
    for seed, role in enumerate(("train", "test")):
        image = png(tmp_path / f"hip_png.rf.{str(seed) * 32}.jpg", seed)
        image.with_suffix(".txt").write_text(yolo_row(0, POINTS, (60, 40)))
        (tmp_path / f"{role}.txt").write_text(f"./data/{image.name}\n")
    cases = read(tmp_path).cases
    assert [case.given_split for case in cases] == ["train", "test"]
    assert set(own_subjects(cases).values()) == {"image:hip_png"}


def test_subjects_csv_beside_an_export_is_used_or_refused(tmp_path):
    dicom(tmp_path / "hip.dcm")
    as_coco(tmp_path, POINTS, (60, 40))
    (tmp_path / "annotations/subjects.csv").write_text("image,patient\nhip.png,kim\n")
    assert read(tmp_path).cases[0].subject == "kim"
    (tmp_path / "annotations/subjects.csv").write_text("image,baby\nhip.png,kim\n")
    with pytest.raises(UserError, match="no subject column"):
        read(tmp_path)


def test_a_spacing_in_the_wrong_unit_is_refused(tmp_path):
    dicom(tmp_path / "hip.dcm")
    as_csv(tmp_path, POINTS)
    assert "12.0 m across" in read(tmp_path, spacing_mm=200).problems[0]


def test_the_originals_can_be_in_another_folder(tmp_path):
    png(tmp_path / "export/hip.png")
    as_labelme(tmp_path / "export", POINTS, (60, 40))
    original = dicom(tmp_path / "pacs/hip.dcm")
    assert read(tmp_path / "export", images=tmp_path / "pacs").cases[0].path == original


def test_own_names_are_mapped(tmp_path):
    dicom(tmp_path / "hip.dcm")
    as_csv(tmp_path, POINTS + 0.5, names=["RO", "RI", "LI", "LO"])
    with pytest.raises(UserError, match=r"dataset\.names\.right_outer="):
        read(tmp_path)
    np.testing.assert_allclose(
        read(tmp_path, names=dict(zip(NAMES, ["RO", "RI", "LI", "LO"], strict=True))).cases[0].points, POINTS
    )
    assert read(tmp_path, base={}).cases[0].point_names == ("li", "lo", "ri", "ro")


def test_a_mapping_that_matches_nothing_is_refused(tmp_path):
    dicom(tmp_path / "hip.dcm")
    as_csv(tmp_path, POINTS + 0.5)
    with pytest.raises(UserError, match="roof_edge"):
        read(tmp_path, names={"right_outer": "roof_edge"})


def test_shapes_of_several_points_and_repeated_skeletons_get_names(tmp_path):
    dicom(tmp_path / "hip.dcm")
    skeletons = "".join(f'<skeleton label="{side}"><points label="tip" points="9,9"/></skeleton>' for side in "LR")
    cvat(tmp_path, f'<polyline label="roof" points="3,4;5,6"/>{skeletons}', (60, 40))
    assert read(tmp_path, base={}).cases[0].point_names == ("l_tip", "r_tip", "roof_1", "roof_2")


def test_yolo_without_visibility_takes_its_names_from_data_yaml(tmp_path):
    png(tmp_path / "images/hip.png")
    (tmp_path / "data.yaml").write_text("kpt_shape: [3, 2]\nkpt_names:\n  0: [c, a, b]\n")
    (tmp_path / "images/hip.txt").write_text("0 .5 .5 1 1 0.5 0.25 0 0 0.25 1\n")
    np.testing.assert_array_equal(read(tmp_path, base={}).cases[0].points, [[np.nan] * 2, [14.5, 39.5], [29.5, 9.5]])


def test_real_mtddh_labels(tmp_path, real_data):
    for seed, path in enumerate(sorted((real_data / "mtddh_labels").iterdir())):
        shutil.copy(path, tmp_path)
        png(tmp_path / f"{path.stem}.png", seed, (628, 745))
    dataset = read(tmp_path)
    assert (len(dataset.cases), dataset.problems) == (2, [])
    np.testing.assert_allclose(
        dataset.cases[0].points, [[161, 319], [241.5, 347.5], [491, 344.5], [563, 320]], atol=1e-6
    )


def test_every_problem_is_found_in_one_pass(tmp_path):
    for seed in range(8):
        png(tmp_path / f"{seed}.png", seed)
    (tmp_path / "7.png").write_bytes(b"")
    dicom(tmp_path / "clip.dcm", noise(shape=(2, 40, 60)))
    dicom(tmp_path / "blank.dcm", np.zeros((40, 60), np.uint8))
    rows = {
        "0.png,5,5": None,
        "gone.png,5,5": "no such file: gone.png",
        "1.png,60,5": "outside the 60×40 image",
        "2.png,5,": "only one of its coordinates",
        "3.png,five,5": "not a number",
        "4.png,0,0": "missing point",
        "0.png,6,6": "already labelled in landmarks.csv row 2",
        "7.png,5,5": "the file is empty",
        "clip.dcm,5,5": "frame column",
        "blank.dcm,5,5": "blank",
        "6.png,0.4,0.6": "not fractions",
        "5.png,,": None,
    }
    (tmp_path / "landmarks.csv").write_text("\n".join(["image,tip_x,tip_y", *rows]))
    dataset = read(tmp_path, base={})
    assert [case.name for case in dataset.cases] == ["0.png"]
    assert "1 images have no labelled point" in dataset.notes[0]
    assert len(dataset.problems) == 10
    for number, cause in enumerate(rows.values(), 2):
        assert not cause or any(p.startswith(f"landmarks.csv row {number}") and cause in p for p in dataset.problems)


@pytest.mark.parametrize("write", [*SIZED, as_mtddh])
def test_an_export_that_is_cut_short_is_a_problem(tmp_path, write):
    dicom(tmp_path / "hip.dcm")
    write(tmp_path, POINTS, (60, 40))
    (path,) = (file for file in tmp_path.rglob("*.*") if file.suffix != ".dcm")
    path.write_bytes(path.read_bytes()[: -100 if write is as_mtddh else -9])
    assert path.name in read(tmp_path).problems[0]


def test_two_kinds_of_export_need_a_choice(tmp_path):
    dicom(tmp_path / "hip.dcm")
    as_coco(tmp_path, POINTS, (60, 40))
    as_cvat_points(tmp_path, POINTS, (60, 40))
    with pytest.raises(UserError, match=r"dataset\.format="):
        read(tmp_path)
    assert len(read(tmp_path, format="cvat").cases) == 1
