"""The stress task, as the runner meets it."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from medexp.console import log
from medexp.data.cases import Dataset
from medexp.data.splits import Split
from medexp.errors import UserError, refuse
from medexp.runs.folder import RunFolder
from medexp.task import LOOP_METRIC_NAMES, Fitted, Members, Portable, Task
from medexp.tasks.stress import metrics
from medexp.tasks.stress.coders import Coders
from medexp.tasks.stress.config import StressConfig
from medexp.tasks.stress.reading import Load, read_loads
from medexp.tasks.stress.samples import CachedLoads

if TYPE_CHECKING:
    from medexp.tasks.stress.network import Surrogate

_LEAST_TRAINING, _AT_ONCE = 5, 64


class StressTask(Task[StressConfig, Load]):
    config_type = StressConfig
    baseline = "mean_field"
    headline = MappingProxyType(
        {"mae_mpa": ".4f", "nmae": ".4f", "peak_error_mpa": ".3f", "coding_nmae": ".4f", "disagreement_mpa": ".4f"}
    )

    def read(self, root: Path) -> Dataset[Load]:
        return read_loads(root, self.config.dataset, self.config.cache_dir)

    def check(self, dataset: Dataset[Load], split: Split) -> None:
        if (count := len(split.select(dataset.cases, "train"))) < _LEAST_TRAINING:
            raise UserError(f"There are {count} training cases, and at least {_LEAST_TRAINING} are needed.")
        if len({case.survey.stress for case in split.select(dataset.cases, "train")}) == 1:
            raise UserError("All training cases have the same stress. Is it the right field?")

    def verify(self, dataset: Dataset[Load]) -> None:
        from medexp.tasks.stress.network import check_model
        from medexp.training.hardware import pick_device

        pick_device(self.config.trainer.accelerator, self.config.trainer.devices)
        check_model(self.config)

    def fit(self, dataset: Dataset[Load], split: Split, run: RunFolder) -> Fitted:
        """The codes, like the network, are fitted on the training cases alone."""
        from medexp.tasks.stress import analyses, network
        from medexp.tasks.stress.coding import fit_stresses
        from medexp.tasks.stress.grid import grid_of
        from medexp.tasks.stress.shapes import fit_shapes

        config, cartilage, train = self.config, dataset.cases[0].cartilage, split.select(dataset.cases, "train")
        loads, sizes = CachedLoads(dataset.cases, config.cache_dir), config.task.code
        rows, fields = loads.rows(train), loads.stresses[loads.rows(train)]
        shape, eigenvalues = fit_shapes(loads.femurs, rows, sizes.shape)
        stress = fit_stresses(fields, grid_of(cartilage.points), sizes.region, sizes.stress) if sizes.stress else None
        coders = Coders(shape, stress, cartilage, fields.mean(axis=0), np.empty(0))
        traits = np.vstack(
            [coders.traits(loads.femurs[part], loads.forces[part]) for part in _parts(len(loads.forces))]
        )
        shapes = traits[:, : len(shape.scales)]

        targets = loads.stresses @ stress.encoder if stress else np.asarray(loads.stresses)
        val = loads.rows(split.select(dataset.cases, "val"))
        training = network.train(config, shapes, loads.forces, targets, (rows, val), run)
        replace(coders, ranges=np.percentile(traits[rows], [0, 100], axis=0)).save(run)
        scores = shapes[rows] * np.nan_to_num(shape.scales, posinf=0)
        analyses.write_clusters([case.name for case in train], scores, fields, config.split.seed, run.path)
        scored = self._score(
            split.select(dataset.cases, "val", "test"), loads, [network.Surrogate(config, run)], run.path
        )
        return Fitted(scored, training | analyses.spectra(eigenvalues, fields, run.path))

    def score(self, cases: Sequence[Load], members: Members[StressConfig], out: Path) -> pd.DataFrame:
        from medexp.tasks.stress.network import surrogates_of

        surrogates = surrogates_of(members)
        coders, points = surrogates[0].coders, cases[0].cartilage.points
        if points.shape != coders.cartilage.points.shape or not np.allclose(points, coders.cartilage.points, atol=1e-3):
            raise UserError("The run predicts the stress in another cartilage than this data's, or in another order.")
        if 3 * cases[0].survey.points != len(coders.shape.mean):
            raise UserError(
                f"The run needs femurs of {len(coders.shape.mean) // 3} points, not {cases[0].survey.points}."
            )
        loads = CachedLoads(cases, self.config.cache_dir)
        forces = loads.forces if any(config.task.force for config, _ in members) else np.full_like(loads.forces, np.nan)
        traits = [one for part in _parts(len(cases)) for one in coders.traits(loads.femurs[part], forces[part])]
        problems = [
            f"{case.entry.where}: {problem}"
            for case, femur, case_traits in zip(cases, loads.femurs, traits, strict=True)
            for problem in coders.find_input_problems(femur, case_traits)
        ]
        refuse("The run cannot be applied to this data", problems)
        coders.check_stress_unit(np.median(np.abs(loads.stresses).max(axis=1)), self.config.dataset.stress_unit)
        for doubt, count in Counter(doubt for one in traits for doubt in coders.doubts(one)).items():
            log.warning(f"In {count} of {len(cases)} cases, {doubt}")
        return self._score(cases, loads, surrogates, out)

    def _score(
        self, cases: Sequence[Load], loads: CachedLoads, surrogates: Sequence["Surrogate"], out: Path
    ) -> pd.DataFrame:
        """The predicted fields go into `out`, in the order of the rows."""
        from medexp.tasks.stress.network import together

        coders, rows = surrogates[0].coders, loads.rows(cases)
        parts = [together(surrogates, loads.femurs[rows[p]], loads.forces[rows[p]]) for p in _parts(len(rows))]
        fields = {name: np.vstack([part[name] for part in parts]) for name in parts[0]}
        true, predicted = loads.stresses[rows], fields.pop("stress_mpa")
        code = coders.stress if len(surrogates) == 1 else None
        np.save(out / "fields.npy", predicted.astype(np.float32))
        return pd.DataFrame(
            {"case": [case.name for case in cases]}
            | {"true_peak_mpa": np.abs(true).max(axis=1), "predicted_peak_mpa": np.abs(predicted).max(axis=1)}
            | metrics.errors(true, predicted)
            | {name: field.mean(axis=1) for name, field in fields.items()}
            | (metrics.errors(true, true @ code.encoder @ code.decoder, "coding_") if code else {})
            | metrics.errors(true, np.broadcast_to(coders.mean_field, true.shape), "mean_field_")
        )

    def summarise(self, rows: pd.DataFrame) -> dict[str, float]:
        return metrics.summarise(rows)

    def list_training_metrics(self, cases: Sequence[Load]) -> Collection[str]:
        from medexp.tasks.stress.analyses import list_spectrum_metrics

        return [*LOOP_METRIC_NAMES, *list_spectrum_metrics()]

    def metric_names(self, cases: Sequence[Load]) -> Collection[str]:
        fields = np.ones((2, 1))
        prefixes = ("", "coding_", "mean_field_") if self.config.task.code.stress else ("", "mean_field_")
        kinds = (metrics.errors(fields, fields, prefix) for prefix in prefixes)
        return self.summarise(pd.concat(map(pd.DataFrame, kinds), axis=1))

    def draw_labels(self, cases: Sequence[Load], folder: Path, caption: str) -> None:
        from medexp.tasks.stress import figures

        figures.draw_contact_sheets(cases, folder, caption)

    def draw_results(self, cases: Sequence[Load], rows: pd.DataFrame, folder: Path, caption: str) -> None:
        from medexp.tasks.stress import figures

        figures.draw_examples(cases, rows, np.load(folder.parent / "fields.npy"), folder / "overlays.png", caption)
        if (folder.parent / "clusters.csv").exists():
            figures.draw_analyses(folder, caption.rpartition(" | ")[0] + " | training cases")

    @classmethod
    def is_input(cls, path: Path) -> bool:
        return path.name.casefold() in ("cases.csv", "cases.xlsx")

    @classmethod
    def predict(cls, members: Members[StressConfig], inputs: Mapping[str, Path], out: Path, caption: str) -> list[str]:
        from medexp.tasks.stress.prediction import predict

        return predict(members, inputs, out, caption)

    def portable(self, run: RunFolder) -> Portable:
        from medexp.tasks.stress.export import portable

        return portable(self.config, run)


def _parts(count: int) -> list[slice]:
    return [slice(start, start + _AT_ONCE) for start in range(0, count, _AT_ONCE)]
