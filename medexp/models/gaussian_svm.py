"""A support vector machine with a Gaussian (RBF) kernel and vectorized prediction."""

from itertools import combinations
from typing import Self

import numpy as np
from pydantic import PositiveFloat, validate_call
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC


class GaussianSVM(ClassifierMixin, BaseEstimator):
    """scikit-learn's `SVC`, which predicts one row at a time, with its one-vs-one voting as matrix products.

    `penalty` is C. The kernel's γ is `sharpness` divided by the total variance of the features.
    """

    @validate_call
    def __init__(self, penalty: PositiveFloat = 30.0, sharpness: PositiveFloat = 0.1) -> None:
        self.penalty, self.sharpness = penalty, sharpness

    def fit(self, features: np.ndarray, labels: np.ndarray) -> Self:
        """Fit to `features` (samples, features) and their `labels` (samples,)."""
        self.gamma_ = float(self.sharpness / (features.var(axis=0).sum() or 1))
        svc = SVC(C=self.penalty, gamma=self.gamma_).fit(features, labels)
        self.classes_, self.vectors_ = svc.classes_, svc.support_vectors_
        self.pairs_ = np.array(list(combinations(range(len(self.classes_)), 2)))
        vector_classes = np.repeat(np.arange(len(self.classes_)), svc.n_support_)
        pair_weights = [
            (vector_classes == first) * svc.dual_coef_[second - 1] + (vector_classes == second) * svc.dual_coef_[first]
            for first, second in self.pairs_
        ]
        sign = -1 if len(self.pairs_) == 1 else 1  # SVC negates the decision function of a binary problem
        self.weights_, self.offsets_ = sign * np.column_stack(pair_weights), sign * svc.intercept_
        return self

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Return the class with the most votes for each row of `features`."""
        first_wins = rbf_kernel(features, self.vectors_, self.gamma_) @ self.weights_ + self.offsets_ > 0
        first_one_hot, second_one_hot = np.eye(len(self.classes_))[self.pairs_.T]
        votes = first_wins @ first_one_hot + ~first_wins @ second_one_hot
        return np.asarray(self.classes_[votes.argmax(axis=1)])
