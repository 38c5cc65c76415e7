"""pandas, xarray, Dask, subclasses, pickling and help."""

import copy
import inspect
import pickle
import pydoc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import nonlin

X = np.linspace(-3, 3, 12).reshape(4, 3)
METHODS = [
    nonlin.mish,
    lambda x: nonlin.swish(x, beta=2.0),
    lambda x: nonlin.swish(x, beta=np.array([1.0, 2.0, 3.0])),
    lambda x: nonlin.mish.backward(x, x),
    lambda x: nonlin.mish.value_and_derivative(x)[1],
    lambda x: nonlin.silu.gated_backward(x, x, x)[0],
    lambda x: nonlin.softmax(x, axis=0),
    lambda x: nonlin.log_softmax.backward(x, x, where=X > -2),
]


@pytest.mark.parametrize("method", METHODS)
def test_labels_and_laziness_are_kept(method):
    expected = method(X)
    frame = pd.DataFrame(X, index=list("wxyz"), columns=list("abc"))
    pd.testing.assert_frame_equal(method(frame), pd.DataFrame(expected, frame.index, frame.columns))
    labelled = xr.DataArray(X, dims=("row", "column"), coords={"row": list("wxyz")})
    xr.testing.assert_allclose(method(labelled), labelled.copy(data=expected))
    lazy = method(da.from_array(X, chunks=2))
    assert isinstance(lazy, da.Array)
    np.testing.assert_allclose(
        pickle.loads(pickle.dumps(lazy)).compute() if method is nonlin.mish else lazy, expected
    )


def test_series_align_by_label_and_columns_keep_their_dtypes():
    gate, up = pd.Series([1.0, -1.0], index=["a", "b"]), pd.Series([10.0, 20.0], index=["b", "a"])
    assert nonlin.relu.gated(gate, up).to_dict() == {"a": 20, "b": 0}
    frame = pd.DataFrame({"single": np.ones(2, np.float32), "count": [1, 2]})
    assert list(nonlin.swish(frame).dtypes) == [np.float32, np.float64]
    assert nonlin.relu(pd.Series([1.0, None], dtype="Float64")).isna().tolist() == [False, True]


SERIES = pd.Series([1.0, 2.0, 3.0], index=list("abc"))
FRAME = pd.DataFrame(X[:3], index=list("abc"), columns=list("uvw"))
SQUARE = xr.DataArray(X[:3], dims=("row", "column"), coords={"row": list("abc")})


@pytest.mark.parametrize(
    "call",
    [
        lambda: nonlin.softmax(SERIES, where=SERIES[::-1] > 1),
        lambda: nonlin.softmax.backward(FRAME[list("wvu")], FRAME),
        lambda: nonlin.logsumexp.backward(SERIES, FRAME, axis=0),
        lambda: nonlin.logsumexp.backward(SERIES[::-1], FRAME, axis=1),
        lambda: nonlin.softmax(SQUARE, where=SQUARE.T > -2),
        lambda: nonlin.softmax.backward(SQUARE[::-1], SQUARE),
        lambda: nonlin.swish.backward(SQUARE, SQUARE, beta=SQUARE[:, 0], wrt="beta"),
        lambda: nonlin.relu.gated(SERIES, SERIES[::-1], out=np.empty(3)),
    ],
)
def test_pairing_by_position_never_goes_against_the_labels(call):
    with pytest.raises(ValueError, match="labels differ"):
        call()


@pytest.mark.parametrize("axis", [0, 1, -1, -2])
def test_a_gradient_for_each_row_has_the_other_axis_labels(axis):
    expected = nonlin.logsumexp.backward(X[:3].sum(axis), X[:3], axis=axis)
    for x in FRAME, SQUARE:
        np.testing.assert_allclose(nonlin.logsumexp.backward(x.sum(axis=axis % 2), x, axis=axis), expected)


def test_a_masked_parameter_does_not_leak_into_a_row():
    with pytest.raises(TypeError, match="hidden values"):
        nonlin.softmax(X, where=np.ma.masked_less(X, 0) < 2)


def test_a_dataset():
    dataset = xr.Dataset({"a": ("row", [-1.0, 2.0]), "b": ("row", [3.0, -4.0])})
    xr.testing.assert_equal(nonlin.relu(dataset), dataset.clip(min=0))


def test_dask_reductions_and_gated_units():
    lazy = da.from_array(X, chunks=2)
    np.testing.assert_allclose(nonlin.logsumexp(lazy, axis=0), nonlin.logsumexp(X, axis=0))
    np.testing.assert_allclose(
        nonlin.logsumexp.backward(X[0], lazy, axis=0), nonlin.logsumexp.backward(X[0], X, axis=0)
    )
    np.testing.assert_allclose(
        nonlin.glu.backward(X[:2], lazy, axis=0), nonlin.glu.backward(X[:2], X, axis=0)
    )
    np.testing.assert_allclose(
        nonlin.swish.backward(lazy, lazy, wrt="beta"), nonlin.swish.backward(X, X, wrt="beta")
    )


def test_subclasses():
    masked = nonlin.silu.gated(np.ma.masked_less(X, -2), np.ma.masked_greater(X, 2))
    np.testing.assert_array_equal(masked.mask, abs(X) > 2)
    np.testing.assert_array_equal(masked.compressed(), nonlin.silu.gated(X, X)[abs(X) <= 2])

    class Tagged(np.ndarray):
        pass

    assert type(nonlin.mish(X.view(Tagged))) is Tagged


@pytest.mark.parametrize(
    "activation",
    [
        nonlin.swish.with_params(beta=np.array([1.0, 2.0, 3.0])),
        nonlin.softmax.with_params(axis=0),
        nonlin.step.with_surrogate(nonlin.swish.with_params(beta=2)).with_params(threshold=0.3),
        nonlin.ops.erf,
    ],
    ids=repr,
)
def test_pickling_and_copying(activation):
    for twin in (pickle.loads(pickle.dumps(activation)), copy.deepcopy(activation)):
        assert repr(twin) == repr(activation)
        np.testing.assert_array_equal(twin(X), activation(X))
        np.testing.assert_array_equal(twin.backward(X, X), activation.backward(X, X))


def test_a_built_in_unpickles_as_itself():
    assert pickle.loads(pickle.dumps(nonlin.mish)) is nonlin.mish


def test_with_params_keeps_its_own_copy():
    beta = np.ones(3)
    fixed = nonlin.swish.with_params(beta=beta)
    beta[:] = 5
    np.testing.assert_array_equal(fixed(X), nonlin.swish(X))


def test_signature_and_help():
    assert str(inspect.signature(nonlin.leaky_relu)) == "(x, *, negative_slope=0.01, out=None)"
    assert str(inspect.signature(nonlin.softmax)) == "(x, *, axis=-1, where=None, out=None)"
    page = pydoc.render_doc(nonlin.swish, renderer=pydoc.plaintext)
    assert "swish(x, *, beta=1.0, out=None)" in page
    assert "x * sigmoid(beta * x)" in page
    assert all(nonlin.get(name).__doc__ for name in nonlin.names())


@pytest.mark.parametrize(
    ("spelling", "name"),
    [("Mish", "mish"), ("LeakyReLU", "leaky_relu"), ("hardswish", "hard_swish"), ("gelu_new", "gelu_tanh")],
)
def test_get_knows_other_spellings(spelling, name):
    assert nonlin.get(spelling) is getattr(nonlin, name)


def test_get_takes_parameters():
    assert nonlin.get("hard_tanh:min_val=-2:max_val=2").params == {"min_val": -2, "max_val": 2}
    assert nonlin.get("softmax:axis=0").params == {"axis": 0}
    assert nonlin.get("rrelu:training=True").params["training"] is True
    assert nonlin.get("general_relu:max_value=none").params["max_value"] is None
    assert nonlin.get("geglu:approximate=none").params["approximate"] == "none"
