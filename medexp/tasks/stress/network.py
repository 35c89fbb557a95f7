"""Training the network, and the whole surrogate: from femur and force to the stress on the cartilage's own points."""

from collections.abc import Sequence

import numpy as np
import torch

from medexp.config.targets import build
from medexp.errors import UserError
from medexp.runs.folder import RunFolder
from medexp.task import Members
from medexp.tasks.stress.coders import Coders
from medexp.tasks.stress.config import StressConfig
from medexp.tasks.stress.fields import FieldNetwork, nmae
from medexp.training.applying import Applied
from medexp.training.batches import Batch, Samples


def build_model(config: StressConfig, shape_size: int, outputs: int) -> torch.nn.Module:
    inputs = _input_size(config, shape_size)
    model: torch.nn.Module = build(config.model, inputs=inputs, outputs=outputs)
    return model if config.task.code.stress else FieldNetwork(model, inputs, outputs)


def check_model(config: StressConfig) -> None:
    given = (2, _input_size(config, 5))
    try:
        shape = tuple(build_model(config, 5, 7).eval()(torch.zeros(given)).shape)
    except RuntimeError as error:
        raise UserError(f"The model fails on inputs of shape {given}: {error}") from None
    if shape != (2, 7):
        raise UserError(f"The model must return (batch, outputs), here (2, 7), but gives {shape}.")


def inputs_of(config: StressConfig, shapes: torch.Tensor, forces_kn: torch.Tensor) -> torch.Tensor:
    """As in the paper, the force is simply set beside the shape code."""
    sizes = forces_kn.square().sum(1, keepdim=True).sqrt()
    parts = {True: forces_kn, False: sizes[:, :0], "size": sizes, "direction": forces_kn / sizes.clamp_min(1e-12)}
    return torch.cat([shapes, parts[config.task.force]], 1).float()


def _input_size(config: StressConfig, shape_size: int) -> int:
    return inputs_of(config, torch.ones(1, shape_size), torch.ones(1, 3)).shape[1]


def train(
    config: StressConfig,
    shapes: np.ndarray,
    forces_kn: np.ndarray,
    targets: np.ndarray,
    rows: tuple[np.ndarray, np.ndarray],
    run: RunFolder,
) -> dict[str, float]:
    """On the first `rows`, with the second for validation. `targets` are stress codes, or else whole fields."""
    from medexp.training import loop

    inputs = inputs_of(config, torch.tensor(shapes), torch.tensor(forces_kn)).numpy()

    def make() -> torch.nn.Module:
        model = build_model(config, shapes.shape[1], targets.shape[1])
        own_shapes, own_forces = np.hsplit(inputs[rows[0]], [shapes.shape[1]])
        return model.scaled_to(own_shapes, own_forces, targets[rows[0]]) if isinstance(model, FieldNetwork) else model

    def objective(model: torch.nn.Module, batch: Batch) -> dict[str, torch.Tensor]:
        loss = torch.nn.functional.mse_loss if config.task.code.stress else nmae
        return {"loss": loss(model(batch[0]).float(), batch[1])}

    training, val = (Samples((inputs, targets.astype(np.float32)), part) for part in rows)
    return loop.fit(make, objective, [training], [val], config.trainer, config.run_seed, run)


class Surrogate:
    """A finished run's."""

    def __init__(self, config: StressConfig, run: RunFolder) -> None:
        self.config, self.coders = config, Coders.of(run)
        outputs = len(self.coders.stress.decoder if self.coders.stress else self.coders.mean_field)
        model = build_model(config, len(self.coders.shape.scales), outputs)
        self.applied = Applied(model, config.trainer, run)

    def predict(self, femurs: np.ndarray, forces_kn: np.ndarray) -> np.ndarray:
        """(cases, points) in MPa, from (cases, 3·points of the femur) and (cases, 3)."""
        inputs = inputs_of(self.config, torch.tensor(self.coders.shape.encode(femurs)), torch.tensor(forces_kn))
        with self.applied.model() as model:
            found = model(inputs.to(self.applied.device)).float().cpu().numpy()
        return np.asarray(found @ self.coders.stress.decoder if self.coders.stress else found, float)


def surrogates_of(members: Members[StressConfig]) -> list[Surrogate]:
    surrogates = [Surrogate(config, run) for config, run in members]
    if not all(
        np.array_equal(one.coders.cartilage.points, surrogates[0].coders.cartilage.points) for one in surrogates
    ):
        raise UserError("These runs are of different cartilages, so they cannot be an ensemble.")
    if len({len(one.coders.shape.mean) for one in surrogates}) > 1:
        raise UserError("These runs take femurs of different numbers of points, so they cannot be an ensemble.")
    return surrogates


def together(surrogates: Sequence[Surrogate], femurs: np.ndarray, forces_kn: np.ndarray) -> dict[str, np.ndarray]:
    """Fields (cases, points): the mean `stress_mpa`, and an ensemble's standard deviation about it."""
    each = np.array([one.predict(femurs, forces_kn) for one in surrogates])
    return {"stress_mpa": each.mean(axis=0)} | ({"disagreement_mpa": each.std(axis=0)} if len(each) > 1 else {})
