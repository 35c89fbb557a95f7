"""medexp's Hydra launcher plugin. Every Hydra program imports this module, so medexp is imported only in `launch`."""

import logging
from collections.abc import Sequence
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn, JobStatus, filter_overrides, setup_globals
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf, open_dict


class MedexpLauncher(Launcher):
    """Resolves all configs of a batch before any job starts, and passes them to `medexp.launchers.sweep`."""

    def __init__(self, **options: Any) -> None:
        self.options = OmegaConf.to_container(OmegaConf.create(options), resolve=True)

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.config_loader, self.config = hydra_context.config_loader, config
        logging.getLogger("optuna").setLevel(logging.WARNING)  # its messages duplicate the sweep summary

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        from medexp.config.composition import resolve
        from medexp.launchers.sweep import TrialConfig, run_batch

        setup_globals()
        trial_configs = []
        for job_index, overrides in enumerate(job_overrides, initial_job_idx):
            config = self.config_loader.load_sweep_config(self.config, list(overrides))
            with open_dict(config):
                config.hydra.job.id = config.hydra.job.num = job_index
                HydraConfig.instance().set_config(config)
                del config["hydra"]
            trial_configs.append(TrialConfig(filter_overrides(overrides), resolve(config)))
        assert isinstance(self.options, dict)
        launcher_config = {str(key): value for key, value in self.options.items()}
        objective_values = run_batch(trial_configs, launcher_config, self.config.hydra)
        return [
            JobReturn(overrides, status=JobStatus.COMPLETED, _return_value=value)
            for overrides, value in zip(job_overrides, objective_values, strict=True)
        ]
