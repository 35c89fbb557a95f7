"""Volumes, contours and consistency, against closed forms and MONAI."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai import metrics as monai

from medexp.tasks.echo import metrics, simpson
from medexp.tasks.echo.structures import cleaned

# The radius along the axis, from the base at 0 to the apex at 1, and the volume as a share of the cylinder's.
SHAPES = {
    "half ellipsoid": (lambda s: np.sqrt(np.clip(1 - s**2, 0, None)), 2 / 3),
    "paraboloid": (lambda s: np.sqrt(np.clip(1 - s, 0, None)), 1 / 2),
    "bullet": (lambda s: np.sqrt(np.clip(1 - np.clip(2 * s - 1, 0, None) ** 2, 0, None)), 5 / 6),
}


def ventricle(length, radius, shape="half ellipsoid", tilt=0.0, spacing=(0.3, 0.3), atrium=True, wall=True):
    ys, xs = np.meshgrid(*(np.arange(-110, 110, step) for step in spacing[::-1]), indexing="ij")
    along, across = -np.cos(tilt) * ys + np.sin(tilt) * xs, np.abs(np.sin(tilt) * ys + np.cos(tilt) * xs)
    cavity, outer = ((along > 0) & (across < (radius + t) * SHAPES[shape][0](along / (length + t))) for t in (0, 8))
    behind = (along <= 0) & (np.hypot(across, along + 10) < 0.9 * radius)
    return np.select([cavity, outer & wall, behind & atrium], [1, 2, 3]).astype(np.uint8)


@given(
    st.sampled_from(list(SHAPES)),
    st.floats(55, 95),
    st.floats(14, 28),
    st.floats(-np.pi, np.pi),
    st.sampled_from([(0.3, 0.3), (0.308, 0.154), (0.4, 0.7)]),
    st.sampled_from([(True, True), (True, False), (False, True)]),
)
def test_simpsons_volume_is_within_two_percent(shape, length, radius, tilt, spacing, parts):
    """The two views differ in width, tilt and spacing."""
    first = simpson.profile(ventricle(length, radius, shape, tilt, spacing, *parts), spacing)
    second = simpson.profile(ventricle(length, 0.8 * radius, shape, 0.3 - tilt, (0.5, 0.4), *parts), (0.5, 0.4))
    volume = SHAPES[shape][1] * np.pi * radius**2 * length / 1000
    found = simpson.measures({"2CH": [second] * 2, "4CH": [first] * 2}, in_mm=True)
    assert found["edv_ml"] == pytest.approx(0.8 * volume, rel=0.02)
    assert found["single_plane_edv_ml"] == pytest.approx(volume, rel=0.02)


def test_ef_includes_axis_shortening_and_camus_ef_does_not():
    phases = [simpson.profile(ventricle(*size), (0.3, 0.3)) for size in ((90, 25), (72, 20))]
    found = simpson.measures({"2CH": phases, "4CH": phases}, in_mm=True)
    for plane in ("", "single_plane_"):
        assert found[f"camus_{plane}ef"] == pytest.approx(1 - 0.8**2, abs=0.005)
        assert found[f"{plane}ef"] == pytest.approx(1 - 0.8**3, abs=0.005)
    assert all("single_plane" in name for name in simpson.measures({"2CH": phases}, in_mm=True))
    without_spacing = simpson.measures({"2CH": phases, "4CH": phases}, in_mm=False)
    assert set(without_spacing) == {"single_plane_ef", "camus_single_plane_ef"}


def test_gaps_in_the_wall_do_not_move_the_base():
    whole = ventricle(80, 22, tilt=0.2)
    broken = whole.copy()
    broken[: len(whole) // 4][whole[: len(whole) // 4] == 2] = 0  # around the apex
    np.testing.assert_allclose(*(simpson.profile(one, (0.3, 0.3)).base for one in (whole, broken)))
    alone = simpson.profile(ventricle(80, 22, atrium=False, wall=False), (0.3, 0.3))
    assert alone.length == pytest.approx(80, rel=0.03)


@given(st.integers(0, 1000), st.floats(0, 1))
def test_any_mask_has_a_finite_ef(seed, density):
    random = np.random.default_rng(seed)
    frames = (random.integers(0, 4, (2, 5, 6)) * (random.random((2, 5, 6)) < density)).astype(np.uint8)
    found = simpson.measures({"4CH": [simpson.profile(cleaned(frame), (1, 2)) for frame in frames]}, in_mm=True)
    assert np.isfinite(list(found.values())).all()
    assert -1 <= found["single_plane_ef"] <= 1


def test_post_processing_fills_holes_and_keeps_the_largest_parts():
    whole = ventricle(80, 22, spacing=(1, 1))
    spoilt = whole.copy()
    spoilt[70:75, 108:112], spoilt[80:83, 108:112], spoilt[118:121, 108:112] = 0, 3, 2
    spoilt[5:8, 5:8], spoilt[5:8, 15:18], spoilt[5:8, 25:28] = 1, 2, 3
    np.testing.assert_array_equal(cleaned(spoilt), whole)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_contours_are_scored_as_by_monai():
    spacing = (0.9, 1.4)
    truth = np.stack([ventricle(*size, spacing=spacing) for size in ((85, 24), (70, 18))])
    predicted = np.stack([ventricle(*size, "bullet", 0.1, spacing) for size in ((80, 22), (72, 15))])
    row = metrics.compare_ends(truth, predicted, spacing, "mm")
    for name, values in {"endo": [1], "epi": [1, 2], "atrium": [3]}.items():
        pair = [torch.tensor(np.isin(labels, values))[:, None] for labels in (predicted, truth)]
        expected = {
            "dice": monai.compute_dice(*pair),
            "hd_mm": monai.compute_hausdorff_distance(*pair, True, spacing=[spacing[::-1]] * 2),
            "mad_mm": monai.compute_average_surface_distance(*pair, True, True, spacing=[spacing[::-1]] * 2),
        }
        for metric, phases in expected.items():
            found = [row[f"{metric}_{name}{phase}"] for phase in ("_ed", "_es", "")]
            assert found == pytest.approx([*phases.ravel().tolist(), phases.mean().item()], rel=1e-5)


def test_a_structure_that_is_missed_counts():
    truth = np.stack([ventricle(80, 22, spacing=(2, 2))] * 2)
    row = metrics.compare_ends(truth, np.where(truth == 3, 0, truth), (2, 2), "mm")
    assert (row["dice_atrium"], row["dice"], row["hd_mm_atrium"]) == pytest.approx((0, 2 / 3, 220 * 2**0.5))
    unlabelled = metrics.compare_ends(np.where(truth == 3, 0, truth), truth, (2, 2), "mm")
    assert np.isnan(unlabelled["dice_atrium"])
    assert (unlabelled["dice"], unlabelled["hd_mm"]) == (1, 0)


def test_a_frozen_mask_is_consistent_but_wrong():
    times = np.array([0, 2, 3, 6])
    truth = np.zeros((4, 1, 100), np.uint8)
    for frame, area in enumerate(100 - 10 * times):
        truth[frame, 0, :area] = 1
    frozen = metrics.compare_middle(truth, truth[[0] * 4], times)
    assert (frozen["inconsistency"], frozen["reference_inconsistency"]) == pytest.approx((0, 0))
    assert frozen["area_curve_error"] == pytest.approx((0.2 + 0.3 + 0.6) / 4)
    assert metrics.inconsistency(np.array([100, 80, 90, 60]), np.arange(4)) == pytest.approx((0.15 + 0.2) / 2)
    truth[1] = 0  # a frame without a label
    sparse = metrics.compare_middle(truth, truth[[0] * 4], times)
    assert sparse["middle_dice_endo"] == pytest.approx(2 * 70 / 170)
    assert np.isnan(sparse["middle_dice_epi"])
    assert "reference_inconsistency" not in sparse


def test_correlation_bias_and_sd_are_numpys():
    true, predicted = np.random.default_rng(0).uniform(0.2, 0.7, (2, 12))
    rows = [metrics.compare_measures({"ef": a}, {"ef": b}) for a, b in zip(true, predicted, strict=True)]
    errors = predicted - true
    assert metrics.summarise(pd.DataFrame([*rows, {"stated_ef": 0.5}])) == pytest.approx(
        {
            "ef_correlation": np.corrcoef(true, predicted)[0, 1],
            "ef_bias": errors.mean(),
            "ef_sd": errors.std(ddof=1),
            "ef_mae": np.abs(errors).mean(),
        }
    )
