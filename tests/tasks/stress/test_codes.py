"""The grid, the stress code and the shape code."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from sklearn.decomposition import PCA

from medexp.tasks.stress.coding import fit_stresses
from medexp.tasks.stress.fields import FieldNetwork
from medexp.tasks.stress.grid import _evened, grid_of
from medexp.tasks.stress.metrics import errors
from medexp.tasks.stress.shapes import fit_shapes


def horseshoe(count, seed=0, span=220):
    random = np.random.default_rng(seed)
    turn, polar = np.deg2rad(random.uniform(0, span, count)), np.deg2rad(random.uniform(45, 80, count))
    points = 27 * np.column_stack([np.sin(polar) * np.cos(turn), np.sin(polar) * np.sin(turn), np.cos(polar)])
    return Rotation.random(random_state=seed).apply(points) + random.normal(0, 100, 3), np.sin(turn) * np.cos(polar)


@given(st.integers(0, 999), st.sampled_from([300, 2645, 4000]))
def test_a_smooth_field_survives_the_grid_wherever_the_cartilage_lies(seed, count):
    points, field = horseshoe(count, seed)
    grid = grid_of(points)
    assert grid.forward.shape == (2400, count)
    np.testing.assert_allclose(grid.forward.sum(axis=1), 1)
    back = grid.to_points(grid.to_grid(field))
    assert np.abs(back - field).mean() < 0.015 * np.ptp(field)
    assert (back == field).mean() > 0.4
    sectors = grid.to_grid(points.T).T.reshape(100, 24, 3).mean(axis=1)
    assert np.median(np.linalg.norm(np.diff(sectors, axis=0), axis=1)) < 5  # neighbours follow each other


def test_a_sector_is_thinned_where_it_is_crowded_and_filled_where_it_is_bare():
    line = np.zeros((25, 3))
    line[:, 0] = sorted([*range(24), 7.1])
    np.testing.assert_array_equal(np.sort(_evened(line).sum(axis=0)), [0, *[1] * 24])
    assert _evened(line).sum(axis=0).argmin() in (7, 8)
    np.testing.assert_allclose(
        (_evened(np.delete(line, [8, 15], axis=0)) @ np.delete(line, [8, 15], axis=0))[:, 0], range(24)
    )


def test_the_stress_code_is_two_svds():
    points, _ = horseshoe(2645)
    grid, random = grid_of(points), np.random.default_rng(0)
    fields = np.cos(random.normal(0, 0.1, (60, 3)) @ (points - points.mean(axis=0)).T)
    regions = grid.to_grid(fields).reshape(60, 20, 120)
    first = np.linalg.svd(regions.reshape(-1, 120), full_matrices=False)[2][:6]
    local = (regions @ first.T).reshape(60, 120)
    second = np.linalg.svd(local, full_matrices=False)[2][:10]
    expected = grid.to_points(((local @ second.T @ second).reshape(60, 20, 6) @ first).reshape(60, 2400))
    encoder, decoder = fit_stresses(fields, grid, 6, 10)
    np.testing.assert_allclose(fields @ encoder @ decoder, expected, atol=1e-8)


def test_the_shape_code_is_pca_of_the_training_rows_alone():
    random = np.random.default_rng(0)
    femurs = (400 + (random.normal(size=(30, 12)) * np.arange(12, 0, -1)) @ random.normal(size=(12, 9000))).astype("f")
    rows = np.arange(5, 25)
    code, eigenvalues = fit_shapes(femurs, rows, 4)
    pca = PCA(4, whiten=True, svd_solver="full").fit(femurs[rows].astype(float))
    np.testing.assert_allclose(eigenvalues[:4], pca.explained_variance_)
    np.testing.assert_allclose(np.abs(code.encode(femurs)), np.abs(pca.transform(femurs)), atol=1e-3)


def test_femurs_that_never_move_have_a_code_of_zero():
    femurs = np.ones((6, 30), np.float32)
    code, _ = fit_shapes(femurs, np.arange(6), 9)
    assert not code.encode(femurs + 1).any()


def test_nmae_is_over_a_cases_own_peak():
    found = errors(np.array([[0, 2.0], [-8, 0]]), np.array([[1, 2.0], [-6, 0]]))
    assert {key: list(values) for key, values in found.items()} == {
        "mae_mpa": [0.5, 1],
        "nmae": [0.25, 0.125],
        "peak_error_mpa": [0, 2],
    }


@pytest.mark.parametrize("low", [-2, -1, 0])
def test_a_field_keeps_the_training_signs_and_ignores_a_force_that_is_only_rounding(low):
    random = np.random.default_rng(0)
    shapes, sizes, fields = (
        random.normal(size=(50, 2)),
        random.uniform(1, 2, (50, 1)),
        random.uniform(low, low + 2, (50, 30)),
    )
    forces = sizes * [0.2, np.cos(np.pi / 2), 1]
    model = FieldNetwork(torch.nn.Linear(5, 30), 5, 30).scaled_to(shapes, forces, fields).eval()
    inputs = torch.tensor(np.hstack([5 * shapes, forces])).float()
    found = model(inputs)
    assert ((found < 0).any(), (found > 0).any()) == (low < 0, low > -2)
    torch.testing.assert_close(model(inputs * torch.tensor([1, 1, 1, 0, 1])), found)
    torch.testing.assert_close(model.train()(inputs), found)


def test_the_shape_code_of_many_cases_is_the_exact_one(monkeypatch):
    random = np.random.default_rng(0)
    femurs = ((random.normal(size=(300, 200)) / np.arange(1, 201)) @ random.normal(size=(200, 900))).astype("f")
    wanted, spectrum = fit_shapes(femurs, np.arange(300), 9)
    monkeypatch.setattr("medexp.tasks.stress.shapes._MOST_EXACT", 100)
    found, leading = fit_shapes(femurs, np.arange(300), 9)
    np.testing.assert_allclose(leading[:18], spectrum[:18], rtol=1e-5)
    np.testing.assert_allclose(found.encode(femurs), wanted.encode(femurs), atol=1e-3)
