"""Hydra's multirun around the plain landmarks script, with MLFlowLogger. `--config-dir` names a medexp run."""

from pathlib import Path
from typing import Any, cast

import hydra
from omegaconf import DictConfig, OmegaConf
from pytorch_lightning.loggers import MLFlowLogger

from benchmarks.plain import landmarks
from benchmarks.plain.runs import Run


@hydra.main(None, "config", version_base="1.3")
def main(config: DictConfig) -> None:
    run = Run(Path(config.run))
    run.config = cast(dict[str, Any], OmegaConf.to_container(config))
    logger = MLFlowLogger("sweep", tracking_uri="sqlite:///plain.db")
    logger.log_hyperparams(run.config)
    result = landmarks.train(run, Path(config.dataset.root), Path(), logger=logger)
    logger.log_metrics({"test/error_px": result["error_px"]})
    logger.experiment.log_artifact(logger.run_id, "cases.csv")


if __name__ == "__main__":
    main()
