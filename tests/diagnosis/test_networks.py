"""Networks and fitted MLPs, the ways to show a diagnosis, and the comparison's verdict."""

import html
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import load_wine
from sklearn.exceptions import NotFittedError

import nonlin
from nonlin.sklearn import MLPClassifier
from tests.support.processes import run_python

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RAW, LABELS = load_wine(return_X_y=True)
X = (RAW - RAW.mean(0)) / RAW.std(0)


def network(activation, depth, scale=1.0, bias=0.0, last=None, seed=0):
    rng, widths = np.random.default_rng(seed), [13, *[32] * depth, 3]
    return nonlin.Network(
        (rng.normal(0, scale / inputs**0.5, (units, inputs)), np.full(units, bias), f)
        for inputs, units, f in zip(widths, widths[1:], [*[activation] * depth, last], strict=False)
    )


def cured(model, x):
    names = {"nonlin": nonlin, "model": model, "x": x}
    exec(nonlin.diagnose(model, x).advice, names)
    return names["model"], names["x"]


@settings(max_examples=6)
@given(st.integers(0, 1000), st.integers(1, 4), st.floats(0.5, 8))
def test_the_measures_are_those_worked_out_by_hand(seed, depth, scale):
    net, x, sums = network("tanh", depth, scale, 0.3, seed=seed), X[:20], []
    for weight, bias, _ in net.layers[:-1]:
        sums.append(x @ weight.T + bias)
        x = np.tanh(sums[-1])
    grad, norms = np.random.default_rng(0).standard_normal((20, 3)), []
    for z, above in zip(sums[::-1], net.layers[::-1], strict=False):
        grad = grad @ above.weight / np.cosh(z) ** 2
        norms.insert(0, np.sqrt(np.sum(grad**2)))
    for row, z, norm in zip(nonlin.diagnose(net, X[:20]).rows, sums, norms, strict=True):
        unit, slopes = z / np.linalg.norm(z, axis=1, keepdims=True), np.cosh(z) ** -2
        is_dead = slopes.max(0) <= 1e-6
        assert (row.dead, row.saturated) == (
            is_dead.mean(),
            np.mean(~is_dead & (np.sum(slopes < 0.05, 0) >= 19)),
        )
        expected = np.sqrt(np.mean(z**2)), norm / norms[-1], (unit @ unit.T)[np.triu_indices(20, 1)].mean()
        assert (row.size, row.gradient, row.similarity) == pytest.approx(expected)


@nonlin.activation
def own(x):
    return np.tanh(x) / 4


@pytest.mark.parametrize(
    ("net", "problem"),
    [
        (network("sigmoid", 30, last="softmax"), "vanishing"),
        (network("softplus", 30, 0.5), "collapsed"),
        (network("relu", 3, bias=-9.0), "dead"),
        (network("step", 2), "dead"),
        (network("tanh", 2, 200), "saturated"),
        (network("silu", 30, 4), "exploding"),
        (network(own, 20), "vanishing"),
        (network("tanh:depth=2", 30, 0.2), "vanishing"),
        (network("leaky_relu:negative_slope=0.1", 30, 0.3), "vanishing"),
    ],
)
def test_each_problem_is_found_and_the_advice_removes_it(net, problem):
    assert problem in nonlin.diagnose(net, X).problems
    assert nonlin.diagnose(*cured(net, X)).problems == set()


@pytest.mark.parametrize("activation", ["relu", "sigmoid", "rrelu"])
@pytest.mark.parametrize("x", [X, X[0], np.ones((9, 13)), np.zeros((9, 13)), X.astype(int).tolist()])
def test_a_shallow_network_has_no_problem_whatever_the_batch(activation, x):
    found = nonlin.diagnose(network(activation, 2, bias=0.1, last="softmax"), x)
    assert (found.problems, found.advice) == (set(), "") and found.rows[0].gradient > 0.01


def test_a_confident_output_is_not_a_problem():
    hidden, (weight, bias, _) = network("tanh", 1).layers
    found = nonlin.diagnose(nonlin.Network([hidden, (300 * weight, bias, "sigmoid")]), X)
    assert found.rows[-1].saturated > 0.5 and not found.problems


def test_the_advice_makes_an_estimator_learn():
    model = MLPClassifier((16,) * 20, "sigmoid", max_iter=60, random_state=0, warm_start=True).fit(
        RAW, LABELS
    )
    before = pickle.dumps(model)
    assert nonlin.diagnose(model, sparse.csr_array(RAW)).rows == nonlin.diagnose(model, RAW).rows
    assert pickle.dumps(model) == before and model.score(RAW, LABELS) < 0.5
    model, x = cured(model, RAW)
    assert model.fit(x, LABELS).score(x, LABELS) > 0.95


def test_the_advice_suggests_a_low_rate_where_one_is_needed():
    for net, is_needed in [
        (network("sigmoid", 30), True),
        (network("tanh:depth=3", 3, 300), True),
        (network("relu", 3, bias=-9.0), False),
    ]:
        advice = nonlin.diagnose(net, X).advice
        assert advice and ("low learning rate, such as 0.0003" in advice) == is_needed
    model = MLPClassifier((16,) * 20, "sigmoid", max_iter=1, random_state=0).fit(X, LABELS)
    assert nonlin.diagnose(model, X).advice.endswith("such as learning_rate_init=0.0003.")
    assert nonlin.diagnose(model.set_params(learning_rate_init=1e-4), X).advice.endswith("'orthogonal')")


def test_errors_name_the_cause():
    net = network("relu", 1)
    for model, x, error, words in [
        (net, X[:, :5], ValueError, r"cannot take x: it needs rows of 13 .* \(178, 5\)"),
        (net, X[:0], ValueError, "cannot take x"),
        (net, "text", ValueError, "cannot take x"),
        (net, X * np.nan, ValueError, "x holds NaN"),
        (network(None, 2, last="softmax"), X, ValueError, "no elementwise activation"),
        (MLPClassifier(), X, NotFittedError, "not fitted"),
        (np.tanh, X, TypeError, "takes a torch.nn.Module"),
    ]:
        with pytest.raises(error, match=words):
            nonlin.diagnose(model, x)


def test_it_is_shown_as_text_a_frame_a_picture_and_a_page(tmp_path):
    def marked(x):
        return np.exp(x)

    marked.__name__ = "<b>$\\no$"
    found = nonlin.diagnose(network(nonlin.activation(marked), 21, 3), pd.DataFrame(X))
    assert len(str(found).splitlines()) < 30 and "layers[20]" in str(found)
    assert list(found.to_frame()["place"]) == [f"layers[{n}]" for n in range(21)]
    titles = [axes.get_title() for axes in found.plot(tmp_path / "a.png").axes]
    assert "Middle layer\n'layers[10]'" in titles and (tmp_path / "a.png").exists()
    page = found._repr_html_()
    assert "<b>" not in page and html.escape(found.advice) in page and "data:image/png" in page
    assert str(pickle.loads(pickle.dumps(nonlin.diagnose(network("relu", 2), X)))).startswith("place")


def test_a_network_needs_only_the_core():
    run_python("""
import sys
import numpy as np, nonlin
found = nonlin.diagnose(nonlin.Network([(np.eye(4), None, "sigmoid")] * 20), np.eye(4))
assert "sigmoid:depth=19" in str(found)
assert not {"torch", "pandas", "matplotlib", "scipy", "sklearn", "sympy"} & sys.modules.keys()
""")


def test_a_comparison_that_learns_nothing_says_why():
    quick = {"cv": 3, "steps": 100, "param_grid": {"learning_rate_init": [0.003]}, "references": False}
    quick |= {"n_jobs": 1, "progress": False}
    deep = quick | {"hidden_layer_sizes": (16,) * 20}
    result = nonlin.compare(X, LABELS, "sigmoid", **deep)
    assert "With sigmoid, the gradient vanishes" in result.verdict
    assert 'Try sigmoid:depth=20, with init="orthogonal"' in result.verdict
    assert result.recommended == "sigmoid" and result.fit_best().predict(X).shape == LABELS.shape
    assert nonlin.compare(X, LABELS, "sigmoid:depth=20", init="orthogonal", **deep).results[0].score > 0.9

    # On noise, the high rate scores best by killing its units.
    rng, quick["param_grid"] = np.random.default_rng(0), {"learning_rate_init": [0.001, 0.3]}
    result = nonlin.compare(rng.normal(size=(300, 2)), rng.integers(2, size=300), "relu", **quick)
    assert result.results[0].dead > 0.4 and result.verdict.endswith("no-skill baseline.")
