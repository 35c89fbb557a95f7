"""`medexp export` for echo."""

import torch

from medexp.networks.portable import ENLARGING, READING, RESIZING, Around, blobs
from medexp.runs.folder import RunFolder
from medexp.task import Portable
from medexp.tasks.echo.config import EchoConfig
from medexp.tasks.echo.network import Network, logits_and_flows


def portable(config: EchoConfig, run: RunFolder) -> Portable:
    def steps(model: torch.nn.Module, grey: torch.Tensor) -> tuple[torch.Tensor, ...]:
        logits, flows = logits_and_flows(model, grey)
        return (logits,) if flows is None else (logits, flows)

    network = Network(config, run)
    frames = network.learnt.frames if network.takes_clips else 1
    clips = blobs(frames, network.size, network.size)
    has_flows = network.apply(clips[0])[1] is not None
    before = [
        READING,
        f"Take the {frames} frames that are nearest to evenly spaced times from end-diastole to end-systole."
        if network.takes_clips
        else "The network takes single frames, each as a clip of one.",
        f"Stretch each frame, as float32, {RESIZING}.",
        "Scale each frame so that its lowest value is 0 and its highest 255, and round.",
        "Give them as `grey` (batch, frames, size, size).",
    ]
    flows = (
        "`flows` (batch, frames − 1, 4, size, size) has x and y of the forward and of the backward field, with the "
        "first and last pixel 2 apart. Frame t, read at p + forward(p), looks like frame t + 1 at p."
    )
    after = [
        f"Resize `logits` (batch, frames, labels, size, size) {ENLARGING}",
        "A pixel's label is that of its largest logit, in the order of `class_names`.",
        "Fill the holes of the cavity, of the cavity with the myocardium, and of the atrium, and keep the largest "
        "4-connected part of each.",
        *[flows] * has_flows,
    ]
    facts = {"size": network.size, "class_names": ["background", "cavity", "myocardium", "atrium"]}
    examples, outputs = {"grey": clips}, ["logits", *["flows"] * has_flows]
    return Portable(Around(network.applied.network, steps), examples, outputs, before, after, facts)
