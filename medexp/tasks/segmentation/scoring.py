"""Scoring a run's network, or an ensemble, on whole images and volumes, at their own resolution."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from medexp.console import map_with_bar
from medexp.errors import UserError, some
from medexp.masks.export import mask_path, write_mask
from medexp.runs.tables import write_table
from medexp.tasks.segmentation import metrics, threshold
from medexp.tasks.segmentation.network import Segmenter, segment
from medexp.tasks.segmentation.reading import MaskCase, by_pair

Row = dict[str, object]


def score(
    cases: Sequence[MaskCase], networks: Sequence[Segmenter], out: Path, kept: Collection[MaskCase]
) -> pd.DataFrame:
    """A row a case. The masks of the `kept` cases, and a row for each slice of a volume, go into `out`."""
    learnt, names = networks[0].learnt, cases[0].pair.classes.names
    if list(names) != learnt.names:
        example = ",".join(f"{name}:{value}" for name, value in zip(learnt.names, learnt.written, strict=True))
        raise UserError(
            f"The run predicts {some(learnt.names, 12)}, but the masks have {some(names, 12)}. "
            f"Give each of its classes its values in these masks, as in 'dataset.classes={{{example}}}'."
        )
    in_mm = all(case.pair.survey.in_mm for case in cases)

    def score_pair(cases: list[MaskCase]) -> list[tuple[Row, list[Row]]]:
        pair = cases[0].pair
        stack, truth = pair.load()
        found = segment(networks, stack.voxels)
        grey, predicted = found.grey, found.labels
        stack = replace(stack, voxels=grey)  # frees four bytes a voxel
        if any(case in kept for case in cases):
            write_mask(mask_path(out, pair.name, stack), predicted, stack, pair.classes.written)
        steps = stack.measured.steps / (1 if in_mm else stack.measured.spacing[2])

        def compare(part: slice) -> dict[str, float]:
            return metrics.compare(truth[part], predicted[part], names, steps, "mm" if in_mm else "px")

        results = []
        for case in cases:
            counts = threshold.histogram(grey[case.slices], truth[case.slices], len(names) + 1)
            row = compare(case.slices) | metrics.as_baseline(threshold.overlaps(counts, learnt.thresholds), names)
            slices = [compare(slice(n, n + 1)) for n in range(case.n_slices)] if case.n_slices > 1 else []
            row |= metrics.over_slices(slices) if slices else {}
            numbered: list[Row] = [{"case": case.name, "slice": n, **scores} for n, scores in enumerate(slices)]
            results.append(({"case": case.name, **row, **found.disagreement(case.slices)}, numbered))
        return results

    results = [result for part in map_with_bar("Scoring", score_pair, by_pair(cases)) for result in part]
    if slices := [row for _, rows in results for row in rows]:
        write_table(out / "slices.csv", pd.DataFrame(slices))
    return pd.DataFrame(row for row, _ in results)
