"""`medexp export` for landmarks."""

import torch

from medexp.networks.portable import READING, RESIZING, Around, blobs
from medexp.runs.folder import RunFolder
from medexp.task import Portable
from medexp.tasks.landmarks.config import LandmarksConfig
from medexp.tasks.landmarks.findings import LEAST_CONFIDENCE
from medexp.tasks.landmarks.network import Locator, standardise


def portable(config: LandmarksConfig, run: RunFolder) -> Portable:
    def steps(model: torch.nn.Module, grey: torch.Tensor) -> tuple[torch.Tensor, ...]:
        found = model(standardise(grey))
        return (found[..., :2], found[..., 2]) if found.shape[2] > 2 else (found,)

    locator, image = Locator(config, run), config.task.image
    examples = blobs(image.size, image.size)
    is_confident = locator([examples[0]]).shape[2] > 2
    before = [
        READING,
        f"Stretch it, as float32, {RESIZING}.",
        "Scale it so that its lowest value is 0 and its highest 65535, and round.",
        "Equalise: with C(v) the number of pixels up to the value v, v becomes 255 · (C(v) − C(0)) / (size² − C(0)), "
        "rounded."
        if image.equalise
        else "Divide by 257, and round.",
        *["Filter it, as 8 bits, with Pillow's `ImageFilter.EDGE_ENHANCE`."] * image.edge_enhance,
        "Give it as `grey` (batch, size, size), from 0 to 255.",
    ]
    after = [
        "`points` (batch, points, 2) has x and y, from −1 to 1 across the image, in the order of `point_names`.",
        "The original image's column is (x + 1) / 2 · width − 0.5, and its row likewise. Pixel centres are whole.",
        *[f"`confidence` (batch, points) is from 0 to 1. medexp flags a point below {LEAST_CONFIDENCE}."]
        * is_confident,
    ]
    outputs, facts = ["points", *["confidence"] * is_confident], image.model_dump()
    facts["point_names"] = locator.learnt.names
    return Portable(Around(locator.applied.network, steps), {"grey": examples}, outputs, before, after, facts)
