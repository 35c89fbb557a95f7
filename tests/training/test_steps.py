"""A training step never waits for its device. The `meta` device stands in for a GPU: it has no values to read back."""

from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from medexp.config.composition import compose
from medexp.task import load_task
from medexp.tasks.echo import network as echo
from medexp.tasks.landmarks import network as landmarks
from medexp.tasks.segmentation import network as segmentation


class NothingFromTheHost(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **(options or {}))
        devices = {one.device.type for one in tree_leaves([arguments, result]) if torch.is_tensor(one) and one.ndim}
        assert len(devices) < 2, f"{function} sends values to the device"
        return result


@pytest.mark.parametrize(
    "words",
    [
        "ddh_xray",
        "ddh_xray_improved augmentation.mirror=true",
        "teeth_cbct",
        "teeth_cbct_improved",
        "echo_clas",
        "echo_clas model=unet",
        "echo_clas_improved",
    ],
)
def test_a_step_exchanges_nothing_with_the_host(words, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda _, **options: torch.amp.autocast("cpu", **options))
    config = load_task(compose([*f"+experiment={words}".split(), "budget=smoke"])).config
    size, grey = config.task.image.size, partial(torch.zeros, dtype=torch.uint8, device="meta")
    if words.startswith("ddh"):
        model, batch = landmarks.build_model(config, 4, download=False), (grey(2, size, size), grey(2, 4, 2).float())
        objective = partial(landmarks.objective, config=config, mirror_order=[3, 2, 1, 0])
    elif words.startswith("teeth"):
        model = segmentation.build_model(config, 1, download=False)
        batch = grey(2, config.task.image.channels, size, size), grey(2, size, size)
        objective = partial(segmentation.objective, config=config)
    else:
        model, batch = echo.build_model(config, download=False), (grey(2, 4, size, size), grey(2, 2, size, size))
        objective = partial(echo.objective, loss=config.task.loss, augmentation=config.augmentation)
    model.to("meta").train()
    with NothingFromTheHost():
        objective(model, batch)["loss"].backward()
    assert any(weight.grad is not None for weight in model.parameters())
