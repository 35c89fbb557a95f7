"""The shape code: PCA of the femurs. They have far more coordinates than there are cases, so it uses their products."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_COLUMNS_AT_ONCE = 2048
_MOST_EXACT, _LEADING, _PASSES = 2000, 64, 4
_ROUNDING = 1e-9
"""A variance below this share of the first is none."""


class ShapeCode(NamedTuple):
    mean: np.ndarray
    components: np.ndarray
    """(code, 3·points), each of length 1."""
    scales: np.ndarray
    """The scores' standard deviations; infinite along a component in which the training femurs did not vary."""

    def encode(self, femurs: np.ndarray) -> np.ndarray:
        """(cases, code), with unit variance on the training cases."""
        return np.asarray((femurs @ self.components.T - self.components @ self.mean) / self.scales)

    def misfit(self, femurs: np.ndarray) -> np.ndarray:
        """The root mean square distance of each femur's points from where its code puts them."""
        rest = femurs - self.mean
        rest -= rest @ self.components.T @ self.components
        return np.asarray(np.sqrt(3 * np.vecdot(rest, rest) / rest.shape[1]))


def _centred(femurs: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    for start in range(0, femurs.shape[1], _COLUMNS_AT_ONCE):
        part = femurs[rows, start : start + _COLUMNS_AT_ONCE].astype(float)
        part -= part.mean(axis=0)
        yield part


def _eigenpairs(femurs: np.ndarray, rows: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Of the products, from the smallest. Of many cases, only the leading ones: subspace iteration is linear."""
    if len(rows) <= _MOST_EXACT:
        return np.linalg.eigh(sum(part @ part.T for part in _centred(femurs, rows)))
    image = np.random.default_rng(0).standard_normal((len(rows), _LEADING + size))
    for _ in range(_PASSES):
        basis = np.linalg.qr(image)[0]
        image = np.asarray(sum(part @ (part.T @ basis) for part in _centred(femurs, rows)))
    values, turn = np.linalg.eigh(basis.T @ image)
    return values, basis @ turn


def fit_shapes(femurs: np.ndarray, rows: np.ndarray, size: int) -> tuple[ShapeCode, np.ndarray]:
    """To these `rows`. Also gives the eigenvalues of their covariance, from the largest."""
    values, vectors = _eigenpairs(femurs, rows, size)
    values, vectors = np.maximum(values[::-1], 0), vectors[:, ::-1][:, :size]
    is_real = values[:size] > _ROUNDING * values[0]
    vectors = vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(vectors.shape[1])])
    weights = np.vstack(
        [np.full(len(rows), 1 / len(rows)), (vectors / np.sqrt(np.where(is_real, values[:size], np.inf))).T]
    )
    parts = (femurs[rows, start : start + _COLUMNS_AT_ONCE] for start in range(0, femurs.shape[1], _COLUMNS_AT_ONCE))
    found = np.hstack([weights @ part for part in parts]).astype(np.float32)
    variances = values / (len(rows) - 1)
    return ShapeCode(found[0], found[1:], np.where(is_real, np.sqrt(variances[:size]), np.inf)), variances
