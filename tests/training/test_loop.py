import json
import shutil
from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from samples import wait_for

from medexp.config.schema import TrainerConfig
from medexp.runs.folder import RunFolder
from medexp.training import checkpoints, hardware, loop
from medexp.training.batches import Samples
from medexp.training.parallel import unwrapped

INPUTS = np.random.default_rng(0).normal(size=(20, 3, 6, 6)).astype(np.float32)
TARGETS = INPUTS.mean(axis=(1, 2, 3))


class Killed(BaseException):
    pass


def network():
    layers = torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.Dropout(0.3), torch.nn.Flatten()
    return torch.nn.Sequential(*layers, torch.nn.Linear(64, 1))


@pytest.fixture
def fit(smoke_run, tmp_path):
    def train(name, kill_at_step=None, extras=None, **changes):
        run = RunFolder(tmp_path / name)
        run.path.mkdir(exist_ok=True)
        shutil.copy(smoke_run.provenance_file, run.path)
        steps = iter(range(10**6))

        def objective(model, batch):
            if next(steps) == kill_at_step:
                raise Killed
            return {"loss": ((model(batch[0]).float()[:, 0] - batch[1]) ** 2).mean()}

        keys = {"max_epochs": 6, "batch_size": 4, "lr": 0.05, "plateau_patience": 0, "accelerator": "cpu"} | changes
        train, val = (Samples((INPUTS, TARGETS), rows) for rows in (np.arange(14), np.arange(14, 20)))
        return run, loop.fit(network, objective, [train], [val], TrainerConfig(**keys), 0, run, extras)

    return train


@pytest.mark.parametrize(
    "changes", [{"precision": "fp32"}, {"precision": "bf16", "schedule": "cosine", "epoch_samples": 9}]
)
@pytest.mark.parametrize("step", [2, 9, 17])
def test_continuing_is_exact_with_dropout_and_a_schedule(fit, changes, step):
    undisturbed, _ = fit("calm", **changes)
    with pytest.raises(Killed):
        fit("killed", kill_at_step=step, **changes)
    continued, _ = fit("killed", **changes)
    assert continued.weights_file.read_bytes() == undisturbed.weights_file.read_bytes()
    assert continued.history().drop(columns="seconds").equals(undisturbed.history().drop(columns="seconds"))


def test_the_kept_weights_are_those_of_the_best_validation_loss(fit):
    run, metrics = fit("run", precision="fp32", schedule="constant", max_epochs=30, lr=0.3)
    assert metrics["train/best_epoch"] < 30
    model = network().eval()
    model.load_state_dict(load_file(run.weights_file))
    loss = ((model(torch.from_numpy(INPUTS[14:]))[:, 0] - torch.from_numpy(TARGETS[14:])) ** 2).mean()
    assert loss.item() == pytest.approx(run.history()["val/loss"].min(), rel=1e-4)


def test_a_child_keeps_to_its_highest_rate(fit):
    run, _ = fit("run", extras=loop.Extras(highest_rates={"4": 1e-6}), schedule="constant")
    torch.manual_seed(0)
    before, after = network().state_dict(), load_file(run.weights_file)
    assert (after["4.weight"] - before["4.weight"]).abs().max() < 1e-4
    assert (after["0.weight"] - before["0.weight"]).abs().max() > 0.05
    assert set(run.history()["lr"]) == {0.05}


def test_a_kill_after_the_last_epoch_trains_nothing_more(fit):
    run, _ = fit("run")
    weights = run.weights_file.read_bytes()
    run.weights_file.unlink()
    fit("run", kill_at_step=0)
    assert run.weights_file.read_bytes() == weights


def test_a_damaged_checkpoint_starts_again(fit):
    run, _ = fit("run")
    weights = run.weights_file.read_bytes()
    run.checkpoint_file.write_bytes(run.checkpoint_file.read_bytes()[:-50])
    assert fit("run")[0].weights_file.read_bytes() == weights


def test_a_slow_disk_skips_checkpoints_but_never_the_last(fit, monkeypatch):
    written, save = [], checkpoints.save_weights

    def slowly(path, tensors, metadata):
        written.append(len(json.loads(metadata["history"])))
        if len(written) == 1:
            wait_for(lambda: len(begun) == 5)
        save(path, tensors, metadata)

    begun, begin = [], checkpoints.Checkpoints.save
    monkeypatch.setattr(checkpoints, "save_weights", slowly)
    monkeypatch.setattr(checkpoints.Checkpoints, "save", lambda *given: begun.append(begin(*given)))
    with pytest.raises(Killed):
        fit("run", kill_at_step=31)
    assert written == [1, 5]


@pytest.mark.parametrize("epochs", [1, 6])
def test_a_checkpoint_that_cannot_be_written_stops_the_run(fit, monkeypatch, epochs):
    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(checkpoints, "save_weights", full)
    with pytest.raises(OSError, match="No space"):
        fit("run", max_epochs=epochs)


def test_a_compiled_model_trains_and_is_stored_like_any(fit, monkeypatch):
    graphs = []
    monkeypatch.setattr(
        torch, "compile", partial(torch.compile, backend=lambda graph, _: graphs.append(graph) or graph)
    )
    plain, _ = fit("plain", precision="fp32")
    assert not graphs
    compiled, _ = fit("compiled", precision="fp32", compile=True)
    assert graphs
    assert compiled.weights_file.read_bytes() == plain.weights_file.read_bytes()


@pytest.mark.parametrize(
    ("choice", "device", "steps", "compiled"),
    [
        ("auto", "cuda", 20_000, True),
        ("auto", "cuda", 500, False),
        ("auto", "cpu", 20_000, False),
        (False, "cuda", 20_000, False),
    ],
)
def test_only_long_runs_on_a_gpu_are_compiled_unasked(choice, device, steps, compiled):
    model, config = network(), TrainerConfig(max_epochs=1, batch_size=1, lr=1.0, compile=choice)
    found = hardware.compiled(model, config, torch.device(device), steps)
    assert (found is not model, unwrapped(found)) == (compiled, model)
