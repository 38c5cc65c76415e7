"""Headers, compiled and held to the oracle."""

import itertools
import re

import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

import nonlin
from tests.conformance.test_rowwise import _logits
from tests.export.compiling import Library, check_compiles, needs_compiler
from tests.formulas.test_random_formulas import EXACT, TRACED, M, evaluate, trees
from tests.layers import reference
from tests.oracle.curve import Curve
from tests.oracle.elementwise import ELEMENTWISE
from tests.oracle.formats import FLOAT32, FLOAT64
from tests.oracle.inputs import sample
from tests.oracle.rowwise import CAN_JUDGE_FLOAT64, ROWWISE
from tests.support.catalogue import callable_activation, names_of
from tests.support.paths import use_path

PORTABLE = 4  # The portable path's bounds are so many times the contract's.
SLOW = pytest.mark.slow
FUSING = ["-O3", "-march=native", "-ffp-contract=fast"]


def _of_x_alone(formula):
    return lambda x: formula(x)


@pytest.fixture
def library(tmp_path):
    return Library(tmp_path)


@needs_compiler
@pytest.mark.parametrize(
    ("dtype", "count", "options", "names"),
    [
        (FLOAT32, 4000, [], ELEMENTWISE),
        (FLOAT64, 16, [], ["gelu", "laplace", "mish", "sine", "tanh_shrink"]),
        (FLOAT32, 4000, FUSING, ["rational", "sine", "snake", "laplace"]),
        pytest.param(FLOAT32, None, FUSING, ELEMENTWISE, marks=SLOW),
        pytest.param(FLOAT64, None, ["-O2"], ELEMENTWISE, marks=SLOW),
    ],
)
def test_every_function_and_its_derivative(library, dtype, count, options, names, subtests):
    cases = [
        (name, params, library.add_function(nonlin.get(name).with_params(**params), dtype))
        for name in names
        for params in ELEMENTWISE[name].parameter_sets
    ]
    library.build(*options)
    for name, params, call in cases:
        curve = Curve(ELEMENTWISE[name], params, dtype)
        x = sample(dtype, curve.kinks, count)
        with subtests.test(f"{name}{params}"):
            for expected, result in zip(curve.expect(x, order=1), call(x), strict=True):
                expected.check(result, name, PORTABLE)


@needs_compiler
def test_every_operation_of_a_formula(library):
    unary = (
        "exp exp2 expm1 log log2 log10 log1p sqrt cbrt floor ceil rint trunc sign sin cos tan sinh cosh tanh"
    )
    unary += " arcsin arccos arctan arcsinh arccosh arctanh"
    formulas = [getattr(np, name) for name in unary.split()]
    formulas += [scipy.special.erf, scipy.special.erfc, scipy.special.ndtr, scipy.special.expit]
    formulas += [
        lambda x, f=f: f(x, -0.75) + 8 * f(1.25, x)
        for f in (np.hypot, np.remainder, np.copysign, np.logaddexp, np.minimum, np.fmax)
    ]
    formulas += [
        lambda x: abs(x) ** 0.3,
        lambda x: 3 / (2 * (2 - (x - 3))) - -x,
        lambda x: np.where((x > 0) & ~(x > 1) | (x < -2), np.where(x == -3, -0.0, -np.inf), x),
        lambda x: np.where(np.isnan(x), 2.0, 2.0),
    ]
    x = np.array([-11, -3, -0.875, -1e-5, 0.25, 0.625, 1.5, 7.75, np.nan], np.float32)
    cases = [(formula, nonlin.activation(_of_x_alone(formula))) for formula in formulas]
    calls = [library.add_function(f, FLOAT32) for _, f in cases]
    library.build()
    for (formula, f), call in zip(cases, calls, strict=True):
        (value, slope), wide = call(x), x.astype(float)
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(value, formula(wide), rtol=1e-6, err_msg=str(formula))
        with use_path("portable"):
            np.testing.assert_allclose(slope, f.derivative(wide), rtol=1e-5, atol=1e-30, err_msg=str(formula))


@needs_compiler
@settings(max_examples=2)
@given(st.lists(trees(4), min_size=8, max_size=8))
def test_random_formulas(tmp_path_factory, forest):
    library, x = Library(tmp_path_factory.mktemp("c")), np.linspace(-2.9, 3.1, 5)
    formulas = [(lambda tree: lambda x, scale=0.75: evaluate(tree, TRACED, x, scale))(t) for t in forest]
    calls = [library.add_function(nonlin.activation(formula), FLOAT64) for formula in formulas]
    library.build()
    for tree, call in zip(forest, calls, strict=True):
        exact = [M.taylor(lambda t, tree=tree: evaluate(tree, EXACT, t, M.mpf(0.75)), at, 1) for at in x]
        np.testing.assert_allclose(call(x).T, np.array(exact, float), rtol=1e-11, atol=1e-12)


@needs_compiler
@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64])
def test_row_wise_functions(library, dtype, subtests):
    if dtype == FLOAT64 and not CAN_JUDGE_FLOAT64:
        pytest.skip("long double is float64 here")
    random, inf, cases = np.random.default_rng(0), np.inf, []
    # A row that is a layer's only column of weights arrives unchanged, whatever it holds.
    lone = [[-inf, 1, 2], [inf, 0, inf], [1, np.nan, 2], np.repeat([0.3, 0.9], [1499, 1])]
    for name in ROWWISE:
        mask = np.arange(7) % 3 > 0
        scenes = [(np.eye(7), _logits(7, random), where) for where in (None, mask)]
        scenes += [(np.array(row)[:, None], np.ones((1, 1)), None) for row in lone]
        for weight, x, where in scenes:
            weight, x, f = weight.astype(dtype), x.astype(dtype), nonlin.get(name).with_params(where=where)
            outputs = 1 if ROWWISE[name].reduces else len(weight)
            call = library.add_network(nonlin.Network([(weight, None, f)]), dtype, outputs)
            cases.append((name, call, x, x if len(x) > 1 else weight.T, True if where is None else where))
    library.build()
    for name, call, x, sums, mask in cases:
        with subtests.test(f"{name} of {sums.shape}"):
            result = call(x)
            ROWWISE[name].expect(sums, np.ones_like(result), mask)[0].check(result, name, PORTABLE)


@needs_compiler
def test_random_networks(library):
    random, cases = np.random.default_rng(1), []
    for number in range(10):
        dtype, widths = [FLOAT32, FLOAT64][number % 2], random.integers(1, 12, random.integers(2, 6))
        widths[0] += 300 * (number < 2)
        layers = [
            (
                (random.normal(size=(inputs, outputs)) / np.sqrt(inputs)).astype(dtype).T,
                random.normal(size=outputs).astype(dtype) if random.random() < 0.7 else None,
                random.choice(list(reference.FUNCTIONS)),
            )
            for inputs, outputs in itertools.pairwise(widths)
        ]
        x = random.normal(size=(5, widths[0])).astype(dtype)
        cases.append((library.add_network(nonlin.Network(layers), dtype, widths[-1]), x, layers))
    library.build("-O2")
    for call, x, layers in cases:
        np.testing.assert_allclose(call(x), reference.value(layers, x), atol=20 * np.finfo(x.dtype).eps)


@needs_compiler
def test_a_layer_takes_every_activation_with_its_parameters(library):
    @nonlin.activation
    def scaled_norm(x, weight=1.0):
        grown = np.exp(np.tanh(x))
        return weight * grown / np.sqrt(np.mean(grown**2, axis=-1, keepdims=True))

    units = np.linspace(0.5, 2, 4)
    functions = [callable_activation(name) for name in [*names_of("elementwise"), "poly_norm", "softpick"]]
    functions += [
        nonlin.prelu.with_params(weight=units),
        nonlin.swish.with_params(beta=units[None]),
        nonlin.rational.with_params(numerator=np.outer([0.1, 1, 0.5], units)),
        nonlin.softmax.with_params(where=True),
        nonlin.step.with_surrogate(nonlin.sigmoid),
        scaled_norm.with_params(weight=units),
        nonlin.activation(lambda x, a=1.0: a * np.max(x, axis=-1)).with_params(a=3),
        nonlin.activation(lambda x: np.where(np.isnan(x), 2.0, 2.0)),
    ]
    weight, x = np.random.default_rng(2).normal(size=(2, 4, 4))
    with use_path("portable"):
        expected = [f(x @ weight.T).reshape(4, -1) for f in functions]
    nets = [nonlin.Network([(weight, None, f)]) for f in functions]
    calls = [library.add_network(net, FLOAT64, y.shape[1]) for net, y in zip(nets, expected, strict=True)]
    library.build()
    for f, call, y in zip(functions, calls, expected, strict=True):
        np.testing.assert_allclose(call(x), y, rtol=1e-11, atol=1e-13, err_msg=f.name)


@needs_compiler
@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64])
def test_constants_keep_every_bit(library, dtype):
    info = np.finfo(dtype)
    drawn = np.frombuffer(np.random.default_rng(3).bytes(8000), dtype)
    numbers = np.array([*drawn[np.isfinite(drawn)], info.max, info.smallest_subnormal, -np.inf], dtype)
    call = library.add_network(nonlin.Network([(numbers[:, None], None, None)]), dtype, len(numbers))
    library.build()
    np.testing.assert_array_equal(call(np.ones((1, 1)))[0], numbers)


@needs_compiler
def test_a_long_sum_keeps_its_digits(library):
    call = library.add_network(nonlin.Network([(np.full((1, 5000), 0.1, FLOAT32), None, None)]), FLOAT32, 1)
    library.build()
    np.testing.assert_allclose(call(np.ones((1, 5000))), 500, rtol=1e-7)


@needs_compiler
def test_a_users_text_stays_in_the_comment(tmp_path):
    doc = "Padé */ int a = ; /* b *\\\n/ c *??/\n/ d ???/\n\n\0 \r #error \u202e \ud800 **// /\\"

    def formula(x, form="*/ #error"):
        return 2 * x

    formula.__doc__ = doc
    f = nonlin.activation(formula, name="odd */ name\n#error")
    header = f.to_c()
    assert "Padé" in header and header.count("*/") == 1 and "float odd_name_error(float x)" in header
    check_compiles(header + nonlin.Network([(np.eye(2), None, f)]).to_c(), tmp_path)


@needs_compiler
def test_headers_share_a_file_unless_they_differ_under_one_name(tmp_path):
    headers = [callable_activation(name).to_c() for name in ("tanh", "step", "exponential", "tanh")]
    headers += [nonlin.relu.to_c(name) for name in ("f", "F", "x", "v0", "isru", "f_")]
    check_compiles("".join(headers), tmp_path)
    with pytest.raises(AssertionError, match="redefinition"):
        check_compiles(nonlin.relu.to_c("f") + nonlin.mish.to_c("f"), tmp_path)


def test_default_names_and_types():
    net = nonlin.Network([(np.eye(2, dtype=np.float32), None, "relu")])
    assert "float mish_derivative(float x)" in nonlin.mish.to_c()
    assert "double nonlin_tanh(double x)" in nonlin.tanh.to_c(dtype="float64")
    assert "float nonlin_erf(float x)" in nonlin.ops.erf.to_c()
    assert "void network(const float *x, float *y)" in net.to_c()
    assert "void policy(const double *x, double *y)" in net.to_c("policy", dtype=np.float64)


def test_it_calls_the_library_and_has_no_fitted_constants():
    assert {"expf", "log1pf", "tanhf"} <= set(re.findall(r"(\w+)\(", nonlin.mish.to_c()))
    for name in ("mish", "gelu", "telu", "logcosh", "softplus", "sigmoid", "elu"):
        assert len(set(re.findall(r"\d\.\d{5,}", nonlin.get(name).to_c().partition("*/")[2]))) <= 3


@pytest.mark.parametrize(
    ("problem", "names"),
    [
        ("not a C identifier", ["", "2f", "a b", "f\n", "é", "f(){}"]),
        (
            "reserved",
            ["int", "class", "main", "tanh", "expf", "y1", "abs", "printf", "NAN", "M_PI", "_f", "a__b"],
        ),
    ],
)
def test_a_name_that_c_cannot_take_is_refused(problem, names):
    for name in names:
        for exported in (nonlin.mish, nonlin.Network([(np.eye(2), None, None)])):
            with pytest.raises(ValueError, match=problem):
                exported.to_c(name)


def test_what_has_no_c_function_is_refused():
    def layer(f):
        return nonlin.Network([(np.eye(2), None, f)])

    for exported, problem in [
        (nonlin.softmax, "put it in a Network"),
        (nonlin.glu, "not elementwise"),
        (nonlin.prelu, "needs a value for weight"),
        (nonlin.prelu.with_params(weight=[0.1, 0.2]), "weight of prelu is an array"),
        (nonlin.rrelu.with_params(training=True), "random"),
        (layer("gumbel_softmax"), "random"),
        (layer(nonlin.prelu.with_params(weight=np.ones((2, 1)))), r"shape \(2, 1\)"),
        (nonlin.Network([(np.ones((2, 0)), None, None)]), "no weights"),
    ]:
        with pytest.raises((TypeError, ValueError), match=problem):
            exported.to_c()
    for dtype in ("float16", "nonsense", None):
        with pytest.raises(ValueError, match="dtype must be"):
            nonlin.mish.to_c(dtype=dtype)
