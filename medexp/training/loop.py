"""The one training loop.

An epoch's sample order, random state and rate follow from the seed, its number and the history. A run that
continues from a checkpoint therefore needs no more than weights and optimiser, and on the CPU it ends
bit for bit like one that was never interrupted.
"""

import logging
import math
import signal
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import SIGTERMException

from medexp.config.schema import TrainerConfig
from medexp.console import log, progress_bar
from medexp.data.input_guard import verify_inputs
from medexp.errors import DIVERGED, UserError
from medexp.runs.folder import RunFolder
from medexp.runs.tables import write_table
from medexp.training import hardware
from medexp.training.batches import Batch, Batches, Samples, epoch_order
from medexp.training.checkpoints import Checkpoints, load_checkpoint, save_weights, snapshot
from medexp.training.parallel import Team, team_of
from medexp.training.schedules import learning_rate

_OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adam": partial(torch.optim.Adam, fused=True),
    "adamw": partial(torch.optim.AdamW, fused=True),
    "adamax": partial(torch.optim.Adamax, foreach=True),
}

Objective = Callable[[torch.nn.Module, Batch], dict[str, torch.Tensor]]
"""Means over a batch's samples. `loss` is minimised and picks the epoch; the others are only recorded."""


@dataclass(frozen=True)
class Extras:
    """What some recipes add to the loop."""

    first_stage: tuple[int, Objective] | None = None
    """So many epochs train on this objective instead. Validation never does, so that all epochs can be compared."""
    highest_rates: Mapping[str, float] = field(default_factory=dict)
    """For some of the model's children, by name: the rate that the schedule never exceeds there."""


def fit(
    make_model: Callable[[], torch.nn.Module],
    objective: Objective,
    train: Sequence[Samples],
    val: Sequence[Samples],
    config: TrainerConfig,
    seed: int,
    run: RunFolder,
    extras: Extras | None = None,
) -> dict[str, float]:
    """Train, or continue to, and leave the best epoch's weights and the history in `run`."""
    verify_inputs()  # a checkpoint must not come from samples that were loaded after an edit
    device = hardware.pick_device(config.accelerator, config.devices)
    sizes = [sum(len(part.rows) for part in parts) for parts in (train, val)]
    if config.devices > 1 and min((config.epoch_samples or sizes[0]) // 2, sizes[1]) < config.devices:
        raise UserError(f"trainer.devices={config.devices} needs two training samples and a validation case for each.")
    with team_of(config.devices, device, run) as team:
        return _fit(make_model, objective, train, val, config, seed, run, extras or Extras(), team)


def _fit(
    make_model: Callable[[], torch.nn.Module],
    objective: Objective,
    train: Sequence[Samples],
    val: Sequence[Samples],
    config: TrainerConfig,
    seed: int,
    run: RunFolder,
    extras: Extras,
    team: Team,
) -> dict[str, float]:
    device = team.device
    precision = hardware.pick_precision(config, device)
    hardware.prepare()
    torch.manual_seed(seed)
    model = hardware.prepare_model(make_model(), config, device)
    batches = [Batches(parts, config.batch_size, device, team.rank, team.size) for parts in (train, val)]
    module = _Epochs(model, objective, batches[0], batches[1], config, seed, run, extras, team)
    progress = module.progress

    done, steps = len(progress.history), len(module.train_batches)
    if done < config.max_epochs:
        devices = f"{team.size} × " * (team.size > 1) + hardware.describe(device)
        if team.rank == 0:
            _record_hardware(run, devices, precision)
        log.info(
            f"{f'Continuing after epoch {done}' if done else 'Training'}: {config.max_epochs} epochs of "
            f"{module.epoch_samples} samples out of {batches[0].size}, in {precision} on {devices}"
        )
        bar = progress_bar("Training", config.max_epochs * steps, done * steps)
        with module.checkpoints, _lightning(), bar as module.advance:
            _trainer(config.max_epochs - done, device, precision).fit(module, batches[0], batches[1])

    if team.rank == 0:
        write_table(run.history_file, pd.DataFrame(progress.history))
        save_weights(run.weights_file, progress.best_weights)
    seconds = sum(row["seconds"] for row in progress.history)
    return {
        "train/best_epoch": progress.best_epoch,
        "train/seconds": seconds,
        "train/samples_per_second": module.epoch_samples * config.max_epochs / seconds,
        "train/parameters": sum(parameter.numel() for parameter in model.parameters()),
    }


class _Epochs(pl.LightningModule):
    """The epochs that the run's checkpoint does not have yet."""

    def __init__(
        self,
        model: torch.nn.Module,
        objective: Objective,
        train_batches: Batches,
        val_batches: Batches,
        config: TrainerConfig,
        seed: int,
        run: RunFolder,
        extras: Extras,
        team: Team,
    ) -> None:
        super().__init__()
        self.model, self.objective, self.config, self.seed = model, objective, config, seed
        self.train_batches, self.val_batches, self.team = train_batches, val_batches, team
        self.epoch_samples = config.epoch_samples or train_batches.size
        self.first_epochs, self.first_objective = extras.first_stage or (0, objective)
        groups = defaultdict(list)
        for name, parameter in model.named_parameters():
            groups[extras.highest_rates.get(name.partition(".")[0], math.inf)].append(parameter)
        self.optimizer: torch.optim.Optimizer = _OPTIMIZERS[config.optimizer](
            [{"params": groups[rate], "highest": rate} for rate in sorted(groups, reverse=True)],
            config.lr,
            weight_decay=config.weight_decay,
        )
        self.progress = load_checkpoint(run.checkpoint_file, model, self.optimizer)
        self.checkpoints = Checkpoints(run)
        steps = config.max_epochs * self.epoch_samples // config.batch_size
        self.shared_model = hardware.compiled(team.wrap(model), config, team.device, steps)
        self.advance: Callable[[], None] = lambda: None
        self._sums: dict[str, torch.Tensor | float] = defaultdict(float)
        self._order_next_epoch()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimizer

    def on_train_start(self) -> None:
        self._clock = time.perf_counter()

    def on_train_epoch_start(self) -> None:
        seeds = np.random.SeedSequence([self.seed, len(self.progress.history)]).generate_state(self.team.size)
        torch.manual_seed(seeds[self.team.rank])

    def training_step(self, batch: Batch, index: int) -> torch.Tensor:
        history = self.progress.history
        done = (len(history) + (index + 0.5) / len(self.train_batches)) / self.config.max_epochs
        rate = learning_rate(self.config, [row["val/loss"] for row in history], done)
        for group in self.optimizer.param_groups:
            group["lr"] = min(rate, group["highest"])
        self.advance()
        objective = self.first_objective if len(history) < self.first_epochs else self.objective
        loss = self._measure("train", objective(self.shared_model, batch), len(batch[0]) / self.epoch_samples)
        return loss if self.team.size == 1 else loss * self.train_batches.weight(index)

    def on_validation_start(self) -> None:
        self.team.share_buffers(self.model)

    def validation_step(self, batch: Batch, index: int) -> None:
        self._measure("val", self.objective(self.model, batch), len(batch[0]) / self.val_batches.size)

    def on_train_epoch_end(self) -> None:
        history = self.progress.history
        means = self.team.total({name: float(total) for name, total in self._sums.items()})
        self._sums.clear()
        epoch = len(history) + 1
        if not all(map(math.isfinite, means.values())):
            raise UserError(f"{DIVERGED} in epoch {epoch}: the loss is not finite. Try a lower trainer.lr.")
        # An epoch's time runs from one row to the next, so it includes validation and a checkpoint.
        before, self._clock = self._clock, time.perf_counter()
        rate = self.optimizer.param_groups[0]["lr"]
        history.append({"epoch": epoch, **means, "lr": rate, "seconds": self._clock - before})
        if self.team.rank == 0:
            self._save(epoch)
        shown = "  ".join(f"{name} {value:.4g}" for name, value in means.items())
        log.info(f"epoch {epoch}/{self.config.max_epochs}  {shown}  {history[-1]['seconds']:.1f} s")
        self._order_next_epoch()

    def _save(self, epoch: int) -> None:
        if self.progress.best_epoch == epoch:
            self.progress.best_weights = snapshot(self.model)
        optimizer = self.optimizer if epoch < self.config.max_epochs else None
        self.checkpoints.save(self.progress, self.model, optimizer)

    def _measure(self, role: str, means: dict[str, torch.Tensor], share: float) -> torch.Tensor:
        """The sums stay on the device until the epoch ends, so that a step never waits for it."""
        for name, mean in means.items():
            self._sums[f"{role}/{name}"] += mean.detach() * share
        return means["loss"]

    def _order_next_epoch(self) -> None:
        """Lightning starts on the batches before it announces the epoch, so this is done one hook earlier."""
        size, epoch = self.train_batches.size, len(self.progress.history)
        self.train_batches.order = epoch_order(size, self.epoch_samples, self.seed, epoch)


def _trainer(epochs: int, device: torch.device, precision: str) -> pl.Trainer:
    return pl.Trainer(
        accelerator=device.type,
        devices=[device.index or 0] if device.type == "cuda" else 1,
        precision="bf16-mixed" if precision == "bf16" else "32-true",
        max_epochs=epochs,
        benchmark=device.type == "cuda",
        num_sanity_val_steps=0,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        plugins=[LightningEnvironment()],  # Lightning sees one process, inside a SLURM job or a team too
    )


@contextmanager
def _lightning() -> Iterator[None]:
    """Silence Lightning's advice, and give its exits their usual meaning: on SIGTERM it reports success."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
            yield
    except SIGTERMException:
        raise SystemExit(128 + signal.SIGTERM) from None
    except SystemExit as exit_:
        if isinstance(exit_.__context__, KeyboardInterrupt):
            signal.signal(signal.SIGINT, on_interrupt)
            raise KeyboardInterrupt from None
        raise


def _record_hardware(run: RunFolder, device: str, precision: str) -> None:
    provenance = run.provenance()

    def joined(earlier: object, now: str) -> str:
        return " + ".join(dict.fromkeys([*(str(earlier).split(" + ") if earlier else []), now]))

    provenance.hardware["device"] = joined(provenance.hardware.get("device"), device)
    provenance.precision = joined(provenance.precision, precision)
    run.write_provenance(provenance)
