"""The landmarks task, as the runner meets it."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING

import numpy as np

from medexp.data.cases import Dataset
from medexp.data.splits import Split
from medexp.errors import UserError, some
from medexp.runs.folder import RunFolder
from medexp.task import LOOP_METRIC_NAMES, Fitted, Members, Portable, Task
from medexp.tasks.landmarks import metrics
from medexp.tasks.landmarks.anatomy import anatomy_of
from medexp.tasks.landmarks.config import LandmarksConfig
from medexp.tasks.landmarks.findings import Findings
from medexp.tasks.landmarks.geometry import from_unit
from medexp.tasks.landmarks.reading import LandmarkCase, read_landmarks

if TYPE_CHECKING:
    import pandas as pd

    from medexp.tasks.landmarks.network import Learnt, Locator


class LandmarksTask(Task[LandmarksConfig, LandmarkCase]):
    config_type = LandmarksConfig
    baseline = "mean_shape"
    headline = MappingProxyType(
        {
            "oks": ".3f",
            "error_px": ".2f",
            "error_mm": ".2f",
            "detection_rate_2mm": ".1%",
            "detection_rate_4mm": ".1%",
            "*_error_deg": ".2f",
            "*_accuracy": ".1%",
            "disagreement_px": ".2f",
            "flagged": ".1%",
        }
    )

    def read(self, root: Path) -> Dataset[LandmarkCase]:
        return read_landmarks(root, self.config.dataset, self.config.cache_dir)

    def check(self, dataset: Dataset[LandmarkCase], split: Split) -> None:
        names, train = dataset.cases[0].point_names, split.select(dataset.cases, "train")
        unseen = np.isnan([case.points[:, 0] for case in train]).all(axis=0)
        if unseen.any():
            raise UserError(
                f"No training case shows {some(np.array(names)[unseen])}, so that cannot be learnt. "
                "Correct a misspelt name, or choose the points with 'dataset.points=[a,b]'."
            )
        _reject_distorted_cases(split.select(dataset.cases, "val", "test"))

    def verify(self, dataset: Dataset[LandmarkCase]) -> None:
        from medexp.tasks.landmarks.network import check_model
        from medexp.tasks.landmarks.samples import verify_pipelines
        from medexp.training.hardware import pick_device

        names = dataset.cases[0].point_names
        pick_device(self.config.trainer.accelerator, self.config.trainer.devices)
        check_model(self.config, len(names))
        verify_pipelines(self.config, names)

    def fit(self, dataset: Dataset[LandmarkCase], split: Split, run: RunFolder) -> Fitted:
        from medexp.tasks.landmarks import network
        from medexp.tasks.landmarks.samples import CachedSamples, mirror_order
        from medexp.training import loop

        config, names = self.config, dataset.cases[0].point_names
        train, val = split.select(dataset.cases, "train"), split.select(dataset.cases, "val")
        network.Learnt.from_cases(train).save(run)
        samples = CachedSamples(dataset.cases, config)
        training = loop.fit(
            partial(network.build_model, config, len(names)),
            partial(network.objective, config=config, mirror_order=mirror_order(names, config.dataset.pairs)),
            samples.with_copies(train),
            [samples.originals(val)],
            config.trainer,
            config.run_seed,
            run,
        )
        scored = split.select(dataset.cases, "val", "test")
        return Fitted(self._rows(scored, [network.Locator(config, run)], [samples.images(scored)]), training)

    def score(self, cases: Sequence[LandmarkCase], members: Members[LandmarksConfig], out: Path) -> "pd.DataFrame":
        from medexp.tasks.landmarks.network import locators_of
        from medexp.tasks.landmarks.samples import CachedSamples

        locators = locators_of(members)
        _reject_distorted_cases(cases)
        for locator, (_, run) in zip(locators, members, strict=True):
            self._check_spacing_is_given(cases, locator.learnt, run)
        images = [CachedSamples(cases, config).images(cases) for config, _ in members]
        return self._rows(cases, locators, images)

    def _check_spacing_is_given(self, cases: Sequence[LandmarkCase], learnt: "Learnt", run: RunFolder) -> None:
        """Reject `cases` that rely on their files' geometry, if that of the training files of `run` was wrong."""
        trained_on, dataset = run.config()["dataset"], self.config.dataset
        if str(trained_on.get("root")) == str(dataset.root) and not trained_on.get("spacing_mm"):
            return  # the run's own labels, with the same corrections
        is_spacing_suspect = learnt.spacing_is_corrected
        if is_spacing_suspect is None:
            is_spacing_suspect = bool(trained_on.get("spacing_mm")) or learnt.aspect_is_given
        is_aspect_suspect = learnt.aspect_is_given and bool(anatomy_of(dataset).points)
        if suspect_names := [
            case.name
            for case in cases
            if not (case.spacing_is_given or (case.export and dataset.original_size))
            and (is_spacing_suspect if case.geometry.spacing_mm else is_aspect_suspect)
        ]:
            raise UserError(
                f"{run.name} was trained with another spacing or pixel aspect than its files stated, and none is "
                f"given for {some(suspect_names, 3)}, so millimetres and angles could be wrong. Give this data's true "
                "spacing in a spacing_mm column, or as dataset.spacing_mm=0.2 or 'dataset.spacing_mm=[0.2,0.3]'."
            )

    def _rows(
        self, cases: Sequence[LandmarkCase], locators: Sequence["Locator"], images: Sequence[Sequence[np.ndarray]]
    ) -> "pd.DataFrame":
        """Each locator has its own preprocessed images."""
        import pandas as pd

        learnt, anatomy = locators[0].learnt, anatomy_of(self.config.dataset)
        names = cases[0].point_names
        if list(names) != learnt.names:
            raise UserError(
                f"The run predicts {some(learnt.names, 12)}, but the labels have {some(names, 12)}. "
                f"Choose with 'dataset.points=[{','.join(learnt.names)}]', and map with dataset.names."
            )
        rows = []
        for case, *votes in zip(cases, *(one(own) for one, own in zip(locators, images, strict=True)), strict=True):
            found = Findings.of(votes, case.geometry)
            mean_shape = from_unit(np.array(learnt.unit_mean), case.geometry.size)
            describe = partial(metrics.describe, names, geometry=case.geometry, anatomy=anatomy)
            compare = partial(
                metrics.compare,
                names,
                case.points,
                geometry=case.geometry,
                anatomy=anatomy,
                config=self.config.task.scoring,
            )
            rows.append(
                {"case": case.name}
                | compare(found.points)
                | found.scores(~np.isnan(case.points[:, 0]))
                | metrics.as_baseline(compare(mean_shape))
                | {f"true_{key}": value for key, value in describe(case.points).items()}
                | {f"predicted_{key}": value for key, value in (describe(found.points) | found.columns(names)).items()}
            )
        return pd.DataFrame(rows)

    def summarise(self, rows: "pd.DataFrame") -> dict[str, float]:
        return metrics.summarise(rows)

    def list_training_metrics(self, cases: Sequence[LandmarkCase]) -> Collection[str]:
        return LOOP_METRIC_NAMES

    def metric_names(self, cases: Sequence[LandmarkCase]) -> Collection[str]:
        import pandas as pd

        anatomy, scoring = anatomy_of(self.config.dataset), self.config.task.scoring
        perfect = (metrics.compare(c.point_names, c.points, c.points, c.geometry, anatomy, scoring) for c in cases)
        rows = pd.DataFrame(scores | metrics.as_baseline(scores) for scores in perfect)
        return [*self.summarise(rows), "confidence", "flagged"]

    def draw_labels(self, cases: Sequence[LandmarkCase], folder: Path, caption: str) -> None:
        from medexp.tasks.landmarks import figures

        figures.draw_contact_sheets(cases, anatomy_of(self.config.dataset), folder, caption)

    def draw_results(self, cases: Sequence[LandmarkCase], rows: "pd.DataFrame", folder: Path, caption: str) -> None:
        from medexp.tasks.landmarks import figures

        figures.draw_examples(cases, rows, anatomy_of(self.config.dataset), folder / "overlays.png", caption)
        figures.draw_errors(rows, folder / "errors.png", caption)

    @classmethod
    def predict(
        cls, members: Members[LandmarksConfig], inputs: Mapping[str, Path], out: Path, caption: str
    ) -> list[str]:
        from medexp.tasks.landmarks.prediction import predict

        return predict(members, inputs, out, caption)

    def portable(self, run: RunFolder) -> Portable:
        from medexp.tasks.landmarks.export import portable

        return portable(self.config, run)


def _reject_distorted_cases(scored_cases: Sequence[LandmarkCase]) -> None:
    if distorted := [case for case in scored_cases if case.distortion]:
        raise UserError(
            f"{some((case.name for case in distorted), 2)} would be scored, but Roboflow's random "
            f"{distorted[0].distortion} changed their angles or millimetres. Export without that augmentation, "
            "or score only the export's valid and test directories."
        )
