"""From the command line to masks, surfaces and scores."""

import shutil
import tracemalloc
from collections import Counter
from dataclasses import replace
from pathlib import Path

import meshio
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from PIL import Image
from samples import TEETH, dicom, itk_file, itk_image, noise, png

from medexp.cli.main import main
from medexp.config.composition import compose
from medexp.data.images import open_scan
from medexp.data.phantoms import write_series
from medexp.data.placement import UNPLACED, Placement
from medexp.errors import UserError
from medexp.runs.folder import RunFolder
from medexp.task import load_task
from medexp.tasks.segmentation import metrics, phantom, threshold
from medexp.tasks.segmentation.compatibility import check_cases
from medexp.tasks.segmentation.config import MasksDataset
from medexp.tasks.segmentation.network import Learnt
from medexp.tasks.segmentation.prediction import load_input, select_channel
from medexp.tasks.segmentation.preprocessing import to_grey
from medexp.tasks.segmentation.reading import read_masks
from medexp.tasks.segmentation.samples import CachedSlices
from medexp.tasks.segmentation.surfaces import write_stl

LONGER = ("model.depth=2", "model.width=4", "trainer.epoch_samples=160", "trainer.lr=0.02", "augmentation=jitter")
pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered:RuntimeWarning")  # meshio, on reading an STL


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Trained just enough to find bright things."""
    outputs = tmp_path_factory.mktemp("teeth")
    assert main(["train", *TEETH, *LONGER, f"output_dir={outputs}"]) == 0
    return RunFolder(*(outputs / "runs").iterdir())


@pytest.fixture(scope="module")
def data(run):
    return next((run.output_dir / "cache/phantoms").glob("*/masks.csv")).parent


def triangles(path):
    mesh = meshio.read(path)
    return mesh.points.astype(float), mesh.cells[0].data


def enclosed(points, faces):
    """The volume and its centre, by the divergence theorem."""
    volumes = np.linalg.det(points[faces]) / 6
    return volumes.sum(), volumes @ points[faces].sum(axis=1) / 4 / volumes.sum()


def test_scores_follow_from_the_stored_masks(run, data):
    scores, rows = run.metrics(), run.cases().set_index("case")
    assert scores["test/iou"] > 0.15
    assert {"train/iou", "val/hd95_mm", "test/dice_teeth", "test/slice_assd_mm", "test/threshold_iou"} <= set(scores)
    for name, row in rows[rows["split"] != "train"].iterrows():
        truth = sitk.ReadImage(data / f"masks/{row['subject']}.nii.gz")
        predicted = sitk.ReadImage(run.path / f"masks/{name.removesuffix('.nii.gz')}.nii.gz")
        overlap = sitk.LabelOverlapMeasuresImageFilter()
        overlap.Execute(truth > 10, predicted)  # which raises unless they share a grid
        assert overlap.GetJaccardCoefficient() == pytest.approx(row["iou"])
    slices = pd.read_csv(run.path / "slices.csv")
    assert slices.groupby("case")["iou"].mean().to_dict() == pytest.approx(rows["slice_iou"].to_dict())
    assert {"overlays.png", "errors.png"} <= {file.name for file in run.figures_dir.iterdir()}


def test_a_mask_and_its_surface_lie_on_the_source(medexp, run, data):
    image = itk_image(sitk.GetArrayFromImage(sitk.ReadImage(data / "images/patient002.nii.gz")), turn_deg=(15, -20, 25))
    stored = {"a.nii.gz": "LPS", "b.nii": "RAI", "c.nrrd": "ASL", "d.mhd": "IRP"}
    for name, orientation in stored.items():
        itk_file(Path("in", name), sitk.DICOMOrient(image, orientation))
    write_series(Path("in/ct"), sitk.GetArrayFromImage(image), open_scan(Path("in/a.nii.gz")).place(), "someone")
    out = medexp("predict", run.path, "in", "--out", "results").folder
    rows = pd.read_csv(out / "predictions.csv")
    assert rows["image"].tolist() == ["a.nii.gz", "b.nii", "c.nrrd", "ct", "d.mhd"]
    expected = sitk.ReadImage(out / rows["mask"][0])
    for row in rows.itertuples():
        path, mask = Path("in", row.image), sitk.ReadImage(out / row.mask)
        source = sitk.ReadImage(sorted(path.iterdir()) if path.is_dir() else path)
        for part in ("GetSize", "GetSpacing", "GetOrigin", "GetDirection"):
            assert getattr(mask, part)() == pytest.approx(getattr(source, part)(), abs=1e-4)
        moved = sitk.Resample(mask, expected, interpolator=sitk.sitkNearestNeighbor)
        assert np.array_equal(*map(sitk.GetArrayFromImage, (moved, expected)))
        shape = sitk.LabelShapeStatisticsImageFilter()
        shape.Execute(mask)
        assert row.teeth_volume_ml == pytest.approx(shape.GetPhysicalSize(1) / 1000, abs=1e-4)
        volume, centre = enclosed(*triangles(out / f"surfaces/{row.image}.teeth.stl"))
        assert 0.5 < volume / shape.GetPhysicalSize(1) < 1.05
        assert centre == pytest.approx(shape.GetCentroid(1), abs=0.5)


def test_a_tilted_series_gets_a_mask_that_keeps_the_tilt(medexp, run):
    tilted = Placement(np.array([1.0, 2, 3]), np.array([[0, 0, 2], [0, 0.48, 0.14], [0.4, 0, 0]]))
    write_series(Path("ct"), noise(shape=(4, 20, 30), dtype=np.int16), tilted, "someone")
    mask = sitk.ReadImage(medexp("predict", run.path, "ct", "--out", "results").folder / "masks/ct.nrrd")
    corner = sitk.ReadImage("ct/0003.dcm").TransformIndexToPhysicalPoint((29, 19, 0))
    assert mask.TransformIndexToPhysicalPoint((29, 19, 3)) == pytest.approx(corner, abs=1e-4)
    Path("ct/0003.dcm").write_bytes(b"cut short")
    assert medexp("predict", run.path, "ct", "--out", "again").refused("may be one of its slices")


@pytest.mark.parametrize("left", [b"", bytes(100), bytes(5000)])
def test_an_emptied_last_slice_without_a_suffix_is_not_passed_over(medexp, run, left):
    write_series(Path("ct"), noise(shape=(4, 20, 30), dtype=np.int16), UNPLACED, "someone")
    for file in sorted(Path("ct").iterdir()):
        last = file.rename(f"ct/IM{file.stem}")
    Path("ct/LOCKFILE").touch()
    assert medexp("predict", run.path, "ct", "--out", "whole").status == 0
    last.write_bytes(left)
    assert medexp("predict", run.path, "ct", "--out", "results").refused("IM0003", "may be one of its slices")
    with pytest.raises(UserError, match="IM0003: "):
        open_scan(Path("ct"))


def test_a_picture_gets_a_picture_and_no_millimetres(medexp, run):
    out = medexp("predict", run.path, png(Path("a.png")), "--out", "results").folder
    assert Image.open(out / "masks/a.png").size == (60, 40)
    assert not pd.read_csv(out / "predictions.csv").filter(regex="_mm|_ml").size


@pytest.mark.parametrize("handedness", [1, -1])
def test_a_surface_is_closed_and_has_the_balls_size(tmp_path, handedness):
    placement = Placement(np.array([5.0, -3, 8]), np.array([[0, 0, 0.8 * handedness], [0, 0.5, 0], [0.4, 0, 0]]))
    indices, centre = np.moveaxis(np.mgrid[:20, :30, :40], 0, -1), placement.positions(np.array([10, 15, 20]))
    write_stl(tmp_path / "ball.stl", np.linalg.norm(placement.positions(indices) - centre, axis=-1) < 6, placement)
    volume, found = enclosed(*triangles(tmp_path / "ball.stl"))
    assert volume == pytest.approx(4 / 3 * np.pi * 6**3, rel=0.02)
    assert found == pytest.approx(centre, abs=0.02)
    write_stl(tmp_path / "noise.stl", noise(shape=(8, 9, 10), top=2) > 0, placement)
    _, faces = triangles(tmp_path / "noise.stl")
    edges = Counter(map(tuple, np.concatenate([faces[:, [0, 1]], faces[:, [1, 2]], faces[:, [2, 0]]])))
    assert all(count == edges[b, a] == 1 for (a, b), count in edges.items())


def test_evaluate_scores_other_patients_only(medexp, run, data):
    assert medexp("evaluate", run.path, f"dataset.root={data}").refused("the same image")
    shutil.copytree(data, "theirs")
    rows = pd.read_csv(data / "masks.csv")
    rows[rows["image"].isin(run.cases().query("split == 'test'")["case"])].to_csv("theirs/masks.csv", index=False)
    folder = medexp("evaluate", run.path, "dataset.root=theirs").folder
    assert RunFolder(folder).metrics()["test/iou"] == pytest.approx(run.metrics()["test/iou"])
    assert medexp("evaluate", run.path, "dataset.root=theirs", "dataset.classes.jaw=1").refused("predicts teeth")


def test_the_papers_split_says_that_it_leaks(medexp):
    outcome = medexp("train", *TEETH, "split=paper", "model=unet", "+dataset.classes.jaw=[1,2]")
    assert "This split leaks" in outcome.err
    assert {"test/dice_jaw", "test/dice_teeth"} <= set(outcome.run.metrics())
    assert outcome.run.metrics()["test/cases"] == 16


def test_data_check_draws_the_masks(medexp, data):
    assert (medexp("data", "check", *TEETH, f"dataset.root={data}").folder / "contact_sheet_1.png").exists()


def test_no_threshold_finds_the_phantoms_teeth(tmp_path):
    phantom.write(tmp_path / "data", patients=3, size=96, slices=32, seed=0)
    config = MasksDataset(classes={"teeth": "11-48"})
    for case in read_masks(tmp_path / "data", config, tmp_path, by_slice=False).cases:
        stack, truth = case.pair.load()
        counts = threshold.histogram(to_grey(stack.voxels, None), truth, 2)
        assert metrics.overlap(*threshold.overlaps(counts, threshold.best_ranges(counts)))["iou"] < 0.5
        assert len([value for value in case.pair.survey.counts if value > 10]) > 22
        assert 8 < truth.sum() * stack.measured.spacing.prod() / 1000 < 20  # a full set of teeth, in ml


def test_a_model_of_2d_images_gets_clips_as_they_are_stored(medexp, run, data):
    flat = copy_run(run, planes=[], on_volumes=False)
    voxels = sitk.GetArrayFromImage(sitk.ReadImage(data / "images/patient002.nii.gz"))
    for name, angle in (("a.nii.gz", 0), ("b.nii.gz", 180)):
        itk_file(Path("in", name), itk_image(voxels, spacing=(0.3, 0.3, 1), turn_deg=(0, 0, angle)))
    out = medexp("predict", flat.path, "in", "--out", "results").folder
    first, second = (sitk.GetArrayFromImage(sitk.ReadImage(file)) for file in out.glob("masks/*"))
    assert first.any()
    assert np.array_equal(first, second)
    assert "teeth_volume_ml" not in pd.read_csv(out / "predictions.csv")


def test_other_data_may_lack_a_class(medexp, data):
    two = medexp("train", *TEETH, "dataset=masks", f"dataset.root={data}", "dataset.classes={jaw:1,teeth:11-48}").run
    itk_file(Path("site/imagesTr/x_0000.mha"), itk_image(noise(shape=(4, 20, 30))))
    itk_file(Path("site/labelsTr/x.mha"), itk_image(noise(1, (4, 20, 30), top=2)))
    outcome = medexp("evaluate", two.path, "dataset.root=site")
    assert "No mask has teeth" in outcome.err
    assert pd.read_csv(outcome.folder / "cases.csv")["true_voxels_teeth"].tolist() == [0]


def test_memory_does_not_grow_with_the_data(monkeypatch):
    monkeypatch.setattr("medexp.console.cores", lambda: 1)
    shape, rows = (16, 128, 128), ["image,mask,subject"]
    for number in range(40):
        itk_file(Path(f"{number}.mha"), itk_image(noise(number, shape)))
        itk_file(
            Path(f"m{number}.mha"), itk_image(np.pad(np.ones((8, 16, 16), np.uint8), [(4, 4), (56, 56), (56, 56)]))
        )
        rows.append(f"{number}.mha,m{number}.mha,p{number}")
    Path("masks.csv").write_text("\n".join(rows))
    task = load_task(compose([*TEETH, "dataset.root=.", "task.image.size=128"]))
    tracemalloc.start()
    try:
        cases = task.read(Path.cwd()).cases
        samples = CachedSlices(cases, task.config).samples(cases)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(samples.rows) == 40 * 16
    assert peak < 0.5 * sum(array.nbytes for array in samples.arrays)


def copy_run(run, **changes):
    """Return a copy of `run` with other `Learnt` fields."""
    copy = RunFolder(Path(shutil.copytree(run.path, Path("outputs/runs", run.name))).resolve())
    replace(Learnt.of(run), **changes).save(copy)
    copy.finish(run.metrics())
    return copy


def write_site(spacing=(0.5, 0.6, 0.7)):
    """Write one labelled volume in nnU-Net's layout, and return the override that reads it."""
    itk_file(Path("site/imagesTr/x_0000.mha"), itk_image(noise(shape=(4, 20, 30)), spacing))
    itk_file(Path("site/labelsTr/x.mha"), itk_image(11 * noise(1, (4, 20, 30), top=2), spacing))
    return "dataset.root=site"


def test_evaluate_and_predict_require_the_corrected_spacing(medexp, run):
    corrected, site = copy_run(run, spacing_is_given=True, corrected_keys=["slice_spacing_mm"]), write_site()
    for overrides in ([], ["dataset.spacing_mm=0.5"]):
        assert medexp("evaluate", corrected.path, site, *overrides).refused("as dataset.slice_spacing_mm")
    assert medexp("predict", corrected.path, "site/imagesTr", "--out", "results").refused("dataset.slice_spacing_mm")
    assert medexp("evaluate", corrected.path, site, "dataset.slice_spacing_mm=2").status == 0


def test_volumes_are_cut_in_the_training_plane(run):
    learnt = replace(Learnt.of(run), planes=["sagittal"])
    write_site()
    assert load_input(Path("site/imagesTr/x_0000.mha"), learnt, MasksDataset()).plane == "sagittal"
    cases = read_masks(Path("site").resolve(), MasksDataset(), Path("cache"), by_slice=False).cases
    with pytest.raises(UserError, match=r"dataset\.plane=sagittal"):
        check_cases([learnt], MasksDataset(), cases)
    write_site(spacing=(0.5, 0.5, 5))
    with pytest.raises(UserError, match="thick axial slices"):
        load_input(Path("site/imagesTr/x_0000.mha"), learnt, MasksDataset())


def test_frame_interval_is_no_slice_spacing(run):
    learnt, clip = replace(Learnt.of(run), planes=[], on_volumes=False), Path("site/imagesTr/x_0000.mha")
    write_site(spacing=(0.3, 0.3, 33))
    dataset = MasksDataset(plane="stored")
    assert not load_input(clip, learnt, dataset).measured.in_mm
    assert load_input(clip, learnt, MasksDataset(plane="stored", slice_spacing_mm=2)).measured.in_mm
    with pytest.raises(UserError, match="may be times"):
        check_cases([learnt], dataset, read_masks(Path("site").resolve(), dataset, Path("cache"), by_slice=False).cases)


def test_volume_without_orientation_gets_no_surface(medexp, run, data):
    voxels = sitk.GetArrayFromImage(sitk.ReadImage(data / "images/patient002.nii.gz"))
    first, *rest = map(Image.fromarray, voxels.astype(np.float32))
    first.save("stack.tif", save_all=True, append_images=rest)
    geometry = {"ImagePositionPatient": [0, 0, 0], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
    dicom(Path("cbct.dcm"), voxels, Modality="CT", SpacingBetweenSlices=7, **geometry)
    spacing = "dataset.spacing_mm=2", "dataset.slice_spacing_mm=7"
    out = medexp("predict", run.path, "stack.tif", "cbct.dcm", "--out", "results", *spacing).folder
    assert pd.read_csv(out / "predictions.csv")["teeth_volume_ml"].gt(0).tolist() == [True, True]
    assert not (out / "surfaces").exists()


def test_case_without_the_trained_channel_is_a_problem():
    problems, sources = [], {name: Path(name) for name in ("a_0000.nii", "a_0001.nii", "b_0000.nii")}
    assert list(select_channel(sources, 1, problems)) == ["a_0001.nii"]
    assert [problem.partition(":")[0] for problem in problems] == ["b_0000.nii"]


def test_corrected_spacing_is_required_in_every_row(run, data):
    rows = pd.read_csv(data / "masks.csv")[:2].assign(spacing_mm=[0.5, None])
    rows.assign(image=f"{data}/" + rows["image"], mask=f"{data}/" + rows["mask"]).to_csv("masks.csv", index=False)
    cases = read_masks(Path.cwd(), MasksDataset(), Path(".cache"), by_slice=True).cases
    assert all(case.signatures for case in cases)
    learnt = replace(Learnt.of(run), spacing_is_given=True, corrected_keys=["spacing_mm"])
    check_cases([learnt], MasksDataset(), cases, is_training_directory=True)
    with pytest.raises(UserError, match=r"dataset\.spacing_mm"):
        check_cases([learnt], MasksDataset(), cases)
