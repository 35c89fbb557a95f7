"""`medexp export` for stress: the whole surrogate, with its shape and stress codes."""

import numpy as np
import torch

from medexp.networks.portable import Around
from medexp.runs.folder import RunFolder
from medexp.task import Portable
from medexp.tasks.stress.config import StressConfig
from medexp.tasks.stress.network import Surrogate, inputs_of


def portable(config: StressConfig, run: RunFolder) -> Portable:
    surrogate = Surrogate(config, run)
    shape, code, ranges = surrogate.coders.shape, surrogate.coders.stress, surrogate.coders.ranges
    mean, encoder = torch.tensor(shape.mean), torch.tensor(shape.components.T / shape.scales).float()
    decoder = torch.tensor(code.decoder).float() if code else None

    def steps(model: torch.nn.Module, femur: torch.Tensor, *force: torch.Tensor) -> tuple[torch.Tensor, ...]:
        shapes = (femur.flatten(1) - mean) @ encoder
        found = model(inputs_of(config, shapes, *force) if force else shapes)
        return (found if decoder is None else found @ decoder,)

    traits = np.random.default_rng(0).uniform(ranges[0], ranges[1], (3, ranges.shape[1]))
    femurs = shape.mean + traits[:, :-4] * np.nan_to_num(shape.scales, posinf=0) @ shape.components
    examples = {"femur": femurs.reshape(3, -1, 3)} | ({"force_kn": traits[:, -4:-1]} if config.task.force else {})
    before = [
        "Give the femur's points as `femur` (batch, points, 3), in the order of the training femurs, and in the frame "
        "and unit of the `cartilage_points`.",
        *["Give the force as `force_kn` (batch, 3), in kilonewtons."] * bool(config.task.force),
    ]
    after = [
        "`stress_mpa` (batch, points) is at the `cartilage_points`, in their order.",
        "Unlike `medexp predict`, the model does not warn of a pose or force outside the training range.",
    ]
    facts = {"cartilage_points": surrogate.coders.cartilage.points.tolist()}
    return Portable(Around(surrogate.applied.network, steps), examples, ["stress_mpa"], before, after, facts)
