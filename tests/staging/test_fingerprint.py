"""A formula's fingerprint: it changes with the formula, and with nothing that nonlin does to one."""

import pickle
from unittest import mock

import numpy as np

import nonlin
from nonlin.catalogue import sigmoids


def fingerprint(function, **settings):
    activation = nonlin.activation(function)
    return activation._formula.fingerprint(activation.params | settings)


def gate(x, beta=1.0, flip=False):
    return np.where(x > 0, x, np.log(1 + np.exp(beta * x))) * nonlin.sigmoid(-x if flip else x)


def test_it_is_the_one_in_saved_files():
    assert fingerprint(gate) == "de23bc2bdebdcf460f69682e912fe7d4"


def test_it_ignores_how_graphs_are_stabilised_and_built_in_functions_written():
    expected = fingerprint(gate)
    with (
        mock.patch("nonlin.function.trace.stabilise", lambda node: node),
        mock.patch.object(sigmoids, "logistic", lambda x: np.tanh(x / 2) / 2 + 0.5),
        mock.patch.dict(nonlin.sigmoid._formula._variants, clear=True),
        mock.patch.dict(nonlin.sigmoid._formula._traces, clear=True),
        mock.patch.dict(vars(nonlin.sigmoid)),
    ):
        del vars(nonlin.sigmoid)["_binding"]
        assert fingerprint(gate) == expected


def test_it_ignores_numbers_given_at_run_time_and_survives_a_pickle():
    copy = pickle.loads(pickle.dumps(nonlin.activation(gate)))
    assert copy._formula.fingerprint(copy.params) == fingerprint(gate, beta=2.0) == fingerprint(gate)


def test_any_change_of_meaning_changes_it():
    doubled, tripled = (nonlin.activation(f, name="inner") for f in (lambda x: 2 * x, lambda x: 3 * x))
    functions = [
        lambda x: x + 1,
        lambda x: x + 1.0000001,
        lambda x: x - 1,
        lambda x: 1 - x,
        nonlin.mish,
        nonlin.silu,
        lambda x: nonlin.silu(2 * x),
        lambda x: nonlin.silu.derivative(x),
        lambda x: nonlin.swish(x),
        lambda x: nonlin.swish.with_params(beta=2)(x),
        nonlin.step.with_surrogate(nonlin.sigmoid),
        nonlin.step.with_surrogate(nonlin.tanh),
        doubled,
        tripled,
        gate,
    ]
    assert len({*map(fingerprint, functions), fingerprint(gate, flip=True)}) == len(functions) + 1


def test_taking_it_leaves_no_trace_in_an_activation_that_the_formula_makes():
    made = []

    def outer(x):
        made.append(nonlin.activation(lambda x: nonlin.relu(x) + 1))
        return made[-1](x)

    fingerprint(outer)
    assert [inner(-3.0) for inner in made] == [1]
