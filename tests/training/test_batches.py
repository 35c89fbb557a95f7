import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from medexp.training.batches import Batches, Samples, epoch_order


@given(st.integers(1, 30), st.integers(1, 50), st.integers(0, 9))
def test_epochs_use_every_sample_equally_often(size, length, seed):
    stream = np.concatenate([epoch_order(size, length, seed, epoch) for epoch in range(size)])
    assert (np.sort(stream.reshape(length, size)) == np.arange(size)).all()


def test_each_epoch_and_seed_has_its_own_order():
    assert len({tuple(epoch_order(20, 20, seed, epoch)) for seed in (0, 1) for epoch in (0, 1)}) == 4


@pytest.mark.parametrize("resident", [False, True])
def test_batches_keep_inputs_with_their_targets(monkeypatch, resident):
    monkeypatch.setattr(Batches, "_fits_on_device", lambda self: resident)
    first, second = np.arange(10), np.arange(100, 110)
    parts = [Samples((first, -first), np.array([1, 3, 5])), Samples((second, -second), np.array([9, 0, 2, 4]))]
    batches = Batches(parts, 3, torch.device("cpu"))
    batches.order = np.array([3, 0, 6, 2, 1, 5, 4])
    assert [inputs.tolist() for inputs, _ in batches] == [[109, 1, 104], [5, 3, 102, 100]]
    assert all(torch.equal(inputs, -targets) for inputs, targets in batches)
    assert len(batches) == 2


def test_batches_that_are_read_ahead_are_the_same(monkeypatch):
    own = Batches([Samples((np.arange(23),), np.arange(23))], 4, torch.device("cpu"))
    own.order = own.order[::-1]
    plain = [batch[0].tolist() for batch in own]
    monkeypatch.setattr("medexp.training.batches._LEAST_BYTES_AHEAD", 0)
    assert [batch[0].tolist() for batch in own] == plain
    assert len(plain) == len(own) == 6
