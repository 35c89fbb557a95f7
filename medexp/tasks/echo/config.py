"""The typed form of the echo task's config."""

from pydantic import Field

from medexp.config.schema import DatasetConfig, Jitter, Positive, RunConfig, Section, TaskConfig, TrainerConfig


class CamusDataset(DatasetConfig):
    images: None = None
    sequences: bool = True
    """Otherwise only the ED and ES frames are read, even where there are more."""


class Preprocessing(Section):
    size: int = Field(strict=True, ge=32, le=1024)
    frames: int = Field(10, strict=True, ge=2, le=64)


class Loss(Section):
    """The weights beside SGA's 1."""

    ota: float = Field(1, ge=0)
    smoothness: float = Field(10, ge=0)
    """γ, within OTA."""
    sgs: float = Field(0.2, ge=0)
    """α."""
    ots: float = Field(0.4, ge=0)
    """β."""
    area_change: float = Field(0, ge=0)
    """Not the paper's: the error in the cavity's change from ED to ES, for a model without flows."""


class EchoTaskConfig(TaskConfig):
    image: Preprocessing
    loss: Loss = Loss()
    first_stage: float = Field(1 / 3, ge=0, lt=1)
    """The share of the epochs that are trained without SGS and OTS."""
    motion_lr: Positive = 5e-5


class EchoConfig(RunConfig):
    task: EchoTaskConfig
    dataset: CamusDataset
    augmentation: Jitter
    trainer: TrainerConfig
