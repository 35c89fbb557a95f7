"""`medexp export` for segmentation."""

import torch

from medexp.networks.portable import ENLARGING, READING, RESIZING, Around, blobs
from medexp.runs.folder import RunFolder
from medexp.task import Portable
from medexp.tasks.segmentation.config import SegmentationConfig
from medexp.tasks.segmentation.network import Segmenter, logits_of
from medexp.tasks.segmentation.preprocessing import PERCENTILES

_TOWARDS = {"axial": "left, back and head", "coronal": "left, feet and back", "sagittal": "back, feet and left"}


def portable(config: SegmentationConfig, run: RunFolder) -> Portable:
    def steps(model: torch.nn.Module, grey: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return (logits_of(model, grey),)

    network, image = Segmenter(config, run), config.task.image
    learnt = network.learnt
    turning = " Or: ".join(
        f"Cut a volume into {plane} slices, whose columns, rows and order run to the patient's {_TOWARDS[plane]}."
        for plane in learnt.planes
    )
    window = (
        "Take low and high from `window`."
        if config.dataset.window
        else f"Take low and high as the {PERCENTILES[0]}th and {PERCENTILES[1]}th percentiles of the whole image or "
        "volume, without the voxels at its lowest value. Of more than a million voxels, use every nth row and column, "
        "where n is √(voxels / 10⁶), rounded up."
    )
    channels = (
        f"A slice's channels are the slices from {image.neighbours} before it to {image.neighbours} after it; the "
        "volume's ends repeat."
        if image.neighbours and learnt.on_volumes
        else "Every channel is the slice itself."
    )
    before = [
        READING,
        *[turning] * bool(learnt.planes),
        window,
        "Scale low to 0 and high to 255, clip, and round to 8 bits.",
        f"Stretch each slice {RESIZING}.",
        f"Give them as `grey` (batch, channels, size, size), from 0 to 255. {channels}",
    ]
    after = [
        f"Resize `logits` (batch, labels, size, size) {ENLARGING}",
        "A pixel's label is that of its largest logit. `class_names` and `mask_values` are in the labels' order.",
    ]
    facts = {
        "size": image.size,
        "window": config.dataset.window,
        "class_names": ["background", *learnt.names],
        "mask_values": [0, *learnt.written],
    }
    examples = {"grey": blobs(image.channels, image.size, image.size)}
    return Portable(Around(network.applied.network, steps), examples, ["logits"], before, after, facts)
