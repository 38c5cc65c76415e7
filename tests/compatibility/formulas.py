"""The user's formulas in the stored files. A Keras file loads only while its formula is written as it was."""

import numpy as np

import nonlin


@nonlin.activation
def tanh_exp(x, scale=1.0, negate=False):
    y = x * np.tanh(np.exp(scale * x))
    return -y if negate else y


@nonlin.activation
def medley(x, gain=0.5):
    """Each idiom that the tracer treats in a way of its own."""
    inside = (x > -1) * (x < 1)
    y = inside * x + ((x > 2) + (x < -2)) * gain + (x > 0).astype(np.float32)
    y += np.where(np.isfinite(x), np.fmax(x, -3), 0) + np.log(1 - np.tanh(x) / 2)
    y *= np.ones_like(x, dtype=x.dtype)
    return y + np.maximum(x, 0) + np.log1p(np.exp(-abs(x))) + nonlin.mish(x) + nonlin.relu.derivative(2 * x)
