"""The stress surrogate with scikit-learn's PCA. It has none of the paper's regridding, spectra or clusters."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.plain.runs import Run, device

_FORCES = ["force_x", "force_y", "force_z"]


def check(run: Run, root: Path, out: Path) -> None:
    for row in pd.read_csv(root / "cases.csv").itertuples():
        assert np.isfinite(np.load(root / row.femur)).all() and np.load(root / row.stress).any()


def train(run: Run, root: Path, out: Path) -> None:
    import torch
    from sklearn.decomposition import PCA, TruncatedSVD

    from benchmarks.plain.fitting import Recipe, fit

    rows = pd.read_csv(root / "cases.csv")
    femurs, fields = (np.array([np.load(root / name).ravel() for name in rows[key]]) for key in ("femur", "stress"))
    training, val = (rows["stress"].isin(run.cases(role)).to_numpy() for role in ("train", "val"))
    shape, code = PCA(9, whiten=True).fit(femurs[training]), TruncatedSVD(64).fit(fields[training])
    inputs = torch.tensor(np.hstack([shape.transform(femurs), rows[_FORCES] / 1000])).float()
    targets = torch.tensor(code.transform(fields))

    def recipe() -> Recipe:
        return Recipe(
            run.network(inputs=12, outputs=64),
            lambda model, batch: torch.nn.functional.mse_loss(model(batch[0]), batch[1]),
            *(torch.utils.data.TensorDataset(inputs[part], targets[part]) for part in (training, val)),
        )

    found = code.inverse_transform(fit(recipe, run)[0](inputs[~training].to(device())).cpu().numpy())
    pd.Series(np.abs(found - fields[~training]).mean(axis=1)).to_csv(out / "cases.csv")


def _fields(run: Run, root: Path, rows: pd.DataFrame) -> Iterator[np.ndarray]:
    import torch

    coders = dict(np.load(run.path / "coders.npz"))
    model = run.trained(run.network(inputs=12, outputs=len(coders["decoder"])))
    for name, force in zip(rows["femur"], rows[_FORCES].to_numpy(), strict=True):
        shape = coders["components"] @ (np.load(root / name).ravel() - coders["mean"]) / coders["scales"]
        yield model(torch.tensor([*shape, *force / 1000]).float().to(device())).cpu().numpy() @ coders["decoder"]


def evaluate(run: Run, root: Path, out: Path) -> None:
    rows = pd.read_csv(root / "cases.csv")
    pairs = zip(_fields(run, root, rows), rows["stress"], strict=True)
    rows.assign(mae=[np.abs(field - np.load(root / name)).mean() for field, name in pairs]).to_csv(out / "cases.csv")


def predict(run: Run, root: Path, out: Path) -> None:
    import meshio

    mesh = meshio.read(root / "cartilage.vtu")
    for number, field in enumerate(_fields(run, root, pd.read_csv(root / "cases.csv"))):
        meshio.write_points_cells(out / f"{number}.vtu", mesh.points, mesh.cells, {"stress": field})
