"""The typed form of the stress task's config."""

from typing import Literal

from medexp.config.schema import Count, DatasetConfig, NoAugmentation, RunConfig, Section, TaskConfig, TrainerConfig


class MeshesDataset(DatasetConfig):
    of_one_folder = (*DatasetConfig.of_one_folder, "cartilage")

    images: None = None
    spacing_mm: None = None
    cartilage: str | None = None
    """Its path from the root. Without it, the one file there that is named `cartilage`."""
    field: str | None = None
    """Of the stress files that are meshes. Without it, their only field of one number a point."""
    force_unit: Literal["N", "kN"] = "N"
    stress_unit: Literal["MPa", "kPa", "Pa"] = "MPa"


class Code(Section):
    """How many numbers stand for a femur, for one region's stress, and for all of it."""

    shape: Count = 9
    region: Count = 20
    stress: Count | None = 64
    """Without it there is no grid and no code: the network gives the stress at each of the cartilage's points."""


class StressTaskConfig(TaskConfig):
    code: Code = Code()
    force: bool | Literal["size", "direction"] = True
    """Whether the network is given the force, or which part of it."""


class StressConfig(RunConfig):
    task: StressTaskConfig
    dataset: MeshesDataset
    trainer: TrainerConfig
    augmentation: NoAugmentation = NoAugmentation()
