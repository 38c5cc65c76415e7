"""`dense` and Network on tensors."""

import io

import numpy as np
import pandas
import pytest
import scipy.sparse
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import nonlin
from nonlin import Network

SMALL, WIDE = (7, 20, 3), (300, 520, 9)


def make(widths, dtype=torch.float64, rows=(6, 5), requires_grad=True):
    generator = torch.Generator().manual_seed(0)
    shapes = [(*rows, widths[0]), widths[1::-1], widths[1:2], widths[:0:-1], widths[2:]]
    scales = [1, widths[0] ** -0.5, 1, widths[1] ** -0.5, 1]
    arrays = [
        torch.randn(shape, generator=generator) * scale for shape, scale in zip(shapes, scales, strict=True)
    ]
    return [a.to(dtype).requires_grad_(requires_grad) for a in arrays]


def ours(x, w1, b1, w2, b2):
    return Network([(w1, b1, "gelu"), (w2, b2, "log_softmax")])(x)


def theirs(x, w1, b1, w2, b2):
    return F.log_softmax(F.linear(F.gelu(F.linear(x, w1, b1)), w2, b2), -1)


def same(run, *arrays, **tolerance):
    torch.testing.assert_close(run(ours, *arrays), run(theirs, *arrays), **tolerance)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("widths", [SMALL, WIDE])
@pytest.mark.parametrize("rows", [(), (0,), (6, 5), (700,)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16], ids=str)
def test_values_and_gradients(widths, rows, dtype):
    arrays = make(widths, dtype, rows)
    exact = [a.detach().double().requires_grad_() for a in arrays]
    y, wanted = ours(*arrays), theirs(*exact)
    grad = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(dtype)
    found, truths = (
        [y, *torch.autograd.grad(y, arrays, grad)],
        [wanted, *torch.autograd.grad(wanted, exact, grad.double())],
    )
    with torch.no_grad():
        for got, truth in zip([*found, ours(*arrays)], [*truths, wanted], strict=True):
            scale = float(truth.abs().max()) if truth.numel() else 0
            units = 6 if dtype.itemsize == 2 else 60
            assert got.dtype is dtype
            torch.testing.assert_close(
                got.double(), truth, rtol=0, atol=units * torch.finfo(dtype).eps * scale
            )


@pytest.mark.parametrize("widths", [SMALL, WIDE])
@pytest.mark.parametrize("wanted", [{0}, {1}, {2}, {3}, {4}, {1, 4}])
def test_only_some_arrays_need_gradients(widths, wanted):
    arrays = [a.requires_grad_(i in wanted) for i, a in enumerate(make(widths))]
    same(lambda f: torch.autograd.grad(f(*arrays)[..., 0].sum(), [arrays[i] for i in wanted]))


def test_parameters_have_gradients_to_the_second_order():
    def f(x, w1, b1, w2, b2, beta):
        return Network([(w1, b1, nonlin.swish.with_params(beta=beta)), (w2, b2, "softmax")])(x)

    arrays = [*make((3, 4, 2), rows=(5,)), torch.linspace(0.5, 2, 4, dtype=torch.float64, requires_grad=True)]
    assert torch.autograd.gradcheck(f, arrays, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(f, arrays)


@pytest.mark.parametrize("widths", [SMALL, WIDE])
def test_third_derivatives(widths):
    def third(f, x, *weights):
        y = f(x, *weights)[..., 0]
        for _ in range(2):
            (y,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        return torch.autograd.grad(y.sum(), weights[:3])

    same(third, *make(widths))


def test_a_frozen_linear_layer_keeps_no_input_and_can_be_differentiated_twice():
    x, weight, *_ = make(SMALL)
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda a: kept.append(a) or a, lambda a: a):
        y = nonlin.identity.dense(x, weight := weight.detach())
    assert [a.data_ptr() for a in kept] == [weight.data_ptr()]
    (first,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
    torch.testing.assert_close(
        torch.autograd.grad(first.sum(), x)[0], (2 * weight.T @ weight).sum(0).expand_as(x)
    )


@pytest.mark.parametrize("widths", [SMALL, WIDE])
@pytest.mark.parametrize(
    "run",
    [
        lambda f, x, *w: torch.func.vmap(lambda row: f(row, *w))(x),
        lambda f, x, *w: torch.func.hessian(lambda row: f(row, *w)[0])(x[0, 0]),
        lambda f, x, *w: torch.func.vmap(
            torch.func.grad(lambda w1, row: f(row, w1, *w[1:]).sum()), (None, 0)
        )(w[0], x),
        lambda f, x, *w: torch.autograd.grad(checkpoint(f, x, *w, use_reentrant=False)[..., 0].sum(), w),
        lambda f, x, *w: (
            torch.autograd.grad(f(x, *w).mul_(2).square().sum(), w)
            if f is ours
            else torch.autograd.grad((2 * f(x, *w)).square().sum(), w)
        ),
        lambda f, x, *w: torch.autograd.grad(
            f(x.transpose(0, 1), *w).transpose(0, 1).square().sum(), (x, *w)
        ),
        lambda f, x, *w: torch.autograd.grad(f(x, *w).transpose(0, 1).contiguous().square().sum(), (x, *w)),
        lambda f, *arrays: f(*(a.to("meta") for a in arrays)).shape,
    ],
)
def test_transforms(widths, run):
    same(run, *make(widths))


def test_autocast_gives_what_it_gives_pytorchs_own_layers():
    x, w1, b1, *_ = make(SMALL, torch.float32)
    with torch.autocast("cpu"):
        torch.testing.assert_close(nonlin.tanh.dense(x, w1, b1), F.linear(x, w1, b1).tanh())


def test_a_weight_that_changes_before_backward_is_noticed():
    x, w1, *others = make(SMALL)
    y = ours(x, w1, *others)
    with torch.no_grad():
        w1 += 1
    with pytest.raises(RuntimeError, match="inplace operation"):
        y.sum().backward()


def test_an_optimiser_trains_a_network_that_was_made_once():
    x, *weights = make(SMALL, torch.float32)
    net, optimiser = Network([(*weights[:2], "mish"), (*weights[2:], None)]), torch.optim.Adam(weights, 0.03)
    for _ in range(100):
        optimiser.zero_grad()
        (loss := (net(x) - x[..., :3].sin()).square().mean()).backward()
        optimiser.step()
    assert loss < 0.01


@pytest.mark.parametrize("requires_grad", [False, True])
def test_vjp_and_jacobian(requires_grad):
    x, w1, b1, w2, b2 = arrays = make(SMALL, rows=(4,), requires_grad=requires_grad)
    net = Network([(w1, b1, "gelu"), (w2, b2, "log_softmax")])
    (y, pullback), (wanted, wanted_pullback) = net.vjp(x), torch.func.vjp(theirs, *arrays)
    d_x, by_layer = pullback(wanted)
    torch.testing.assert_close(
        [y, d_x, *by_layer[0][:2], *by_layer[1][:2]], [wanted, *wanted_pullback(wanted)]
    )
    jacobian = net.jacobian(x)
    torch.testing.assert_close(
        jacobian, torch.func.vmap(torch.func.jacrev(lambda row: theirs(row, *arrays[1:])))(x)
    )
    assert jacobian.requires_grad == requires_grad


@pytest.mark.parametrize("widths", [SMALL, WIDE])
def test_a_pullback_has_its_own_copies(widths):
    x, w1, b1, w2, b2 = arrays = make(widths, requires_grad=False)
    y, pullback = Network([(w1, b1, "gelu"), (w2, b2, "log_softmax")]).vjp(x)
    wanted = torch.func.vjp(theirs, *arrays)[1](y)
    for array in arrays:
        array.data.zero_()
    d_x, by_layer = pullback(y)
    torch.testing.assert_close([d_x, *by_layer[0][:2], *by_layer[1][:2]], list(wanted))


@pytest.mark.parametrize("widths", [SMALL, WIDE])
@pytest.mark.parametrize("rows", [(2,), (40,)])
def test_a_broadcast_gradient_through_weights_by_column(widths, rows):
    x, weight, *_ = make(widths, rows=rows)
    weight = weight.detach().T.contiguous().T.requires_grad_()
    found = torch.autograd.grad(nonlin.identity.dense(x, weight).sum(), (x, weight))
    torch.testing.assert_close(found, torch.autograd.grad(F.linear(x, weight).sum(), (x, weight)))


def test_a_mode_in_one_run_of_a_checkpoint_changes_no_gradient():
    def run(f):
        x, weight, *_ = make((6, 6, 6), rows=(6,))
        with torch.device("cpu"):
            y = checkpoint(f, x, weight, use_reentrant=False)
        return torch.autograd.grad(y.square().sum(), (x, weight))

    torch.testing.assert_close(run(nonlin.tanh.dense), run(lambda x, weight: F.linear(x, weight).tanh()))


def test_ndarrays_go_with_tensors():
    x, *weights = make(SMALL, requires_grad=False)
    torch.testing.assert_close(ours(x, *(w.numpy() for w in weights)), theirs(x, *weights))
    torch.testing.assert_close(ours(x.numpy(), *weights), theirs(x, *weights))


def test_tensors_take_what_ndarrays_take():
    x, weight, bias, *_ = make(SMALL, rows=(4,), requires_grad=False)
    y = nonlin.tanh.dense(pandas.DataFrame(x.numpy()), weight, tuple(bias.tolist()))
    torch.testing.assert_close(y, F.linear(x, weight, bias).tanh())
    d_x, _ = Network([(weight, bias, None)]).vjp(x)[1](y.numpy()[::-1])
    torch.testing.assert_close(d_x, y.flip(0) @ weight)


def test_a_tensor_as_a_parameter_leaves_ndarrays_their_precision():
    x, weight, *_ = make(SMALL, requires_grad=False)
    y = nonlin.swish.dense(x.numpy(), weight.numpy(), beta=torch.ones((), requires_grad=True))
    torch.testing.assert_close(y, F.silu(F.linear(x, weight)))


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.ones((2, 2), complex), "x must be real"),
        (np.ma.masked_equal(np.eye(2), 0), "masked entries"),
        (scipy.sparse.csr_array(np.eye(2)), "only if the weights are ndarrays"),
    ],
)
def test_arrays_that_a_tensor_cannot_stand_for_are_refused(x, message):
    with pytest.raises(TypeError, match=message):
        nonlin.tanh.dense(x, torch.eye(2))


def test_shapes_that_do_not_chain_are_named():
    x, w1, *_ = make(SMALL)
    with pytest.raises(ValueError, match="takes 20 inputs, but x has 7"):
        nonlin.relu.dense(x, w1.T)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(7, 20), torch.nn.Linear(20, 3)
        self.net = Network([(self.first.weight, self.first.bias, "mish")])

    def forward(self, x):
        return nonlin.silu.dense(self.net(x), self.second.weight, self.second.bias)


def through_onnx(model, x):
    import onnxruntime

    torch.onnx.export(model, (x,), file := io.BytesIO(), input_names=["x"], dynamo=False)
    session = onnxruntime.InferenceSession(file.getvalue())
    return lambda x: torch.from_numpy(session.run(None, {"x": np.asarray(x)})[0])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "convert",
    [
        lambda model, x: torch.compile(model, fullgraph=True, backend="aot_eager"),
        lambda model, x: torch.fx.symbolic_trace(model),
        lambda model, x: torch.jit.trace(model, x),
        lambda model, x: torch.export.export(model, (x,)).module(),
        through_onnx,
    ],
)
def test_tracers_and_exporters(convert):
    model, x = Model().eval(), torch.randn(4, 7)
    converted, other = convert(model, x), torch.randn(4, 7)
    torch.testing.assert_close(converted(other), F.silu(model.second(F.mish(model.first(other)))))
