"""Echo clips with SimpleITK, OpenCV and SciPy."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
import pandas as pd
import SimpleITK as sitk
from scipy import ndimage

from benchmarks.plain.runs import Run, device

if TYPE_CHECKING:
    from benchmarks.plain.fitting import Recipe

_FRAMES, _SEQUENCE = 10, "half_sequence"


def _views(root: Path, patients: list[str] | None = None) -> list[Path]:
    return [path for path in sorted(root.rglob(f"*{_SEQUENCE}.nii.gz")) if not patients or path.parent.name in patients]


def _read(view: Path, part: str = _SEQUENCE) -> np.ndarray:
    return np.asarray(sitk.GetArrayFromImage(sitk.ReadImage(view.with_name(view.name.replace(_SEQUENCE, part)))))


def _ends(view: Path) -> np.ndarray:
    return np.stack([_read(view, f"{phase}_gt") for phase in ("ED", "ES")])


def _clip(frames: np.ndarray, size: int) -> np.ndarray:
    small = np.stack([cv2.resize(one, (size, size), interpolation=cv2.INTER_AREA) for one in frames]).astype(np.float32)
    return np.asarray(small / small.max(axis=(1, 2), keepdims=True) * 2 - 1)


def _spread(frames: np.ndarray) -> np.ndarray:
    return frames[np.linspace(0, len(frames) - 1, _FRAMES).round().astype(int)]


class _Clips:
    def __init__(self, views: list[Path], size: int) -> None:
        self.views, self.size = views, size

    def __len__(self) -> int:
        return len(self.views)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        view, shape = self.views[index], (self.size, self.size)
        labels = [cv2.resize(one, shape, interpolation=cv2.INTER_NEAREST_EXACT) for one in _ends(view)]
        return _clip(_spread(_read(view)), self.size), np.stack(labels)


def recipe(run: Run, root: Path) -> "Recipe":
    from benchmarks.plain import clas
    from benchmarks.plain.fitting import Recipe
    from medexp.tasks.echo.config import Loss
    from medexp.tasks.echo.losses import one_hot, sga

    def loss(model: Any, batch: Any) -> Any:
        if hasattr(model, "learns_from_ends"):
            logits = model(batch[0], only_ends=True)[0].float()
            return sga(logits, one_hot(batch[1], logits))
        logits, flows = clas.network(model, batch[0])
        return clas.losses(batch[0], batch[1], logits.float(), flows.float(), Loss())["loss"]

    train, val = (_Clips(_views(root, run.cases(role)), run.size) for role in ("train", "val"))
    return Recipe(run.network(classes=4), loss, train, val)


def _segment(model: Any, frames: np.ndarray, size: int) -> np.ndarray:
    import torch

    from benchmarks.plain import clas

    logits = clas.network(model, torch.from_numpy(_clip(frames, size)).to(device())[None])[0][0]
    found = torch.nn.functional.interpolate(logits, frames.shape[1:], mode="bilinear").max(1).indices.cpu().numpy()
    labels = np.zeros(frames.shape, np.uint8)
    for own, cleaned in zip(found, labels, strict=True):
        for label, mask in ((3, own == 3), (2, (own == 1) | (own == 2)), (1, own == 1)):
            parts, count = ndimage.label(ndimage.binary_fill_holes(mask))
            if count:
                cleaned[parts == 1 + np.bincount(parts.ravel())[1:].argmax()] = label
    return labels


def _score(model: Any, run: Run, views: list[Path], out: Path) -> None:
    rows = []
    for view in views:
        found = _segment(model, _spread(_read(view)), run.size)[[0, -1]]
        for truth, labels in zip(_ends(view), found, strict=True):
            for values in ([1], [1, 2], [3]):
                a, b = np.isin(truth, values), np.isin(labels, values)
                edges = [mask & ~ndimage.binary_erosion(mask) for mask in (a, b)]
                apart = np.concatenate([ndimage.distance_transform_edt(~x)[y] for x, y in (edges, edges[::-1])])
                rows.append((view.name, 2 * (a & b).sum() / (a.sum() + b.sum()), apart.max(), apart.mean()))
    pd.DataFrame(rows).to_csv(out / "cases.csv")


def check(run: Run, root: Path, out: Path) -> None:
    for view in _views(root):
        assert _read(view).shape[1:] == (ends := _ends(view)).shape[1:] and set(np.unique(ends)) == {0, 1, 2, 3}


def train(run: Run, root: Path, out: Path) -> None:
    from benchmarks.plain.fitting import fit

    _score(fit(lambda: recipe(run, root), run)[0], run, _views(root, run.cases("val", "test")), out)


def evaluate(run: Run, root: Path, out: Path) -> None:
    _score(run.trained(run.network(classes=4)), run, _views(root), out)


def predict(run: Run, root: Path, out: Path) -> None:
    """Every frame's mask, as a file and an animation, and the cavity's areas."""
    from PIL import Image

    model, areas = run.trained(run.network(classes=4)), {}
    for view in _views(root):
        labels = _segment(model, frames := _read(view), run.size)
        sitk.WriteImage(sitk.GetImageFromArray(labels), out / view.name)
        areas[view.name] = pd.Series((labels == 1).sum(axis=(1, 2)))
        pages = []
        for pixels, own in zip(frames, labels, strict=True):
            page = cv2.cvtColor(cv2.convertScaleAbs(pixels), cv2.COLOR_GRAY2RGB)
            for label, colour in enumerate(np.eye(3) * 255, 1):
                contours = cv2.findContours((own == label).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
                cv2.drawContours(page, contours, -1, colour.tolist())
            pages.append(Image.fromarray(page))
        pages[0].save(out / f"{view.name}.gif", save_all=True, append_images=pages[1:])
    pd.DataFrame(areas).to_csv(out / "areas.csv")
