"""The network, its losses and its warping, against plain transcriptions and closed forms."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from benchmarks.plain import clas as plain_clas
from medexp.models.clas import CLAS
from medexp.tasks.echo.config import Loss
from medexp.tasks.echo.losses import clas_losses
from medexp.tasks.echo.motion import follow, warp
from medexp.training.cpu_kernels import apply_cpu_kernels


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def same_gradients(ours, theirs, inputs):
    found = (torch.autograd.grad(one, inputs, retain_graph=True, materialize_grads=True) for one in (ours, theirs))
    torch.testing.assert_close(*found, rtol=1e-7, atol=1e-9)


def example(frames):
    clips = torch.rand(2, frames, 20, 26, dtype=torch.float64) * 2 - 1
    logits = torch.randn(2, frames, 4, 20, 26, dtype=torch.float64, requires_grad=True)
    flows = (0.1 * torch.randn(2, frames - 1, 4, 20, 26, dtype=torch.float64)).requires_grad_()
    return clips, torch.randint(4, (2, 2, 20, 26), dtype=torch.uint8), logits, flows


@pytest.mark.parametrize("frames", [2, 3, 10])
def test_each_loss_is_its_equation(frames):
    batch = example(frames)
    ours, theirs = clas_losses(*batch, Loss()), plain_clas.losses(*batch, Loss())
    torch.testing.assert_close(ours, theirs, rtol=1e-9, atol=0)
    assert (ours["sgs"] == 0) == (frames == 2)
    for name in ours.keys() - ({"sgs"} if frames == 2 else set()):
        same_gradients(ours[name], theirs[name], batch[2:])


@pytest.mark.parametrize("config", [Loss(ota=0, sgs=0, ots=0), Loss(sgs=0, ots=0), Loss(sgs=0), Loss(ota=0, ots=0)])
def test_a_term_without_weight_trains_nothing(config):
    batch = example(4)
    ours, theirs = clas_losses(*batch, config), plain_clas.losses(*batch, config)
    torch.testing.assert_close(ours, theirs)
    same_gradients(ours["loss"], theirs["loss"], batch[2:])


def test_the_true_motion_has_the_best_losses():
    """A square of texture moves two pixels to the right in each frame."""
    texture, square = torch.rand(1, 1, 32, 33) * 2 - 1, torch.zeros(1, 1, 32, 33, dtype=torch.uint8)
    square[..., 8:20, 6:16] = 1
    clips, labels = (torch.cat([one.roll(2 * t, -1) for t in range(4)], 1) for one in (texture, square))
    logits = 30 * functional.one_hot(labels.long(), 2).movedim(-1, 2).float()
    true = torch.tensor([-2 / 16, 0, 2 / 16, 0]).view(4, 1, 1).expand(1, 3, 4, 32, 33)
    right, still, wrong = (clas_losses(clips, labels[:, [0, -1]], logits, sign * true, Loss()) for sign in (1, 0, -1))
    assert max(right["sga"], right["sgs"], right["ots"]) < 1e-5
    assert right["ota"] < -0.85 < -0.1 < still["ota"]
    assert 0.1 < still["ots"] < wrong["ots"]


@pytest.mark.parametrize("level", [-1.0, -0.9137, 0.3, 0.9871])
def test_flat_regions_have_no_correlation_in_fp32(level):
    clips = torch.full((1, 3, 64, 64), level)
    flows = (0.01 * torch.randn(1, 2, 4, 64, 64)).requires_grad_()
    found = clas_losses(clips, torch.zeros(1, 2, 64, 64), torch.zeros(1, 3, 4, 64, 64), flows, Loss(smoothness=0))
    edge = 1 - (56 / 64) ** 2  # windows that reach the zeros beyond the image
    assert found["ota"].item() == pytest.approx(-edge, abs=1e-3)
    assert torch.autograd.grad(found["loss"], flows)[0].isfinite().all()


@given(st.floats(-0.3, 0.3), st.floats(0.8, 1.2), st.floats(-3, 3), st.floats(-3, 3))
def test_a_known_field_gives_the_known_image(angle, zoom, right, down):
    """Bilinear reading is exact for a plane."""
    ys, xs = np.mgrid[:30, :41].astype(float)
    turn = zoom * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    from_x, from_y = np.moveaxis(np.stack([xs - 20, ys - 15], -1) @ turn.T + (20 + right, 15 + down), -1, 0)
    field = torch.tensor(np.stack([(from_x - xs) / 20, (from_y - ys) / 14.5]))[None]
    warped = warp(torch.tensor(3 * xs - 2 * ys)[None, None], field)[0, 0]
    np.testing.assert_allclose(warped, 3 * from_x.clip(0, 40) - 2 * from_y.clip(0, 29), atol=1e-9)


def test_points_follow_the_backward_fields():
    """Each frame shrinks towards (20, 10) by a tenth."""
    ys, xs = np.mgrid[:31, :41]
    flows = torch.zeros(3, 4, 31, 41, dtype=torch.float64)
    flows[:, 2:] = torch.tensor(np.stack([-0.1 * (xs - 20) / 20, -0.1 * (ys - 10) / 15]))
    points = np.array([[5.5, 25.0], [33.0, 2.25]])
    expected = [(points - (20, 10)) * 0.9**t + (20, 10) for t in range(4)]
    np.testing.assert_allclose(follow(torch.tensor(points), flows), expected)


@pytest.mark.parametrize("frames", [2, 4, 10, 13])
@pytest.mark.parametrize("cpu_kernels", [False, True])
def test_network_matches_reference_implementation(frames, cpu_kernels):
    model, clips = CLAS(4, width=2).double(), torch.randn(2, frames, 64, 32, dtype=torch.float64)
    torch.nn.init.normal_(model.motion.weight)
    theirs = plain_clas.network(model, clips)
    ours = (apply_cpu_kernels(model) if cpu_kernels else model)(clips)
    torch.testing.assert_close(ours, theirs, rtol=1e-7, atol=1e-8)
    pulls = [torch.randn_like(output) for output in ours]
    sums = (sum((a * b).mean() for a, b in zip(outputs, pulls, strict=True)) for outputs in (ours, theirs))
    same_gradients(*sums, list(model.parameters()))


def test_any_size_works_in_bf16_too():
    model, clips = apply_cpu_kernels(CLAS(4, width=2)).eval(), torch.randn(2, 5, 37, 50)
    with torch.no_grad():
        full = model(clips)
        with torch.autocast("cpu", torch.bfloat16):
            mixed = model(clips)
    assert [output.shape for output in full] == [(2, 5, 4, 37, 50), (2, 4, 4, 37, 50)]
    torch.testing.assert_close(mixed, full, atol=0.02, rtol=0.05)


def test_the_papers_widths_and_start():
    model = CLAS(4)
    assert [block.convs[1].out_channels for block in model.encoder] == [32, 64, 128, 256, 256, 256]
    assert [block.convs[1].out_channels for block in model.decoder] == [128, 64, 32, 32, 32]
    assert model.motion.weight.std().item() == pytest.approx(1e-5, rel=0.1)
