"""Scoring a run's network as the paper does: on one clip a view, evenly spread from ED to ES, at the image's size."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from medexp.console import map_with_bar
from medexp.errors import UserError, collect, refuse, some
from medexp.runs.tables import write_table
from medexp.tasks.echo import metrics, simpson
from medexp.tasks.echo.clips import Clip
from medexp.tasks.echo.disagreement import ef_disagreement, profiles_of_each
from medexp.tasks.echo.network import Network, followed, labels_of
from medexp.tasks.echo.preprocessing import spread, to_input
from medexp.tasks.echo.reading import EchoCase, has_spacing, views_of
from medexp.tasks.echo.stored import Stored, stored_path
from medexp.tasks.echo.structures import CAVITY, MYOCARDIUM

_TRAILS_ACROSS = 25


def validate_cases(cases: Sequence[EchoCase], networks: Sequence[Network]) -> None:
    """Reject `cases` with a view, an orientation or a kind of clip that any of `networks` was not trained on."""
    if len({network.learnt.frames for network in networks}) > 1:
        raise UserError("These runs take clips of different lengths, so only `predict` can join them.")
    views, problems = views_of(cases), list[str]()
    for network in networks:
        if unseen := [view.files for view in views if view.files.view not in network.learnt.views]:
            raise UserError(
                f"The run was trained on no {unseen[0].view} view, which these are: {some(unseen, 3)}. "
                "Remove them from dataset.root, or train on both views."
            )
        if network.requires_sequences and not all(view.has_sequence for view in views):
            raise UserError(
                "The run was trained on sequences, and this data has only ED and ES frames. "
                "Add the sequences, or train with dataset.sequences=false."
            )
        for view in views:
            with collect(problems, str(view.files)):
                network.validate_orientation(view.survey.vertex_side)
        refuse("The run cannot score these views", problems)


def score(splits: Sequence[Sequence[EchoCase]], networks: Sequence[Network], out: Path) -> pd.DataFrame:
    """Return a row for each patient, and write `views.csv` and the predicted clips into `out`.

    Each of `splits` is scored in millimetres if all of its own views have a spacing.
    """
    uses_mm = {case: in_mm for split in splits for in_mm in [has_spacing(split)] for case in split}
    cases = sorted(uses_mm, key=lambda case: case.name)

    def score_case(case: EchoCase) -> tuple[dict[str, object], list[dict[str, object]]]:
        rows, true, predicted, each_runs, in_mm = {}, {}, {}, {}, uses_mm[case]
        for name, view in case.views.items():
            clip = view.load()
            spacing = clip.geometry.spacing_mm if in_mm and clip.geometry.spacing_mm else (1.0, clip.geometry.aspect)
            stored, rows[name], each_runs[name] = _score_view(clip, networks, spacing, "mm" if in_mm else "px")
            stored.save(stored_path(out, view.files))
            true[name], predicted[name] = (
                [simpson.profile(labels, spacing) for labels in ends] for ends in (clip.ends, stored.labels[[0, -1]])
            )
        row: dict[str, object] = {"case": case.name, **pd.DataFrame(rows.values()).mean()}
        row["no_cavity"] = float(not all(phase.length for phases in predicted.values() for phase in phases))
        row |= metrics.compare_measures(simpson.measures(true, in_mm), simpson.measures(predicted, in_mm))
        row |= ef_disagreement(each_runs, in_mm)
        row["stated_ef"] = next(filter(None, (view.survey.stated_ef for view in case.views.values())), np.nan)
        return row, [{"case": case.name, "view": name, **scores} for name, scores in rows.items()]

    results = list(map_with_bar("Scoring", score_case, cases))
    write_table(out / "views.csv", pd.DataFrame(row for _, rows in results for row in rows))
    return pd.DataFrame(row for row, _ in results)


def _score_view(
    clip: Clip, networks: Sequence[Network], spacing: tuple[float, float], unit: str
) -> tuple[Stored, dict[str, float], list[list[simpson.Profile]]]:
    """An ensemble has no motion."""
    chosen = spread(len(clip.frames), networks[0].learnt.frames)
    votes = [network.apply(to_input(clip.frames[chosen], network.size)) for network in networks]
    flows = votes[0][1] if len(votes) == 1 else None
    # A clip with too few frames has repeats. Of those of ES, the last is the one that training labels.
    times, kept = np.unique(chosen, return_index=True)
    kept[-1] = len(chosen) - 1
    labels = labels_of([logits[kept] for logits, _ in votes], clip.frames.shape[1:])
    truth = None if clip.labels is None else clip.labels[times]
    row = metrics.compare_ends(clip.ends, labels[[0, -1]], spacing, unit) | metrics.compare_middle(truth, labels, times)

    if clip.tracks is not None:
        true, size = clip.tracks[times], clip.geometry.size
        if flows is not None:
            ways = (followed(true[-1 if from_es else 0], flows, size, from_es)[kept] for from_es in (False, True))
            row[f"tracking_error_{unit}"] = metrics.tracking_error(true, next(ways), next(ways), spacing)
        row[f"zero_motion_tracking_error_{unit}"] = metrics.tracking_error(true, true[0], true[-1], spacing)
    true_areas = np.zeros(len(times)) if truth is None else np.count_nonzero(truth == CAVITY, axis=(1, 2))
    true_areas[[0, -1]] = np.count_nonzero(clip.ends == CAVITY, axis=(1, 2))
    each_runs = profiles_of_each([logits[[0, -1]] for logits, _ in votes], clip.frames.shape[1:], spacing)
    return Stored(times, labels, true_areas, _trails(labels[0], flows, kept)), row, each_runs


def _trails(labels: np.ndarray, flows: torch.Tensor | None, kept: np.ndarray) -> np.ndarray:
    """Of a grid of points in the myocardium. There are none without flows."""
    steps = np.maximum(np.array(labels.shape) // _TRAILS_ACROSS, 1)
    points = (np.argwhere(labels[:: steps[0], :: steps[1]] == MYOCARDIUM) * steps)[:, ::-1]
    if flows is None or not len(points):
        return np.empty((len(kept), 0, 2))
    return np.asarray(followed(points, flows, (labels.shape[1], labels.shape[0]))[kept])
