"""Fitting the configured model to features, storing it without pickle, and applying it."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.preprocessing import StandardScaler
from sklearn.utils import gen_batches

from medexp.config.migration import migrate_skops_archive
from medexp.config.targets import build, locate, targets_in
from medexp.errors import UserError, some
from medexp.files import replacing
from medexp.runs.facts import Facts
from medexp.runs.folder import RunFolder
from medexp.task import Members
from medexp.tasks.texture.config import TextureConfig
from medexp.tasks.texture.resampling import Spacing, check_spacing_is_typical, choose_spacing, format_range

_INNER_FOLDS, _AT_ONCE = 3, 2048
_SCANNER_MATRIX = (512, 512)
_BUILTIN_MODULES = ("medexp.models.gaussian_bayes.", "medexp.models.gaussian_svm.")


@dataclass(frozen=True)
class Learnt(Facts):
    """What a run knows of its training ROIs."""

    file = "classifier.json"
    classes: list[str]
    roi_size: int
    pixel_mm: list[float]
    """The smallest and the largest, where any is known."""
    means: list[float]
    scales: list[float]
    """Of the chosen features, by which they are standardised."""
    chosen: dict[str, str]
    """What the inner folds chose."""
    is_spacing_corrected: bool | None = None
    """The user's spacing contradicted that of a training file. None if the run did not record this."""

    def check_spacing(
        self, spacing_mm: Spacing | None, is_given: bool, slice_shape: tuple[int, int] | None
    ) -> Spacing | None:
        """Validate the `spacing_mm` of a new image, which `is_given` by the user or else by its header.

        `slice_shape` is None for an ROI that is a whole image. Return the spacing at which to measure the image.
        """
        if self.is_spacing_corrected and not is_given:
            raise UserError(
                "the spacing of the run's training files was wrong and was corrected, so this file's may be wrong "
                "too; set dataset.spacing_mm to its true spacing"
            )
        if spacing_mm and not self.pixel_mm:
            check_spacing_is_typical(spacing_mm)
        # A full scanner matrix has the pixel size of chest CT. Any other may have been resized by any factor.
        if self.pixel_mm and not spacing_mm and slice_shape not in (None, _SCANNER_MATRIX):
            raise UserError(
                f"it has no pixel spacing, and texture must be measured at the {format_range(self.pixel_mm)} of "
                "training; set dataset.spacing_mm"
            )
        return choose_spacing(spacing_mm, self.pixel_mm)


@dataclass(frozen=True)
class Classifier:
    learnt: Learnt
    estimator: Any
    columns: list[int]

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Each row's class, as its place in `learnt.classes`, from all features of the run's kind."""
        found = np.empty(len(features), int)
        try:
            for part in gen_batches(len(features), _AT_ONCE) if len(features) else ():
                found[part] = self.estimator.predict(
                    (features[part, self.columns] - self.learnt.means) / self.learnt.scales
                )
            return found
        except ValueError as error:
            raise UserError(f"The model cannot classify some features: {error!s:.300}") from None

    def save(self, run: RunFolder) -> None:
        import skops.io

        with replacing(run.path / "classifier.skops") as draft:
            skops.io.dump(self.estimator, draft)
        self.learnt.save(run)

    @classmethod
    def load(cls, config: TextureConfig, run: RunFolder) -> Self:
        """Beyond what skops trusts, the file may name only classes of scikit-learn and of the model's own package."""
        import skops.io

        path, packages = run.path / "classifier.skops", {name.split(".")[0] for name in targets_in(config.model)}
        homes = (*(f"{name}." for name in packages - {"medexp"}), "sklearn.", *_BUILTIN_MODULES)
        try:
            archive = migrate_skops_archive(path.read_bytes())
            named = skops.io.get_untrusted_types(data=archive)
            if foreign := [name for name in named if not (name.startswith(homes) and _is_class_of(name, homes))]:
                raise UserError(f"{path} names code that is not the model's: {some(foreign)}.")
            learnt = Learnt.of(run)
            if learnt.is_spacing_corrected is None:
                learnt = replace(learnt, is_spacing_corrected=bool(run.config()["dataset"].get("spacing_mm")))
            return cls(learnt, skops.io.loads(archive, named), config.task.columns)
        except UserError:
            raise
        except Exception as error:
            raise UserError(f"{path} is damaged, or does not fit this scikit-learn: {error!s:.300}") from None


def classifiers_of(members: Members[TextureConfig]) -> list[Classifier]:
    classifiers = [Classifier.load(config, run) for config, run in members]
    if any(one.learnt.classes != classifiers[0].learnt.classes for one in classifiers):
        raise UserError("These runs predict different classes, so they cannot be an ensemble.")
    return classifiers


def majority(votes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of (classifiers, rows): each row's class, where the earlier wins a tie, and the share of votes against it."""
    support = (votes[:, None] == votes).sum(axis=0)
    return np.take_along_axis(votes, support.argmax(axis=0)[None], 0)[0], 1 - support.max(axis=0) / len(votes)


def _is_class_of(name: str, homes: tuple[str, ...]) -> bool:
    found = locate(name)
    return isinstance(found, type) and f"{found.__module__}.".startswith(homes)


def build_estimator(config: TextureConfig) -> Any:
    estimator = build(config.model)
    if not (hasattr(estimator, "fit") and hasattr(estimator, "predict")):
        raise UserError(f"The model must have `fit` and `predict`, and {type(estimator).__name__} has not.")
    return estimator


def fit(
    config: TextureConfig,
    template: Any,
    features: np.ndarray,
    labels: Sequence[str],
    groups: Sequence[int],
    roi_size: int,
    pixel_mm: list[float],
    is_spacing_corrected: bool,
) -> Classifier:
    """A copy of `template`. One that has a `cv` tunes itself on inner folds, which keep `groups` together."""
    classes, codes = np.unique(labels, return_inverse=True)
    # The bins of histograms have one unit, and at unit variance a nearly empty one would count as much as any.
    scaler, estimator = StandardScaler(with_std=config.task.features.kind == "statistics"), clone(template, safe=False)
    standardised = scaler.fit_transform(features[:, config.task.columns])
    keys = estimator.get_params() if hasattr(estimator, "get_params") else {}
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class")
            for key, value in keys.items():
                if key.rpartition("__")[2] == "random_state" and value is None:
                    estimator.set_params(**{key: config.run_seed})
            if "cv" in keys and not isinstance(keys["cv"], str):
                count = keys["cv"] if isinstance(keys["cv"], int) else _INNER_FOLDS
                inner = StratifiedGroupKFold(count, shuffle=True, random_state=config.split.seed)
                estimator.set_params(cv=list(inner.split(standardised, codes, groups)))
            estimator.fit(standardised, codes)
    except (ValueError, TypeError, np.linalg.LinAlgError) as error:
        raise UserError(
            f"The model cannot be fitted to {len(codes)} ROIs: {str(error).strip().splitlines()[-1]}"
        ) from None
    chosen = {key: str(value) for key, value in getattr(estimator, "best_params_", {}).items()}
    learnt = Learnt(
        classes.tolist(),
        roi_size,
        pixel_mm,
        scaler.mean_.tolist(),
        scaler.scale_.tolist() if scaler.with_std else [1.0] * len(scaler.mean_),
        chosen,
        is_spacing_corrected,
    )
    return Classifier(learnt, getattr(estimator, "best_estimator_", estimator), config.task.columns)
