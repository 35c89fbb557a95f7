import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from samples import centroid, marker, noise
from scipy import ndimage

from medexp.tasks.landmarks.config import Preprocessing
from medexp.tasks.landmarks.geometry import rescaled
from medexp.tasks.landmarks.preprocessing import equalise, preprocess, resize


@given(
    st.integers(50, 900), st.integers(50, 900), st.sampled_from([64, 96, 224]), st.floats(0.3, 0.7), st.floats(0.3, 0.7)
)
def test_a_marker_follows_a_resize(width, height, size, x, y):
    point = np.array([x * width, y * height])
    found = centroid(resize(marker((height, width), point, 2.5), size))
    assert np.linalg.norm(found - rescaled(point, (width, height), size)) < 0.1


def test_equalisation_is_opencvs():
    image = noise(shape=(64, 64)) // 3 + 40
    np.testing.assert_array_equal(equalise(image), cv2.equalizeHist(image))


def test_the_edge_filter_is_the_stated_kernel():
    pixels = ndimage.gaussian_filter(noise(shape=(64, 64)).astype(np.float32), 2)
    flat = preprocess(pixels, Preprocessing(size=64, edge_enhance=False)).astype(float)
    plain = ndimage.convolve(flat, np.array([[-1, -1, -1], [-1, 10, -1], [-1, -1, -1]]) / 2).clip(0, 255)
    np.testing.assert_allclose(preprocess(pixels, Preprocessing(size=64))[1:-1, 1:-1], plain[1:-1, 1:-1], atol=0.5)


def test_bit_depth_and_a_bright_marker_do_not_matter():
    pixels, steps = noise(shape=(64, 64)).astype(np.float32), Preprocessing(size=64, edge_enhance=False)
    deep = 16 * pixels - 1000
    deep[0, 0] = 60000
    assert np.abs(preprocess(deep, steps).astype(int) - preprocess(pixels, steps)).ravel()[1:].max() <= 1
