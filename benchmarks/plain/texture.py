"""Lung ROIs with scikit-image and scikit-learn. `scripts/benchmark maps` has the baseline for whole slices."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pydicom

from benchmarks.plain.runs import Run


def _rois(root: Path) -> Iterator[np.ndarray]:
    for row in pd.read_csv(root / "rois.csv").itertuples():
        file = pydicom.dcmread(root / row.image)
        hu = pydicom.pixels.apply_modality_lut(file.pixel_array, file)
        yield hu[row.y - 32 : row.y + 32, row.x - 32 : row.x + 32]


def _features(root: Path) -> np.ndarray:
    from scipy.ndimage import median_filter

    from benchmarks.plain.features import features, gradients_of

    filtered = ((hu, (hu >= -1024) & (hu <= -400)) for hu in (median_filter(roi, 3) for roi in _rois(root)))
    return np.array([features(hu, mask, gradients_of(hu, mask)) for hu, mask in filtered])


def _classifier() -> Any:
    from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    return make_pipeline(StandardScaler(), QuadraticDiscriminantAnalysis(reg_param=0.01))


def check(run: Run, root: Path, out: Path) -> None:
    assert all(roi.shape == (64, 64) and roi.min() < 0 for roi in _rois(root))


def train(run: Run, root: Path, out: Path) -> None:
    from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict

    rows, folds = pd.read_csv(root / "rois.csv"), StratifiedGroupKFold(5)
    found = cross_val_predict(_classifier(), _features(root), rows["label"], groups=rows["subject"], cv=folds)
    rows.assign(predicted=found).to_csv(out / "cases.csv")


def evaluate(run: Run, root: Path, out: Path) -> None:
    known = pd.read_csv(run.path / "features.csv")
    model = _classifier().fit(known.iloc[:, 3:].to_numpy(), known["true_class"])
    pd.read_csv(root / "rois.csv").assign(predicted=model.predict(_features(root))).to_csv(out / "cases.csv")
