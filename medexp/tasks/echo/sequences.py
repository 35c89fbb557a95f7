"""Logits for every frame of a sequence of any length, from networks that know only clips from ED to ES."""

import numpy as np
import torch

from medexp.tasks.echo.beats import stretches
from medexp.tasks.echo.network import Network
from medexp.tasks.echo.preprocessing import spread, to_input
from medexp.tasks.echo.structures import CAVITY

_FRAMES_AT_ONCE = 8


def logits_of(network: Network, frames: np.ndarray, ends: tuple[int, int] | None) -> torch.Tensor:
    """`ends` are the frames of ED and ES, where they are known.

    A first look finds the beats. Each stretch between two turns is then shown from its ED end, as in training.
    """
    inputs = to_input(frames, network.size)
    if not network.takes_clips:
        parts = np.split(inputs, range(_FRAMES_AT_ONCE, len(inputs), _FRAMES_AT_ONCE))
        return torch.cat([network.apply(part)[0] for part in parts])
    is_covered = ends is not None and abs(ends[0] - ends[1]) == len(inputs) - 1
    found = {} if is_covered else dict(enumerate(_first_look(network, inputs)))
    for ed, es in [ends] if ends else stretches(_areas(torch.stack(list(found.values())))):
        found |= _between(network, inputs, np.linspace(ed, es, abs(es - ed) + 1).round().astype(int))
    return torch.stack([found[frame] for frame in range(len(inputs))])


def larger_end_first(network: Network, frames: np.ndarray) -> tuple[int, int]:
    """ED and ES of a sequence that runs from one to the other."""
    areas = _areas(_first_look(network, to_input(frames[spread(len(frames), network.learnt.frames)], network.size)))
    return (0, len(frames) - 1) if areas[0] >= areas[-1] else (len(frames) - 1, 0)


def _between(network: Network, inputs: np.ndarray, stretch: np.ndarray) -> dict[int, torch.Tensor]:
    """The logits of each frame of a stretch from ED to ES."""
    found = {}
    if network.learnt.frames == 2:  # a frame is shown as either end, and counts as much as it is near to that
        ed, es = stretch[[0, -1]]
        for frame, share in zip(stretch[1:-1], np.linspace(0, 1, len(stretch))[1:-1].tolist(), strict=True):
            as_ed, as_es = network.apply(inputs[[frame, es]])[0][0], network.apply(inputs[[ed, frame]])[0][1]
            found[int(frame)] = as_ed.lerp(as_es, share)
        stretch = stretch[[0, -1]]
    scored, *others = covering(stretch, network.learnt.frames)
    if network.takes_any_length and len(stretch) > 3:  # each frame gets its true neighbours, and the ends are as scored
        logits = network.apply(inputs[stretch])[0].clone()
        logits[[0, -1]] = network.apply(inputs[scored])[0][[0, -1]]
        return dict(zip(stretch.tolist(), logits, strict=True))
    for clip in [*reversed(others), scored]:
        logits = network.apply(inputs[clip])[0]
        # Of a repeated frame the first counts, but ES is the last, as in scoring.
        found |= {int(clip[place]): logits[place] for place in [*reversed(range(len(clip))), -1]}
    return found


def covering(stretch: np.ndarray, length: int) -> list[np.ndarray]:
    """Clips that together hold all frames of a stretch from ED to ES. The first is the one that is scored."""
    first = stretch[spread(len(stretch), length)]
    rest = stretch[~np.isin(stretch, first)]
    count = -(-len(rest) // max(length - 2, 1))
    middles = (rest[start::count] for start in range(count))
    return [first, *(np.array([first[0], *one[spread(len(one), length - 2)], first[-1]]) for one in middles)]


def _first_look(network: Network, inputs: np.ndarray) -> torch.Tensor:
    """Logits. A network expects the cavity to shrink along a clip, which playing each window both ways cancels."""
    parts, length = [], network.learnt.frames
    for window in np.array_split(inputs, -(-len(inputs) // length)):
        clip = window[chosen := spread(len(window), length)]
        both = network.apply(clip)[0] + network.apply(clip[::-1].copy())[0].flip(0)
        parts.append(both[np.unique(chosen, return_index=True)[1]] / 2)
    return torch.cat(parts)


def _areas(logits: torch.Tensor) -> np.ndarray:
    return logits.softmax(1)[:, CAVITY].sum((1, 2)).cpu().numpy()
