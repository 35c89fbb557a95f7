"""Landmarks with pydicom, albumentations and timm."""

from collections import OrderedDict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
import pandas as pd
import pydicom
from PIL import Image, ImageFilter

from benchmarks.plain.runs import Run, device

if TYPE_CHECKING:
    from benchmarks.plain.fitting import Recipe


def _labels(root: Path) -> pd.DataFrame:
    return pd.read_csv(root / "landmarks.csv", index_col="image").filter(regex="_[xy]$")


def _network(run: Run) -> Any:
    import timm
    import torchvision
    from torch import nn

    name = run.config["model"]["backbone"]
    width: Any
    if "overview" in run.config["model"]:
        return run.network(points=4, image_size=run.size)
    if name in ("alexnet", "vgg16"):
        backbone, width = torchvision.models.get_model(name), 4096
        first = backbone.features[0]
        backbone.features[0] = nn.Conv2d(1, 64, first.kernel_size, first.stride, first.padding)
        backbone.classifier[6] = nn.Identity()
    else:
        backbone = timm.create_model(name, in_chans=1, num_classes=0)
        width = backbone.num_features
    head = nn.Linear(width, 8)
    for parameter in head.parameters():
        nn.init.zeros_(parameter)
    return nn.Sequential(OrderedDict(backbone=backbone, head=head, points=nn.Unflatten(1, (4, 2))))


def _enhanced(image: np.ndarray) -> np.ndarray:
    return np.array(Image.fromarray(image).filter(ImageFilter.EDGE_ENHANCE))


def _for_training(pixels: np.ndarray, size: int) -> np.ndarray:
    small = cv2.resize(pixels, (size, size), interpolation=cv2.INTER_AREA)
    return _enhanced(cv2.equalizeHist(cv2.convertScaleAbs(small, alpha=255 / small.max())))


def _as_exported(pixels: np.ndarray, size: int) -> np.ndarray:
    """By the steps that `medexp export` describes, which a run's own weights need."""
    small = np.asarray(Image.fromarray(pixels.astype(np.float32)).resize((size, size), Image.Resampling.BILINEAR))
    levels = np.rint((small - small.min()) * (65535 / np.ptp(small))).astype(np.uint16)
    below = np.bincount(levels.ravel()).cumsum()
    return _enhanced(np.rint((below[levels] - below[0]) * (255 / (size**2 - below[0]))).astype(np.uint8))


def _locate(model: Any, image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    import torch

    unit = model((torch.from_numpy(image).to(device())[None, None] - 127.5) / 73.9)[0, :, :2].cpu().numpy()
    return np.asarray((unit + 1) / 2 * shape[::-1] - 0.5)


class _Hips:
    """Each image once as it is, and once through each of `pipelines`."""

    def __init__(self, root: Path, rows: pd.DataFrame, size: int, pipelines: list[Any]) -> None:
        self.paths = [root / name for name in rows.index]
        self.points = rows.to_numpy(np.float32).reshape(len(rows), -1, 2)
        self.size, self.pipelines = size, [None, *pipelines]

    def __len__(self) -> int:
        return len(self.paths) * len(self.pipelines)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        copy, row = divmod(index, len(self.paths))
        pixels = pydicom.dcmread(self.paths[row]).pixel_array
        image = _for_training(pixels, self.size)
        points = (self.points[row] + 0.5) * self.size / pixels.shape[::-1] - 0.5
        while pipeline := self.pipelines[copy]:
            result = pipeline(image=image, keypoints=points)
            if len(result["keypoints"]) == len(points):
                image, points = result["image"], result["keypoints"]
                break
        return (image[None] - np.float32(127.5)) / 73.9, ((points + 0.5) / self.size * 2 - 1).astype(np.float32)


def recipe(run: Run, root: Path) -> "Recipe":
    import albumentations as A
    from torch.nn import functional

    from benchmarks.plain.fitting import Recipe
    from medexp.config.targets import build

    def loss(model: Any, batch: Any) -> Any:
        if model.training and hasattr(model, "has_own_loss"):
            return model(*batch)[1]
        return functional.smooth_l1_loss(112 * model(batch[0])[..., :2].float(), 112 * batch[1])

    changes = [[A.Affine((0.85, 1.15), (-0.08, 0.08), rotate=(-15, 15), p=1), A.RandomBrightnessContrast(p=1)]]
    if pipelines := run.config["augmentation"].get("pipelines"):
        changes = [one for p in pipelines.values() for one in [build(p["transforms"])] * p["copies"]]
    composed, labels = [A.Compose(one, keypoint_params=A.KeypointParams("xy")) for one in changes], _labels(root)
    train, val = (labels.loc[run.cases(role)] for role in ("train", "val"))
    return Recipe(_network(run), loss, _Hips(root, train, run.size, composed), _Hips(root, val, run.size, []))


def _score(model: Any, run: Run, root: Path, labels: pd.DataFrame, out: Path, prepare: Any) -> float:
    errors = {}
    for name, row in labels.iterrows():
        pixels = pydicom.dcmread(root / name).pixel_array
        points = _locate(model, prepare(pixels, run.size), pixels.shape)
        errors[name] = np.linalg.norm(points - row.to_numpy().reshape(-1, 2), axis=1).mean()
    pd.Series(errors).to_csv(out / "cases.csv")
    return float(np.mean(list(errors.values())))


def check(run: Run, root: Path, out: Path) -> None:
    for name, row in _labels(root).iterrows():
        pixels, points = pydicom.dcmread(root / name).pixel_array, row.to_numpy().reshape(-1, 2)
        assert np.ptp(pixels) and ((points >= 0) & (points < pixels.shape[::-1])).all()


def train(run: Run, root: Path, out: Path, **options: Any) -> dict[str, Any]:
    from benchmarks.plain.fitting import fit

    model, seconds = fit(lambda: recipe(run, root), run, **options)
    error = _score(model, run, root, _labels(root).loc[run.cases("test")], out, _for_training)
    return {"epoch_seconds": seconds, "error_px": error}


def evaluate(run: Run, root: Path, out: Path) -> float:
    return _score(run.trained(_network(run)), run, root, _labels(root), out, _as_exported)


def predict(run: Run, images: Path, out: Path) -> None:
    model, rows = run.trained(_network(run)), {}
    for path in sorted(images.glob("*.dcm")):
        pixels = pydicom.dcmread(path).pixel_array
        rows[path.name] = (points := _locate(model, _as_exported(pixels, run.size), pixels.shape)).ravel()
        scale = 640 / max(pixels.shape)
        small = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        overlay = cv2.cvtColor(cv2.convertScaleAbs(small, alpha=255 / small.max()), cv2.COLOR_GRAY2BGR)
        for x, y in points * scale:
            cv2.drawMarker(overlay, (round(x), round(y)), (0, 0, 255))
        cv2.imwrite(str(out / f"{path.name}.png"), overlay)
    pd.DataFrame(rows).T.to_csv(out / "predictions.csv")
