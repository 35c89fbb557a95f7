"""The Bayesian classifier of Park et al. 2007, as regularized quadratic discriminant analysis."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, validate_call
from sklearn.base import BaseEstimator, ClassifierMixin


class GaussianBayes(ClassifierMixin, BaseEstimator):
    """Fit a Gaussian N(μ, Σ) and a prior π to each class by maximum likelihood, and predict by Bayes's rule:

        argmax over classes of  log π − log det(Σ) / 2 − (x − μ)ᵀ Σ⁻¹ (x − μ) / 2

    Σ is (1 − `shrinkage`) times the sample covariance, plus `shrinkage` times the identity. Texture features are nearly
    collinear and classes are small, so the sample covariance is close to singular.
    """

    @validate_call
    def __init__(self, shrinkage: Annotated[float, Field(gt=0, le=1)] = 0.001) -> None:
        self.shrinkage = shrinkage

    def fit(self, features: np.ndarray, labels: np.ndarray) -> Self:
        """Fit to `features` (samples, features) and their `labels` (samples,)."""
        self.classes_, counts = np.unique(labels, return_counts=True)
        class_features = [features[labels == label] for label in self.classes_]
        covariances = np.array([np.atleast_2d(np.cov(rows.T, bias=True)) for rows in class_features])
        identity = np.eye(features.shape[1])
        cholesky_factors = np.linalg.cholesky((1 - self.shrinkage) * covariances + self.shrinkage * identity)
        half_log_determinants = np.log(cholesky_factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
        self.means_ = np.array([rows.mean(axis=0) for rows in class_features])
        self.whitening_ = np.linalg.inv(cholesky_factors)
        self.offsets_ = np.log(counts / len(labels)) - half_log_determinants
        return self

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Return the most probable class of each row of `features`."""
        whitened = ((features - mean) @ matrix.T for mean, matrix in zip(self.means_, self.whitening_, strict=True))
        squared_distances = np.stack([np.einsum("ij,ij->i", rows, rows) for rows in whitened], axis=1)
        return np.asarray(self.classes_[(self.offsets_ - squared_distances / 2).argmax(axis=1)])
