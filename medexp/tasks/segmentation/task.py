"""The segmentation task, as the runner meets it."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pandas as pd

from medexp.console import log
from medexp.data.cases import Dataset
from medexp.data.splits import Split
from medexp.errors import UserError, some
from medexp.runs.folder import RunFolder
from medexp.scores import compute_mean_scores
from medexp.task import LOOP_METRIC_NAMES, Fitted, Members, Portable, Task
from medexp.tasks.segmentation import metrics
from medexp.tasks.segmentation.config import SegmentationConfig
from medexp.tasks.segmentation.reading import MaskCase, read_masks


class SegmentationTask(Task[SegmentationConfig, MaskCase]):
    config_type = SegmentationConfig
    baseline = "threshold"
    headline = MappingProxyType(
        {
            "iou": ".3f",
            "dice": ".3f",
            "dice_*": ".3f",
            "hd95_??": ".2f",
            "assd_??": ".2f",
            "slice_iou": ".3f",
            "disagreement": ".3f",
        }
    )

    def read(self, root: Path) -> Dataset[MaskCase]:
        return read_masks(root, self.config.dataset, self.config.cache_dir, self.config.split.unit == "case")

    def check(self, dataset: Dataset[MaskCase], split: Split) -> None:
        classes = dataset.cases[0].pair.classes
        seen = {value for case in split.select(dataset.cases, "train") for value in case.pair.survey.counts}
        if unseen := [name for name, own in zip(classes.names, classes.values, strict=True) if seen.isdisjoint(own)]:
            raise UserError(
                f"No training case shows {some(unseen)}, so that cannot be learnt. "
                "Choose the classes with dataset.classes, or leave values out with dataset.background."
            )

    def verify(self, dataset: Dataset[MaskCase]) -> None:
        from medexp.tasks.segmentation.network import check_model
        from medexp.training.hardware import pick_device

        pick_device(self.config.trainer.accelerator, self.config.trainer.devices)
        check_model(self.config, len(dataset.cases[0].pair.classes.names))

    def fit(self, dataset: Dataset[MaskCase], split: Split, run: RunFolder) -> Fitted:
        from medexp.tasks.segmentation import network, scoring
        from medexp.tasks.segmentation.samples import CachedSlices
        from medexp.tasks.segmentation.threshold import best_ranges
        from medexp.training import loop

        config, classes = self.config, dataset.cases[0].pair.classes
        train, slices = split.select(dataset.cases, "train"), CachedSlices(dataset.cases, config)
        surveys = [case.pair.survey for case in train]
        apart = [float(np.linalg.norm(s.steps[0])) for s in surveys if s.in_mm and s.shape[0] > 1]
        network.Learnt(
            list(classes.names),
            classes.written,
            best_ranges(slices.histogram(train)),
            sorted({survey.plane for survey in surveys if survey.plane}),
            sorted({survey.modality for survey in surveys if survey.modality}),
            any(survey.shape[0] > 1 for survey in surveys),
            any(survey.is_corrected for survey in surveys),
            [min(apart), max(apart)] if apart else [],
            sorted({key for survey in surveys for key in survey.corrected_keys}),
        ).save(run)
        training = loop.fit(
            partial(network.build_model, config, len(classes.names)),
            partial(network.objective, config=config),
            [slices.samples(train)],
            [slices.samples(split.select(dataset.cases, "val"))],
            config.trainer,
            config.run_seed,
            run,
        )
        held_out = split.select(dataset.cases, "val", "test")
        scored = dataset.cases if config.task.score_training else held_out
        return Fitted(scoring.score(scored, [network.Segmenter(config, run)], run.path, set(held_out)), training)

    def score(self, cases: Sequence[MaskCase], members: Members[SegmentationConfig], out: Path) -> pd.DataFrame:
        from medexp.tasks.segmentation import compatibility, network, scoring

        networks = network.segmenters_of(members)
        dataset = self.config.dataset
        is_training_directory = dataset.root is not None and all(
            run.config()["dataset"]["root"] == str(dataset.root) for _, run in members
        )
        compatibility.check_cases([one.learnt for one in networks], dataset, cases, is_training_directory)
        stacks = [
            (s.shape[0], float(np.linalg.norm(s.steps[0])) if s.in_mm else None) for s in (c.pair.survey for c in cases)
        ]
        if doubts := [doubt for stack in stacks for doubt in networks[0].doubts(*stack)]:
            log.warning(f"{len(doubts)} of {len(cases)} cases differ from the run's. For one, {doubts[0]}.")
        return scoring.score(cases, networks, out, set(cases))

    def summarise(self, rows: pd.DataFrame) -> dict[str, float]:
        return compute_mean_scores(rows)

    def list_training_metrics(self, cases: Sequence[MaskCase]) -> Collection[str]:
        score_names = [*self.metric_names(cases), "cases", "subjects"] if self.config.task.score_training else []
        return [*LOOP_METRIC_NAMES, *score_names]

    def metric_names(self, cases: Sequence[MaskCase]) -> Collection[str]:
        names = cases[0].pair.classes.names
        labels = np.arange(1, len(names) + 1, dtype=np.uint8)[None, None]
        unit = "mm" if all(case.pair.survey.in_mm for case in cases) else "px"
        row = metrics.compare(labels, labels, names, np.eye(3), unit)
        of_volumes = metrics.over_slices([row]) if any(case.n_slices > 1 for case in cases) else {}
        return self.summarise(pd.DataFrame([row | of_volumes | metrics.as_baseline(np.ones((3, len(names))), names)]))

    def draw_labels(self, cases: Sequence[MaskCase], folder: Path, caption: str) -> None:
        from medexp.tasks.segmentation import figures

        figures.draw_contact_sheets(cases, folder, caption)

    def draw_results(self, cases: Sequence[MaskCase], rows: pd.DataFrame, folder: Path, caption: str) -> None:
        from medexp.tasks.segmentation import figures

        figures.draw_examples(cases, rows, folder.parent, folder / "overlays.png", caption)
        figures.draw_errors(rows, folder / "errors.png", caption)

    @classmethod
    def predict(
        cls,
        members: Members[SegmentationConfig],
        inputs: Mapping[str, Path],
        out: Path,
        caption: str,
    ) -> list[str]:
        from medexp.tasks.segmentation.prediction import predict

        return predict(members, inputs, out, caption)

    def portable(self, run: RunFolder) -> Portable:
        from medexp.tasks.segmentation.export import portable

        return portable(self.config, run)
