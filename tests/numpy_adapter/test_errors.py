import numpy as np
import pytest

import nonlin

X = np.linspace(-1, 1, 6).reshape(2, 3)

WRONG = [
    (lambda out: nonlin.mish(X + 1j, out=out), TypeError, "complex128"),
    (lambda out: nonlin.mish(X.astype(str), out=out), TypeError, "must be real"),
    (lambda out: nonlin.mish(X.astype(object), out=out), TypeError, "object"),
    (lambda out: nonlin.mish(None, out=out), TypeError, "None"),
    (lambda out: nonlin.mish([[1], [1, 2]], out=out), ValueError, "not an array"),
    (lambda out: nonlin.mish(X.T, out=out), ValueError, r"out has shape \(2, 3\)"),
    (lambda out: nonlin.mish(X.astype("f4"), out=out), TypeError, "out has dtype float64"),
    (lambda out: nonlin.mish(X, out=[0]), TypeError, "out must be a NumPy array"),
    (lambda out: nonlin.mish(X, out=np.broadcast_to(out, (2, 3))), ValueError, "read-only"),
    (
        lambda out: nonlin.mish(X, out=np.lib.stride_tricks.as_strided(out, strides=(24, 0))),
        ValueError,
        "broadcast",
    ),
    (lambda out: nonlin.leaky_relu(X, 0.2), TypeError, "keyword"),
    (lambda out: nonlin.swish(X, bta=2.0, out=out), TypeError, "did you mean 'beta'"),
    (lambda out: nonlin.swish(X, beta="2", out=out), TypeError, "beta of swish must be a real number"),
    (lambda out: nonlin.swish(X, beta=True, out=out), TypeError, "beta of swish must be a real number"),
    (lambda out: nonlin.swish(X, beta=1j, out=out), TypeError, "beta of swish must be a real number"),
    (lambda out: nonlin.swish(X, beta=None, out=out), TypeError, "beta=None"),
    (lambda out: nonlin.swish(X, beta=np.ones(2), out=out), ValueError, r"beta has shape \(2,\)"),
    (lambda out: nonlin.swish(X, beta=np.ones((4, 2, 3)), out=out), ValueError, "does not broadcast"),
    (lambda out: nonlin.softplus(X, beta=0.0, out=out), ValueError, "beta must not be 0"),
    (lambda out: nonlin.softplus(X, beta=[1, 0, 1], out=out), ValueError, "beta must not be 0"),
    (lambda out: nonlin.hard_tanh.with_params(min_val=2), ValueError, "min_val must not exceed max_val"),
    (lambda out: nonlin.prelu(X, out=out), TypeError, "needs a value for weight"),
    (lambda out: nonlin.geglu(X, axis=0, approximate="erf"), ValueError, "'none' or 'tanh'"),
    (lambda out: nonlin.rrelu(X, training=1, out=out), TypeError, "must be a bool"),
    (lambda out: nonlin.rrelu(X, training=True, rng="a", out=out), TypeError, "seed"),
    (lambda out: nonlin.rrelu.backward(X, X, training=True, out=out), ValueError, "same rng"),
    (lambda out: nonlin.rrelu.derivative(X, training=True, out=out), ValueError, "pass derivative the same"),
    (
        lambda out: nonlin.gumbel_softmax.backward(X, X, rng=np.random.default_rng(0)),
        ValueError,
        "not a generator",
    ),
    (lambda out: nonlin.gumbel_softmax.backward(X, X, rng=np.random.PCG64(0)), ValueError, "and not a gen"),
    (
        lambda out: nonlin.gumbel_softmax(X, tau=1e-50, out=out),
        ValueError,
        "tau must be positive, and at least",
    ),
    (
        lambda out: nonlin.celu(X, alpha=np.full(3, -1e-50), out=out),
        ValueError,
        "alpha must not be 0, or within",
    ),
    (lambda out: nonlin.celu(X, alpha=np.zeros(3, "f2"), out=out), ValueError, "alpha must not be 0"),
    (lambda out: nonlin.hard_tanh(X, min_val=1e5, max_val=np.ones(3, "f2")), ValueError, "must not exceed"),
    (lambda out: nonlin.prelu(X, weight=True, out=out), TypeError, "weight of prelu must be a real number"),
    (lambda out: nonlin.gelu(X, approximate="tanh", out=out), TypeError, "gelu_tanh"),
    (lambda out: nonlin.softmax(X, dim=0, out=out), TypeError, "write axis="),
    (lambda out: nonlin.hardswish, AttributeError, "did you mean 'hard_swish'"),
    (lambda out: nonlin.mish.derivative(X, order=-1, out=out), ValueError, "order"),
    (lambda out: nonlin.mish.derivative(X, order=1.5, out=out), TypeError, "order"),
    (lambda out: nonlin.relu.derivative(X, subgradient=1.5, out=out), ValueError, "from 0 to 1"),
    (lambda out: nonlin.relu.derivative(X, subgradient=np.nan, out=out), ValueError, "from 0 to 1"),
    (lambda out: nonlin.mish.backward(X.T, X, out=out), ValueError, r"grad \(3, 2\) and x \(2, 3\)"),
    (lambda out: nonlin.swish.backward(X, X, wrt=("x", "alpha")), ValueError, "'alpha'"),
    (lambda out: nonlin.swish.backward(X, X, wrt=("x", "beta"), out=out), TypeError, "one array"),
    (lambda out: nonlin.softmax(X, axis=2, out=out), ValueError, "axis 2 is out of bounds"),
    (lambda out: nonlin.softmax(X, axis=(0, 1.0), out=out), TypeError, "a tuple of integers"),
    (lambda out: nonlin.softmax(X, axis=(1, -1), out=out), ValueError, "repeated axis"),
    (lambda out: nonlin.softmax(X, axis=(0, 2), out=out), ValueError, "out of bounds"),
    (lambda out: nonlin.softmax(X, axis=None, where=np.ones(99, bool), out=out), ValueError, "not broadcast"),
    (lambda out: nonlin.swiglu(X, axis=(0, 1), out=out), TypeError, "one integer"),
    (lambda out: nonlin.softmax(1.0), ValueError, "out of bounds"),
    (lambda out: nonlin.softmax(X, where=X, out=out), TypeError, "boolean mask"),
    (lambda out: nonlin.softmax(X, where=[True, False], out=out), ValueError, "where has shape"),
    (lambda out: nonlin.softmax(np.ma.masked_less(X, 0), out=out), TypeError, "where=~x.mask"),
    (lambda out: nonlin.logsumexp.backward(X, X, out=out), ValueError, "grad has shape"),
    (lambda out: nonlin.glu(X), ValueError, "two halves"),
    (lambda out: nonlin.get("mihs"), ValueError, "did you mean 'mish'"),
    (lambda out: nonlin.get("swish:beta"), ValueError, "parameter=value"),
    (lambda out: nonlin.get("swish:beta=big"), TypeError, "real number"),
    (lambda out: nonlin.get(np.tanh), TypeError, "name of an activation"),
    (lambda out: nonlin.step.with_surrogate(np.tanh), TypeError, "elementwise Activation"),
    (lambda out: nonlin.step.with_params(threshold=99).gain(), ValueError, "no gain"),
]


@pytest.mark.parametrize(("call", "error", "message"), WRONG, ids=[row[2] for row in WRONG])
def test_a_wrong_call_says_why_and_writes_nothing(call, error, message):
    out = np.full(X.shape, 7.0)
    with pytest.raises(error, match=message):
        call(out)
    assert (out == 7).all()
