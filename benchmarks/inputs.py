"""Data sets of any size: a few phantom cases of a seed that nothing was tuned on, enlarged, each with new noise.

Sets of different counts have no subject and no image in common.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import SimpleITK as sitk

from medexp.console import map_with_bar
from medexp.data.cache import cached
from medexp.data.images import open_scan, read_image
from medexp.data.phantoms import write_dicom
from medexp.data.placement import UNPLACED, Placement
from medexp.data.volumes import write_volume
from medexp.masks.stacks import load_mask, load_stack
from medexp.tasks.echo.phantom import files as hearts
from medexp.tasks.landmarks.geometry import rescaled
from medexp.tasks.landmarks.phantoms import ultrasound, xray
from medexp.tasks.segmentation import phantom as jaws
from medexp.tasks.stress.phantom import files as hips
from medexp.tasks.texture import phantom as lungs

_SEED = 77
Row = dict[str, object]


def _made(key: list[object], fill: Callable[[Path], None]) -> Path:
    return cached(Path("inputs").resolve(), str(key[0]), key, fill)


def _set(key: list[object], count: int, manifest: str, case: Callable[[Path, int, str], Row], held: int = 0) -> Path:
    """`case` gets its number and its subject. With `held`, so many are for validation, and one is for testing."""

    def fill(folder: Path) -> None:
        def write(number: int) -> Row:
            subject = f"patient{count}x{number:05}"
            role = "test" if number == count - 1 else "val" if number >= count - 1 - held else "train"
            return case(folder, number, subject) | {"subject": subject} | ({"split": role} if held else {})

        for name in ("images", "masks"):
            (folder / name).mkdir()
        pd.DataFrame(map_with_bar("Writing", write, range(count))).to_csv(folder / manifest, index=False)

    return _made([*key, count, held], fill)


def _noisy(pixels: np.ndarray, subject: str, most: int) -> np.ndarray:
    """The same in every frame."""
    noise = np.random.default_rng(list(subject.encode())).integers(0, most, pixels.shape[-2:], np.uint8)
    return np.asarray(pixels + noise)


def landmarks(count: int, size: tuple[int, int], modality: str = "CR", held: int = 0) -> Path:
    source = _made([modality], partial((xray if modality == "CR" else ultrasound).write, images=40, seed=_SEED))
    labels = pd.read_csv(source / "landmarks.csv", index_col="image").drop(columns="subject")

    def case(folder: Path, number: int, subject: str) -> Row:
        points = labels.iloc[number % len(labels)]
        small, name = read_image(source / points.name), f"images/{subject}.dcm"
        pixels = cv2.resize(small.astype(np.uint16) if modality == "CR" else (0.9 * small).astype(np.uint8), size)
        write_dicom(folder / name, _noisy(pixels, subject, 16), modality, subject, 150 / size[0])
        moved = rescaled(points.to_numpy().reshape(-1, 2), small.shape[::-1], size)
        return {"image": name, **dict(zip(labels.columns, moved.ravel().round(2), strict=True))}

    return _set(["landmarks", modality, size], count, "landmarks.csv", case, held)


def volumes(count: int, side: int, slices: int, held: int = 0) -> Path:
    source = _made(["jaws"], partial(jaws.write, patients=2, size=200, slices=60, seed=_SEED))

    def case(folder: Path, number: int, subject: str) -> Row:
        pair = pd.read_csv(source / "masks.csv").iloc[number % 2]
        stack = load_stack(open_scan(source / pair["image"]), cut="axial")
        chosen = ((np.arange(slices) + 0.5) * len(stack.voxels) / slices + 10 * (slices == 1)).astype(int)
        mask = load_mask(source / pair["mask"], stack)
        image = np.stack([cv2.resize(stack.voxels[n].astype(np.int16), (side, side)) for n in chosen])
        teeth = np.stack([cv2.resize((mask[n] > 10).view(np.uint8), (side, side)) for n in chosen])
        grid = Placement(np.zeros(3), UNPLACED.steps * np.array([60 / slices, 100 / side, 100 / side])[:, None])
        image += np.random.default_rng([count, number]).integers(0, 100, image.shape, np.uint8)
        for kind, voxels in (("images", image), ("masks", teeth)):
            write_volume(folder / f"{kind}/{subject}.nii.gz", voxels, grid)
        return {"image": f"images/{subject}.nii.gz", "mask": f"masks/{subject}.nii.gz"}

    return _set(["volumes", side, slices], count, "masks.csv", case, held)


def clips(count: int, side: int, views: tuple[str, ...] = ("2CH", "4CH"), held: int = 0) -> Path:
    source = _made(["hearts", side], partial(hearts.write, patients=3, size=side, seed=_SEED)) / "database_nifti"

    def case(folder: Path, number: int, subject: str) -> Row:
        original = source / f"patient{number % 3 + 1:04}"
        (folder / subject).mkdir()
        for view in views:
            for part in ("ED", "ES", "half_sequence", "ED_gt", "ES_gt"):
                image = sitk.ReadImage(original / f"{original.name}_{view}_{part}.nii.gz")
                pixels = sitk.GetArrayFromImage(image)
                copy = sitk.GetImageFromArray(pixels if "gt" in part else _noisy(pixels - pixels // 16, subject, 8))
                copy.CopyInformation(image)
                sitk.WriteImage(copy, folder / subject / f"{subject}_{view}_{part}.nii.gz", compressionLevel=1)
        return {"image": subject}

    return _set(["clips", side, views], count, "subjects.csv", case, held)


def rois(count: int) -> Path:
    source = _made(["lungs"], partial(lungs.write, share=0.3, seed=_SEED))
    listed = pd.read_csv(source / "rois.csv").sample(frac=1, random_state=0)

    def case(folder: Path, number: int, subject: str) -> Row:
        roi, name = listed.iloc[number % len(listed)], f"images/{subject}.dcm"
        stored = _noisy((read_image(source / roi["image"]) + 1024).astype(np.uint16), subject, 8)
        write_dicom(folder / name, stored, "CT", subject, 0.7, RescaleIntercept=-1024, RescaleSlope=1)
        return {**roi, "image": name}

    return _set(["rois"], count, "rois.csv", case)


def loads(count: int) -> Path:
    """Each is a blend of two simulated cases."""
    source = _made(["hips"], partial(hips.write, cases=24, nodes=(115, 23), femur_points=37630, seed=_SEED))
    listed = pd.read_csv(source / "cases.csv")

    def case(folder: Path, number: int, subject: str) -> Row:
        rng = np.random.default_rng([count, number])
        two, weights = listed.iloc[rng.choice(len(listed), 2, replace=False)], rng.dirichlet([1, 1]).astype(np.float32)
        names = {"femur": f"images/{subject}.npy", "stress": f"masks/{subject}.npy"}
        for key, name in names.items():
            np.save(folder / name, np.tensordot(weights, [np.load(source / file) for file in two[key]], 1))
        if not number:
            (folder / "cartilage.vtu").write_bytes((source / "cartilage.vtu").read_bytes())
        return {**names, **(weights @ two.filter(like="force"))}

    return _set(["loads"], count, "cases.csv", case)
