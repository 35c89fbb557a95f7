"""The objective of a hyperparameter search by a Hydra sweeper, such as Optuna's."""

import math
from dataclasses import dataclass

import pandas as pd
from omegaconf import DictConfig

from medexp.config.schema import Settings
from medexp.errors import UserError
from medexp.launchers.jobs import make_unknown_metric_error
from medexp.runs.folder import RunFolder


@dataclass(frozen=True)
class SearchObjective:
    metric: str
    maximize: bool

    def get_value(self, run: RunFolder) -> float:
        """Return the metric of `run`, or the worst possible value if the run diverged and so did not finish."""
        if not run.finished:
            return -math.inf if self.maximize else math.inf
        if self.metric not in (metrics := run.metrics()):
            raise make_unknown_metric_error(self.metric, [key for key in metrics if key.startswith("val/")])
        return metrics[self.metric]

    def sort_trials(self, trials: pd.DataFrame) -> pd.DataFrame:
        """Return the rows of `trials` from best to worst. If none has finished, their order is unchanged."""
        return trials.sort_values(self.metric, ascending=not self.maximize) if self.metric in trials else trials


def get_search_objective(settings: Settings, sweeper_config: DictConfig) -> SearchObjective | None:
    """Return the objective in `settings`, or None if `sweeper_config` is that of a grid sweep."""
    metric, direction = settings.minimize or settings.maximize, sweeper_config.get("direction")
    if direction is None:
        return None
    if metric is None:
        raise UserError("A search requires an objective, such as minimize=val/error_px or maximize=val/dice.")
    expected_direction = "maximize" if settings.maximize else "minimize"
    if getattr(direction, "name", direction) != expected_direction:
        raise UserError(f"{expected_direction}={metric} requires hydra.sweeper.direction={expected_direction}.")
    return SearchObjective(metric, bool(settings.maximize))
