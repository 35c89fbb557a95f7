"""The texture task, as the runner meets it."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from medexp.console import log
from medexp.data.cases import Dataset
from medexp.data.splits import Split
from medexp.errors import UserError, collect, refuse, some
from medexp.runs.folder import RunFolder
from medexp.runs.tables import write_table
from medexp.task import Fitted, Members, Task
from medexp.tasks.texture import metrics
from medexp.tasks.texture.config import TextureConfig
from medexp.tasks.texture.reading import Roi, read_rois

if TYPE_CHECKING:
    from medexp.tasks.texture.classifier import Classifier, Learnt


class TextureTask(Task[TextureConfig, Roi]):
    config_type = TextureConfig
    baseline = "majority"
    headline = MappingProxyType(
        dict.fromkeys(
            ["accuracy", "kappa", "mean_sensitivity", "sensitivity_*", "specificity_*", "disagreement"], ".3f"
        )
    )

    def read(self, root: Path) -> Dataset[Roi]:
        return read_rois(root, self.config.dataset, self.config.task.features, self.config.cache_dir)

    def check(self, dataset: Dataset[Roi], split: Split) -> None:
        classes = {case.stratum for case in dataset.cases}
        if len(classes) < 2:
            raise UserError(f"All ROIs have the label {classes.pop()}. A classifier needs at least two classes.")
        for train, _ in _folds(dataset.cases, split):
            if unseen := classes - {case.stratum for case in train}:
                raise UserError(
                    f"A fold would have no {some(sorted(map(str, unseen)))} to learn from, as too few subjects have "
                    "that label. Is it misspelt? dataset.names merges labels, as in +dataset.names.OLD=NEW."
                )

    def verify(self, dataset: Dataset[Roi]) -> None:
        from medexp.tasks.texture.classifier import build_estimator

        build_estimator(self.config)

    def fit(self, dataset: Dataset[Roi], split: Split, run: RunFolder) -> Fitted:
        """Each fold is predicted by a model of the others. The stored model has seen all but a test set."""
        from medexp.tasks.texture.classifier import build_estimator

        template, began, parts = build_estimator(self.config), time.perf_counter(), []
        for train, held_out in _folds(dataset.cases, split):
            fold = split.assignments[held_out[0].name].fold
            parts.append(_scored((held_out, self._fit(template, train, split))).assign(fold=fold))
        test = [case for case in split.select(dataset.cases, "test") if split.assignments[case.name].fold is None]
        final = self._fit(template, sorted(set(dataset.cases) - set(test), key=lambda case: case.name), split)
        seconds = time.perf_counter() - began
        final.save(run)
        rows = pd.concat([*parts, *([_scored((test, final))] if test else [])]).astype({"fold": "Int64"})
        _write_features(dataset.cases, self.config, run.path)
        return Fitted(rows.sort_values("case", ignore_index=True), {"train/seconds": seconds})

    def _fit(self, template: Any, cases: Sequence[Roi], split: Split) -> "Classifier":
        from medexp.tasks.texture.classifier import fit

        groups = [split.groups[case.name] for case in cases]
        labels = [case.entry.label for case in cases]
        pixels = [mm for case in cases for mm in case.survey.measured_spacing_mm or ()]
        pixel_mm = [min(pixels), max(pixels)] if pixels else []
        is_corrected = any(case.survey.is_spacing_corrected for case in cases)
        return fit(
            self.config, template, _features(cases), labels, groups, cases[0].survey.size, pixel_mm, is_corrected
        )

    def score(self, cases: Sequence[Roi], members: Members[TextureConfig], out: Path) -> pd.DataFrame:
        from medexp.tasks.texture.classifier import classifiers_of

        classifiers = classifiers_of(members)
        kinds = {
            (config.task.features, one.learnt.roi_size) for (config, _), one in zip(members, classifiers, strict=True)
        }
        if len(kinds) > 1:
            raise UserError(
                "These runs differ in task.features or in their ROIs' size, so only `predict` can join them."
            )
        learnt, size = classifiers[0].learnt, cases[0].survey.size
        if unknown := {case.entry.label for case in cases}.difference(learnt.classes):
            raise UserError(
                f"The run predicts {some(learnt.classes, 12)}, and not {some(sorted(unknown))}. "
                f"Say what each label counts as, as in dataset.names.{min(unknown)}={learnt.classes[0]}."
            )
        if size != learnt.roi_size:
            raise UserError(
                f"The run was fitted on ROIs of {learnt.roi_size} pixels, and these have {size}. Features depend on "
                f"that. Where they are cut from slices, give dataset.roi_size={learnt.roi_size}."
            )
        versions = [self._match_spacing(cases, one.learnt) for one in classifiers]
        _write_features(versions[0], self.config, out)
        return _scored(*zip(versions, classifiers, strict=True))

    def _match_spacing(self, cases: Sequence[Roi], learnt: "Learnt") -> list[Roi]:
        """Return `cases` with features that are measured at the pixel size of training, as those of a map are."""
        from medexp.tasks.texture.measurement import measure_rois

        problems, entries = list[str](), []
        for case in cases:
            with collect(problems, case.name):
                is_given = bool(case.entry.extras.spacing_mm)
                target_mm = learnt.check_spacing(case.spacing_mm, is_given, case.survey.slice_shape)
                if target_mm != case.survey.measured_spacing_mm:
                    entries.append(case.entry)
        surveys = {}
        if entries and not problems:
            log.info(f"{len(entries)} of {len(cases)} ROIs are resampled to the pixel size of training.")
            for entry, survey in measure_rois(
                entries, learnt.roi_size, self.config.task.features, learnt.pixel_mm
            ).items():
                if isinstance(survey, UserError):
                    problems.append(f"{entry.name}: {survey}")
                else:
                    surveys[entry] = survey
        refuse("The run cannot score these ROIs", problems)
        return [replace(case, survey=surveys.get(case.entry, case.survey)) for case in cases]

    def summarise(self, rows: pd.DataFrame) -> dict[str, float]:
        return metrics.summarise(rows)

    def list_training_metrics(self, cases: Sequence[Roi]) -> Collection[str]:
        return ["seconds"]

    def metric_names(self, cases: Sequence[Roi]) -> Collection[str]:
        labels = sorted({case.entry.label for case in cases}) * 4
        rows = metrics.compare(labels, labels, sorted(set(labels)))
        return self.summarise(rows.assign(fold=np.arange(len(rows)) >= len(rows) / 2))

    def draw_labels(self, cases: Sequence[Roi], folder: Path, caption: str) -> None:
        from medexp.tasks.texture import figures

        figures.draw_contact_sheets(cases, folder, caption)

    def draw_results(self, cases: Sequence[Roi], rows: pd.DataFrame, folder: Path, caption: str) -> None:
        from medexp.tasks.texture import figures

        matrix = metrics.confusion(rows)
        write_table(folder.parent / "confusion.csv", matrix.rename_axis("true class").reset_index())
        figures.draw_confusion(matrix, folder / "confusion.png", caption)
        figures.draw_examples(cases, rows, folder / "overlays.png", caption)

    @classmethod
    def predict(cls, members: Members[TextureConfig], inputs: Mapping[str, Path], out: Path, caption: str) -> list[str]:
        from medexp.tasks.texture.prediction import predict

        return predict(members, inputs, out, caption)


def _folds(cases: Sequence[Roi], split: Split) -> list[tuple[list[Roi], list[Roi]]]:
    """What each fold's model is fitted on, and what it predicts."""
    rows = [(case, split.assignments[case.name]) for case in cases]
    rest = [(case, row.fold) for case, row in rows if row.split != "test" or row.fold is not None]
    folds = sorted({fold for _, fold in rest if fold is not None})
    return [([c for c, f in rest if f != fold], [c for c, f in rest if f == fold]) for fold in folds]


def _features(cases: Sequence[Roi]) -> np.ndarray:
    return np.array([case.survey.features for case in cases])


def _scored(*members: tuple[Sequence[Roi], "Classifier"]) -> pd.DataFrame:
    """Return the rows of the majority vote. Each classifier has its own measurements of the same cases."""
    from medexp.tasks.texture.classifier import majority

    chosen, against = majority(np.array([one.predict(_features(cases)) for cases, one in members]))
    cases, learnt = members[0][0], members[0][1].learnt
    true = [case.entry.label for case in cases]
    rows = metrics.compare(true, [learnt.classes[n] for n in chosen], learnt.classes)
    rows.insert(0, "case", [case.name for case in cases])
    return rows.assign(disagreement=against) if len(members) > 1 else rows


def _write_features(cases: Sequence[Roi], config: TextureConfig, folder: Path) -> None:
    about = pd.DataFrame({"case": case.name, "true_class": case.stratum, "lung": case.survey.lung} for case in cases)
    write_table(folder / "features.csv", about.join(pd.DataFrame(_features(cases), columns=config.task.features.names)))
