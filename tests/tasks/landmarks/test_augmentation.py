import albumentations as A
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import SMOKE, centroid, marker, noise

from medexp.config.composition import compose
from medexp.errors import UserError
from medexp.task import load_task
from medexp.tasks.landmarks.augmentation import Augmenter
from medexp.tasks.landmarks.config import Pipeline
from medexp.tasks.landmarks.samples import mirror_order

SHIPPED = {
    name: pipeline
    for option in ("final", "simple_noise")
    for name, pipeline in load_task(compose([*SMOKE, f"augmentation={option}"])).config.augmentation.pipelines.items()
}


class Shift(A.ImageOnlyTransform):
    def apply(self, image, **params):
        return np.roll(image, 1, axis=1)


class Unseeded(A.ImageOnlyTransform):
    def apply(self, image, **params):
        return np.random.default_rng().integers(0, 9, image.shape, np.uint8) + image


def own(*transforms, order=(0,)):
    specs = [{"_target_": name if "." in name else f"albumentations.{name}", **keys} for name, keys in transforms]
    return Augmenter("mine", Pipeline(copies=1, transforms=specs), order)


@given(st.sampled_from(["simple", "elastic"]), st.integers(0, 10**6), st.floats(60, 164), st.floats(60, 164))
def test_a_marker_follows_each_shipped_geometric_augmentation(name, seed, x, y):
    image = np.rint(255 * marker((224, 224), (x, y), 1.3)).astype(np.uint8)
    copy, points = Augmenter(name, SHIPPED[name], None).draw(image, np.array([[x, y]]), [seed])
    assert np.linalg.norm(centroid(copy) - points[0]) < 0.1
    assert name == "simple" or np.linalg.norm(points[0] - (x, y)) > 0.01


@pytest.mark.parametrize("name", SHIPPED)
@pytest.mark.parametrize("size", [64, 96, 224, 512])
def test_shipped_pipelines_pass_the_check(name, size):
    assert Augmenter(name, SHIPPED[name], None).marker_error_px(size) < 0.1


def test_simple_copies_take_the_papers_steps():
    augmenter, points = Augmenter("simple", SHIPPED["simple"], None), np.array([[111.5, 111.5], [131.5, 111.5]])
    arms = np.array([np.diff(augmenter.draw(noise(shape=(224, 224)), points, [n])[1], axis=0)[0] for n in range(400)])
    angles, pads = np.degrees(np.arctan2(arms[:, 1], arms[:, 0])), 224 * 20 / np.linalg.norm(arms, axis=1) - 224
    assert set(angles.round(1)) == set(range(-90, 91, 5))
    assert set(pads.round(1)) == set(range(0, 101, 5))


def test_noise_has_the_stated_variance():
    augmenter, grey = Augmenter("noise", SHIPPED["noise"], None), np.full((224, 224), 128, np.uint8)
    copies = np.array([augmenter.draw(grey, np.array([[5.0, 5.0]]), [n])[0] for n in range(200)], dtype=float)
    variances = copies.var(axis=(1, 2))
    assert 9.7 < variances.min() < 12
    assert 48 < variances.max() < 51
    assert variances.mean() == pytest.approx(30, abs=2)
    assert copies.mean() == pytest.approx(128, abs=0.01)


@pytest.mark.parametrize(
    "transform",
    [
        ("Rotate", {"limit": 30}),
        ("Affine", {"scale": [0.7, 1.3], "shear": [-10, 10], "translate_percent": [-0.1, 0.1]}),
        ("RandomCrop", {"height": 70, "width": 80}),
        ("Pad", {"padding": 10}),
        ("HorizontalFlip", {}),
        ("VerticalFlip", {}),
        ("RandomRotate90", {}),
        ("D4", {}),
        ("CLAHE", {}),
        ("GaussianBlur", {}),
        ("Sharpen", {}),
        ("ShiftScaleRotate", {}),
        ("CoarseDropout", {}),
        ("OneOf", {"transforms": [{"_target_": "albumentations.Rotate"}, {"_target_": "albumentations.Blur"}]}),
    ],
    ids=lambda transform: transform[0],
)
def test_exact_transforms_of_albumentations_pass(transform):
    assert own(transform).marker_error_px(96) < 0.1


@pytest.mark.parametrize(
    ("transform", "cause"),
    [
        (("ElasticTransform", {"p": 0.01}), "moves images and labels differently"),
        (("Resize", {"height": 48, "width": 48}), "moves images and labels differently"),
        (("RandomResizedCrop", {"size": [96, 96]}), "moves images and labels differently"),
        (("Downscale", {}), "moves images and labels differently"),
        (("MotionBlur", {}), "moves images and labels differently"),
        ((f"{__name__}.Shift", {}), "ends up 1.00 px from its label"),
        ((f"{__name__}.Unseeded", {}), "same seed"),
        (("GaussNoise", {"var_limit": [10, 50]}), "no argument var_limit"),
        (("Rotate", {"limit": "far"}), "limit"),
        (("Normalize", {"mean": 0.5, "std": 0.2}), "8-bit"),
        (("ToSepia", {"p": 7}), "p"),
        (("Rotat", {}), "albumentations.Rotat"),
        (("Affine", {"translate_percent": [2, 3]}), "loses"),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else "",
)
def test_a_wrong_pipeline_is_refused_by_name(transform, cause):
    with pytest.raises(UserError, match=f"(?s)augmentation.pipelines.mine.*{cause}"):
        own(transform).verify(96)


def test_a_mirror_swaps_declared_pairs_and_half_a_turn_does_not():
    order = mirror_order(["left", "nose", "right"], [("right", "left")])
    image, points = noise(shape=(64, 64)), np.array([[50.0, 20], [32, 30], [np.nan, np.nan]])
    flip, turn = ("HorizontalFlip", {"p": 1}), ("VerticalFlip", {"p": 1})
    np.testing.assert_allclose(own(flip, order=order).draw(image, points, [0])[1], [[np.nan] * 2, [31, 30], [13, 20]])
    np.testing.assert_allclose(own(flip, turn, order=order).draw(image, points, [0])[1], 63 - points)


@pytest.mark.parametrize("names", [["HorizontalFlip"], ["Transpose"], ["HorizontalFlip", "VerticalFlip"]])
def test_a_mirror_is_refused_without_declared_pairs(names):
    with pytest.raises(UserError, match=r"dataset\.pairs"):
        own(*((name, {}) for name in names), order=None).verify(64)


def test_the_transforms_of_a_pipeline_act_independently():
    augmenter, point = own(("HorizontalFlip", {}), ("VerticalFlip", {})), np.array([[10.0, 20.0]])
    assert len({tuple(augmenter.draw(noise(shape=(64, 64)), point, [seed])[1][0]) for seed in range(40)}) == 4


def test_a_copy_that_loses_a_point_is_drawn_again():
    augmenter, point = (
        own(("RandomCrop", {"height": 40, "width": 40}), ("Pad", {"padding": 12})),
        np.array([[8.0, 55.0]]),
    )
    image = np.rint(255 * marker((64, 64), point[0], 1)).astype(np.uint8)
    for seed in range(20):
        copy, moved = augmenter.draw(image, point, [seed])
        assert copy[round(moved[0, 1]), round(moved[0, 0])] == 255
