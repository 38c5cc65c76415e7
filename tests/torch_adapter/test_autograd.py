import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import nonlin

from .references import NATIVE, leaf, saved_by, with_gradients

MASK = torch.tensor([True, False, True, True])
CALLS = {
    "mish": (nonlin.mish, [(3, 4)]),
    "relu": (nonlin.relu, [(3, 4)]),
    "exponential": (nonlin.exponential, [(3, 4)]),
    "beta": (lambda x, beta: nonlin.swish(x, beta=beta), [(3, 4), (3, 1)]),
    "two parameters": (lambda x, a, b: nonlin.scaled_tanh(x, alpha=a, beta=b), [(3, 4), (3, 1), (4,)]),
    "gated": (nonlin.silu.gated, [(3, 1), (4,)]),
    "derivative": (nonlin.gelu.derivative, [(4,)]),
    "both": (nonlin.tanh.value_and_derivative, [(4,)]),
    "wrt": (lambda g, x, b: nonlin.swish.backward(g, x, beta=b, wrt=("x", "beta")), [(4,), (3, 4), (3, 1)]),
    "softmax": (lambda x: nonlin.softmax(x, 0), [(3, 4)]),
    "masked": (lambda x: nonlin.softmin(x, where=MASK), [(3, 4)]),
    "log_softmax": (nonlin.log_softmax, [(3, 4)]),
    "logsumexp": (lambda x: nonlin.logsumexp(x, 0), [(3, 4)]),
    "row backward": (nonlin.logsumexp.backward, [(3,), (3, 4)]),
    "sparsemax": (nonlin.sparsemax, [(3, 4)]),
    "tau": (lambda x, t: nonlin.gumbel_softmax(x, tau=1 + t * t, rng=1), [(3, 4), (3, 1)]),
    "glu": (nonlin.glu, [(3, 4)]),
    "swiglu": (lambda x, beta: nonlin.swiglu(x, 0, beta=beta), [(4, 3), (3,)]),
}


@pytest.mark.parametrize("case", CALLS)
def test_every_mode_agrees_with_finite_differences(case):
    function, shapes = CALLS[case]
    inputs = [leaf(*shape) for shape in shapes]
    assert gradcheck(function, inputs, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True)


@pytest.mark.parametrize("name", NATIVE)
def test_values_and_slopes_at_kinks_are_pytorchs(name):
    x = torch.tensor([-6, -3, -1, -0.5, 0, 0.5, 1, 3, 6, 2.5], dtype=torch.float64, requires_grad=True)
    assert_close(with_gradients(nonlin.get(name), x), with_gradients(NATIVE[name], x))


@pytest.mark.parametrize(("name", "at"), [("hard_swish", -1.5), ("tanh_shrink", 0.0), ("mish", 0.3)])
def test_third_order_even_where_the_slope_is_zero(name, at):
    x = torch.tensor(at, dtype=torch.float64, requires_grad=True)
    y = nonlin.get(name)(x)
    for order in 1, 2, 3:
        (y,) = torch.autograd.grad(y, x, create_graph=True)
        assert y.item() == pytest.approx(nonlin.get(name).derivative(at, order), abs=1e-14)


@pytest.mark.parametrize("name", ["relu", "relu6", "hard_tanh", "hard_swish", "hard_sigmoid", "squared_relu"])
def test_a_flat_branch_stops_an_infinite_gradient(name):
    x = torch.tensor([-4.0, -4.0, 0.5], requires_grad=True)
    (grad,) = torch.autograd.grad(nonlin.get(name)(x), x, torch.tensor([math.inf, math.nan, math.inf]))
    assert grad.tolist() == [0, 0, math.inf]


def test_subgradients_and_surrogates_reach_autograd():
    x = torch.tensor([-1.0, 0.0, 2.0], requires_grad=True)
    nonlin.relu.with_params(subgradient=0.25)(x).sum().backward()
    assert x.grad.tolist() == [0, 0.25, 1]
    y, grad = with_gradients(nonlin.step.with_params(threshold=0.5).with_surrogate(nonlin.sigmoid), x)
    assert y.tolist() == [0, 0, 1]
    assert_close(grad, with_gradients(lambda x: torch.sigmoid(x - 0.5), x)[1])


@pytest.mark.parametrize(
    ("name", "dtype", "keeps_output"),
    [(name, torch.float32, True) for name in ("relu", "relu6", "softmax", "softmin", "exponential")]
    + [(name, torch.float32, False) for name in ("mish", "sigmoid", "log_softmax", "glu", "swiglu")]
    + [("softmax", torch.bfloat16, False)],
)
def test_one_tensor_is_saved_and_never_overwritten(name, dtype, keeps_output):
    x = leaf(5, 16, dtype=dtype)
    y, (saved,) = saved_by(nonlin.get(name), x)
    assert saved.data_ptr() == (y if keeps_output else x).data_ptr()
    before, grad = saved.clone(), torch.randn_like(y)
    first, second = (torch.autograd.grad(y, x, grad, retain_graph=True)[0] for _ in range(2))
    assert torch.equal(first, second) and torch.equal(saved, before)


def test_a_gated_product_saves_one_tensor_fewer():
    gate, up = leaf(8), leaf(8)
    assert len(saved_by(nonlin.silu.gated, gate, up)[1]) == 2
    assert len(saved_by(lambda a, b: F.silu(a) * b, gate, up)[1]) == 3


def test_a_hook_may_lay_the_saved_tensor_out_anew():
    x = leaf(6, 8)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.t().contiguous().t(), lambda t: t):
        found = with_gradients(nonlin.glu, x)
    assert_close(found, with_gradients(F.glu, x))


def test_changing_a_saved_tensor_is_noticed():
    x = leaf(4) * 1
    y = nonlin.mish(x)
    with torch.no_grad():
        nonlin.relu(x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize("name", ["relu", "mish", "softmax"])
@pytest.mark.parametrize("part", [..., slice(1, 3), (..., slice(None, None, 2))], ids=str)
def test_in_place_has_the_same_gradients(name, part):
    def ours(x):
        whole = x * 1
        view = whole if part is ... else whole[part]
        assert nonlin.get(name)(view, out=view) is view
        return whole

    def theirs(x):
        whole = x * 1
        whole[part] = NATIVE[name](x[part])
        return whole

    x = leaf(4, 6)
    assert_close(with_gradients(ours, x), with_gradients(theirs, x))
    assert gradgradcheck(ours, x)


def test_in_place_on_a_leaf_or_a_chunk_is_refused_and_loses_nothing():
    x = torch.full((4,), -1.0, requires_grad=True)
    for target, message in (x, "leaf"), (x[:2], "leaf"), ((x * 1).chunk(2)[0], "multiple views"):
        with pytest.raises(RuntimeError, match=message):
            nonlin.relu(target, out=target)
        assert target.tolist() == [-1] * len(target)


def test_backward_gives_a_parameters_sum_in_float32_too():
    x = torch.full((100_000,), -1.0, dtype=torch.float16, requires_grad=True)
    d_x, d_slope = nonlin.leaky_relu.backward(torch.ones_like(x), x, wrt=("x", "negative_slope"))
    assert (d_x.dtype, d_slope.dtype, d_slope.item()) == (torch.float16, torch.float32, -100_000)
    assert_close(torch.autograd.grad(d_slope, x)[0], torch.ones_like(x))


def test_a_float32_parameter_gets_a_float32_sum_from_float16_input():
    weight = torch.tensor(0.25, requires_grad=True)
    y = nonlin.prelu(torch.full((300, 400), -1.0, dtype=torch.float16), weight=weight)
    y.backward(torch.ones_like(y))
    assert (y.dtype, weight.grad.item()) == (torch.float16, -120_000)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_repeats_the_random_draw(reentrant):
    x = -torch.ones(50).requires_grad_()
    x.retain_grad()
    draw = nonlin.rrelu.with_params(training=True)
    y = torch.utils.checkpoint.checkpoint(draw, x, use_reentrant=reentrant)
    y.sum().backward()
    assert y.unique().numel() > 40
    assert_close(x.grad, -y)


def test_a_users_formula_trains_its_parameter():
    function = nonlin.activation(lambda x, scale=1.0: x * np.tanh(np.exp(scale * x)))
    inputs = leaf(5, 3), torch.rand(3, dtype=torch.float64, requires_grad=True)
    assert_close(
        with_gradients(lambda x, s: function(x, scale=s), *inputs),
        with_gradients(lambda x, s: x * (s * x).exp().tanh(), *inputs),
    )


def test_a_gates_gradient_overflows_only_if_the_whole_product_does():
    gate, up = torch.tensor([88.0], requires_grad=True), torch.tensor([32.0])
    nonlin.exponential.gated(gate, up).backward(torch.tensor([1 / 64]))
    torch.testing.assert_close(gate.grad, gate.detach().exp() / 2)


@pytest.mark.parametrize("name", ["entmax15", "softpick", "squash"])
def test_recent_row_wise_functions_to_second_order(name):
    torch.manual_seed(1)
    x, eps = torch.randn(3, 5, dtype=torch.float64), torch.tensor(0.3, dtype=torch.float64)
    inputs = [a.requires_grad_() for a in ([x, eps] if name == "softpick" else [x])]

    def function(x, *eps):
        return nonlin.get(name)(x, where=torch.arange(5) != 1, **dict(zip(["eps"], eps, strict=False)))

    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, inputs, check_fwd_over_rev=True)
