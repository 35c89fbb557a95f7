"""The features, against SciPy and scikit-image; and finding the lungs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from benchmarks.plain import features as plain_texture
from medexp.tasks.texture.config import Features
from medexp.tasks.texture.features import Filtered
from medexp.tasks.texture.lungs import select_slice_lungs
from medexp.tasks.texture.phantom import COUNTS, Chest
from medexp.tasks.texture.regions import RegionMap


def find_lungs(hu, anatomy, spacing_mm):
    region_map = RegionMap(hu, anatomy, spacing_mm)
    return select_slice_lungs(region_map).create_masks(region_map)[0]


def texture(seed, shape, smooth=1.0):
    """With vessels, and values below the mask too."""
    random = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(random.normal(size=shape), smooth)
    hu = -850 + 80 * field / field.std()
    hu[ndimage.binary_dilation(random.random(shape) < 0.01, np.ones((2, 3)))] = 40
    return hu.astype(np.float32)


def plain(hu, mask, y, x, size):
    box = np.s_[max(y - size // 2, 0) : y - size // 2 + size, max(x - size // 2, 0) : x - size // 2 + size]
    return plain_texture.features(hu[box], mask[box], plain_texture.gradients_of(hu, mask)[box])


@given(st.integers(0, 999), st.integers(16, 64), st.sampled_from([0.3, 1, 4]), st.sampled_from([1, 3, 5]))
def test_an_roi_has_the_features_of_scipy_and_scikit_image(seed, size, smooth, median):
    hu = texture(seed, (size, size), smooth)
    filtered = ndimage.median_filter(hu, median, mode="nearest")
    mask = (filtered >= -1024) & (filtered <= -400)
    found, lung = Filtered(hu, Features(median=median), is_slice=False).features(*np.full((2, 1), size // 2), size)
    np.testing.assert_allclose(found[0], plain(filtered, mask, size // 2, size // 2, size), rtol=1e-7, atol=1e-9)
    assert lung == pytest.approx([mask.mean()])


@given(st.integers(0, 999), st.integers(14, 40), st.floats(0.05, 1))
def test_a_sliding_window_is_the_roi_cut_there(seed, size, density):
    """Wherever it last was, and at the borders too."""
    random, image = np.random.default_rng(seed), Filtered(texture(seed, (33, 90), 2), Features(), is_slice=False)
    ys, xs = np.nonzero((random.random((33, 90)) < density) | (np.arange(90) % 89 == 0))
    found, _ = image.features(ys, xs, size)
    for index in [0, -1, *random.integers(len(ys), size=4)]:
        np.testing.assert_allclose(found[index], plain(image.hu, image.mask, ys[index], xs[index], size), 1e-6, 1e-8)
        np.testing.assert_allclose(found[index], image.features(ys[[index]], xs[[index]], size)[0][0], 1e-8, 1e-8)


def test_pairs_and_runs_stop_at_masked_pixels():
    """Two even halves, with a vessel between them."""
    hu = np.full((5, 5), -1000, np.float32)
    hu[:, 2], hu[:, 3:] = 0, -500
    features, _ = Filtered(hu, Features(median=1), is_slice=False).features(np.array([2]), np.array([2]), 5)
    found = dict(zip(Features().names, features[0], strict=True))
    assert (found["mean_hu"], found["contrast"], found["gradient_mean"], found["entropy"]) == (-750, 0, 0, 1)
    assert found["long_run_emphasis"] == pytest.approx((4 + 25 + 2 * (4 * 4 + 2) / 6) / 4)


def test_windows_with_nothing_to_measure_are_finite():
    hu = np.zeros((9, 30), np.float32)
    hu[4, 4], hu[:, 20:] = -800, -900.3
    features, lung = Filtered(hu, Features(median=1), is_slice=False).features(np.full(30, 4), np.arange(30), 5)
    assert np.isfinite(features).all()
    assert lung[[4, 12, 25]].tolist() == [1 / 25, 0, 1]
    np.testing.assert_allclose(features[25, :6], [-900.3, 0, 0, 0, 0, 0], atol=1e-4)


@pytest.mark.parametrize("label", COUNTS)
@pytest.mark.parametrize("box", [np.s_[:], np.s_[200:, :190]], ids=["whole", "cropped"])
def test_the_lungs_are_found_without_air_table_or_trachea(label, box):
    chest = Chest.of(label, np.random.default_rng(3))
    hu, true = (plane[box] for plane in chest.slice())
    hu[-20:, :20] = -3024  # beyond the field of view
    image = Filtered(hu, Features())
    found = find_lungs(image.hu, image.anatomy, (chest.spacing_mm,) * 2)
    assert not (found & ~ndimage.binary_dilation(true, iterations=2)).any()
    assert found[true].mean() > 0.93
    assert not image.mask[:, 0].any()


@pytest.mark.parametrize("label", COUNTS)
@pytest.mark.parametrize(("padding", "centre"), [(-1024, 256), (-2000, 256), (-2000, 290)])
def test_a_round_field_of_view_may_cut_the_lungs(label, padding, centre):
    chest = Chest.of(label, np.random.default_rng(4))
    (hu, true), (ys, xs) = chest.slice(), np.ogrid[:512, :512]
    seen = np.hypot(ys - 256, xs - centre) < 185
    image = Filtered(np.where(seen, hu, padding), Features())
    found = find_lungs(image.hu, image.anatomy, (chest.spacing_mm,) * 2)
    assert (true & ~seen).any()
    assert found[true & seen].mean() > 0.93
    assert found[~true].sum() < 0.01 * true.sum()
