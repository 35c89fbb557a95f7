import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from medexp.tasks.echo import simpson
from medexp.tasks.echo.phantom.heart import Heart, Place, Section
from medexp.tasks.echo.phantom.scanner import record


def at(image, points, order=1):
    return ndimage.map_coordinates(image.astype(float), points.T[::-1], order=order)


@given(st.integers(0, 10**6), st.floats(0.2, 0.75), st.floats(0, 1))
def test_the_heart_has_its_ef_and_its_motion_can_be_undone(seed, ef, squeeze):
    random = np.random.default_rng(seed)
    section = Section(heart := Heart(random, ef), random.uniform(0, np.pi))
    assert 1 - heart.volume_ml(1) / heart.volume_ml(0) == pytest.approx(ef)
    rest = Place(random.uniform(-70, 70, 500), random.uniform(-30, 160, 500))
    np.testing.assert_allclose(section.at_rest(section.moved(rest, squeeze), squeeze), rest, atol=1e-6)


@pytest.mark.parametrize(("seed", "ef"), [(0, 0.2), (1, 0.5), (2, 0.75)])
def test_both_views_show_one_heart_whose_speckle_moves_with_it(seed, ef):
    random = np.random.default_rng(seed)
    heart = Heart(random, ef)
    views = {name: record(Section(heart, angle), not angle, 160, random) for name, angle in (("4CH", 0), ("2CH", 1.57))}
    profiles = {name: [simpson.profile(v.labels[n], v.spacing_mm) for n in (0, -1)] for name, v in views.items()}
    found = simpson.measures(profiles, in_mm=True)
    assert found["edv_ml"] == pytest.approx(heart.volume_ml(0), rel=0.05)
    assert found["ef"] == pytest.approx(ef, abs=0.015)

    for frames, labels, tracks, _ in views.values():
        assert not frames[:, :20, :20].any()  # outside the sector
        assert np.mean([at(*pair, order=0) == 2 for pair in zip(labels, tracks, strict=True)]) > 0.9

    def likeness(share, offset):
        """Of the speckle at each point in the first frame and in the later ones, after this share of its way."""
        pairs = []
        for frames, _, tracks, _ in views.values():
            speckle = frames - ndimage.gaussian_filter(frames.astype(float), (0, 2, 2))
            places = tracks[0] + share * (tracks - tracks[0]) + offset
            pairs += [(at(speckle[0], tracks[0]), at(speckle[n], places[n])) for n in range(-6, 0)]
        return np.corrcoef(np.hstack(pairs))[0, 1]

    wrong = [likeness(share, 0) for share in (0, 0.5, 1.5)] + [likeness(1, step) for step in [*np.eye(2), *-np.eye(2)]]
    assert likeness(1, 0) > max(0.5, *wrong)
