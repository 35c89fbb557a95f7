"""The paper's sections 2.1 and 2.2, on the training cases: how few numbers the data needs, and how it clusters."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from medexp.runs.tables import write_table

_CLUSTERS, _MOST_EMBEDDED = 5, 2000
_EIGENVALUES, _SINGULAR_VALUES = 18, 20


def spectra(eigenvalues: np.ndarray, fields: np.ndarray, folder: Path) -> dict[str, float]:
    """Tables 1 and 2. As in the paper, a share is of the sum of the singular values, and not of their squares."""
    singular = np.linalg.svd(fields, compute_uv=False)
    shares = singular.cumsum() / singular.sum()
    columns = {"femur_eigenvalue": eigenvalues, "stress_singular_value": singular, "stress_share": shares}
    write_table(
        folder / "spectra.csv",
        pd.DataFrame({k: pd.Series(v) for k, v in columns.items()}).rename(lambda n: n + 1).reset_index(names="rank"),
    )
    return {f"train/{name}": value for name, value in _summarize_spectra(eigenvalues, singular, shares).items()}


def list_spectrum_metrics() -> list[str]:
    """Return the names that `spectra` gives on data of full rank, less `train/`."""
    return list(_summarize_spectra(np.ones(_EIGENVALUES), np.ones(_SINGULAR_VALUES), np.ones(1)))


def _summarize_spectra(eigenvalues: np.ndarray, singular: np.ndarray, shares: np.ndarray) -> dict[str, float]:
    found = {f"femur_eigenvalue_{n}": value for n, value in enumerate(eigenvalues[:_EIGENVALUES], 1)}
    found |= {f"stress_singular_value_{n}": value for n, value in enumerate(singular[:_SINGULAR_VALUES], 1)}
    found |= {f"stress_share_{n}": shares[min(n, len(shares)) - 1] for n in (20, 40)}
    found |= {
        f"stress_rank_{name}": np.count_nonzero(shares < s) + 1
        for name, s in (("990", 0.99), ("995", 0.995), ("999", 0.999))
    }
    return {name: float(value) for name, value in found.items()}


def write_clusters(names: Sequence[str], scores: np.ndarray, fields: np.ndarray, seed: int, folder: Path) -> None:
    """k-means of the femurs' unscaled PCA `scores`, beside the first PCA and t-SNE coordinates of the stress."""
    from sklearn.cluster import KMeans
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    chosen = np.linspace(0, len(names) - 1, min(len(names), _MOST_EMBEDDED)).astype(int)
    with warnings.catch_warnings(action="ignore"):  # of femurs that are all alike
        clusters = KMeans(min(_CLUSTERS, len(names)), n_init=4, random_state=seed).fit_predict(scores)[chosen]
    reduced = PCA(min(30, len(chosen), fields.shape[1]), random_state=seed).fit_transform(fields[chosen])
    embedded = TSNE(perplexity=min(30, (len(chosen) - 1) / 3), max_iter=400, random_state=seed).fit_transform(reduced)
    planes = {"femur": np.pad(scores[chosen], [(0, 0), (0, 1)]), "pca": reduced, "tsne": embedded}
    columns = {f"{name}_{axis + 1}": values[:, axis] for name, values in planes.items() for axis in (0, 1)}
    write_table(
        folder / "clusters.csv", pd.DataFrame({"case": np.array(names)[chosen], "cluster": clusters + 1, **columns})
    )
