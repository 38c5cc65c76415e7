"""A formula keeps the meaning that it had when it was decorated."""

import copy
import functools
import pickle
from types import SimpleNamespace

import numpy as np
import pytest

import nonlin

SLOPES = (0.0, 0.2, 1.0)
GLOBAL_SLOPE = 0.5


def unpickled(value):
    return pickle.loads(pickle.dumps(value))


def leaky_family():
    return [nonlin.activation(lambda x: np.maximum(x, s * x)) for s in SLOPES]  # noqa: B023


def test_functions_made_in_a_loop_keep_their_own_constant():
    for f, slope in zip(leaky_family(), SLOPES, strict=True):
        uses = [
            unpickled(f),
            copy.deepcopy(f),
            f.with_params(subgradient=0.5),
            f.with_surrogate(nonlin.sigmoid),
            unpickled(f.with_surrogate(nonlin.sigmoid)),
            nonlin.activation(f, name="outer"),
        ]
        assert [use(-1.0) for use in uses] == [-slope] * len(uses)
        assert f.derivative(0.0, subgradient=0) == nonlin.step.with_surrogate(f).derivative(-1.0) == slope
    assert len({f._formula.fingerprint({}) for f in leaky_family()}) == len(SLOPES)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_fitted_sklearn_network_predicts_the_same_after_pickling():
    from nonlin.sklearn import MLPClassifier

    X = np.random.default_rng(0).normal(size=(200, 2))
    model = MLPClassifier((16,), activation=leaky_family()[0], solver="lbfgs", random_state=0)
    y = X[:, 0] * X[:, 1] > 0
    assert unpickled(model.fit(X, y)).score(X, y) == model.score(X, y) > 0.95


def test_default_and_bool_settings_are_traced_only_at_definition():
    runs = []

    @nonlin.activation
    def f(x, a=1.0, flip=False, twice=False):
        runs.append((flip, twice))
        return (-a if flip else a) * (2 * x if twice else x)

    assert len(set(runs)) == 4
    runs.clear()
    assert unpickled(f)(1.0, flip=True, twice=True) == -2
    assert f.derivative(1.0, flip=True, subgradient=0.5) == -1
    assert f.with_surrogate(f)(1.0, twice=True) == 2
    assert not runs


def scaled(x):
    return GLOBAL_SLOPE * x


def test_another_choice_sees_the_variables_as_they_were(monkeypatch):
    table, settings, offset = {"slope": 2.0}, SimpleNamespace(slope=3.0), 1.0

    def formula(x, form="plain", cap=None):
        forms = {"global": lambda: scaled(x), "table": lambda: table["slope"] * x, "plain": lambda: x}
        y = settings.slope * x + offset if form == "object" else forms[form]()
        return y if cap is None else y + offset * cap

    made = [nonlin.activation(formula), nonlin.activation(functools.partial(formula, cap=None))]
    table["slope"] = settings.slope = offset = 100.0
    monkeypatch.setitem(globals(), "GLOBAL_SLOPE", 100.0)
    for f in made:
        assert [f(1.0, form=form) for form in ("global", "table", "object")] == [0.5, 2, 4]
        assert f(1.0, cap=5.0) == 6


def test_another_choice_is_refused_once_the_defaults_trace_differently():
    class Settings:
        slope = 2.0

    f = nonlin.activation(lambda x, form="a": Settings.slope * x + len(form))
    assert f(1.0, form="bb") == 4
    Settings.slope = 3.0
    assert (f(1.0), f(1.0, form="bb")) == (3, 4)
    with pytest.raises(TypeError, match="has changed since it was defined"):
        f(1.0, form="ccc")


def test_a_helper_may_be_defined_after_the_formula():
    f = nonlin.activation(lambda x, helped=False: helper(x) if helped else x)

    def helper(x):
        return 3 * x

    assert f(1.0, helped=True) == 3


def test_an_array_default_is_copied():
    weight = np.ones(2)
    f = nonlin.activation(lambda x, w=weight: w * x)
    weight *= 5
    assert f(np.ones(2)).tolist() == [1, 1]


def test_a_surrogate_pickles_with_the_chosen_graph():
    shaped = nonlin.activation(lambda x, form="soft": np.tanh(x) if form == "soft" else np.sign(x))
    spike = unpickled(shaped.with_surrogate(nonlin.sigmoid).with_params(form="hard"))
    assert spike.value_and_derivative(0.0) == (0, 0.25)
    assert spike(0.1) == 1
