from functools import cache

import pytest
import torch
from torch.nn.functional import interpolate, max_pool2d, relu

from medexp.models.layered_unet import LayeredUNet
from medexp.models.unet import UNet
from medexp.models.unet3plus import UNet3Plus
from medexp.models.unetplusplus import UNetPlusPlus
from medexp.training.cpu_kernels import apply_cpu_kernels


def count_parameters_without_heads(model_class, **arguments):
    with torch.device("meta"):
        parameters = model_class(2, **arguments).named_parameters()
    return sum(parameter.numel() for name, parameter in parameters if not name.startswith("heads"))


def test_parameter_counts_match_the_papers():
    assert count_parameters_without_heads(LayeredUNet, convs=1) == 8_449_888
    assert count_parameters_without_heads(LayeredUNet, convs=2) == 10_020_448
    assert round(count_parameters_without_heads(UNet3Plus) / 1e6, 2) == 6.75
    assert round(count_parameters_without_heads(UNet3Plus, width=64, channels=3) / 1e6, 2) == 26.97
    assert round(count_parameters_without_heads(UNet, width=64, channels=3) / 1e6, 2) == 31.04
    assert round(count_parameters_without_heads(UNetPlusPlus) / 1e6, 2) == 9.05


def evaluate_equation_2(model, images):
    """Return the logits of each supervised node, by recursion over the layers of `model`."""

    def upsample(features, scale):
        return interpolate(features, scale_factor=scale, mode="bilinear")

    @cache
    def x(i, j):
        if j == 0:
            first, _, second, _ = model.encoder[i]
            return relu(second(relu(first(images if i == 0 else max_pool2d(x(i - 1, 0), 2)))))
        node = model.nodes[f"{i}_{j}"]
        above = [relu(node.above[k](max_pool2d(x(k, 0), 2 ** (i - k)))) for k in range(i)]
        row = relu(node.row(torch.cat([relu(node.beside[k](x(i, k))) for k in range(j)], 1)))
        below = [relu(node.below[k](upsample(x(i + k + 1, j - k - 1), 2 ** (k + 1)))) for k in range(j)]
        return node.f(torch.cat([*above, row, *below], 1))

    last = model.depth - 1
    supervised = [(0, j) for j in range(last, 0, -1)] + [(i, last - i) for i in range(1, last + 1)]
    return [upsample(head(x(i, j)), 2**i) for head, (i, j) in zip(model.heads, supervised, strict=False)]


@pytest.mark.parametrize("depth", [2, 3, 4, 5])
@pytest.mark.parametrize(("convs", "deep_supervision"), [(1, False), (2, True)])
def test_layered_unet_computes_equation_2(depth, convs, deep_supervision):
    model = LayeredUNet(3, depth, width=4, convs=convs, deep_supervision=deep_supervision)
    images = torch.randn(2, 1, 32, 48)
    outputs = model(images)
    assert len(outputs) == (2 * (depth - 1) if deep_supervision else 1)
    torch.testing.assert_close(outputs, evaluate_equation_2(model, images))


@pytest.mark.parametrize("model_class", [LayeredUNet, UNet, UNetPlusPlus, UNet3Plus])
@pytest.mark.parametrize("deep_supervision", [False, True])
@pytest.mark.parametrize("cpu_kernels", [False, True])
def test_any_size_works_and_every_parameter_gets_a_gradient(model_class, deep_supervision, cpu_kernels):
    model = model_class(4, depth=4, width=2, deep_supervision=deep_supervision)
    if cpu_kernels:
        apply_cpu_kernels(model)
    with torch.inference_mode():  # anything cached here must still work in training
        assert len(model.eval()(torch.randn(2, 1, 19, 9))) == 1
    with torch.autocast("cpu", torch.bfloat16):
        outputs = model.train()(torch.randn(2, 1, 19, 9))
    outputs += model(torch.randn(2, 1, 19, 9))
    assert {(output.shape, output.dtype) for output in outputs} == {((2, 4, 19, 9), torch.float32)}
    assert (len(outputs) > 2) == deep_supervision
    sum(output.square().sum() for output in outputs).backward()
    assert all(parameter.grad is not None for parameter in model.parameters())
