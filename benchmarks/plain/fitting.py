"""A plain Lightning script: DataLoaders, Adam, and a checkpoint of the best epoch."""

import tempfile
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import ModelCheckpoint
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils.data import DataLoader, RandomSampler, default_collate
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.plain.runs import Run, device
from medexp.config.schema import TrainerConfig
from medexp.training.schedules import learning_rate

_FOR_A_GPU: dict[str, Any] = {
    "num_workers": 8,
    "pin_memory": True,
    "persistent_workers": True,
    "multiprocessing_context": "fork",
}


class Recipe(NamedTuple):
    model: torch.nn.Module
    loss: Callable[[Any, Any], torch.Tensor]
    """Of the model and a batch."""
    train: Any
    val: Any

    def flops(self) -> float:
        """Of the matrix products in one sample's forward pass."""
        batch = default_collate([self.train[0]] * 2)
        with FakeTensorMode(allow_non_fake_inputs=True) as fake, FlopCounterMode(display=False) as counter:
            self.loss(self.model.to(device()), [fake.from_tensor(tensor).to(device()) for tensor in batch])
        return counter.get_total_flops() / 2


class _Module(pl.LightningModule):
    def __init__(self, recipe: Recipe, config: TrainerConfig) -> None:
        super().__init__()
        self.model, self.loss, self.config = recipe.model, recipe.loss, config
        self.seconds: list[float] = []

    def training_step(self, batch: Any, index: int) -> torch.Tensor:
        self.log("train_loss", loss := self.loss(self.model, batch))
        return loss

    def validation_step(self, batch: Any, index: int) -> None:
        self.log("val_loss", self.loss(self.model, batch), batch_size=len(batch[0]))

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.Adam(self.parameters(), self.config.lr)
        steps = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: learning_rate(self.config, [], (step + 0.5) / steps) / self.config.lr
        )
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    def on_train_epoch_start(self) -> None:
        self._began = time.perf_counter()

    def on_validation_epoch_end(self) -> None:
        float(self.trainer.callback_metrics["val_loss"])  # waits for a GPU
        self.seconds.append(time.perf_counter() - self._began)


def fit(
    make: Callable[[], Recipe], run: Run, mixed: bool = False, keep_best: bool = True, **options: Any
) -> tuple[Any, list[float]]:
    """The best model, and each epoch's seconds up to the end of its validation. `mixed` is bf16 and channels-last."""
    pl.seed_everything(run.config["seed"], workers=True, verbose=False)
    recipe, config = make(), TrainerConfig(**run.config["trainer"])
    for layer in recipe.model.modules() if mixed else ():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Conv3d):
            layer.to(memory_format=torch.channels_last if layer.weight.ndim == 4 else torch.channels_last_3d)
    loading = _FOR_A_GPU if device() == "cuda" else {}
    sampler = RandomSampler(recipe.train, num_samples=config.epoch_samples)
    module = _Module(recipe, config)
    with tempfile.TemporaryDirectory() as folder:
        best = ModelCheckpoint(folder, monitor="val_loss", save_top_k=int(keep_best))
        trainer = pl.Trainer(
            max_epochs=config.max_epochs,
            devices=1,
            precision="bf16-mixed" if mixed else "32-true",
            callbacks=[best],
            default_root_dir=folder,
            enable_progress_bar=False,
            enable_model_summary=False,
            num_sanity_val_steps=0,
            **options,
        )
        trainer.fit(
            module,
            DataLoader(recipe.train, config.batch_size, sampler=sampler, **loading),
            DataLoader(recipe.val, config.batch_size, **loading),
        )
        if keep_best:
            module.load_state_dict(torch.load(best.best_model_path)["state_dict"])
    return recipe.model.to(device()).eval().requires_grad_(False), module.seconds
