"""The histogram features, against scikit-image and plain counts; and the SVM that takes them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.feature import local_binary_pattern
from sklearn.svm import SVC

from medexp.models.gaussian_svm import GaussianSVM
from medexp.tasks.texture.config import Features
from medexp.tasks.texture.features import Filtered
from medexp.tasks.texture.histograms import bins_of, patterns_of

CONFIG = Features(kind="histograms", median=1)


@pytest.mark.parametrize("radius", [1, 2, 4])
def test_patterns_are_scikit_images(radius):
    image = np.random.default_rng(0).integers(0, 60000, (40, 50))
    theirs, inner = local_binary_pattern(image, 8, radius, "uniform"), np.s_[4:-4, 4:-4]
    assert (patterns_of(image / 60000, radius)[inner] != theirs[inner]).mean() < 1e-3  # it rounds its circle
    assert (patterns_of(np.full((9, 9), 0.3), radius) == 8).all()


@given(st.integers(0, 999), st.integers(14, 40), st.floats(0.02, 1))
def test_a_sliding_window_counts_the_unmasked_pixels_of_the_roi_cut_there(seed, size, density):
    random = np.random.default_rng(seed)
    hu = np.rint(-850 + 300 * ndimage.gaussian_filter(random.normal(size=(30, 170)), 1))
    hu[random.random(hu.shape) < 0.05] = 40
    image = Filtered(hu, CONFIG, is_slice=False)
    bins = bins_of(np.clip((hu + 1024) / 624, 0, 1), image.mask).swapaxes(0, 1)
    ys, xs = np.nonzero(random.random(hu.shape) < density)
    found, lung = image.features(ys, xs, size)
    for index in [0, -1, *random.integers(len(ys), size=2)]:
        top, left = ys[index] - size // 2, xs[index] - size // 2
        box = np.s_[max(top, 0) : top + size, max(left, 0) : left + size]
        own = bins[box][image.mask[box]]
        np.testing.assert_allclose(found[index] ** 2, np.bincount(own.ravel(), minlength=351) / len(own), atol=1e-6)
        np.testing.assert_array_equal(found[index], image.features(ys[[index]], xs[[index]], size)[0][0])
        assert lung[index] == pytest.approx(len(own) / size**2)


def test_each_histogram_has_its_own_names():
    found = Filtered(np.full((20, 20), -890), CONFIG, is_slice=False).features(*np.full((2, 1), 10), 20)[0][0]
    assert [name for name, value in zip(CONFIG.names, found, strict=True) if value] == [
        f"{name}_{scale}px_{n}"
        for name, n in (("pattern", 8 * 9 + 5), ("smoothed", 8), ("ratio", 5))
        for scale in (1, 2, 4)
    ]


@pytest.mark.parametrize("classes", [2, 3, 5])
def test_the_svm_predicts_as_scikit_learns(classes):
    random = np.random.default_rng(0)
    features, labels = random.normal(size=(600, 6)), 3 * random.integers(classes, size=100)
    ours = GaussianSVM(penalty=5, sharpness=2).fit(features[:100], labels)
    theirs = SVC(C=5, gamma=2 / features[:100].var(axis=0).sum()).fit(features[:100], labels)
    np.testing.assert_array_equal(ours.predict(features), theirs.predict(features))
