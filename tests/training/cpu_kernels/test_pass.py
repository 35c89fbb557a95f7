"""A model with the pass must be indistinguishable from the plain model, except by its speed and rounding."""

import copy
import pickle
from functools import partial

import pytest
import timm
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn.utils import parametrizations, prune

from medexp.config.schema import TrainerConfig
from medexp.models.clas import CLAS
from medexp.models.layered_unet import LayeredUNet
from medexp.models.unet3plus import UNet3Plus
from medexp.training.cpu_kernels import apply_cpu_kernels, conv2d, conv3d
from medexp.training.hardware import prepare_model


def create_users_model():
    return nn.Sequential(
        nn.Conv2d(1, 4, 3, padding=1),
        nn.Tanh(),
        nn.Conv2d(4, 4, 3, padding="same", dilation=2),
        nn.Conv2d(4, 4, 3, padding=1, groups=2),
        nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect"),
        nn.Conv2d(4, 4, 3, stride=2, padding=1, bias=False),
        nn.Tanh(),
        nn.Unflatten(1, (1, 4)),
        nn.Conv3d(1, 2, 3, padding=1),
    )


MODELS = {
    "layered_unet": (partial(LayeredUNet, 2, depth=3, width=4), (2, 1, 8, 12)),
    "unet3plus": (partial(UNet3Plus, 2, depth=3, width=4, deep_supervision=True), (2, 1, 8, 12)),
    "clas": (partial(CLAS, 2, width=1), (1, 4, 32, 32)),
    "resnet": (partial(timm.create_model, "resnet10t", in_chans=1, num_classes=2, channels=(4,) * 4), (2, 1, 40, 40)),
    "users_model": (create_users_model, (2, 1, 8, 12)),
}


@pytest.fixture(autouse=True)
def use_kernels_at_any_size(monkeypatch):
    monkeypatch.setattr(conv2d, "_IM2COL_MAX_PIXELS", {torch.float64: 100})
    for name in ("CHANNELS", "PIXELS", "ELEMENTS", "FORWARD_CHANNELS"):
        monkeypatch.setattr(conv2d, f"_WINOGRAD_MIN_{name}", 0)
    monkeypatch.setattr(conv2d, "_IM2COL_MIN_OUT_CHANNELS", 0)
    monkeypatch.setattr(conv3d, "_is_winograd_faster", lambda _: True)


def prepare_on_cpu(model, cpu_kernels):
    config = TrainerConfig(max_epochs=1, batch_size=1, lr=1.0, cpu_kernels=cpu_kernels)
    return prepare_model(model, config, torch.device("cpu"))


def create_pair(create_model, input_shape):
    """Return a plain model in fp64, a copy with the pass, and an input."""
    torch.manual_seed(0)
    model = create_model().double()
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)  # biases start at zero, which would hide a wrong one
    plain, fast = prepare_on_cpu(copy.deepcopy(model), cpu_kernels=False), prepare_on_cpu(model, cpu_kernels=True)
    return plain, fast, torch.randn(input_shape, dtype=torch.float64, requires_grad=True)


@pytest.fixture(params=MODELS)
def pair(request):
    return create_pair(*MODELS[request.param])


def compute_loss(model, inputs):
    outputs = model(inputs)
    return sum(output.sin().sum() for output in ([outputs] if torch.is_tensor(outputs) else outputs))


def compute_gradients(model, inputs):
    loss = compute_loss(model, inputs)
    return loss, torch.autograd.grad(loss, [inputs, *model.parameters()])


def list_backward_operations(loss):
    visited, pending = set(), [loss.grad_fn]
    while pending:
        if (node := pending.pop()) is not None and node not in visited:
            visited.add(node)
            pending += [parent for parent, _ in node.next_functions]
    return sorted(type(node).__name__ for node in visited)


def assert_equivalent(function, plain, fast, inputs):
    torch.testing.assert_close(function(fast, inputs), function(plain, inputs), rtol=1e-7, atol=1e-7)


def test_outputs_gradients_and_state_match(pair):
    plain, fast, inputs = pair
    assert_equivalent(compute_gradients, *pair)
    torch.testing.assert_close(fast.state_dict(), plain.state_dict())
    assert repr(fast) == repr(plain)
    assert any("Winograd" in name for name in list_backward_operations(compute_loss(fast, inputs)))


@pytest.mark.parametrize("depth", [2, 4, 5])
@pytest.mark.parametrize("model_class", [LayeredUNet, UNet3Plus])
def test_fused_decoders_match_at_any_depth(model_class, depth):
    plain, fast, inputs = create_pair(partial(model_class, 3, depth, width=4, deep_supervision=True), (2, 1, 16, 32))
    assert_equivalent(compute_gradients, plain, fast, inputs)
    assert "BaddbmmBackward0" in list_backward_operations(compute_loss(fast, inputs)) or depth == 2


def test_second_derivatives_match(pair):
    def compute_penalty_gradients(model, inputs):
        variables = [inputs, *model.parameters()]
        gradients = torch.autograd.grad(compute_loss(model, inputs), variables, create_graph=True)
        penalty = sum(gradient.square().sum() for gradient in gradients)
        return torch.autograd.grad(penalty.log(), variables)

    assert_equivalent(compute_penalty_gradients, *pair)


def test_second_derivatives_of_3d_convolution_in_bf16():
    plain, clips = nn.Conv3d(2, 3, 3, padding=1), torch.randn(1, 2, 4, 6, 6, requires_grad=True)
    results = []
    for conv, is_bf16 in ((plain, False), (apply_cpu_kernels(copy.deepcopy(plain)), True)):
        with torch.autocast("cpu", torch.bfloat16, enabled=is_bf16):
            loss = conv(clips).float().square().sum()
        gradients = torch.autograd.grad(loss, [clips, conv.weight], create_graph=True)
        results.append(torch.autograd.grad(sum(gradient.square().sum() for gradient in gradients), conv.weight)[0])
    assert (results[1] - results[0]).abs().max() < 0.03 * results[0].abs().max()


def test_forward_mode_and_vectorized_derivatives_match():
    def compute_derivatives(model, inputs):
        with forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(model(forward_ad.make_dual(inputs, torch.ones_like(inputs)))).tangent
        jacobian = torch.autograd.functional.jacobian(lambda x: model(x).sum((0, 3, 4)), inputs, vectorize=True)
        return tangent, jacobian, torch.func.vmap(torch.func.grad(partial(compute_loss, model)))(inputs[:, None])

    assert_equivalent(compute_derivatives, *create_pair(*MODELS["users_model"]))


def record_hook_calls(model, inputs, method_name, module_names):
    """Return the name and the tensors of each call of the hooks that `method_name` registers on `module_names`."""
    calls = []

    def record(name, _, *values):
        tensors = [value if isinstance(value, tuple) else (value,) for value in values]
        calls.append((name, [item.clone() for group in tensors for item in group if torch.is_tensor(item)]))

    handles = [getattr(model.get_submodule(name), method_name)(partial(record, name)) for name in module_names]
    compute_gradients(model, inputs)
    for handle in handles:
        handle.remove()
    return calls


def assert_same_hook_calls(plain, fast, inputs, method_name, module_names):
    expected, actual = (record_hook_calls(model, inputs, method_name, module_names) for model in (plain, fast))
    assert [name for name, _ in actual] == [name for name, _ in expected]
    torch.testing.assert_close([call[1] for call in actual], [call[1] for call in expected], rtol=1e-7, atol=1e-7)
    return {name for name, _ in actual}


@pytest.mark.parametrize("method_name", ["register_forward_hook", "register_forward_pre_hook"])
def test_forward_hooks_fire_on_every_layer(pair, method_name):
    modules = dict(pair[0].named_modules())
    called = assert_same_hook_calls(*pair, method_name, modules)
    assert {name for name, module in modules.items() if isinstance(module, nn.Conv2d | nn.Conv3d)} <= called


@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
@pytest.mark.parametrize(
    ("model_name", "module_name"),
    [
        *[("layered_unet", f"nodes.{name}") for name in ("1_1.above.0", "0_2.beside.1", "0_2.below.1", "0_2.f.0")],
        ("layered_unet", "nodes.0_1.row"),
        ("unet3plus", "branches.0_from_2.0"),
        ("unet3plus", "branches.0_from_2"),
        ("clas", "decoder.4.convs.0"),
        ("resnet", "maxpool"),
    ],
)
def test_single_hook_fires_on_a_fused_layer(model_name, module_name, kind):
    assert assert_same_hook_calls(*create_pair(*MODELS[model_name]), f"register_{kind}_hook", [module_name])


def test_global_hooks_fire(pair):
    plain, fast, inputs = pair
    calls = []
    with nn.modules.module.register_module_forward_hook(lambda module, *_: calls.append(type(module).__name__)):
        plain(inputs)
        expected = calls.copy()
        fast(inputs)
    assert calls == 2 * expected


@pytest.mark.parametrize(
    "modify",
    [
        lambda node: node.below.__setitem__(0, nn.Sequential(node.below[0], nn.Tanh())),
        lambda node: setattr(node.below[0], "padding_mode", "reflect"),
        lambda node: setattr(node.beside[0], "forward", lambda features: 2 * features),
        lambda node: prune.ln_structured(node.beside[0], "weight", 0.5, n=1, dim=0),
        lambda node: parametrizations.weight_norm(node.below[0]),
    ],
)
def test_modified_layers_are_respected(modify):
    plain, fast, inputs = create_pair(*MODELS["layered_unet"])
    for model in (plain, fast):
        modify(model.nodes["0_1"])
    assert_equivalent(compute_loss, plain, fast, inputs)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copy_is_independent_and_keeps_the_fast_paths(pair, duplicate):
    plain, fast, inputs = pair
    copied, operations = duplicate(fast), list_backward_operations(compute_loss(fast, inputs))
    for parameter in fast.parameters():
        parameter.data.zero_()
    assert_equivalent(compute_loss, plain, copied, inputs)
    assert list_backward_operations(compute_loss(copied, inputs)) == operations


def test_exported_graph_is_that_of_the_plain_model(pair):
    plain, fast, inputs = pair
    graphs = [torch.export.export(model.eval(), (inputs.detach(),)).graph for model in (plain, fast)]
    assert [node.target for node in graphs[1].nodes] == [node.target for node in graphs[0].nodes]


@pytest.mark.parametrize("model_name", ["layered_unet", "users_model"])
def test_compiles_without_graph_breaks(model_name):
    plain, fast, inputs = create_pair(*MODELS[model_name])
    assert_equivalent(compute_loss, plain, torch.compile(fast, backend="eager", fullgraph=True), inputs)


def test_cpu_kernels_false_leaves_the_model_plain():
    model = prepare_on_cpu(LayeredUNet(2, depth=2, width=2), cpu_kernels=False)
    assert (type(model), type(model.encoder[0][0])) == (LayeredUNet, nn.Conv2d)
