"""Segmentation with MONAI's own readers, transforms, cache, inferer and metrics."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import torch
from monai import transforms
from monai.data import CacheDataset
from monai.inferers import SimpleInferer
from monai.metrics import compute_average_surface_distance, compute_dice, compute_hausdorff_distance

from benchmarks.plain.runs import Run, device
from benchmarks.plain.segmentation import network, write_surface
from medexp.config.schema import Jitter
from medexp.tasks.segmentation.config import Loss
from medexp.tasks.segmentation.losses import focal_iou

if TYPE_CHECKING:
    from benchmarks.plain.fitting import Recipe

_BOTH, _SLICES_AT_ONCE = ("image", "mask"), 4


def _pairs(root: Path, names: list[str] | None = None) -> list[dict[str, Path]]:
    rows = pd.read_csv(root / "masks.csv").set_index("image", drop=False)
    return [{key: root / row[key] for key in _BOTH} for _, row in (rows.loc[names] if names else rows).iterrows()]


def _loading() -> Any:
    return transforms.LoadImaged(_BOTH, ensure_channel_first=True, allow_missing_keys=True)


def _preparing(size: int) -> Any:
    scaling = transforms.ScaleIntensityRangePercentilesd("image", 0.5, 99.9, -1, 1, clip=True)
    resizing = transforms.Resized(_BOTH, (size, size, -1), mode=("area", "nearest"), allow_missing_keys=True)
    return transforms.Compose([scaling, resizing])


class _Slices:
    def __init__(self, run: Run, root: Path, role: str) -> None:
        steps = transforms.Compose([_loading(), _preparing(run.size)])
        volumes = list(CacheDataset(_pairs(root, run.cases(role)), steps, progress=False))
        self.slices = [(volume, n) for volume in volumes for n in range(volume["image"].shape[-1])]
        self.reach, self.change = run.config["task"]["image"]["neighbours"], transforms.Compose([])
        if role == "train" and Jitter(**run.config["augmentation"]) != Jitter():
            moving = transforms.RandAffined(_BOTH, None, 1, 0.26, scale_range=0.15, mode=("bilinear", "nearest"))
            self.change = transforms.Compose([moving, transforms.RandAdjustContrastd("image", 1, (0.7, 1.5))])

    def __len__(self) -> int:
        return len(self.slices)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        volume, n = self.slices[index]
        near = (n + torch.arange(-self.reach, self.reach + 1)).clamp(0, volume["image"].shape[-1] - 1)
        image, mask = (volume[key].as_tensor() for key in _BOTH)
        pair = self.change({"image": image[0][..., near].movedim(-1, 0), "mask": mask[..., n]})
        return torch.Tensor(pair["image"].numpy()), torch.Tensor(pair["mask"].numpy())[0] > 0


def recipe(run: Run, root: Path) -> "Recipe":
    from benchmarks.plain.fitting import Recipe

    def loss(model: Any, batch: Any) -> torch.Tensor:
        outputs = model(batch[0])
        return focal_iou(outputs if isinstance(outputs, list) else [outputs], batch[1], Loss())["loss"]

    return Recipe(network(run), loss, _Slices(run, root, "train"), _Slices(run, root, "val"))


def _segment(model: Any, image: Any, size: int) -> torch.Tensor:
    slices = _preparing(size)({"image": image})["image"].as_tensor().permute(3, 0, 2, 1).to(device())
    logits = torch.cat([SimpleInferer()(part, model)[0] for part in slices.split(_SLICES_AT_ONCE)]).permute(1, 3, 2, 0)
    restored = transforms.Resize(image.shape[1:], mode="trilinear")(logits)
    return torch.as_tensor(transforms.AsDiscrete(argmax=True)(restored)).cpu()


def _score(model: Any, run: Run, pairs: list[dict[str, Path]], out: Path) -> None:
    rows = []
    for pair in map(_loading(), pairs):
        both = _segment(model, pair["image"], run.size)[None] > 0, pair["mask"][None] > 0
        measured = {"include_background": True, "spacing": pair["image"].pixdim.tolist()}
        hd95 = compute_hausdorff_distance(*both, percentile=95, **measured)
        assd = compute_average_surface_distance(*both, symmetric=True, **measured)
        rows.append([float(score) for score in (compute_dice(*both), hd95, assd)])
    pd.DataFrame(rows).to_csv(out / "cases.csv")


def check(run: Run, root: Path, out: Path) -> None:
    for pair in map(_loading(), _pairs(root)):
        assert pair["image"].shape == pair["mask"].shape and torch.allclose(pair["image"].affine, pair["mask"].affine)
        assert len(pair["mask"].unique()) > 1


def train(run: Run, root: Path, out: Path) -> None:
    from benchmarks.plain.fitting import fit

    _score(fit(lambda: recipe(run, root), run)[0], run, _pairs(root, run.cases("val", "test")), out)


def evaluate(run: Run, root: Path, out: Path) -> None:
    _score(run.trained(network(run)), run, _pairs(root), out)


def predict(run: Run, images: Path, out: Path) -> None:
    model = run.trained(network(run))
    save = transforms.SaveImage(out, output_dtype=torch.uint8, resample=False, separate_folder=False, print_log=False)
    for path in sorted(images.glob("*.nii.gz")):
        image = _loading()({"image": path})["image"]
        mask = _segment(model, image, run.size)
        save(torch.Tensor(mask.numpy()), image.meta)
        write_surface(mask[0].numpy(), image.pixdim.tolist(), out / f"{path.name}.stl")
