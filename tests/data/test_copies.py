import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from samples import SMOKE
from scipy import ndimage

from medexp.data.images import read_image
from medexp.data.signatures import compute_signature, find_copy_pairs


def create_texture(seed, shape=(180, 240), sigma=2):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), sigma)
    return np.clip(128 + 40 * field / field.std(), 0, 255).astype(np.uint8)


def create_sector(seed):
    """Return an ultrasound-like image. Only its speckle depends on `seed`."""
    rows, columns = np.mgrid[:180, :240]
    sector = (np.abs(columns - 120) < 0.8 * rows) & (np.hypot(rows, columns - 120) < 175)
    cavity = np.hypot((rows - 90) / 2, columns - 120) < 22
    return (sector * np.where(cavity, 0.3, 1) * create_texture(seed)).astype(np.uint8)


def encode_jpeg(pixels, quality=60):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=quality)
    return np.asarray(Image.open(buffer))


def resize(pixels, width, height):
    return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR))


CONVERSIONS = {
    "jpeg": encode_jpeg,
    "halved": lambda pixels: resize(pixels, 120, 90),
    "stretched": lambda pixels: encode_jpeg(resize(pixels, 224, 224)),
    "enlarged": lambda pixels: resize(pixels, 1001, 777),
    "windowed": lambda pixels: np.clip(pixels, 20, 190) * 16.0 - 1024,
    "gamma": lambda pixels: pixels**0.7,
    "inverted": lambda pixels: 255 - encode_jpeg(pixels),
    "mirrored": lambda pixels: encode_jpeg(pixels[:, ::-1].copy()),
    "transposed": lambda pixels: pixels.T,
}


@given(st.integers(0, 1000), st.integers(1, 24), st.sampled_from(sorted(CONVERSIONS)), st.booleans())
def test_find_copy_pairs_finds_only_the_copy(seed, image_count, conversion, is_sector):
    images = [(create_sector if is_sector else create_texture)(seed + index) for index in range(image_count)]
    images.append(CONVERSIONS[conversion](images[0]))
    assert find_copy_pairs([compute_signature(image) for image in images]) == [(0, image_count)]


@pytest.mark.parametrize("padding", [((30, 30), (0, 0)), ((0, 0), (45, 46))])
def test_find_copy_pairs_finds_letterboxed_copy(padding):
    images = [create_texture(seed) for seed in range(6)]
    images += [encode_jpeg(np.pad(create_texture(seed), padding)) for seed in range(5, 10)]
    assert find_copy_pairs([compute_signature(image) for image in images]) == [(5, 6)]


def test_find_copy_pairs_ignores_images_registered_to_one_atlas():
    images = [create_texture(0) + 0.2 * create_texture(seed) for seed in range(1, 30)]
    assert find_copy_pairs([compute_signature(image) for image in [*images, resize(images[3], 200, 150)]]) == [(3, 29)]


def test_find_copy_pairs_finds_resampled_volume():
    volumes = [create_texture(seed, (30, 64, 64)).astype(np.float32) for seed in range(5)]
    volumes.append(ndimage.zoom(volumes[2], (0.6, 1.5, 1.5), order=1, grid_mode=True, mode="nearest"))
    assert find_copy_pairs([compute_signature(volume) for volume in volumes]) == [(2, 5)]


def test_compute_signature_is_empty_without_texture():
    gradient = np.tile(np.arange(120, dtype=np.uint8)[:, None] // 3, 160)
    gradient[50:54, 30:34] = 255
    assert compute_signature(gradient) == compute_signature(np.zeros((1, 1))) == ""


@pytest.fixture
def add_copy(phantom):
    """Return a function that saves the image of a manifest row as a smaller JPEG, and returns the copy's row."""

    def add(row, directory=phantom):
        pixels = read_image(phantom / row["image"])
        small = resize((pixels * (255 / pixels.max())).astype(np.uint8), pixels.shape[1] // 2, pixels.shape[0] // 2)
        Image.fromarray(small).save(directory / (name := f"{chr(ord('a') + row.name)}.jpg"))
        points = {key: value / 2 for key, value in row.items() if key.endswith(("_x", "_y"))}
        return {"image": name, "subject": f"other {name}", **points}

    return add


def test_drawn_split_keeps_copies_on_one_side(medexp, without_figures, phantom, add_copy):
    labels = pd.read_csv(phantom / "landmarks.csv")
    copies = pd.DataFrame(add_copy(row) for _, row in labels.iterrows())
    pd.concat([labels, copies]).to_csv(phantom / "landmarks.csv", index=False)
    split = medexp("train", *SMOKE, f"dataset.root={phantom}").run.read_split().set_index("case")["split"]
    assert list(split[copies["image"]]) == list(split[labels["image"]])


def test_given_split_rejects_copy_of_another_subject(medexp, phantom, add_copy):
    labels = pd.read_csv(phantom / "landmarks.csv").assign(split="train")
    copy = pd.DataFrame([add_copy(labels.iloc[2]) | {"split": "test"}])
    pd.concat([labels, copy]).to_csv(phantom / "landmarks.csv", index=False)
    assert medexp("data", "check", *SMOKE, f"dataset.root={phantom}").refused("copy", labels["image"][2], "c.jpg")


def test_given_split_without_subjects_excludes_training_copy(medexp, without_figures, phantom, add_copy):
    labels = pd.read_csv(phantom / "landmarks.csv")
    rows = pd.DataFrame(add_copy(row) for _, row in labels.iterrows()).drop(columns="subject").assign(split="train")
    Image.open(phantom / "c.jpg").resize((150, 150)).save(phantom / "held_out.jpg")
    held_out = rows[2:3].assign(image="held_out.jpg", split="test")
    held_out.update(held_out.filter(regex="_[xy]$") * 0.8)
    pd.concat([rows, held_out]).to_csv(phantom / "landmarks.csv", index=False)
    outcome = medexp("train", *SMOKE, f"dataset.root={phantom}")
    assert set(outcome.run.read_split()["case"]) == {*rows["image"], "held_out.jpg"} - {"c.jpg"}
    assert "1 training or validation images are excluded" in outcome.err


def test_evaluate_rejects_renamed_copy_of_training_image(medexp, smoke_run, phantom, add_copy):
    site = medexp("data", "phantom", *SMOKE, "dataset.phantom.seed=1", "--out", "site").folder
    labels = pd.read_csv(phantom / "landmarks.csv")
    roles = smoke_run.read_split().set_index("case")["split"][labels["image"]].to_numpy()
    original, held_out = labels[roles == "train"].iloc[0], labels[roles == "test"].iloc[0]
    copies = pd.DataFrame([add_copy(original, site), add_copy(held_out, site)])
    pd.concat([pd.read_csv(site / "landmarks.csv"), copies]).to_csv(site / "landmarks.csv", index=False)
    shutil.rmtree(phantom)
    outcome = medexp("evaluate", smoke_run.path, f"dataset.root={site}", "--other-people")
    assert outcome.refused(f"{copies['image'][0]}: a resized or re-encoded copy of {original['image']}")
    assert outcome.err.count("\n  - ") == 1
    assert held_out["image"] not in json.loads(smoke_run.signatures_file.read_text()).values()


def test_real_echocardiograms_have_only_their_known_duplicate(real_data):
    paths = sorted(real_data.glob("camus/database_nifti/*/*_ED.nii.gz"))
    pairs = find_copy_pairs([compute_signature(read_image(path)) for path in paths])
    assert [[paths[index].parent.name for index in pair] for pair in pairs] == [["patient0033", "patient0068"]]
