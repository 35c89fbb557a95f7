"""How far the runs of an ensemble differ in their EF. One run gives nothing."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from medexp.tasks.echo import simpson
from medexp.tasks.echo.network import labels_of


def profiles_of_each(
    votes: Sequence[torch.Tensor], shape: Sequence[int], spacing: tuple[float, float]
) -> list[list[simpson.Profile]]:
    """From each run's logits at ED and ES."""
    several = votes if len(votes) > 1 else []
    return [[simpson.profile(labels, spacing) for labels in labels_of([vote], shape)] for vote in several]


def ef_disagreement(views: Mapping[str, list[list[simpson.Profile]]], in_mm: bool) -> dict[str, float]:
    """The standard deviation of their EFs: biplane where the views allow it, and else single-plane.

    Runs that all miss the cavity have none, although they would agree on an EF of 0.
    """
    each = [simpson.measures(dict(zip(views, own, strict=True)), in_mm) for own in zip(*views.values(), strict=True)]
    found = any(all(phase.length for phase in own) for view in views.values() for own in view)
    efs = [one.get("ef", one["single_plane_ef"]) for one in each]
    return {"ef_disagreement": float(np.std(efs)) if found else np.nan} if each else {}
