"""`dense` and Network on ndarrays."""

import copy
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logsumexp

import nonlin
from nonlin import Network
from nonlin.adapters.numpy.layers import LOOP_LAYERS, ArrayLayers
from nonlin.graph.network.graph import Layer, chain
from tests.layers import reference
from tests.layers.reference import DTYPES, assert_close, draw, flattened, network, wide
from tests.support.paths import PATHS, use_path

ORDERS = ("C", "F", "gaps", "backwards")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def threads():
    before = nonlin.get_num_threads()
    yield nonlin.set_num_threads
    nonlin.set_num_threads(before)


def check(layers, x, rng):
    net, dtype = Network(layers), x.dtype
    y, pullback = net.vjp(x)
    grad = draw(rng, y.shape, dtype)
    found = [net(x), y, *flattened(pullback(grad))]
    wanted = [reference.value(layers, x)] * 2 + reference.gradients(layers, x, grad)
    for got, exact in zip(found, wanted, strict=True):
        assert got.dtype == dtype
        assert_close(got, exact, dtype)


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    ("index", "dtype"),
    [
        pytest.param(p, dtype, id=f"{dtype}-{path}", marks=[pytest.mark.slow] * ((p + d) % 2))
        for p, path in enumerate(PATHS)
        for d, dtype in enumerate(DTYPES)
    ],
)
def test_each_way_of_running_gives_the_values_and_gradients(index, dtype, rng):
    """Few rows and many, through a small network and through a wide one."""
    with use_path(PATHS[index]):
        for widths, rows in ((21, 37, 5), 3), ((21, 37, 5), 601), ((450, 341, 7), 7), ((450, 341, 7), 83):
            order = "CF"[(index + DTYPES.index(dtype)) % 2]
            check(
                network(rng, widths, "softmax", dtype=dtype, order=order),
                draw(rng, (rows, widths[0]), dtype),
                rng,
            )


@settings(max_examples=150)
@given(
    widths=st.lists(st.integers(1, 70), min_size=2, max_size=5),
    batch=st.lists(st.sampled_from([1, 2, 3, 5, 16, 17, 65]), max_size=2),
    orders=st.tuples(st.sampled_from(ORDERS), st.sampled_from(ORDERS)),
    last=st.sampled_from([None, "tanh", "softmax"]),
    biased=st.booleans(),
)
def test_any_widths_batch_shape_and_strides(widths, batch, orders, last, biased):
    rng = np.random.default_rng(widths)
    layers = network(rng, widths, last, order=orders[0], biased=biased)
    check(layers, draw(rng, (*batch, widths[0]), order=orders[1]), rng)


@settings(max_examples=30)
@given(
    widths=st.sampled_from([(2101, 77), (90, 1999), (700, 300, 9), (40, 7000, 3)]),
    rows=st.sampled_from([1, 2, 7, 12, 13, 64, 100, 257, 600]),
    orders=st.tuples(st.sampled_from(ORDERS), st.sampled_from(ORDERS)),
)
def test_wide_layers(widths, rows, orders):
    rng = np.random.default_rng(rows)
    check(network(rng, widths, "tanh", order=orders[0]), draw(rng, (rows, widths[0]), order=orders[1]), rng)


@pytest.mark.parametrize("batch", [(0,), (3, 0)])
def test_an_empty_batch(batch, rng):
    check(network(rng, (4, 6, 2)), draw(rng, (*batch, 4)), rng)


def test_a_layer_with_no_inputs_gives_its_bias():
    y = nonlin.relu.dense(np.ones((2, 0)), np.ones((3, 0)), np.array([-1.0, 0, 2]))
    assert y.tolist() == [[0, 0, 2]] * 2


def test_a_very_deep_network(rng):
    layers, x = network(rng, (40,) * 161, hidden="tanh"), draw(rng, (20, 40))
    check(layers, x, rng)
    with mock.patch.object(ArrayLayers, "interpreted", side_effect=AssertionError("it must be one script")):
        Network(layers).vjp(x)[1](x)


@pytest.mark.parametrize(
    "name", [n for n in nonlin.names() if nonlin.get(n).kind in ("elementwise", "rowwise")]
)
def test_a_layer_applies_the_same_function_as_a_call(name):
    f = nonlin.get(name)
    params = dict.fromkeys([n for n in f._formula.defaults if n not in f.params], 0.25)
    params |= {"rng": 3} if "rng" in f._settings else {}
    # These sums are exact, so a function's jumps are in the same places.
    rng = np.random.default_rng(1)
    x, weight = (rng.integers(-4, 5, shape).astype(np.float32) / 4 for shape in ((20, 9), (13, 9)))
    np.testing.assert_allclose(f.dense(x, weight, **params), f(x @ weight.T, **params), rtol=2e-6, atol=1e-6)


@pytest.mark.parametrize("dtype", DTYPES[2:], ids=str)
@pytest.mark.parametrize("shape", [(1, 40), (40, 40), (2, 5000), (40, 5000)])
def test_sums_of_16_bit_numbers_are_kept_in_float32_until_after_the_activation(dtype, shape):
    """The sums are 4096 + 1/2 - 4096, and then 1e6, which float16 does not reach."""
    rows, units = shape
    x, weight = np.ones((rows, 40), dtype), np.zeros((units, 40), dtype)
    weight[:, 0], weight[:, 1], weight[:, 39] = 4096, 0.5, -4096
    assert (nonlin.identity.dense(x, weight) == 0.5).all()
    weight[:] = 25_000
    assert np.allclose(wide(nonlin.log_softmax.dense(x, weight)), -np.log(units), rtol=0.01)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_network_gives_the_bits_of_its_layers_run_one_by_one(dtype, rng):
    layers, x = network(rng, (30, 50, 20, 4), dtype=dtype), draw(rng, (100, 30), dtype)
    values = x
    for weight, bias, name in layers:
        values = nonlin.get(name or "identity").dense(values, weight, bias)
    assert np.array_equal(Network(layers)(x), values)


@pytest.mark.parametrize(
    ("widths", "rows"), [((20, 64, 5), 3000), ((500, 400, 30), 100), ((900, 900, 9), 5), ((900, 900, 9), 700)]
)
def test_results_do_not_depend_on_the_threads(widths, rows, rng, threads):
    net, x = Network(network(rng, widths, "softmax")), draw(rng, (rows, widths[0]))
    grad, results = draw(rng, (rows, widths[-1])), []
    for count in 1, 2, 7:
        threads(count)
        results.append([a.tobytes() for a in (net(x), *flattened(net.vjp(x)[1](grad)))])
    assert results[0] == results[1] == results[2]


def test_nan_and_infinity_stay_in_their_own_rows(rng):
    layers, x = network(rng, (7, 19, 3)), draw(rng, (70, 7))
    clean = Network(layers)(x)
    x[5, 0], x[69, 6] = np.nan, np.inf
    y = Network(layers)(x)
    assert np.isnan(y[5]).all() and not np.isfinite(y[69]).any()
    assert np.array_equal(np.delete(y, [5, 69], 0), np.delete(clean, [5, 69], 0))


def test_weights_are_read_at_each_call(rng):
    layers, x = network(rng, (5, 8, 2)), draw(rng, (3, 5))
    net = Network(layers)
    net(x)
    layers[0][0][...] *= -2
    layers[1][1][...] += 1
    assert_close(net(x), reference.value(layers, x), np.float32)
    assert net.layers[0].weight is layers[0][0]


@pytest.mark.parametrize("widths", [(5, 8, 2), (500, 400, 2)])
def test_a_pullback_gives_the_gradients_of_its_own_call(widths, rng):
    layers, x, beta = network(rng, widths), draw(rng, (9, widths[0])), np.ones(widths[1], np.float32)
    wanted = reference.gradients(layers, x, grad := draw(rng, (9, 2)))
    y, pullback = Network([(*layers[0][:2], nonlin.swish.with_params(beta=beta)), layers[1]]).vjp(x)
    for array in x, y, beta, *layers[0][:2], *layers[1][:2]:
        array[...] = np.nan
    layers[1][0].resize(1, refcheck=False)
    for got, exact in zip(flattened(pullback(grad)), wanted, strict=True):
        assert_close(got, exact, np.float32)


def test_a_broadcast_weight_is_read_only_where_it_lies():
    pool = np.arange(1, 400, dtype=np.float32)
    assert (nonlin.identity.dense(np.ones((2, 8), "f4"), np.broadcast_to(pool[:1], (40, 8))) == 8).all()


def error(got, exact):
    return np.sqrt(np.mean((wide(got) / exact - 1) ** 2))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("rows", "units"), [(1, 9), (3, 9), (20, 9), (20, 1)])
def test_a_long_sum_is_as_accurate_as_numpys(rows, units, order, rng):
    x, weight = (
        rng.random((rows, 300_000), np.float32),
        np.array(rng.random((units, 300_000), np.float32), order=order),
    )
    exact = wide(x) @ wide(weight).T
    for y in nonlin.identity.dense(x, weight), LOOP_LAYERS.run(chain(Layer()), (x, weight))[0]:
        assert error(y, exact) < 4 * max(error(x @ weight.T, exact), 1e-7)


def test_gradients_over_very_many_rows_keep_their_digits(rng):
    x, grad = rng.random((2, 1_000_000, 6), np.float32)
    _, pullback = Network([(np.eye(6, dtype=np.float32), np.zeros(6, np.float32), None)]).vjp(x)
    d_weight, d_bias, _ = pullback(grad)[1][0]
    assert error(d_weight, wide(grad).T @ wide(x)) < 1e-7 and error(d_bias, wide(grad).sum(0)) < 1e-7


def test_a_new_number_of_rows_writes_no_new_script(rng, monkeypatch):
    net, x = Network(network(rng, (7, 31, 2))), draw(rng, (1000, 7))
    for rows in range(5, 400):
        net(x[:rows])
    monkeypatch.setattr("nonlin.backends.cpu.layers.script.Lowering", None)
    whole = net(x)
    assert all(np.array_equal(net(x[:rows]), whole[:rows]) for rows in range(400, 600))


def test_a_launch_is_not_reused_for_arrays_that_only_look_the_same(rng):
    x, weight = draw(rng, (8, 8)), draw(rng, (8, 8))
    for a, b in (
        (x, weight),
        (x.T, weight),
        (x, weight.T),
        (x.view(np.int32) % 3, weight),
        (x.astype(">f4"), weight),
    ):
        assert_close(nonlin.tanh.dense(a, b), np.tanh(wide(a) @ wide(b).T), np.float32)


def test_the_result_has_the_common_float_type():
    def dtype(x, weight):
        return nonlin.relu.dense(np.ones((2, 3), x), np.ones((4, 3), weight)).dtype

    assert (
        dtype(np.float32, np.float16) == dtype(np.uint8, np.float32) == dtype(bool, np.float32) == np.float32
    )
    assert dtype(np.float16, ml_dtypes.bfloat16) == np.float32
    assert dtype(np.float64, np.float32) == dtype(int, int) == np.float64
    assert nonlin.relu.dense([1, 2], [[1, 1], [1, -1]], [0.5, 0]).tolist() == [3.5, 0]


@pytest.mark.parametrize("units", [6, 40_000])
@pytest.mark.parametrize("shape", [(), (1,), "units", "all"])
def test_learned_parameters_get_gradients_of_their_own_shape(units, shape, rng):
    shape = {"units": (units,), "all": (9, units)}.get(shape, shape)
    beta = rng.uniform(0.5, 2, shape)
    (weight, bias, _), x, grad = (
        *network(rng, (4, units), dtype=float),
        draw(rng, (9, 4), float),
        draw(rng, (9, units), float),
    )
    y, pullback = Network([(weight, bias, nonlin.swish.with_params(beta=beta).learning("beta"))]).vjp(x)
    z = x @ weight.T + bias
    terms = grad * z * z * expit(beta * z) * expit(-beta * z)
    wanted = terms if len(shape) == 2 else terms.sum(0) if shape == (units,) else terms.sum().reshape(shape)
    assert_close(y, z * expit(beta * z), float)
    assert_close(pullback(grad)[1][0][2]["beta"], wanted, float, 1000)


def test_a_learned_vector_in_a_hidden_layer(rng):
    quadratic = nonlin.activation(lambda x, a=(0.5, 1.0, 0.25): a[0] + a[1] * x + a[2] * x**2)
    (w1, b1, _), (w2, b2, _) = network(rng, (3, 10, 2), dtype=float)
    x, grad = draw(rng, (600, 3), float), draw(rng, (600, 2), float)
    _, by_layer = Network([(w1, b1, quadratic.learning("a")), (w2, b2, None)]).vjp(x)[1](grad)
    wanted = [((grad @ w2) * (x @ w1.T + b1) ** power).sum() for power in range(3)]
    assert_close(by_layer[0][2]["a"], np.array(wanted), float, 1000)
    assert by_layer[1][2] == {}


def test_a_keyword_goes_to_the_function_if_the_layer_has_had_its_own():
    x, weight = np.array([[-1.0]]), np.array([[2.0]])
    assert nonlin.prelu.dense(x, weight, weight=0.25) == -0.5
    assert nonlin.relu.dense(x, weight=weight, bias=np.array([5.0])) == 3


def test_a_random_activation_goes_back_through_the_same_draw(rng):
    x, weight = -np.ones((50, 1)), np.ones((1, 1))
    y, pullback = Network([(weight, None, nonlin.rrelu.with_params(training=True, rng=rng))]).vjp(x)
    assert len(np.unique(y)) == 50
    np.testing.assert_allclose(pullback(np.ones_like(y))[0], -y)


def test_a_last_layer_may_reduce_its_rows(rng):
    (weight, bias, _), x = *network(rng, (5, 7), dtype=float), draw(rng, (4, 5), float)
    y, pullback = Network([(weight, bias, "logsumexp")]).vjp(x)
    assert_close(y, logsumexp(x @ weight.T + bias, -1), float)
    assert_close(pullback(np.ones(4))[0], reference.value([(weight, bias, "softmax")], x) @ weight, float)


@pytest.mark.parametrize("order", "CF")
def test_sparse_input(order, rng):
    layers = network(rng, (300, 20, 3), order=order)
    x = scipy.sparse.random_array((40, 300), density=0.05, dtype=np.float32, rng=0)
    y, pullback = Network(layers).vjp(x)
    found = [Network(layers)(x), *flattened(pullback(y))]
    wanted = [reference.value(layers, x.toarray()), *reference.gradients(layers, x.toarray(), y)]
    for got, exact in zip(found, wanted, strict=True):
        assert_close(got, exact, np.float32)


@pytest.mark.parametrize("batch", [(), (5,), (2, 40)])
def test_the_jacobian(batch, rng):
    layers, x = network(rng, (4, 9, 3), "softmax", dtype=float), draw(rng, (*batch, 4), float)
    columns = [
        (reference.value(layers, x + step) - reference.value(layers, x - step)) / 2e-6
        for step in 1e-6 * np.eye(4)
    ]
    np.testing.assert_allclose(Network(layers).jacobian(x), np.stack(columns, -1), atol=1e-8)


def test_the_input_gradient_can_be_left_out(rng):
    net, x = Network(network(rng, (4, 9, 3))), draw(rng, (20, 4))
    y, pullback = net.vjp(x, input_gradient=False)
    without, whole = flattened(pullback(y)), flattened(net.vjp(x)[1](y))
    assert without[0] is None and all(map(np.array_equal, without[1:], whole[1:]))


def test_pickles_and_copies(rng):
    layers = network(rng, (4, 9, 3), order="F")
    net, x = (
        Network([(*layers[0][:2], nonlin.activation(lambda x: x * np.cos(x))), layers[1]]),
        draw(rng, (6, 4)),
    )
    for twin in pickle.loads(pickle.dumps(net)), copy.deepcopy(net):
        assert np.array_equal(twin(x), net(x)) and twin.layers[0].weight is not layers[0][0]
    assert repr(Network(layers)) == "Network(4 -> 9 silu -> 3 identity)"


def test_many_threads_share_one_network(rng):
    net, batches = Network(network(rng, (30, 80, 4))), [draw(rng, (rows, 30)) for rows in (1, 70, 2000)] * 40
    wanted = [net(x) for x in batches[:3]] * 40
    with ThreadPoolExecutor(12) as pool:
        assert all(map(np.array_equal, pool.map(net, batches), wanted))


def peak_bytes(call):
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("widths", "spare"), [((8, 128, 128, 2), 50_000), ((8, 2048, 300, 2), 3_000_000)])
def test_inference_allocates_its_result_and_nothing_that_grows_with_the_batch(widths, spare, rng):
    net, x = Network(network(rng, widths)), draw(rng, (6000, 8))
    assert peak_bytes(lambda: net(x)) < 6000 * 2 * 4 + spare * (1 if nonlin.get_num_threads() <= 4 else 4)


def test_16_bit_weights_are_not_copied(rng):
    weight = draw(rng, (1000, 1000), np.float16)
    for rows in 1, 30:
        x = draw(rng, (rows, 1000), np.float16)
        assert peak_bytes(lambda x=x: nonlin.gelu.dense(x, weight)) < weight.nbytes / 10


def test_training_keeps_x_and_one_array_for_each_hidden_layer(rng):
    net, x = Network(network(rng, (8, 100, 50, 2))), draw(rng, (6400, 8))
    assert peak_bytes(lambda: net.vjp(x)) < x.nbytes + 6400 * (100 + 50 + 2) * 4 + 50_000


ONES = np.ones((3, 2)), np.ones(3), "relu"


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Network([ONES, ONES]), ValueError, "layer 1 takes 2 inputs, but layer 0 gives 3.*weight.T"),
        (lambda: Network([ONES])(np.ones((4, 5))), ValueError, "the layer takes 2 inputs, but x has 5"),
        (lambda: Network([ONES]).vjp(np.ones(5)), ValueError, "takes 2 inputs, but x has 5"),
        (lambda: Network([ONES])(1.0), ValueError, "single number"),
        (
            lambda: Network([(ONES[0], np.ones(2), None)]),
            ValueError,
            r"3 outputs, but its bias has shape \(2,\)",
        ),
        (lambda: Network([(np.ones(3), None, None)]), ValueError, r"shape \(outputs, inputs\), not \(3,\)"),
        (lambda: Network([]), ValueError, "at least one layer"),
        (lambda: Network([ONES[:2]]), TypeError, r"layer 0 must be a tuple \(weight, bias, activation\)"),
        (lambda: Network([(*ONES[:2], "mihs")]), ValueError, "did you mean 'mish'"),
        (lambda: Network([(*ONES[:2], "swiglu")]), TypeError, "elementwise or row-wise"),
        (lambda: Network([(*ONES[:2], "softmax:axis=0")]), ValueError, "last axis"),
        (lambda: Network([ONES])(np.ones(2, complex)), TypeError, "x must be real"),
        (lambda: Network([ONES])(np.ma.masked_equal([0.0, 1], 0)), TypeError, "masked"),
        (lambda: Network([ONES]).vjp(np.ones(2))[1](np.ones(4)), ValueError, r"gradient has shape \(4,\)"),
        (lambda: Network([(np.eye(2), None, "logsumexp"), ONES]), ValueError, "only be in the last layer"),
        (lambda: nonlin.mish.dense(np.ones(2), None), TypeError, r"dense\(x, weight, bias=None\)"),
        (lambda: nonlin.mish.dense(np.ones(2)), TypeError, r"dense\(x, weight, bias=None\)"),
        (lambda: nonlin.mish.dense(np.ones(2), ONES[0], out=np.ones(3)), TypeError, "no parameter 'out'"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
