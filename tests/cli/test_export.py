"""What `README.md` of an export says, done without medexp, must give what `medexp predict` does."""

import json
import shutil

import numpy as np
import pandas as pd
import pydicom
import pytest
import SimpleITK as sitk
import torch
from PIL import Image, ImageFilter
from samples import BRIEF, ROOT

from medexp.runs import export
from medexp.tasks.echo.structures import cleaned

pytestmark = pytest.mark.usefixtures("without_figures")


class Exported:
    def __init__(self, medexp, experiment, *overrides):
        import onnxruntime  # after medexp, which turns its telemetry off

        self.run = medexp("train", f"+experiment={experiment}", *BRIEF, *overrides).run
        self.data = next(path for path in (self.run.output_dir / "cache/phantoms").iterdir() if path.is_dir())
        self.folder = medexp("export", self.run.path).folder
        self.facts = json.loads((self.folder / "model.json").read_text())
        self.manual = (self.folder / "README.md").read_text()
        self._session, self._medexp = onnxruntime.InferenceSession(self.folder / "model.onnx"), medexp

    def __call__(self, **inputs):
        found = self._session.run(None, {name: np.float32(values) for name, values in inputs.items()})
        return dict(zip(self.facts["outputs"], found, strict=True))

    def predict(self, path):
        return self._medexp("predict", self.run.path, path, "--out", "results").folder

    def stretched(self, pixels):
        return np.asarray(Image.fromarray(pixels).resize((self.facts["size"],) * 2, Image.Resampling.BILINEAR))


def labels_of(logits, shape):
    return torch.nn.functional.interpolate(torch.tensor(logits), shape, mode="bilinear").argmax(1).byte().numpy()


@pytest.mark.parametrize("overrides", [("ddh_xray", "model.backbone=test_resnet"), ("ddh_xray_improved",)])
def test_landmarks(medexp, overrides):
    model = Exported(medexp, *overrides)
    file = next(
        f for f in sorted(model.data.glob("*/*.dcm")) if pydicom.dcmread(f).PhotometricInterpretation[-1] == "2"
    )
    pixels = pydicom.dcmread(file).pixel_array.astype(np.float32)
    small = model.stretched(pixels)
    levels = np.rint((small - small.min()) * (65535 / np.ptp(small)))
    below = np.searchsorted(np.sort(levels, None), levels, "right")
    grey = Image.fromarray(np.rint(255 * (below - below.min()) / (levels.size - below.min())).astype(np.uint8))
    found = model(grey=[np.asarray(grey.filter(ImageFilter.EDGE_ENHANCE) if "EDGE_ENHANCE" in model.manual else grey)])

    row, names = pd.read_csv(model.predict(file) / "predictions.csv").iloc[0], model.facts["point_names"]
    points = (found["points"][0] + 1) / 2 * pixels.shape[::-1] - 0.5
    np.testing.assert_allclose(points, [[row[f"{name}_x"], row[f"{name}_y"]] for name in names], atol=0.02)
    if overrides[0].endswith("improved"):
        np.testing.assert_allclose(found["confidence"][0], [row[f"{name}_confidence"] for name in names], atol=1e-3)
    assert str(ROOT).encode() not in (model.folder / "model.onnx").read_bytes()


@pytest.mark.parametrize("overrides", [("teeth_cbct", "model.depth=3"), ("teeth_cbct_improved",)])
def test_segmentation(medexp, overrides):
    model = Exported(medexp, *overrides, "trainer.epoch_samples=100", "trainer.lr=0.02", "trainer.precision=fp32")
    file = model.data / "images/patient002.nii.gz"
    voxels = sitk.GetArrayFromImage(sitk.ReadImage(file)).astype(float)
    low, high = np.percentile(voxels[voxels > voxels.min()], [0.5, 99.9])
    grey = np.rint(np.clip((voxels - low) * 255 / (high - low), 0, 255)).astype(np.uint8)
    slices, reach = np.array([model.stretched(one) for one in grey]), model.facts["inputs"]["grey"][1] // 2
    around = np.clip(np.arange(len(slices))[:, None] + np.arange(-reach, reach + 1), 0, len(slices) - 1)
    mask = np.take(model.facts["mask_values"], labels_of(model(grey=slices[around])["logits"], voxels.shape[1:]))

    predicted = sitk.GetArrayFromImage(sitk.ReadImage(model.predict(file) / "masks" / file.name))
    assert np.count_nonzero(mask != predicted) < 0.01 * np.count_nonzero(predicted)


@pytest.mark.parametrize("overrides", [("echo_clas",), ("echo_clas_improved",)])
def test_echo(medexp, overrides):
    model = Exported(medexp, *overrides, "task.image.frames=5", "trainer.precision=fp32")
    file = next(model.data.glob("*/patient0001/*4CH_half_sequence.nii.gz"))
    info = dict(line.split(": ") for line in file.with_name("Info_4CH.cfg").read_text().splitlines())
    frames = sitk.GetArrayFromImage(sitk.ReadImage(file)).astype(np.float32)
    order = np.linspace(int(info["ED"]) - 1, int(info["ES"]) - 1, len(frames)).round().astype(int)
    chosen = order[np.linspace(0, len(frames) - 1, 5).round().astype(int)]
    small = [model.stretched(frame) for frame in frames[chosen]]
    found = model(grey=[[np.rint((frame - frame.min()) * (255 / np.ptp(frame))) for frame in small]])
    masks = np.array([cleaned(labels) for labels in labels_of(found["logits"][0], frames.shape[1:])])

    predicted = sitk.GetArrayFromImage(sitk.ReadImage(next(model.predict(file.parent).glob(f"masks/{file.name}"))))
    assert ("flows" in found) == (overrides[0] == "echo_clas")
    same = slice(None) if "flows" in found else [0, -1]  # between them, the twin is given all frames
    assert np.count_nonzero(masks[same] != predicted[chosen][same]) < 0.01 * np.count_nonzero(masks[same])


@pytest.mark.parametrize("overrides", [("hip_stress", "task.force=false"), ("hip_stress_improved",)])
def test_stress(medexp, overrides):
    model = Exported(medexp, *overrides)
    cases = pd.read_csv(model.data / "cases.csv")
    inputs = {
        "femur": [np.load(model.data / name) for name in cases["femur"]],
        "force_kn": cases.filter(like="force") / 1e3,
    }
    stress = model(**{name: inputs[name] for name in model.facts["inputs"]})["stress_mpa"]
    predicted = pd.read_csv(model.predict(model.data) / "predictions.csv")
    np.testing.assert_allclose(np.c_[stress.max(1), stress.mean(1)], predicted[["peak_mpa", "mean_mpa"]], atol=1e-3)


def test_nothing_is_written_over_other_files_or_if_onnxruntime_differs(medexp, tmp_path, monkeypatch):
    run = medexp("train", "+experiment=hip_stress", *BRIEF).run
    shutil.copy(ROOT / "README.md", tmp_path)
    assert medexp("export", run.path, "--out", ".").refused("README.md exists")
    monkeypatch.setattr(export, "_TOLERANCE", -1)
    assert medexp("export", run.path, "--out", "new").refused("In onnxruntime")
    assert not list(tmp_path.glob("new/*"))


def test_repeated_export_keeps_edited_files(medexp):
    run = medexp("train", "+experiment=hip_stress", *BRIEF).run
    directory = medexp("export", run.path).folder
    original = {path.name: path.read_bytes() for path in directory.glob("[!.]*")}
    for name, content in original.items():
        (directory / name).write_bytes(content + b" ")
    assert medexp("export", run.path).status == 0
    assert (directory / "README.md").read_bytes() == original["README.md"] + b" "
    for suffix in ("json", "onnx"):
        assert (directory / f"model.edited-1.{suffix}").read_bytes() == original[f"model.{suffix}"] + b" "
        assert (directory / f"model.{suffix}").read_bytes() == original[f"model.{suffix}"]
