"""Where pretrained weights come from, and what happens when they cannot be had."""

import shutil

import huggingface_hub
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from samples import BRIEF, XRAY, png

from medexp.errors import UserError
from medexp.models.backbones import create_backbone
from medexp.models.feature_pyramid import PyramidEncoder

pytestmark = pytest.mark.usefixtures("without_figures")
STILL = ("model.pretrained=mine.safetensors", "trainer.lr=1e-12", "trainer.max_epochs=1", "augmentation=none")


def weights_file(name, backbone="resnet18"):
    save_file(weights := timm.create_model(backbone).state_dict(), name)
    return weights


def test_weights_come_from_the_hub_by_name(hub_cache, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", hub_cache.users_own)
    try:
        network = create_backbone("resnet18.a1_in1k", True)
    except UserError as error:
        pytest.skip(str(error))
    assert network.conv1.weight.abs().max() > 1  # a random start stays below 0.2


def test_without_a_network_it_says_how_to_fetch_them_and_trains_nothing(medexp, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    outcome = medexp("train", "+experiment=ddh_xray_improved", *BRIEF)
    assert outcome.refused("hf download timm/resnet18.a1_in1k model.safetensors")
    assert not (tmp_path / "outputs/runs").exists()


def test_a_file_of_weights_counts_by_its_content_and_is_not_needed_later(medexp, tmp_path):
    weights = weights_file("mine.safetensors")
    run = medexp("train", *XRAY, *STILL).run
    stored = load_file(run.weights_file)["backbone.layer2.0.conv1.weight"]
    torch.testing.assert_close(stored, weights["layer2.0.conv1.weight"])
    shutil.move("mine.safetensors", "moved.safetensors")
    assert medexp("predict", run.path, png(tmp_path / "a.png"), "--out", "results").status == 0
    assert medexp("train", *XRAY, *STILL).refused("there is no file mine.safetensors")
    assert medexp("train", *XRAY, *STILL[1:], "model.pretrained=moved.safetensors").run == run
    weights_file("mine.safetensors")
    assert medexp("train", *XRAY, *STILL).run != run


def test_weights_of_another_network_are_refused(tmp_path):
    weights = weights_file("other.safetensors", "resnet10t")
    torch.save({f"backbone.{key}": value for key, value in weights.items()}, "prefixed.pth")
    torch.save({key: value for key, value in weights.items() if "layer1" not in key}, "partial.pth")
    (tmp_path / "cut.pth").write_bytes(b"not weights")
    for name in ("other.safetensors", "prefixed.pth", "partial.pth", "cut.pth"):
        with pytest.raises(UserError, match=name):
            PyramidEncoder("resnet18" if name.startswith("other") else "resnet10t", tmp_path / name, [4, 8])


def test_every_weight_that_trains_gets_a_gradient():
    """Several devices need that, and timm keeps a MobileNet's later stages."""
    encoder = PyramidEncoder("mobilenetv3_small_050", False, [2, 4])
    sum(one.sum() for one in encoder(torch.randn(2, 1, 32, 32))).backward()
    assert {(weight.requires_grad, weight.grad is None) for weight in encoder.parameters()} == {
        (True, False),
        (False, True),
    }


def test_an_encoder_gives_timms_own_maps():
    plain = timm.create_model("resnet18", features_only=True, out_indices=[1, 2], in_chans=1)
    ours, images = PyramidEncoder("resnet18", False, [4, 8]), torch.randn(4, 1, 64, 64)
    ours.stages.load_state_dict(plain.state_dict())
    torch.testing.assert_close(ours(images), plain(images), rtol=1e-3, atol=1e-3)
    with pytest.raises(UserError, match="strides"):
        PyramidEncoder("convnext_atto", False, [2, 4])
