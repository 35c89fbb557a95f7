"""The names of the metrics that scoring will give, known before training."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import pandas as pd

from medexp.tasks.echo import metrics, simpson
from medexp.tasks.echo.preprocessing import spread
from medexp.tasks.echo.reading import EchoCase, has_spacing
from medexp.tasks.echo.structures import ATRIUM, CAVITY, MYOCARDIUM


def list_metric_names(cases: Sequence[EchoCase], frame_count: int, predicts_motion: bool) -> list[str]:
    """Summarize placeholder rows for one split's `cases`, scored on clips of `frame_count` frames."""
    in_mm, rows = has_spacing(cases), []
    unit = "mm" if in_mm else "px"
    for index, case in enumerate(cases):
        # Volumes and EF differ between cases, as a correlation requires.
        profiles = [simpson.Profile(1.0, np.full(simpson.DISCS, d), np.zeros(2), np.ones(2)) for d in (2.0, 1.0)]
        values = {name: float(index) for name in simpson.measures(dict.fromkeys(case.views, profiles), in_mm)}
        row = {"no_cavity": 0.0} | metrics.compare_measures(values, values)
        for view in case.views.values():
            survey = view.survey
            scored_frames = np.unique(spread(survey.frame_count, frame_count))
            frame_values = survey.frame_values and tuple(survey.frame_values[frame] for frame in scored_frames)
            names = list(_list_view_metrics(survey.end_values, frame_values, len(scored_frames), unit))
            if "tracks" in view.files.files and view.has_sequence:
                names.append(f"zero_motion_tracking_error_{unit}")
                if predicts_motion:
                    names.append(f"tracking_error_{unit}")
            row |= dict.fromkeys(names, 0.0)
        rows.append(row)
    return list(metrics.summarise(pd.DataFrame(rows)))


@cache
def _list_view_metrics(
    end_values: tuple[tuple[int, ...], ...], frame_values: tuple[tuple[int, ...], ...] | None, count: int, unit: str
) -> tuple[str, ...]:
    """Score masks with one pixel of each label value that the reference has at the ends and in `count` frames."""
    ends, predicted = _build_masks(end_values), _build_masks(((CAVITY, MYOCARDIUM, ATRIUM),) * count)
    truth = _build_masks(frame_values) if frame_values else None
    scores = metrics.compare_ends(ends, ends, (1, 1), unit) | metrics.compare_middle(truth, predicted, np.arange(count))
    return tuple(name for name, score in scores.items() if not np.isnan(score))


def _build_masks(frame_values: Sequence[Sequence[int]]) -> np.ndarray:
    return np.array([[[value * (value in values) for value in range(ATRIUM + 1)]] for values in frame_values], np.uint8)
