"""The marks that say which parameters to train."""

import copy
import pickle
import sys

import numpy as np
import pytest

import nonlin
from nonlin.facts.naming import label
from nonlin.function.config import from_config, to_config

WAVE = nonlin.activation(lambda x, a=1.0, b=2.0, flip=False, cap=None: a * x + b, name="wave")


def test_marks_add_up_and_leave_the_original_alone():
    assert WAVE.learning("b").learning("a", "b").learned == WAVE.learning(["b", "a"]).learned == ("b", "a")
    assert WAVE.learning().learned == WAVE.learning(True).learned == ("a", "b")
    assert WAVE.learned == WAVE.learning([]).learned == WAVE.learning(False).learned == ()
    assert repr(WAVE.learning("a").with_params(a=3)) == "wave.with_params(a=3.0).learning('a')"


@pytest.mark.parametrize(
    "spec", ["swish:learn=beta", "prelu:weight=0.25:learn=weight", "xielu:learn=alpha_p+alpha_n"]
)
def test_a_name_says_what_to_learn(spec):
    assert nonlin.get(spec).learned == tuple(spec.rpartition("=")[2].split("+"))
    assert label(nonlin.get(spec)) == spec
    assert nonlin.get("xielu:learn=true").learned == ("alpha_p", "alpha_n", "beta")


@pytest.mark.parametrize(
    "marked",
    [
        WAVE.with_params(b=5).learning("b"),
        nonlin.get("swish:learn=beta:beta=2"),
        nonlin.step.learning("threshold").with_surrogate(nonlin.sigmoid),
    ],
    ids=repr,
)
def test_marks_are_kept_by_every_copy(marked):
    for twin in pickle.loads(pickle.dumps(marked)), copy.deepcopy(marked), from_config(to_config(marked)):
        assert len(twin.learned) == 1
        assert (twin.learned, twin.params, twin(0.5)) == (marked.learned, marked.params, marked(0.5))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: nonlin.swish.learning("bet"), "did you mean 'beta'"),
        (lambda: nonlin.get("relu:learn=beta"), "it can learn none"),
        (lambda: nonlin.get("prelu:learn=weight"), "starting value"),
        (lambda: nonlin.prelu.learning(), "starting value"),
        (lambda: WAVE.with_params(cap=1).learning("cap").with_params(cap=None), "starting value"),
        (lambda: WAVE.learning("flip"), "not a number"),
        (lambda: nonlin.softmax.learning("axis"), "no parameter 'axis'"),
    ],
)
def test_what_cannot_be_learned(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


def test_a_config_takes_a_tensor_and_a_numpy_seed_without_keras(monkeypatch):
    import torch

    monkeypatch.setitem(sys.modules, "keras", None)
    beta = torch.tensor([0.5, 2.0], dtype=torch.bfloat16, requires_grad=True)
    assert to_config(nonlin.swish.with_params(beta=beta))["params"] == {"beta": [0.5, 2.0]}
    seed = to_config(nonlin.rrelu.with_params(rng=np.int64(3)))["params"]["rng"]
    assert seed == 3 and type(seed) is int
