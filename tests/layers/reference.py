"""Dense layers in float64, with activations and slopes typed out here."""

import itertools

import ml_dtypes
import numpy as np
from scipy.special import erf, expit, softmax

DTYPES = [np.dtype(kind) for kind in (np.float32, np.float64, np.float16, ml_dtypes.bfloat16)]


def _softmax_backward(grad, z):
    y = softmax(z, -1)
    return y * (grad - (grad * y).sum(-1, keepdims=True))


def _phi(z):
    return (1 + erf(z / np.sqrt(2))) / 2


# Each one's value, and its gradient given that of the value.
FUNCTIONS = {
    None: (lambda z: z, lambda grad, z: grad),
    "tanh": (np.tanh, lambda grad, z: grad / np.cosh(z) ** 2),
    "silu": (lambda z: z * expit(z), lambda grad, z: grad * expit(z) * (1 + z * expit(-z))),
    "gelu": (
        lambda z: z * _phi(z),
        lambda grad, z: grad * (_phi(z) + z * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)),
    ),
    "softmax": (lambda z: softmax(z, -1), _softmax_backward),
}


def wide(array):
    return np.asarray(array).astype(np.float64)


def forward(layers, x):
    """Each layer's sums, and the input followed by each layer's values."""
    sums, values = [], [wide(x)]
    for weight, bias, name in layers:
        sums.append(values[-1] @ wide(weight).T + (0 if bias is None else wide(bias)))
        values.append(FUNCTIONS[name][0](sums[-1]))
    return sums, values


def value(layers, x):
    return forward(layers, x)[1][-1]


def gradients(layers, x, grad):
    """That for x, and then those for each weight and each bias that there is."""
    (sums, values), grad, found = forward(layers, x), wide(grad), []
    for (weight, bias, name), z, inputs in reversed(list(zip(layers, sums, values, strict=False))):
        delta = FUNCTIONS[name][1](grad, z)
        rows = delta.reshape(-1, len(weight))
        found[:0] = [rows.T @ inputs.reshape(len(rows), inputs.shape[-1]), rows.sum(0)][
            : 1 + (bias is not None)
        ]
        grad = delta @ wide(weight)
    return [grad, *found]


def flattened(pulled):
    """What a pullback returns, in the order of `gradients`."""
    d_x, by_layer = pulled
    return [d_x, *(array for weight, bias, _ in by_layer for array in (weight, bias) if array is not None)]


def draw(rng, shape, dtype=np.float32, order="C", scale=1.0):
    """`order` may also be "gaps" or "backwards"."""
    values = (scale * rng.standard_normal(shape)).astype(dtype)
    if order == "gaps":
        spaced = np.full([2 * size + 1 for size in shape], np.nan, dtype)[
            tuple(slice(1, None, 2) for _ in shape)
        ]
        spaced[...] = values
        return spaced
    return np.flip(values) if order == "backwards" else np.array(values, order=order)


def network(rng, widths, last=None, hidden="silu", dtype=np.float32, order="C", biased=True):
    names = [hidden] * (len(widths) - 2) + [last]
    return [
        (
            draw(rng, (n, k), dtype, order, max(k, 1) ** -0.5),
            draw(rng, (n,), dtype, order) if biased else None,
            name,
        )
        for (k, n), name in zip(itertools.pairwise(widths), names, strict=True)
    ]


def assert_close(got, wanted, dtype, units=None):
    """Within some units in the last place of the largest entry, or of 1."""
    assert tuple(got.shape) == wanted.shape
    units = units or (6 if np.dtype(dtype).itemsize == 2 else 60)
    allowed = units * float(ml_dtypes.finfo(dtype).eps) * np.abs(wanted).max(initial=1)
    assert np.abs(wide(got) - wanted).max(initial=0) <= allowed
