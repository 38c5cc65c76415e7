"""A network's derivatives for its inputs, against nested autograd on PyTorch's own operations."""

import copy
import itertools
import pickle
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

import nonlin
from nonlin import Network
from tests.layers.reference import flattened
from tests.layers.test_arrays import peak_bytes
from tests.support.catalogue import callable_activation
from tests.support.paths import PATHS, use_path

NATIVE = {
    None: lambda z: z,
    "tanh": torch.tanh,
    "silu": F.silu,
    "relu": F.relu,
    "softmax": partial(F.softmax, dim=-1),
}
QUADRATIC = nonlin.activation(lambda x, a=(1.0, 0.25): a[0] * x + a[1] * x * x)
close = partial(assert_close, rtol=1e-8, atol=1e-9)


def arrays_for(widths, batch=(7,), seed=0):
    """x, and then each weight and bias."""
    torch.manual_seed(seed)
    shapes = [(*batch, widths[0]), *(s for k, n in itertools.pairwise(widths) for s in ((n, k), (n,)))]
    scales = [1, *(scale for k in widths[:-1] for scale in (k**-0.5, 0.5))]
    return [
        (torch.randn(s, dtype=torch.float64) * c).requires_grad_()
        for s, c in zip(shapes, scales, strict=True)
    ]


def built(weights, names):
    return Network(zip(weights[::2], weights[1::2], names, strict=True))


def nested(model, x, term):
    def by(y, index):
        columns = [0 * x[..., index]] * y.shape[-1]
        for output in range(y.shape[-1]) if y.requires_grad else ():
            grad = torch.autograd.grad(y[..., output].sum(), x, create_graph=True, materialize_grads=True)[0]
            columns[output] = grad[..., index]
        return torch.stack(columns, -1)

    every = range(x.shape[-1])
    if term == "laplacian":
        return sum(nested(model, x, (i, i)) for i in every)
    if term == "jacobian":
        return torch.stack([nested(model, x, (i,)) for i in every], -1)
    if term == "hessian":
        return torch.stack([torch.stack([nested(model, x, (i, j)) for j in every], -1) for i in every], -2)
    y = model(x)
    for index in term:
        y = by(y, index)
    return y


def expected(arrays, names, terms, functions=NATIVE):
    """The values, a gradient for each, and the gradients for the arrays."""
    x, *weights = arrays

    def model(x):
        for weight, bias, name in zip(weights[::2], weights[1::2], names, strict=True):
            x = functions[name](F.linear(x, weight, bias))
        return x

    values = [nested(model, x, term) for term in terms]
    grads = [torch.randn(value.shape, dtype=torch.float64) for value in values]
    loss = sum((value * grad).sum() for value, grad in zip(values, grads, strict=True)) + 0 * x.sum()
    return (
        [value.detach() for value in values],
        grads,
        torch.autograd.grad(loss, arrays, materialize_grads=True),
    )


def check(arrays, names, terms, functions=NATIVE):
    values, grads, gradients = expected(arrays, names, terms, functions)
    found = built(arrays[1:], names).derivatives(*terms)(arrays[0])
    close((list(found), torch.autograd.grad(found, arrays, grads)), (values, gradients))

    x, *weights = (a.detach().numpy() for a in arrays)
    own = built(weights, names).derivatives(*terms)
    found, pullback = own.vjp(x)
    pulled = flattened(pullback(*(grad.numpy() for grad in grads)))
    close([torch.from_numpy(a) for a in (*own(x), *found, *pulled)], [*values, *values, *gradients])


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    ("widths", "names", "terms"),
    [
        ((2, 9, 9, 1), ("tanh", "tanh", None), [(), (0,), (1,), (1, 1)]),
        ((3, 9, 2), ("silu", "tanh"), ["jacobian", "hessian", "laplacian"]),
        ((2, 5, 5, 2), ("tanh", "silu", None), [(1, 0, 1), (0, 0, 1, 1), (1, 1, 1, 1)]),
        ((6, 9, 2), ("tanh", "tanh"), ["jacobian", ()]),
        ((2, 9, 5), ("softmax", "softmax"), ["jacobian", (1,), (1,)]),
        ((5, 9, 2), ("softmax", "softmax"), ["jacobian"]),
        ((2, 4, 4, 3), (None, "relu", None), ["laplacian", (0,), (0, 1)]),
        ((2, 3), (None,), ["jacobian", (1, 1)]),
        ((3, 1), (None,), ["jacobian"]),
        ((2, 420, 420, 1), ("tanh", "tanh", None), [(), "laplacian"]),
        ((45, 6, 6, 1), ("tanh", "tanh", None), ["laplacian"]),
    ],
)
@pytest.mark.parametrize("batch", [(), (2, 150)])
def test_values_and_gradients(widths, names, terms, batch):
    check(arrays_for(widths, batch), names, terms)


@settings(max_examples=12)
@given(st.data())
def test_any_terms_of_any_network(data):
    widths = data.draw(st.lists(st.integers(1, 4), min_size=2, max_size=4))
    names = [data.draw(st.sampled_from([None, "tanh"])) for _ in widths[1:]]
    term = st.lists(st.integers(0, widths[0] - 1), max_size=3).map(tuple) | st.sampled_from(
        ["jacobian", "laplacian"]
    )
    batch = data.draw(st.sampled_from([(0,), (20,), (3, 7)]))
    check(arrays_for(widths, batch), names, data.draw(st.lists(term, min_size=1, max_size=3)))


@pytest.mark.parametrize("path", PATHS[1:])
def test_each_code_path(path):
    with use_path(path):
        check(arrays_for((2, 9, 9, 1), (70,)), ("tanh", "tanh", None), [(), "laplacian"])


def elementwise():
    """CI takes a few of the functions."""
    names = [name for name in nonlin.names() if nonlin.get(name).kind == "elementwise" and name != "rrelu"]
    quick = ("mish", "leaky_relu", "step", "rational")
    return [pytest.param(name, marks=[] if name in quick else [pytest.mark.slow]) for name in names]


@pytest.mark.parametrize("name", elementwise())
def test_every_function(name):
    f = callable_activation(name)
    check(arrays_for((2, 3, 3, 1), (9,)), (f, f, None), [(0,), (0, 1)], {f: f, None: lambda z: z})


def test_a_kink_follows_the_functions_own_rule():
    layers = [(np.ones((1, 1)), None, nonlin.relu.with_params(subgradient=0.25))]
    assert Network(layers).derivatives((0,))(np.array([[-1.0], [0], [1]]))[0].ravel().tolist() == [0, 0.25, 1]


def test_a_users_formula_with_a_learned_parameter():
    wave = nonlin.activation(lambda x, a=1.0: np.sin(a * x) * x)
    arrays, a = arrays_for((2, 5, 1)), torch.linspace(1, 2, 5, dtype=torch.float64, requires_grad=True)
    wanted = nested(
        lambda x: F.linear(torch.sin(a * (z := F.linear(x, *arrays[1:3]))) * z, *arrays[3:]),
        arrays[0],
        (0, 0),
    )
    (gradient,) = torch.autograd.grad(wanted.sum(), a)
    (found,) = built(arrays[1:], (wave.with_params(a=a), None)).derivatives((0, 0))(arrays[0])
    close((found, *torch.autograd.grad(found.sum(), a)), (wanted, gradient))
    x, *weights = (own.detach().numpy() for own in arrays)
    net = built(weights, (wave.with_params(a=a.detach().numpy()).learning("a"), None))
    close(torch.from_numpy(net.derivatives((0, 0)).vjp(x)[1](np.ones((7, 1)))[1][0][2]["a"]), gradient)


def test_a_term_may_go_unused():
    arrays, names = arrays_for((2, 5, 1)), ("tanh", None)
    _, (grad,), gradients = expected(arrays, names, [(1, 1)])
    close(
        torch.autograd.grad(built(arrays[1:], names).derivatives((), (1, 1))(arrays[0])[1], arrays, grad),
        gradients,
    )
    x, *weights = (a.detach().numpy() for a in arrays)
    pullback = built(weights, names).derivatives((), (1, 1)).vjp(x)[1]
    x[...] = weights[0][...] = 0
    for pulled in pullback(None, grad.numpy()), pullback([None, grad.numpy()]):
        close([*map(torch.from_numpy, flattened(pulled))], list(gradients))
    assert not any(a.any() for a in flattened(pullback(None, None)))


def test_tensors_can_be_differentiated_again_and_transformed():
    def terms(x, *weights):
        return built(weights, ("tanh", None)).derivatives("jacobian", "laplacian")(x)

    x, *weights = arrays = arrays_for((2, 3, 1), (2,))
    assert torch.autograd.gradgradcheck(terms, arrays)
    close(torch.func.vmap(lambda row: terms(row, *weights))(x), terms(*arrays))
    own = built(weights, ("tanh", None)).derivatives("jacobian", "laplacian")
    close(torch.compile(lambda x: own(2 * x), backend="eager")(x / 2), terms(*arrays))
    assert terms(*(a.to("meta") for a in arrays))[0].shape == (2, 1, 2)


def test_jax_under_jit_and_grad():
    import jax

    arrays, names, terms = arrays_for((3, 5, 2)), ("tanh", "silu"), ["jacobian", "laplacian", (0, 1)]
    values, grads, gradients = expected(arrays, names, terms)

    @jax.jit
    def run(*arrays):
        found, pullback = jax.vjp(lambda x, *weights: built(weights, names).derivatives(*terms)(x), *arrays)
        return *found, *pullback(tuple(grad.float().numpy() for grad in grads))

    found = run(*(a.detach().float().numpy() for a in arrays))
    assert_close(
        [torch.tensor(np.array(a)).double() for a in found], [*values, *gradients], rtol=1e-4, atol=1e-5
    )


def test_float32_gives_the_same_bits_on_any_number_of_threads():
    x, *weights = (a.detach().float().numpy() for a in arrays_for((2, 20, 20, 1), (5000,)))
    own, results, before = (
        built(weights, ("tanh", "tanh", None)).derivatives((), "laplacian"),
        [],
        nonlin.get_num_threads(),
    )
    for count in 1, 2:
        nonlin.set_num_threads(count)
        values, pullback = own.vjp(x)
        results.append([a.tobytes() for a in (*values, *flattened(pullback(*values)))])
    nonlin.set_num_threads(before)
    assert results[0] == results[1]
    exact = built([w.astype(float) for w in weights], ("tanh", "tanh", None)).derivatives("laplacian")(x)[0]
    assert values[1].dtype == np.float32 and np.abs(values[1] - exact).max() < 1e-6
    assert peak_bytes(lambda: own(x)) < 2 * 5000 * 4 + 20_000


@pytest.mark.parametrize(
    ("widths", "terms", "streams"),
    [
        ((10, 8, 1), ["laplacian"], 11),
        ((10, 8, 1), [(3,)], 1),
        ((2, 8, 30), ["jacobian"], 2),
        ((30, 8, 2), ["jacobian"], 2),
    ],
)
def test_only_the_streams_that_are_needed_are_computed(widths, terms, streams):
    """These are the products with the middle weight, other than the value's."""
    weights = [a.detach().numpy() for a in arrays_for((*widths[:2], 8, widths[2]))[1:]]
    graph = built(weights, ("tanh", "tanh", None)).derivatives(*terms)._terms_graph.graph
    assert (
        sum(own.op == "product" and own.arguments[1] is graph.operands[3] for own in graph.operations)
        == 1 + streams
    )


def test_it_pickles_and_prints():
    x, *weights = (a.detach().numpy() for a in arrays_for((2, 3, 1)))
    own = built(weights, ("tanh", None)).derivatives((), "laplacian")
    assert np.array_equal(pickle.loads(pickle.dumps(own))(x), own(x))
    assert repr(own) == "Network(2 -> 3 tanh -> 1 identity).derivatives((), 'laplacian')"


@pytest.mark.parametrize(
    ("name", "inputs", "terms", "message"),
    [
        ("tanh", 2, [(0, 2)], "has input 2, which does not exist"),
        ("tanh", 2, [(-1,)], "has input -1"),
        ("tanh", 2, ["gradient"], "unknown term 'gradient'"),
        ("tanh", 2, [(0,) * 5], "order 5, and the highest is 4"),
        ("tanh", 2, [0], r"such as \(0,\), and not 0"),
        ("tanh", 2, [], "at least one term"),
        ("tanh", 65, ["hessian"], "may have 64 inputs, not 65"),
        ("softmax", 2, ["laplacian"], "softmax, in layer 0, is row-wise"),
        ("logsumexp", 2, [(0,)], "logsumexp gives one number"),
        ("rrelu:training=True", 2, [(0,)], "rrelu, in layer 0, draws random numbers"),
    ],
)
def test_mistakes_are_named(name, inputs, terms, message):
    with pytest.raises(ValueError, match=message):
        Network([(np.ones((3, inputs)), None, name)]).derivatives(*terms)


def test_a_sequential_shares_its_parameters():
    torch.manual_seed(0)
    learned = (
        nonlin.torch.Module("swish", learn="beta", channels=4),
        nonlin.torch.Module(QUADRATIC, learn=True),
    )
    inner = nn.Sequential(nn.Linear(4, 4, bias=False), nn.PReLU(4), nn.Identity(), nn.Softplus(2))
    model = nn.Sequential(nn.Tanh(), nn.Linear(2, 4), learned[0], inner, nn.Linear(4, 1), learned[1])
    terms, x = (
        nonlin.torch.network(nonlin.torch.accelerate(model)).derivatives((), (1, 1)),
        arrays_for((2,))[0],
    )
    optimiser, start = torch.optim.SGD(model.double().parameters(), 0.05), copy.deepcopy(model.state_dict())
    for step in range(3):
        found, wanted = terms(x), (model(x), nested(model, x, (1, 1)))
        losses = [sum(value.square().sum() for value in values) for values in (found, wanted)]
        gradients = torch.autograd.grad(losses[1], list(model.parameters()))
        optimiser.zero_grad()
        losses[0].backward()
        close((found, [a.grad for a in model.parameters()]), (wanted, list(gradients)))
        model.load_state_dict(start) if step else optimiser.step()


def assigned(model):
    model.load_state_dict({name: value + 1 for name, value in model.state_dict().items()}, assign=True)


@pytest.mark.parametrize(
    "change",
    [
        assigned,
        lambda model: model.float().double(),
        lambda model: setattr(model[0], "bias", nn.Parameter(model[0].bias + 1)),
        lambda model: setattr(model[1], "negative_slope", 0.5),
        lambda model: model.__setitem__(2, nn.Linear(3, 3).double()),
    ],
)
def test_a_network_follows_its_model(change):
    held = nonlin.torch.Module(nonlin.swish.with_params(beta=np.array(0.3)))
    model = nn.Sequential(nn.Linear(2, 3), nn.LeakyReLU(), nn.Linear(3, 3), held).double()
    net, x = nonlin.torch.network(model), arrays_for((2,))[0]
    terms = net.derivatives((), (1,))
    change(model)
    close(terms(x), (model(x), nested(model, x, (1,))))
    change(model)
    assert net.layers[0].bias is model[0].bias
    close(*[torch.autograd.grad(f(x).sum(), list(model.parameters())) for f in (net, model)])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: model.append(nn.Tanh()), "network again"),
        (lambda model: model.pop(1), "network again"),
        (lambda model: model.__setitem__(1, nn.Sigmoid()), "network again"),
        (lambda model: setattr(model[0], "bias", None), "network again"),
        (lambda model: model[1].register_forward_hook(lambda *_: None), "it has a hook"),
        (lambda model: setattr(model[1], "forward", abs), "has been replaced"),
        (lambda model: nn.utils.parametrizations.weight_norm(model[0]), "ParametrizedLinear"),
    ],
)
def test_a_network_refuses_to_run_once_its_model_has_other_layers(change, message):
    net = nonlin.torch.network(model := nn.Sequential(nn.Linear(2, 3), nn.Tanh()))
    change(model)
    with pytest.raises(ValueError, match=message):
        net(torch.ones(4, 2))


def test_a_copied_or_compiled_network_follows_its_model():
    model, x = nn.Sequential(nn.Linear(2, 3), nn.Tanh()), torch.randn(4, 2)
    model, net = copy.deepcopy((model, nonlin.torch.network(model)))
    compiled = torch.compile(lambda x: net(x), backend="eager", fullgraph=True)
    for _ in range(2):
        assigned(model)
        assert_close((compiled(x), net(x)), (model(x), model(x)))


@pytest.mark.filterwarnings("ignore:Implicit dimension")
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Softmax(dim=1),
        nn.LogSoftmax,
        lambda: nn.PReLU(4),
        lambda: nonlin.torch.PReLU(4),
        lambda: nonlin.torch.Module(nonlin.softmax.with_params(axis=1)),
        lambda: nonlin.torch.Module("swish", learn="beta", channels=4),
    ],
)
def test_a_module_that_works_along_axis_one_needs_a_matrix(make):
    model, x = nn.Sequential(nn.Linear(4, 4), make()), torch.randn(2, 4, 4)
    net = nonlin.torch.network(model)
    assert_close(net(x[0]), model(x[0]))
    for call in net, net.vjp, net.jacobian:
        with pytest.raises(ValueError, match=r"module 1 .* \(points, inputs\)"):
            call(x)


def test_modules_that_work_along_the_last_axis_take_any_batch():
    model, x = nn.Sequential(nn.Linear(4, 4), nn.PReLU(), nn.Softmax(dim=-1)), torch.randn(2, 4, 4)
    assert_close(nonlin.torch.network(model)(x), model(x))


def hooked():
    module = nn.Tanh()
    module.register_forward_hook(lambda *_: None)
    return module


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (nn.Dropout, r"module 1.0 \(Dropout\) cannot be part of a Network"),
        (hooked, r"module 1.0 \(Tanh\).*it has a hook"),
        (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(2, 2)), "ParametrizedLinear"),
        (lambda: nn.Softmax(0), "dim=0"),
        (nn.GLU, "changes the number of units"),
        (nn.RReLU, "random"),
        (lambda: nn.Softplus(threshold=1), "threshold"),
    ],
)
def test_anything_else_in_a_model_is_refused_by_name(make, message):
    with pytest.raises(ValueError, match=message):
        nonlin.torch.network(nn.Sequential(nn.Linear(2, 2), nn.Sequential(make())))


def test_a_hook_on_all_modules_is_refused():
    with (
        nn.modules.module.register_module_forward_hook(lambda *_: None),
        pytest.raises(ValueError, match="all modules"),
    ):
        nonlin.torch.network(nn.Linear(2, 2))


def test_a_converted_model_may_have_one_channel_and_change_its_dtype():
    model = nn.Sequential(nn.Tanh(), nn.Linear(2, 1), nonlin.torch.Module("swish", learn="beta", channels=1))
    net, x = nonlin.torch.network(model.double()), torch.randn(5, 2)
    assert_close(model.float()(x), net(x))


@pytest.mark.parametrize(("inputs", "width"), [(70, 64), (30, 128)])
def test_many_streams_do_not_need_a_second_forward_pass(inputs, width, monkeypatch):
    monkeypatch.delattr("nonlin.adapters.layers.routing.KernelLayers.from_the_start")
    torch.manual_seed(0)
    hidden = [m for n in (inputs, width, width) for m in (nn.Linear(n, width), nn.Tanh())]
    model, x = nn.Sequential(*hidden, nn.Linear(width, 1)).double(), arrays_for((inputs,), (70,))[0]
    found = nonlin.torch.network(model).derivatives("laplacian")(x)[0]
    wanted = sum(nested(model, x, (i, i)) for i in range(inputs))
    close(*[torch.autograd.grad(y.square().sum(), model[2].weight) for y in (found, wanted)])


def test_rows_that_are_unevenly_spaced_do_not_need_a_second_forward_pass(monkeypatch):
    monkeypatch.delattr("nonlin.adapters.layers.routing.KernelLayers.from_the_start")
    model = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2)).double()
    net, x = nonlin.torch.network(model), arrays_for((3,), (6, 9))[0][:, 1:5]
    close(*[torch.autograd.grad(f(x).square().sum(), (x, model[0].bias)) for f in (net, model)])


def test_a_named_term_needs_inputs():
    with pytest.raises(ValueError, match="needs inputs"):
        Network([(np.ones((3, 0)), None, "tanh")]).derivatives("hessian")
