"""cross_entropy as a user meets it: arguments, errors, and each framework's tools."""

import pickle

import numpy as np
import pytest
import scipy.special

import nonlin
from nonlin import cross_entropy
from tests.support.apart import apart
from tests.support.gpu import DEVICE, on_device

RNG = np.random.default_rng(0)
X = (3 * RNG.normal(size=(6, 70))).astype(np.float32)
LABELS = np.array([3, 0, 69, -100, 17, 3])
LOSSES = np.where(LABELS < 0, 0, -scipy.special.log_softmax(X.astype(float), -1)[range(6), LABELS.clip(0)])
WILD = np.array([70, -1, 2**31 - 1, -(2**31), 17, 3])


def assert_nan_in_wild_rows(losses, gradient):
    assert np.isnan(losses).tolist() == np.isnan(gradient).all(-1).tolist() == [True] * 4 + [False] * 2
    np.testing.assert_allclose(losses[4:], LOSSES[4:], rtol=1e-6)


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "i8", ">i4"])
def test_labels_of_any_integer_type(dtype):
    np.testing.assert_allclose(cross_entropy(X, LABELS.astype(dtype)), LOSSES, rtol=1e-6)
    many = np.tile(LABELS, 3000).astype(dtype)  # Too many to be converted first.
    np.testing.assert_allclose(cross_entropy(np.tile(X, (3000, 1)), many)[-6:], LOSSES, rtol=1e-6)


def test_lists_several_axes_and_labelled_arrays():
    import dask.array
    import pandas as pd

    assert cross_entropy([0.0, 0.0], 1) == pytest.approx(np.log(2))
    for losses in (
        cross_entropy(X.tolist(), LABELS.tolist()),
        cross_entropy(X.reshape(6, 7, 10), LABELS, axis=(1, 2)),
        cross_entropy(pd.DataFrame(X), pd.Series(LABELS)),
        cross_entropy(dask.array.from_array(X, (2, 30)), dask.array.from_array(LABELS, 4)).compute(),
        pickle.loads(pickle.dumps(cross_entropy.with_params(axis=0)))(X.T, LABELS),
        cross_entropy(X, LABELS, out=np.empty(6, np.float32)),
    ):
        np.testing.assert_allclose(losses, LOSSES, rtol=1e-6)
    assert cross_entropy(X[:0], LABELS[:0]).shape == (0,)
    assert nonlin.get("CrossEntropy") is cross_entropy and "cross_entropy" not in nonlin.names()


def test_an_ignored_row_may_hold_anything():
    x, labels = np.where(np.arange(6)[:, None] == 1, np.nan, X), LABELS.clip(0)
    assert cross_entropy(x, labels, ignore_index=0)[[1, 3]].tolist() == [0, 0]
    assert not cross_entropy.backward(np.inf, x, labels, ignore_index=0)[[1, 3]].any()


def test_the_gradient_may_overwrite_the_logits():
    expected, x = cross_entropy.backward(1 / 6, X, LABELS), X.copy()
    assert cross_entropy.backward(1 / 6, x, LABELS, out=x) is x
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (WILD, {}, "label 70 is out of range: there are 70 classes"),
        (LABELS, {"ignore_index": None}, "label -100 is out of range"),
        (LABELS, {"ignore_index": -1}, "ignore_index is -1"),
        (np.full(6, 2**64 - 100, np.uint64), {}, "out of range"),
        (LABELS.astype(float), {}, "convert them to integers"),
        (LABELS[:, None], {}, "must lack the classes' axis"),
        (np.eye(6, 70, dtype=int), {}, "one-hot labels to floats"),
        (LABELS[:5], {}, r"labels has shape \(5,\)"),
        (LABELS, {"label_smoothing": 1.5}, "from 0 to 1"),
        (LABELS, {"axis": 2}, "axis 2"),
    ],
)
def test_bad_arguments_are_named(labels, options, message):
    with pytest.raises(ValueError, match=message):
        cross_entropy(X, labels, **options)
    with pytest.raises(ValueError, match=message):
        cross_entropy.backward(1.0, X, labels, **options)


def test_float32_refuses_more_classes_than_it_can_count():
    x = np.broadcast_to(np.float32(0), (2**24 + 1,))
    with pytest.raises(ValueError, match="at most 16,777,216 classes"):
        cross_entropy(x, 0)
    assert cross_entropy(x[1:], 2**24 - 1) == pytest.approx(24 * np.log(2))


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("soft", [False, True])
def test_the_module_is_pytorchs(reduction, soft):
    import torch

    torch.manual_seed(0)
    x = torch.randn(4, 5, 3, dtype=torch.float64, requires_grad=True)
    target = torch.rand_like(x).softmax(1).requires_grad_() if soft else torch.randint(5, (4, 3))
    options = {"reduction": reduction, "label_smoothing": 0.2} | ({} if soft else {"ignore_index": 2})
    found = []
    for library in nonlin.torch, torch.nn:
        loss = pickle.loads(pickle.dumps(library.CrossEntropyLoss(**options)))(x, target)
        found.append([loss, *torch.autograd.grad(loss.square().sum(), [x, target][: 1 + soft])])
    torch.testing.assert_close(*found)


def test_pytorch_keeps_only_the_logits_and_differentiates_in_every_way():
    import torch

    x, labels = (
        torch.tensor(X[:, :5], dtype=torch.float64, requires_grad=True),
        torch.tensor([0, 4, -100] * 2),
    )
    saved = cross_entropy(x, labels).grad_fn.saved_tensors
    assert [a.data_ptr() for a in saved] == [x.data_ptr(), labels.data_ptr()]
    smoothing = torch.tensor(0.1, dtype=torch.float64, requires_grad=True)
    for function, inputs in (
        (lambda x, s: cross_entropy(x, labels, label_smoothing=s), (x, smoothing)),
        (cross_entropy, (x, x.detach().softmax(0).requires_grad_())),
    ):
        assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True)
        assert torch.autograd.gradgradcheck(function, inputs)
    with pytest.raises(ValueError, match="label 70 is out of range"):
        cross_entropy(torch.tensor(X), torch.tensor(WILD))


@pytest.mark.parametrize("tool", ["compile", "vmap", "trace", "export", "fx"])
def test_pytorchs_tools(tool):
    import torch

    class Model(torch.nn.Module):
        def forward(self, x, labels):
            return cross_entropy(x, labels)

    x, labels = torch.tensor(X, requires_grad=True), torch.tensor(LABELS)
    model = {
        "compile": lambda: torch.compile(Model(), fullgraph=True, backend="aot_eager"),
        "vmap": lambda: torch.vmap(Model()),
        "trace": lambda: torch.jit.trace(Model(), (x, labels)),
        "export": lambda: torch.export.export(Model(), (x, labels)).module(),
        "fx": lambda: torch.fx.symbolic_trace(Model()),
    }[tool]()
    losses = model(x, labels)
    np.testing.assert_allclose(losses.detach(), LOSSES, rtol=1e-6)
    (gradient,) = torch.autograd.grad(losses.sum(), x)
    np.testing.assert_allclose(gradient, cross_entropy.backward(1.0, X, LABELS), atol=1e-6)
    if tool != "fx":  # Whose graph runs eagerly, and so raises.
        assert model(x, torch.tensor(WILD)).isnan().tolist() == [True] * 4 + [False] * 2


@on_device
def test_triton_gives_nan_for_a_label_out_of_range():
    import torch

    x = torch.tensor(X, device=DEVICE)
    # Under vmap nothing can read the labels, as on a GPU.
    wild = torch.tensor(WILD, device=DEVICE)
    losses = torch.vmap(cross_entropy)(x.requires_grad_(), wild)
    assert_nan_in_wild_rows(
        losses.detach().cpu().numpy(), torch.autograd.grad(losses.sum(), x)[0].cpu().numpy()
    )


@apart("jax")
def test_jax_raises_eagerly_and_gives_nan_under_jit():
    import jax

    x, wild = jax.numpy.asarray(X), jax.numpy.asarray(WILD)
    with pytest.raises(ValueError, match="label 70 is out of range"):
        cross_entropy(x, wild)
    gradient = jax.jit(jax.vmap(jax.grad(cross_entropy)))(x, wild)
    assert_nan_in_wild_rows(np.asarray(jax.jit(cross_entropy)(x, wild)), np.asarray(gradient))
    y = scipy.special.softmax(X[0])
    np.testing.assert_allclose(jax.hessian(cross_entropy)(x[0], 3), np.diag(y) - np.outer(y, y), atol=1e-6)


@apart("tensorflow")
def test_tensorflow_raises_eagerly_and_gives_nan_in_a_graph():
    import tensorflow as tf

    with pytest.raises(ValueError, match="label 70 is out of range"):
        cross_entropy(tf.constant(X), tf.constant(WILD))

    @tf.function(input_signature=[tf.TensorSpec((None, None)), tf.TensorSpec((None,), tf.int64)])
    def both(x, labels):
        losses = cross_entropy(x, labels)
        return losses, tf.gradients(losses, x)[0]

    assert_nan_in_wild_rows(*(a.numpy() for a in both(X, WILD)))


@pytest.mark.parametrize("backend", ["jax", "tensorflow"])
@apart()
def test_keras_trains_with_it_and_saves_it_in_a_model(backend, tmp_path):
    import keras

    model = keras.Sequential([keras.Input((70,)), keras.layers.Dense(70)])
    model.compile("sgd", lambda labels, logits: cross_entropy(logits, keras.ops.cast(labels, "int32")))
    losses = model.fit(X, LABELS, epochs=3, verbose=0).history["loss"]
    assert losses[-1] < losses[0]

    inputs = [keras.Input((70,)), keras.Input((), dtype="int32")]
    keras.Model(inputs, cross_entropy(*inputs)).save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(loaded.predict([X, LABELS], verbose=0), LOSSES, rtol=1e-6)
