"""Row-wise formulas as a user types them, each beside its mathematical definition.

A definition is analytic, so a complex step in long double gives its derivatives to full precision.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from . import measure
from .formats import FLOAT64, cast


def rms_norm(x, weight=1.0, eps=1e-6):
    return weight * x / np.sqrt(np.mean(x**2, axis=-1, keepdims=True) + eps)


def layer_norm(x, weight=1.0, bias=0.0, eps=1e-5):
    centred = x - x.mean(axis=-1, keepdims=True)
    return weight * centred / np.sqrt(x.var(axis=-1, keepdims=True) + eps) + bias


def poly_norm(x, w1=0.5, w2=0.25, w3=0.125, bias=0.0, eps=1e-6):
    return w1 * rms_norm(x**3, eps=eps) + w2 * rms_norm(x**2, eps=eps) + w3 * rms_norm(x, eps=eps) + bias


def squash(x):
    length = np.linalg.norm(x, axis=-1, keepdims=True)
    return x * length / (1 + length**2)


def tempered_softmax(x, tau=1.0):
    weights = np.exp(x / tau - np.max(x / tau, axis=-1, keepdims=True))
    return weights / np.sum(weights, axis=-1, keepdims=True)


def _mean(values):
    return values.sum(-1, keepdims=True) / values.shape[-1]


def _stepped(values, function, slope):
    """The function, where the imaginary parts are tiny. Wine has no complex roots or exponentials."""
    y = function(values.real)
    return y + 1j * values.imag * slope(y) if np.iscomplexobj(values) else y


def _inverse_root(values):
    return _stepped(values, lambda real: real**-0.5, lambda y: -(y**3) / 2)


def _unit(values, eps):
    return values * _inverse_root(_mean(values * values) + eps)


def _poly_norm(x, w1, w2, w3, bias, eps):
    return w1 * _unit(x * x * x, eps) + w2 * _unit(x * x, eps) + w3 * _unit(x, eps) + bias


def _squash(x):
    square = _mean(x * x) * x.shape[-1]
    return square / (1 + square) * x * _inverse_root(square)


def _softmax(x, tau):
    weights = _stepped(x / tau, np.exp, lambda y: y)
    return weights / (_mean(weights) * x.shape[-1])


@dataclass(frozen=True)
class TypedRows:
    formula: Callable
    definition: Callable
    columns: tuple = ()  # The parameters that get a value for each column. The others get a single one.

    def _slope(self, arguments, name, direction):
        step = np.longdouble(2) ** -200
        return self.definition(**arguments | {name: arguments[name] + 1j * step * direction}).imag / step

    def expect(self, x, grad, params):
        """The value, the gradient for x, and each parameter's gradient with the size of its terms."""
        given = {"x": x, **params}
        arguments = {name: cast(cast(np.asarray(a), FLOAT64), np.longdouble) for name, a in given.items()}
        grad, y = cast(cast(grad, FLOAT64), np.longdouble), self.definition(**arguments)
        size = abs(y).max(-1, keepdims=True)
        gradients = {}
        for name, value in arguments.items():
            if value.ndim:
                terms = np.stack([grad * self._slope(arguments, name, e) for e in np.eye(x.shape[-1])], -1)
            else:
                terms = grad * self._slope(arguments, name, 1)
            over = -2 if name == "x" else (0, 1)
            # Terms can cancel inside one slope too, so the largest in the row counts for all.
            sizes = abs(terms).sum(over) if name != "x" else abs(terms).sum(over).max(-1, keepdims=True)
            least = (abs(grad) * size).max(-1, keepdims=True) / abs(arguments["x"]).max(-1, keepdims=True)
            gradients[name] = terms.sum(over), sizes + (least if name == "x" else 0)
        return measure.summed(x, y, size), measure.summed(x, *gradients.pop("x")), gradients


TYPED_ROWS = {
    "rms_norm": TypedRows(rms_norm, lambda x, weight, eps: weight * _unit(x, eps), ("weight",)),
    "layer_norm": TypedRows(
        layer_norm, lambda x, weight, bias, eps: weight * _unit(x - _mean(x), eps) + bias, ("weight", "bias")
    ),
    "poly_norm": TypedRows(poly_norm, _poly_norm, ("bias",)),
    "squash": TypedRows(squash, _squash),
    "tempered_softmax": TypedRows(tempered_softmax, _softmax),
}
