import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.cocoeval import COCOeval

from medexp.data.scan import Geometry
from medexp.tasks.landmarks import metrics
from medexp.tasks.landmarks.anatomy import Anatomy, GrafPlane, Pelvis, graf_type, on_square_grid
from medexp.tasks.landmarks.config import Scoring
from medexp.tasks.landmarks.geometry import rescaled
from medexp.tasks.landmarks.losses import smooth_l1


def step(degrees):
    return np.array([np.cos(np.radians(degrees)), -np.sin(np.radians(degrees))])


def pelvis(right_deg, left_deg):
    return np.array([(100, 150) + 30 * step(180 - right_deg), (100, 150), (200, 150), (200, 150) + 30 * step(left_deg)])


def hip(alpha_deg, beta_deg):
    return np.array([(-50, 0), (0, 0), 40 * step(-alpha_deg), 30 * step(beta_deg)]) + 100


@given(st.integers(0, 10**6), st.tuples(st.integers(100, 3000), st.integers(100, 3000)), st.integers(0, 3))
def test_oks_is_pycocotools(seed, size, hidden):
    rng = np.random.default_rng(seed)
    truth = rng.uniform(0, 223, (4, 2))
    predicted = truth + rng.normal(0, 2, (4, 2))
    visibility = np.where(np.arange(4) < hidden, 0, 2)
    coco = COCOeval(iouType="keypoints")
    coco.params.kpt_oks_sigmas = np.full(4, 0.009 / 2)  # its k is twice its sigma
    coco._gts[0, 0] = [
        {"keypoints": np.column_stack([truth, visibility]).ravel(), "area": 224**2, "bbox": [0, 0, 224, 224]}
    ]
    coco._dts[0, 0] = [{"keypoints": np.column_stack([predicted, np.ones(4)]).ravel(), "score": 1}]
    truth[:hidden] = np.nan
    ours = metrics.oks(rescaled(truth, 224, size), rescaled(predicted, 224, size), size, 0.009, 224)
    assert ours == pytest.approx(coco.computeOks(0, 0)[0, 0])


@given(st.floats(5, 80), st.floats(5, 80), st.floats(-180, 180), st.floats(0.3, 3), st.booleans())
def test_angles_survive_rotation_and_pixels_that_are_not_square(first, second, turn_deg, aspect, is_xray):
    anatomy, points = (Pelvis(), pelvis(first, second)) if is_xray else (GrafPlane(), hip(first, second))
    turned = points @ np.array([step(turn_deg), step(turn_deg - 90)])
    stored = rescaled(turned, (300, 300), (300, 300 / aspect))
    for geometry in (Geometry(300, 300, (0.2, 0.2 * aspect)), Geometry(300, 300, None, aspect)):
        measured = metrics.describe(anatomy.points, stored, geometry, anatomy)
        assert [value for name, value in measured.items() if name.endswith("_deg")] == pytest.approx([first, second])


@pytest.mark.parametrize(
    ("alpha", "beta", "grade"),
    [
        *[(60, 90, "I"), (59.9, 50, "IIa/b"), (50, 90, "IIa/b"), (49.9, 77, "IIc"), (43, 77.1, "D")],
        *[(42.9, 50, "III/IV"), (65, np.nan, "I"), (45, np.nan, None), (np.nan, 50, None), (117, 50, None)],
    ],
)
def test_graf_types(alpha, beta, grade):
    assert graf_type(alpha, beta) == grade


@pytest.mark.parametrize(
    ("order", "hidden", "fault"),
    [
        ([0, 1, 2, 3], [], None),
        ([0, 1, 2, 3], [0, 1], None),
        ([3, 2, 1, 0], [], "wrong way round"),
        ([3, 2, 1, 0], [1, 2], "wrong way round"),
        ([1, 0, 2, 3], [], "right_outer is nearer the midline"),
        ([3, 2, 1, 0], [2, 3], "right_outer is nearer the midline"),
        ([1, 1, 2, 3], [], "same point"),
    ],
)
def test_impossible_pelvises(order, hidden, fault):
    points = pelvis(20, 25)[order]
    points[hidden] = np.nan
    faults = Pelvis().faults(on_square_grid(Pelvis.points, points, 1))
    assert fault in faults[0] if fault else not faults


def test_other_axes_are_named_as_the_cause():
    assert "swapped" in Pelvis().faults(on_square_grid(Pelvis.points, pelvis(20, 25)[:, ::-1], 1))[0]
    assert "y count from the top" in Pelvis().faults(on_square_grid(Pelvis.points, pelvis(20, 25) * (1, -1), 1))[0]


def test_impossible_graf_planes():
    def faults(points):
        return " ".join(GrafPlane().faults(on_square_grid(GrafPlane.points, points, 1)))

    assert not faults(hip(40, 110)) + faults(hip(65, 50) * (-1, 1))
    assert "no hip has" in faults(hip(65, 50)[[1, 0, 2, 3]])
    assert "same side" in faults(hip(65, -50))


def test_errors_use_the_true_pixel_shape_and_skip_hidden_points():
    truth = np.array([[10, 10], [20, 20], [np.nan, np.nan]])
    predicted = np.array([[13, 12], [20, 20.5], [0, 0]])
    scores = metrics.compare("abc", truth, predicted, Geometry(50, 50, (0.5, 1.0)), Anatomy(), Scoring())
    assert (scores["error_px"], scores["error_mm"], scores["error_mm_a"]) == (3, 1.5, 2.5)
    assert (scores["detection_rate_2mm"], scores["detection_rate_2.5mm"]) == (0.5, 1)
    without = metrics.compare("abc", truth, predicted, Geometry(50, 50), Anatomy(), Scoring())
    assert not [name for name in without if "mm" in name]
    assert not [name for name in metrics.summarise(pd.DataFrame([scores, without])) if "mm" in name]


def test_angle_errors_and_grades():
    scores = metrics.compare(GrafPlane.points, hip(62, 50), hip(58, 55), Geometry(200, 200), GrafPlane(), Scoring())
    assert [scores[key] for key in ("alpha_error_deg", "beta_error_percent", "graf_type_accuracy")] == pytest.approx(
        [4, 10, 0]
    )


def test_the_loss_is_smooth_l1_in_pixels_over_visible_points():
    torch.manual_seed(0)
    truth, predicted = torch.rand(5, 4, 2), torch.rand(5, 4, 2, requires_grad=True)
    plain = torch.nn.functional.smooth_l1_loss(112 * predicted[:, 1:], 112 * truth[:, 1:])
    truth[:, 0] = torch.nan
    loss = smooth_l1(predicted, truth, 224)["loss"]
    torch.testing.assert_close(loss, plain)
    torch.testing.assert_close(torch.autograd.grad(loss, predicted), torch.autograd.grad(plain, predicted))
