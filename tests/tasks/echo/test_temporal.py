from types import SimpleNamespace

import numpy as np
import pytest
import torch

from medexp.models.temporal_unet import TemporalUNet
from medexp.tasks.echo.losses import area_change, one_hot
from medexp.tasks.echo.preprocessing import spread, to_input
from medexp.tasks.echo.sequences import logits_of


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    model = TemporalUNet(4, backbone="test_resnet", pretrained=False, widths=[4, 4, 4], detail=0)
    for weight in model.context.parameters():
        torch.nn.init.normal_(weight, std=0.1)
    return model.eval().requires_grad_(False)


@pytest.mark.parametrize("frames", [2, 3, 4, 10])
def test_time_has_no_direction_and_the_ends_are_as_in_training(model, frames):
    clips = torch.randn(2, frames, 21, 30)
    logits = model(clips)[0]
    assert logits.shape == (2, frames, 4, 21, 30)
    torch.testing.assert_close(model(clips.flip(1))[0].flip(1), logits)
    torch.testing.assert_close(model(clips, only_ends=True)[0], logits[:, [0, -1]])
    torch.testing.assert_close(model(clips[1:])[0], logits[1:])
    frozen = model(clips[:, :1].expand_as(clips))[0]
    torch.testing.assert_close(frozen[:, -1], frozen[:, 0])
    assert not torch.allclose(frozen[:, 0], logits[:, 0])


def test_in_a_longer_sequence_each_frame_has_its_true_neighbours(model):
    def apply(clip):
        return model(torch.tensor(clip)[None] / 127.5 - 1)[0][0], None

    network = SimpleNamespace(
        size=32, takes_clips=True, takes_any_length=True, learnt=SimpleNamespace(frames=10), apply=apply
    )
    frames = np.random.default_rng(0).random((11, 32, 32), np.float32)
    logits, inputs = logits_of(network, frames, (0, 10)), to_input(frames, 32)
    torch.testing.assert_close(logits[1:-1], apply(inputs)[0][1:-1])
    torch.testing.assert_close(logits[[0, -1]], apply(inputs[spread(11, 10)])[0][[0, -1]])


def test_the_areas_change_is_blind_to_an_error_that_both_ends_share():
    def cavities(*rows):
        labels = torch.stack([(torch.arange(100) < n)[:, None].expand(100, 100) for n in rows])[None]
        return one_hot(labels.long(), torch.empty(4, 1, 1))

    assert area_change(99 * cavities(88, 44), cavities(80, 40)) == pytest.approx(0, abs=1e-3)
    assert area_change(99 * cavities(80, 44), cavities(80, 40)) == pytest.approx(np.log(1.1), abs=1e-3)
