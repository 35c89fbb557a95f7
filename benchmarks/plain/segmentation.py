"""A loop over a volume's slices, with SimpleITK and scikit-image."""

from pathlib import Path
from typing import Any

import meshio
import numpy as np
import SimpleITK as sitk
import torch
from PIL import Image
from skimage.measure import marching_cubes
from torch.nn import functional

from benchmarks.plain.runs import Run, device


def network(run: Run) -> Any:
    return run.network(classes=2, channels=2 * run.config["task"]["image"]["neighbours"] + 1)


def write_surface(mask: np.ndarray, spacing: Any, path: Path) -> None:
    if mask.any():
        points, faces, _, _ = marching_cubes(mask, 0.5, spacing=spacing)
        meshio.write_points_cells(path, points, [("triangle", faces)], binary=True)


def predict(run: Run, images: Path, out: Path) -> None:
    """With the steps that `medexp export` describes."""
    model = run.trained(network(run))
    for path in sorted(images.glob("*.nii.gz")):
        image = sitk.ReadImage(path)
        voxels = sitk.GetArrayFromImage(image).astype(np.float32)
        step = int(np.ceil(np.sqrt(voxels.size / 1e6)))
        sample = voxels[:, ::step, ::step]
        low, high = map(float, np.percentile(sample[sample > sample.min()], (0.5, 99.9)))
        mask = np.empty(voxels.shape, np.uint8)
        for index, pixels in enumerate(voxels):
            grey = np.rint(np.clip((pixels - low) * (255 / (high - low)), 0, 255)).astype(np.uint8)
            small = np.array(Image.fromarray(grey).resize((run.size, run.size), Image.Resampling.BILINEAR))
            logits = model(torch.from_numpy(small).to(device())[None, None] / 127.5 - 1)[0]
            mask[index] = functional.interpolate(logits, pixels.shape, mode="bilinear").max(1).indices.cpu().numpy()
        result = sitk.GetImageFromArray(mask)
        result.CopyInformation(image)
        sitk.WriteImage(result, out / path.name)
        write_surface(mask, image.GetSpacing()[::-1], out / f"{path.name}.stl")
