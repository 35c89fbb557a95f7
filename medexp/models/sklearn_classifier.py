"""Any scikit-learn classifier, selected by its class name."""

from collections.abc import Mapping
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.utils import all_estimators

from medexp.errors import UserError, suggestion


def create_classifier(
    estimator: str, params: Mapping[str, Any] | None = None, search: Mapping[str, list[Any]] | None = None
) -> BaseEstimator:
    """Return the classifier named `estimator` with fixed `params`, and a grid search over `search` on inner folds."""
    classifiers = dict(all_estimators("classifier"))
    if estimator not in classifiers:
        raise UserError(
            f"model.estimator: scikit-learn has no classifier {estimator}.{suggestion(estimator, classifiers)}"
        )
    model = classifiers[estimator](**(params or {}))
    if duplicate_keys := set(params or {}) & set(search or {}):
        key = min(duplicate_keys)
        raise UserError(f"{key} is in both model.params and model.search. Give one value as model.search.{key}=[...].")
    return GridSearchCV(model, dict(search), error_score="raise") if search else model
