"""`medexp train`. Imports are inside the functions, so that `--help` and `--cfg job` load only Hydra."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from medexp.config.composition import resolve, run_hydra
from medexp.console import log
from medexp.launchers.callbacks import use_batch_callback

if TYPE_CHECKING:
    from medexp.launchers.sweep import SweepBatch


def run_train(arguments: Sequence[str]) -> int:
    with use_batch_callback(_print_batch):
        run_hydra(train_single_run, arguments)
    return 0


def train_single_run(config: DictConfig) -> float | None:
    """Train the run of `config`, and return its objective value if it is a search trial.

    This is Hydra's task function. It is called without `-m`, and by launchers other than medexp's.
    """
    from medexp.cli.summary import print_run_summary
    from medexp.launchers.search import get_search_objective
    from medexp.runs.planning import plan_run
    from medexp.runs.runner import ensure_run
    from medexp.runs.store import Store
    from medexp.runs.tracker import Tracker
    from medexp.task import load_task

    task = load_task(resolve(config))
    objective, plan = get_search_objective(task.config, HydraConfig.get().sweeper), plan_run(task)
    with Tracker(Store(task.config)) as tracker:
        if not ensure_run(plan, tracker):
            log.info(f"Run {plan.run.name} is already finished.")
        print_run_summary(task, plan.run)
    print(plan.run.path, flush=True)
    return objective.get_value(plan.run) if objective else None


def _print_batch(batch: "SweepBatch") -> None:
    from medexp.cli.summary import print_sweep_summary

    print_sweep_summary(batch)
