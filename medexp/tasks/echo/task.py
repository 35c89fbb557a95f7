"""The echo task, as the runner meets it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median
from types import MappingProxyType

import pandas as pd

from medexp.data.cases import Dataset
from medexp.data.splits import Split
from medexp.errors import UserError, some
from medexp.runs.folder import RunFolder
from medexp.task import LOOP_METRIC_NAMES, Fitted, Members, Portable, Task
from medexp.tasks.echo import metrics
from medexp.tasks.echo.config import CamusDataset, EchoConfig
from medexp.tasks.echo.reading import EchoCase, read_camus, views_of

_CONFIDENCE_CLIP_COUNT = 32


class EchoTask(Task[EchoConfig, EchoCase]):
    config_type = EchoConfig
    baseline = "zero_motion"
    borrows_models_of = "segmentation"
    headline = MappingProxyType(
        {
            **dict.fromkeys(["dice_endo", "dice_epi", "dice_atrium", "middle_dice_endo"], ".3f"),
            **dict.fromkeys(["hd_??_endo", "mad_??_endo"], ".2f"),
            **{f"{how}ef_{what}": ".3f" for how in ("", "single_plane_") for what in ("correlation", "bias", "sd")},
            **dict.fromkeys(["inconsistency", "reference_inconsistency"], ".4f"),
            "tracking_error_??": ".2f",
            "no_cavity": ".2f",
            "ef_disagreement": ".3f",
        }
    )

    def read(self, root: Path) -> Dataset[EchoCase]:
        return read_camus(root, self.config.dataset, self.config.cache_dir)

    def verify(self, dataset: Dataset[EchoCase]) -> None:
        from medexp.tasks.echo.network import check_model
        from medexp.training.hardware import pick_device

        pick_device(self.config.trainer.accelerator, self.config.trainer.devices)
        check_model(self.config)

    def fit(self, dataset: Dataset[EchoCase], split: Split, run: RunFolder) -> Fitted:
        from medexp.tasks.echo import network, scoring
        from medexp.tasks.echo.samples import CachedClips

        config, train, val = self.config, split.select(dataset.cases, "train"), split.select(dataset.cases, "val")
        views, frames = views_of(train), self._get_frame_count(train)
        box_fractions = [view.survey.sector_box_fraction for view in views if view.survey.sector_box_fraction]
        metadata = network.Learnt(
            frames=frames,
            views=sorted({view.files.view for view in views}),
            spacing_is_given=any(view.survey.is_corrected for view in views),
            is_apex_up=True,
            sector_box_fraction=median(box_fractions) if len(box_fractions) > len(views) / 2 else None,
        )
        metadata.save(run)
        clips = CachedClips(dataset.cases, frames, config.task.image.size, config.cache_dir)
        has_partial_atria = any(v.has_atrium for v in views) and not all(v.has_atrium for v in views + views_of(val))
        training = network.train(config, clips.samples(train), clips.samples(val), run, has_partial_atria)

        trained = network.Network(config, run)
        confidence = network.measure_validation_confidence(trained, clips.get_clips(val, _CONFIDENCE_CLIP_COUNT))
        replace(metadata, validation_confidence=confidence).save(run)
        return Fitted(scoring.score([val, split.select(dataset.cases, "test")], [trained], run.path), training)

    def _get_frame_count(self, cases: Sequence[EchoCase]) -> int:
        return self.config.task.image.frames if views_of(cases)[0].has_sequence else 2

    def score(self, cases: Sequence[EchoCase], members: Members[EchoConfig], out: Path) -> pd.DataFrame:
        from medexp.tasks.echo import network, scoring

        networks = [network.Network(config, run) for config, run in members]
        for (_, run), member in zip(members, networks, strict=True):
            if member.learnt.spacing_is_given:
                self._require_given_spacing(cases, run)
        scoring.validate_cases(cases, networks)
        return scoring.score([cases], networks, out)

    def _require_given_spacing(self, cases: Sequence[EchoCase], run: RunFolder) -> None:
        """Reject views that rely on their files' spacing, unless `run` read the same directory in the same way."""
        trained_on = CamusDataset.model_validate(run.config()["dataset"])
        if (trained_on.root, trained_on.spacing_mm) == (self.config.dataset.root, self.config.dataset.spacing_mm):
            return
        if unconfirmed := [view.files for view in views_of(cases) if not view.spacing_mm]:
            raise UserError(
                f"The training files of {run.name} stated a wrong spacing, so these may too: {some(unconfirmed, 3)}. "
                "Distances and volumes depend on it. Give their spacing as dataset.spacing_mm or in subjects.csv."
            )

    def list_training_metrics(self, cases: Sequence[EchoCase]) -> Collection[str]:
        return LOOP_METRIC_NAMES

    def metric_names(self, cases: Sequence[EchoCase]) -> Collection[str]:
        from medexp.tasks.echo.metric_names import list_metric_names
        from medexp.tasks.echo.network import check_model

        has_tracks = any("tracks" in view.files.files for view in views_of(cases))
        return list_metric_names(cases, self._get_frame_count(cases), has_tracks and check_model(self.config))

    def summarise(self, rows: pd.DataFrame) -> dict[str, float]:
        return metrics.summarise(rows)

    def draw_labels(self, cases: Sequence[EchoCase], folder: Path, caption: str) -> None:
        from medexp.tasks.echo import figures

        figures.draw_contact_sheets(cases, folder, caption)

    def draw_results(self, cases: Sequence[EchoCase], rows: pd.DataFrame, folder: Path, caption: str) -> None:
        from medexp.tasks.echo import figures

        figures.draw_results(cases, rows, folder, caption)

    @classmethod
    def predict(cls, members: Members[EchoConfig], inputs: Mapping[str, Path], out: Path, caption: str) -> list[str]:
        from medexp.tasks.echo.prediction import predict

        return predict(members, inputs, out, caption)

    def portable(self, run: RunFolder) -> Portable:
        from medexp.tasks.echo.export import portable

        return portable(self.config, run)
