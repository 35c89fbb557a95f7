import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from samples import noise

from medexp.data import resizing


@given(st.integers(2, 300), st.integers(1, 40), st.integers(1, 120), st.integers(1, 50))
def test_a_large_image_is_resized_as_pillow_would(rows, columns, height, width):
    pixels = noise(rows, (rows, columns), 4096, np.float32)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(resizing, "_LARGE", 0)
        found = resizing.resized(pixels, width, height)
    wanted = Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(found, wanted, rtol=2e-5, atol=1e-3)


@pytest.mark.parametrize("value", [4095, 1234.567, -3024])
def test_a_flat_region_stays_flat(value):
    assert set(resizing.resized(np.full((2500, 500), value, np.float32), 96, 96).ravel()) == {np.float32(value)}
