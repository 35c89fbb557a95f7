import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai import metrics as monai
from scipy import ndimage
from torchvision.ops import sigmoid_focal_loss

from medexp.config.schema import Jitter
from medexp.tasks.segmentation import metrics, threshold
from medexp.tasks.segmentation.config import Loss
from medexp.tasks.segmentation.figures import outcomes
from medexp.tasks.segmentation.losses import focal_iou
from medexp.training.jitter import jitter


def blobs(seed, shape):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal(shape), 2)
    return np.digitize(field, np.quantile(field, [0.5, 0.8])).astype(np.uint8)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@given(st.integers(0, 999), st.sampled_from([1, 9]), st.tuples(*[st.floats(0.2, 3)] * 3), st.booleans())
def test_metrics_agree_with_monai(seed, slices, spacing, close):
    truth = blobs(seed, (slices, 20, 24))
    predicted = np.roll(truth, 1, 2) if close else blobs(seed + 1, truth.shape)
    ours = metrics.compare(truth, predicted, ["a", "b"], np.diag(spacing), "mm")
    pair = [torch.tensor(np.stack([one.squeeze() == n for n in (1, 2)]))[None] for one in (predicted, truth)]
    grid = {"include_background": True, "spacing": spacing[slices == 1 :]}
    theirs = {
        "dice": monai.compute_dice(*pair),
        "iou": monai.compute_iou(*pair),
        "hd95_mm": monai.compute_hausdorff_distance(*pair, percentile=95, **grid),
        "assd_mm": monai.compute_average_surface_distance(*pair, symmetric=True, **grid),
    }
    for key, values in theirs.items():
        expected = [*values[0].tolist(), float(values.mean())]
        assert [ours[f"{key}_a"], ours[f"{key}_b"], ours[key]] == pytest.approx(expected, rel=1e-5, abs=1e-6)


def test_the_rule_for_empty_slices():
    truth, predicted = np.zeros((2, 4, 3, 4), np.uint8)
    truth[:2, 1, 1] = predicted[0, 1, 1] = predicted[2, 1, 1] = 1
    right, missed, invented, empty = rows = [
        metrics.compare(truth[n : n + 1], predicted[n : n + 1], ["a", "b"], 2 * np.eye(3), "mm") for n in range(4)
    ]
    assert (right["dice"], right["hd95_mm"], right["one_sided"]) == (1, 0, 0)
    assert np.isnan([right["dice_b"], empty["dice"], empty["hd95_mm"]]).all()
    for row in (missed, invented):
        assert (row["dice"], row["iou"], row["hd95_mm"], row["assd_mm"], row["one_sided"]) == (0, 0, 10, 10, 1)
    assert metrics.over_slices(rows)["slice_iou"] == pytest.approx(1 / 3)


def test_distances_follow_a_tilted_grid():
    truth, predicted = np.zeros((2, 2, 3, 3), np.uint8)
    truth[0, 1, 1] = predicted[1, 1, 1] = 1
    steps = np.array([[0, 3, 4], [0, 1, 0], [1, 0, 0]])
    assert metrics.compare(truth, predicted, ["a"], steps, "mm")["hd95_mm"] == 5


def test_no_range_of_grey_values_beats_the_threshold():
    rng, labels = np.random.default_rng(0), blobs(0, (3, 20, 20))
    grey = np.clip(rng.normal(np.array([4, 14, 9])[labels], 2), 0, 19).astype(np.uint8)
    counts = threshold.histogram(grey, labels, 3)
    ours = metrics.overlap(*threshold.overlaps(counts, threshold.best_ranges(counts)))["iou"]
    for label in (1, 2):
        masks = [(low <= grey) & (grey <= high) for low in range(20) for high in range(low, 20)]
        assert ours[label - 1] == max((m & (labels == label)).sum() / (m | (labels == label)).sum() for m in masks)


def test_with_two_classes_the_loss_is_the_binary_one():
    torch.manual_seed(0)
    outputs, labels = [torch.randn(3, 2, 8, 8) for _ in range(2)], torch.randint(2, (3, 8, 8))
    expected = []
    for logits in outputs:
        odds = logits[:, 1] - logits[:, 0]
        p = odds.sigmoid()
        iou = ((p * labels).sum() + 1) / ((p + labels - p * labels).sum() + 1)
        expected.append(sigmoid_focal_loss(odds, labels.float(), alpha=-1, gamma=2, reduction="mean") + 1 - iou)
    torch.testing.assert_close(focal_iou(outputs, labels, Loss())["loss"], sum(expected) / 2)


def test_jitter_moves_labels_with_their_image():
    torch.manual_seed(0)
    labels = torch.zeros(16, 64, 64)
    labels[:, 20:40, 14:28] = 1
    images = labels[:, None] * 2 - 1
    moved, marked = jitter(images, labels, Jitter(rotation_deg=30, zoom=0.2, shift=0.1, mirror=True))
    assert ((moved[:, 0] > 0) != marked).sum() < 0.01 * marked.sum()
    assert (marked != labels).sum() > 0.5 * marked.sum()
    torch.testing.assert_close(jitter(images, labels, Jitter()), (images, labels))


def test_overlays_tell_hits_false_alarms_and_misses():
    assert outcomes(np.array([0, 1, 0, 1, 2]), np.array([0, 1, 1, 0, 1])).tolist() == [0, 1, 2, 3, 2]
