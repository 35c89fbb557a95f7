"""From networks' logits to labels on an image's own grid."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional


def enlarged(logits: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """(images, labels, *shape). Resizing logits, and not labels, lets edges fall between the network's pixels."""
    return functional.interpolate(logits.contiguous(), list(shape), mode="bilinear")


def most_likely(votes: Sequence[torch.Tensor]) -> np.ndarray:
    """The label of highest mean probability, from each network's logits (images, labels, rows, columns)."""
    scores = votes[0] if len(votes) == 1 else torch.stack(list(votes)).softmax(2).sum(0)
    if not scores.is_cpu:
        return scores.argmax(1).byte().cpu().numpy()
    # argmax would take one pixel at a time.
    best, *others = scores.numpy().swapaxes(0, 1)
    labels = np.zeros(best.shape, np.uint8)
    for label, own in enumerate(others, 1):
        np.maximum(labels, (own > best) * np.uint8(label), out=labels)
        best = np.maximum(best, own)
    return labels
