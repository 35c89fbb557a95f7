import pytest
import torch

from medexp.models.coordinate_regressor import CoordinateRegressor

# The published ImageNet counts, less two input channels and with 8 outputs in place of 1,000.
PARAMETERS = {
    "alexnet": 61_100_840 - 2 * 64 * 121 - 992 * 4097,
    "vgg16": 138_357_544 - 2 * 64 * 9 - 992 * 4097,
    "resnet18": 11_689_512 - 2 * 64 * 49 - 992 * 513,
    "resnet34": 21_797_672 - 2 * 64 * 49 - 992 * 513,
    "resnet50": 25_557_032 - 2 * 64 * 49 - 992 * 2049,
    "resnet101": 44_549_160 - 2 * 64 * 49 - 992 * 2049,
    "resnet152": 60_192_808 - 2 * 64 * 49 - 992 * 2049,
}


@pytest.mark.parametrize("backbone", PARAMETERS)
def test_backbones_match_published_parameter_counts(backbone):
    model = CoordinateRegressor(backbone, points=4, image_size=64)
    assert sum(parameter.numel() for parameter in model.parameters()) == PARAMETERS[backbone]
    dropouts = [module.p for module in model.modules() if isinstance(module, torch.nn.Dropout) and module.p]
    assert dropouts == ([] if "resnet" in backbone else [0.5, 0.5])
    assert model(torch.zeros(2, 1, 64, 64)).shape == (2, 4, 2)


@pytest.mark.parametrize("backbone", ["convnext_atto", "vit_tiny_patch16_224", "mobilenetv3_small_050"])
def test_other_timm_backbones_give_coordinates_in_fp32(backbone):
    with torch.autocast("cpu", torch.bfloat16):
        points = CoordinateRegressor(backbone, points=7, image_size=96)(torch.zeros(2, 1, 96, 96))
    assert (points.shape, points.dtype) == ((2, 7, 2), torch.float32)
