"""Batches straight from cached arrays: no workers, no decoding and no per-sample Python."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

Batch = tuple[torch.Tensor, ...]

_LEAST_BYTES_AHEAD = 2**27


def picked(batch: torch.Tensor, places: Sequence[int]) -> torch.Tensor:
    """`batch[:, places]`, which would wait for a GPU in order to send it the list."""
    return torch.stack([batch[:, place] for place in places], 1)


@dataclass(frozen=True)
class Samples:
    """Some rows of arrays that share their first axis. The arrays may be memory maps larger than memory."""

    arrays: tuple[np.ndarray, ...]
    rows: np.ndarray


def epoch_order(size: int, length: int, seed: int, epoch: int) -> np.ndarray:
    """The epoch's `length` samples, out of one shuffle of all `size` samples after another.

    It depends on its arguments alone, so a run that continues sees what an undisturbed one would.
    """
    start = epoch * length
    shuffles = range(start // size, (start + length - 1) // size + 1)
    stream = np.concatenate([np.random.default_rng([seed, shuffle]).permutation(size) for shuffle in shuffles])
    return stream[start % size :][:length]


class Batches:
    """The samples of several parts, in batches, in the sequence that `order` gives.

    With several `ranks`, this one gets its share of each batch. Shares are never padded with repeats.
    """

    def __init__(
        self, parts: Sequence[Samples], batch_size: int, device: torch.device, rank: int = 0, ranks: int = 1
    ) -> None:
        self._parts, self._batch_size, self._device = parts, batch_size, device
        self._rank, self._ranks = rank, ranks
        self._part_of = np.repeat(np.arange(len(parts)), [len(part.rows) for part in parts])
        self._row_of = np.concatenate([part.rows for part in parts])
        self.size = len(self._row_of)
        self._sample_bytes = sum(array[0].nbytes for array in parts[0].arrays)
        self.order = np.arange(self.size)
        self._resident = self._upload() if self._fits_on_device() else None

    def __len__(self) -> int:
        return len(self._starts())

    def __iter__(self) -> Iterator[Batch]:
        edges = [*self._starts(), len(self.order)]
        shares = [slice(start + self._rank, stop, self._ranks) for start, stop in pairwise(edges)]
        if self._resident is None:
            for batch in self._ahead([self.order[share] for share in shares]):
                yield tuple(map(self._send, batch))
        else:
            order = torch.from_numpy(self.order).to(self._device)
            for share in shares:
                yield tuple(tensor[order[share]] for tensor in self._resident)

    def weight(self, index: int) -> float:
        """For the mean loss of this rank's share, so that the ranks' average is the whole batch's mean."""
        start, stop = [*self._starts()[index : index + 2], len(self.order)][:2]
        return len(range(start + self._rank, stop, self._ranks)) * self._ranks / (stop - start)

    def _starts(self) -> range:
        """Last samples that would be alone on a rank join the batch before them, because batch norm needs two."""
        end, least = len(self.order), min(self._batch_size, 2 * self._ranks)
        return range(0, max(1, end - least + 1), self._batch_size)

    def _ahead(self, batches: Sequence[np.ndarray]) -> Iterator[Batch]:
        """Each is gathered during the step before it, which hides a disk's delay where the arrays exceed memory."""
        if self.size * self._sample_bytes < _LEAST_BYTES_AHEAD:
            yield from map(self._gather, batches)
            return
        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(self._gather, batches[0])
            for indices in batches[1:]:
                ready, coming = coming, reader.submit(self._gather, indices)
                yield ready.result()
            yield coming.result()

    def _gather(self, indices: np.ndarray) -> Batch:
        batch = [np.empty((len(indices), *array.shape[1:]), array.dtype) for array in self._parts[0].arrays]
        for number, part in enumerate(self._parts):
            places = np.flatnonzero(self._part_of[indices] == number)
            for target, array in zip(batch, part.arrays, strict=True):
                target[places] = array[self._row_of[indices[places]]]
        return tuple(map(torch.from_numpy, batch))

    def _send(self, tensor: torch.Tensor) -> torch.Tensor:
        if self._device.type == "cuda":
            return tensor.pin_memory().to(self._device, non_blocking=True)
        return tensor.to(self._device)

    def _fits_on_device(self) -> bool:
        """Within a quarter of the GPU's free memory, which leaves the rest to the network."""
        needed = self.size * self._sample_bytes
        return self._device.type == "cuda" and needed < torch.cuda.mem_get_info(self._device)[0] / 4

    def _upload(self) -> Batch:
        like = self._gather(np.arange(1))
        resident = tuple(one.new_empty((self.size, *one.shape[1:]), device=self._device) for one in like)
        for start in range(0, self.size, 1024):
            indices = np.arange(start, min(start + 1024, self.size))
            for target, chunk in zip(resident, self._gather(indices), strict=True):
                target[start : start + 1024] = chunk
        return resident
