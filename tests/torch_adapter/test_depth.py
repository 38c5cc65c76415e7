"""`init_orthogonal`, and shaped functions in PyTorch models."""

import copy
import io

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

import nonlin
from nonlin.torch import Module, init_orthogonal, replace


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Linear(6, 6), (4, 6)),
        (lambda: nn.Linear(3, 12, bias=False), (4, 3)),
        (lambda: nn.Linear(3, 12, dtype=torch.bfloat16), (4, 3)),
        (lambda: parametrizations.weight_norm(nn.Linear(3, 12)), (4, 3)),
        (lambda: nn.Conv1d(4, 12, 3, padding=2, dilation=2, groups=2), (2, 4, 5)),
        (lambda: nn.Conv2d(1, 8, 3, padding=1).to(memory_format=torch.channels_last), (2, 1, 5, 5)),
        (lambda: nn.Conv3d(2, 2, (1, 2, 3), padding="same"), (2, 2, 3, 3, 3)),
        (lambda: nn.ConvTranspose2d(4, 12, 3, padding=1, groups=2), (2, 4, 5, 5)),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_a_layer_keeps_the_mean_square_at_each_place(make, shape):
    torch.manual_seed(0)
    layer = make()
    x = torch.randn(shape).to(layer.weight.dtype)
    assert init_orthogonal(layer) is layer
    rtol = 0.03 if x.dtype == torch.bfloat16 else 1e-5
    torch.testing.assert_close(layer(x).square().mean(1), x.square().mean(1), rtol=rtol, atol=1e-6)


def test_it_follows_the_generator_and_leaves_other_modules():
    model = nn.Sequential(nn.Linear(8, 3), nn.LayerNorm(3), nn.PReLU())
    nn.init.normal_(model[1].bias)
    before, weight, drawn = copy.deepcopy(model[1:].state_dict()), model[0].weight, []
    for seed in (0, 1, 0):
        torch.manual_seed(seed)
        drawn.append(init_orthogonal(model)[0].weight.clone())
    assert model[0].weight is weight and drawn[0].equal(drawn[2]) and not drawn[0].equal(drawn[1])
    torch.testing.assert_close(weight @ weight.T, torch.eye(3))
    torch.testing.assert_close(model[1:].state_dict(), before)


def test_a_refused_model_is_unchanged():
    for last, message in [
        (nn.LazyLinear(2), "one batch"),
        (prune.identity(nn.Linear(2, 2), "weight"), "lost"),
    ]:
        model = nn.Sequential(nn.Linear(2, 2), last)
        before = model[0].weight.clone()
        with pytest.raises(ValueError, match=f"'1'.*{message}"):
            init_orthogonal(model)
        assert model[0].weight.equal(before)
    with pytest.raises(ValueError, match="no linear layer"):
        init_orthogonal(nn.ReLU())
    with pytest.raises(TypeError, match="not Tensor"):
        init_orthogonal(torch.ones(2, 2))


def test_the_gradient_crosses_50_replaced_layers_and_the_model_saves():
    torch.manual_seed(0)
    model = nn.Sequential(*(layer for _ in range(50) for layer in (nn.Linear(64, 64), nn.Sigmoid())))
    init_orthogonal(replace(model, "sigmoid", "swish:depth=50:learn=beta"))
    x = torch.randn(64, 64, requires_grad=True)
    (y := model(x)).backward(torch.randn(64, 64))
    assert 0.7 < y.square().mean() < 1.4 and 1 < x.grad.square().mean() < 2.2
    assert isinstance(model[1], Module) and model.get_parameter("99.beta").grad != 0
    torch.save(model, file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue()), weights_only=False)(x).equal(y)


@pytest.mark.slow
def test_compiled_code_may_shape_a_function():
    def f(x):
        return nonlin.tanh.for_depth(7)(x)

    x = torch.linspace(-2, 2, 9)
    torch.testing.assert_close(torch.compile(f, backend="aot_eager", fullgraph=True)(x), f(x))
