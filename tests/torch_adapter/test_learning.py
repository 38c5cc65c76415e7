"""`learn`, `channels` and `dim`."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import nonlin
import nonlin.torch as nt
from tests.support.processes import run_python


@nonlin.activation
def bent(x, a=(0.0, 1.0, 0.5), beta=2.0):
    return a[0] + a[1] * x + a[2] * np.tanh(beta * x)


@nonlin.activation
def rms_norm(x, weight=1.0):
    return weight * x / np.sqrt(np.mean(x**2, axis=-1, keepdims=True))


def shaken(module):
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(torch.rand_like(parameter))
    return module


@pytest.mark.parametrize(
    ("shape", "dim", "view"),
    [((2, 4, 3, 3), None, (4, 1, 1)), ((2, 4), None, (4,)), ((2, 3, 4), -1, (4,)), ((4, 3), 0, (4, 1))],
)
def test_each_channel_learns_its_own(shape, dim, view):
    module, x = shaken(nt.Module(bent, learn=True, channels=4, dim=dim)), torch.randn(shape)
    assert {name: p.shape for name, p in module.named_parameters()} == {"a": (3, 4), "beta": (4,)}
    a, beta = module.a.view(3, *view), module.beta.view(view)
    ours, theirs = module(x), a[0] + a[1] * x + a[2] * torch.tanh(beta * x)
    assert_close(ours, theirs)
    assert_close(*(torch.autograd.grad(y, [module.a, module.beta], x) for y in (ours, theirs)))
    axis = 1 if dim is None else dim
    np.testing.assert_allclose(
        module.to_activation(2)(x.select(axis, 2)), ours.detach().select(axis, 2), atol=1e-5
    )


def test_dim_is_a_row_wise_functions_axis_too():
    x, module = torch.randn(2, 4, 3), shaken(nt.Module(rms_norm, "weight", channels=4, dim=1))
    assert_close(module(x), module.weight[:, None] * x / x.square().mean(1, keepdim=True).sqrt())
    for channels in 1, 3:  # Without dim, the axis stays the last.
        assert_close(nt.Module(rms_norm, True, channels=channels)(x), rms_norm(x))
    assert_close(nt.Module("softmax", dim=0)(x), x.softmax(0))


def test_a_formulas_own_parameter_wins():
    own = nonlin.activation(lambda x, dim=1.0, channels=1.0, learn=1.0: x * dim + channels * learn)
    assert nt.Module(own, dim=2, channels=3, learn=4)(torch.ones(1)) == 14


def test_marks_and_generated_classes():
    x = torch.randn(2, 3, 5)
    marked, generated = nt.Module("swish:learn=beta:beta=2", channels=3), nt.Swish(2, learn=True, channels=3)
    generated.load_state_dict(shaken(marked).state_dict())
    assert_close(pickle.loads(pickle.dumps(generated))(x), marked(x))
    generated.reset_parameters()
    assert repr(generated) == "Swish(learn=['beta'], channels=3, dim=1, beta=[2, 2, 2])"
    assert generated.to_activation(0).params == {"beta": 2}
    model = nt.replace(nn.Sequential(nn.ReLU(), nn.ReLU()), "relu", "swish:learn=beta")
    assert [name for name, _ in model.named_parameters()] == ["0.beta", "1.beta"]


def test_the_printed_form_shows_what_was_learned():
    module = nt.Module(bent, learn=True)
    nn.init.constant_(module.beta, 1.23456)
    assert repr(module) == "Module(bent, learn=['a', 'beta'], a=[0, 1, 0.5], beta=1.235)"
    assert "a=<3 x 64 from 0 to 1>" in repr(nt.Module(bent, learn="a", channels=64))
    assert repr(nt.Module(bent, learn="a", device="meta")) == "Module(bent, learn=['a'])"


def saved(module):
    torch.save(module, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def from_the_meta_device(module):
    fresh = nt.Module(bent, learn=True, channels=4, device="meta").to_empty(device="cpu")
    assert fresh.beta.tolist() == [2] * 4
    fresh.load_state_dict(module.state_dict())
    return fresh


EXAMPLE = (torch.ones(2, 4, 3),)
TOOLS = {
    "deepcopy": copy.deepcopy,
    "save": saved,
    "meta": from_the_meta_device,
    "fx": torch.fx.symbolic_trace,
    "trace": lambda module: torch.jit.trace(module, EXAMPLE),
    "export": lambda module: torch.export.export(module, EXAMPLE).module(),
    "compile": lambda module: torch.compile(module, backend="aot_eager", fullgraph=True),
}


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace.*deprecated", "error::torch.jit.TracerWarning")
@pytest.mark.parametrize("tool", TOOLS)
def test_other_tools_keep_it_trainable(tool):
    module, x = shaken(nt.Module(bent, learn=True, channels=4)), torch.randn(2, 4, 3)
    found = [
        (y := m(x), torch.autograd.grad(y, [p for _, p in sorted(m.named_parameters())], x))
        for m in (TOOLS[tool](module), module)
    ]
    assert_close(*found)


def test_one_channel_serves_fully_shard():
    script = """
        import torch, nonlin.torch as nt
        from torch.distributed.fsdp import fully_shard
        from torch.testing._internal.distributed.fake_pg import FakeStore  # It needs no network.
        torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
        model = torch.nn.Sequential(torch.nn.Linear(3, 5), nt.Module("swish", learn=True, channels=1))
        fully_shard(model)
        model(torch.ones(3)).sum().backward()
        print(model[1].beta.grad.to_local().count_nonzero().item(), model[1])
        torch.distributed.destroy_process_group()
    """
    assert run_python(script).splitlines()[-1] == "1 Module(swish, learn=['beta'], channels=1)"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: nt.Module("swish", dim=1), "each element alone"),
        (lambda: nt.Swish(dim=1), "each element alone"),
        (lambda: nt.Module("swish", channels=4), "give learn="),
        (lambda: nt.Module("swish", learn=True, channels=0), "positive integer"),
        (
            lambda: nt.Module("swish", learn=True, channels=4, beta=[1, 2]),
            r"must start from shape \(\) or \(4,\)",
        ),
        (lambda: nt.Module("prelu", learn=True), "starting value"),
        (lambda: nt.Module("swish", learn=True, channels=4)(torch.ones(4)), "only 1 axes"),
        (lambda: nt.Module("swish", learn=True, channels=4)(torch.ones(2, 3, 4)), "does not broadcast"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()
