import numpy as np
import pytest
from scipy import ndimage

from medexp.tasks.landmarks.anatomy import GrafPlane, Pelvis
from medexp.tasks.landmarks.phantoms import ultrasound, xray


def draw(phantom, seed):
    return phantom.draw(np.random.default_rng([0, seed]), np.random.default_rng([1, seed]))


@pytest.fixture(scope="module")
def xrays():
    return [draw(xray, seed) for seed in range(60)]


@pytest.fixture(scope="module")
def scans():
    return [draw(ultrasound, seed) for seed in range(60)]


def brightness(picture, point, sigma):
    return ndimage.map_coordinates(ndimage.gaussian_filter(picture.pixels.astype(float), sigma), point[::-1, None])[0]


def test_phantoms_are_seeded(xrays, scans):
    assert np.array_equal(draw(xray, 3).pixels, xrays[3].pixels)
    assert np.array_equal(draw(ultrasound, 3).pixels, scans[3].pixels)


def test_xrays_are_normal_and_dysplastic_and_vary_in_pose(xrays):
    steepest = np.array([max(Pelvis().angles(picture.points_px).values()) for picture in xrays])
    assert 0.1 < (steepest > 30).mean() < 0.45
    assert not any(Pelvis().faults(picture.points_px) for picture in xrays)
    assert np.std([picture.points_px["left_inner"] for picture in xrays], axis=0).min() > 10


def test_the_labelled_roof_is_the_edge_of_the_bone(xrays):
    for picture in xrays[:20]:
        roof = (picture.points_px["left_inner"] + picture.points_px["left_outer"]) / 2
        assert brightness(picture, roof - (0, 7), 1) > brightness(picture, roof + np.array([0, 1]), 1)


def test_scans_have_every_graf_type_and_bright_landmarks(scans):
    plane = GrafPlane()
    grades = {plane.grades(plane.angles(picture.points_px))["graf_type"] for picture in scans}
    assert grades == {"I", "IIa/b", "IIc", "D", "III/IV"}
    for picture in scans[:20]:
        assert all(brightness(picture, at, 2) > np.percentile(picture.pixels, 80) for at in picture.points_px.values())
