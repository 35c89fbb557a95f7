import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import centroid, marker

from medexp.config.schema import Jitter
from medexp.data.scan import Geometry
from medexp.models.heatmap_net import CoarseToFineHeatmapNet
from medexp.tasks.landmarks.findings import Findings
from medexp.tasks.landmarks.geometry import from_unit, to_unit
from medexp.training.jitter import jitter_points

WILD = Jitter(rotation_deg=180, zoom=0.3, stretch=0.3, shift=0.1, mirror=True)


def spots(points, size, sigma=2.5):
    return torch.tensor(np.array([[marker((size, size), point, sigma)] for point in points]))


@given(st.integers(0, 999))
def test_jitter_moves_points_with_their_image(seed):
    torch.manual_seed(seed)
    points = np.random.default_rng(seed).uniform(26, 38, (4, 2))
    images, moved = jitter_points(
        2 * spots(points, 64) - 1, torch.tensor(to_unit(points, 64)[:, None]).float(), WILD, [0]
    )
    found = [centroid((image[0].numpy() + 1).clip(0)) for image in images]
    np.testing.assert_allclose(found, from_unit(moved[:, 0].numpy(), 64), atol=0.05)


def test_jitter_swaps_sides_in_a_mirror_and_hides_points_that_leave():
    torch.manual_seed(0)
    images, points = torch.zeros(64, 1, 8, 8), torch.tensor([[-0.5, 0], [0.4, 0], [0, 0.99]]).expand(64, 3, 2)
    moved = jitter_points(images, points, Jitter(mirror=True), [1, 0, 2])[1]
    assert set(moved[:, 0, 0].numpy().round(3).tolist()) == set(np.float32([-0.5, -0.4]).tolist())
    gone = jitter_points(images, points, Jitter(shift=0.1), None)[1].isnan()
    assert 10 < gone[:, 2].all(1).sum() < 54
    assert not gone[:, :2].any()


def test_two_looks_find_a_spot_between_pixels_and_doubt_where_there_are_two():
    torch.manual_seed(0)
    model, random = (
        CoarseToFineHeatmapNet(1, 96, "test_resnet", False, [16], overview=48, crop=24),
        np.random.default_rng(0),
    )
    optimizer = torch.optim.Adam(model.parameters())
    for rate in np.linspace(0.02, 0, 120):
        points, optimizer.param_groups[0]["lr"] = random.uniform(10, 86, (8, 2)), rate
        truth = torch.tensor(to_unit(points, 96)[:, None]).float()
        truth[0] = torch.nan
        optimizer.zero_grad()
        model(spots(points, 96), truth)[1].backward()
        optimizer.step()
    points = random.uniform(10, 36, (8, 2))
    with torch.no_grad():
        one, two = (
            model.eval()(x)[:, 0].numpy() for x in (spots(points, 96), spots(points, 96) + spots(points + 48, 96))
        )
    assert np.abs(from_unit(one[:, :2], 96) - points).mean() < 0.3  # a cell of the first look has 8 px
    assert np.abs((from_unit(two[:, :2], 96) - points + 24) % 48 - 24).max() < 2  # at either, and not between them
    assert two[:, 2].max() < 0.7 < one[:, 2].min()


def test_many_points_keep_their_precision_under_bf16():
    model, images = (
        CoarseToFineHeatmapNet(19, 64, "test_resnet", False, [8, 8], overview=32, crop=16),
        torch.randn(2, 1, 64, 64),
    )
    with torch.autocast("cpu", torch.bfloat16):
        points, loss = model(images, torch.zeros(2, 19, 2))
        found = model.eval()(images)
    loss.backward()
    assert (points.dtype, found.dtype, found.shape) == (torch.float32, torch.float32, (2, 19, 3))
    assert all(parameter.grad is not None for parameter in model.parameters())  # as several devices need


def test_an_ensemble_gives_its_mean_and_flags_doubt_or_disagreement():
    geometry = Geometry(100, 50, stated_aspect=2)
    votes = [np.array([[0, 0, 0.9], [0, side * 0.08, 0.9], [0.5, 0, 0.3]]) for side in (-1, 1)]
    found = Findings.of(votes, geometry)
    np.testing.assert_allclose(found.points, [[49.5, 24.5], [49.5, 24.5], [74.5, 24.5]])
    np.testing.assert_allclose(found.uncertainties["disagreement_px"], [0, 4, 0])  # 2 rows, each 2 columns high
    assert [np.flatnonzero(which).tolist() for which in found.doubts.values()] == [[2], [1]]
    assert found.scores(np.array([True, True, False])) == pytest.approx(
        {"confidence": 0.9, "disagreement_px": 2, "flagged": 0.5}
    )
    assert Findings.of([votes[0][:, :2]], geometry).scores(np.ones(3, bool)) == {}
