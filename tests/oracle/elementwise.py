"""The mathematical definition of each elementwise function.

Derivatives, one-sided slopes, jumps and limits at infinity are all worked out from the formula.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .arithmetic import mp
from .jet import where
from .primitives import clip, exp, expm1, log1p, normal_cdf, sigmoid, sign, sin, softplus, sqrt, tanh


@dataclass(frozen=True, eq=False)
class Definition:
    """One function. `kinks` and `units` may be functions of whichever parameters they name.

    formula: the function of x, with the catalogue's parameter names and defaults.
    others: parameter sets to try besides the defaults.
    kinks: {x: stated slope} wherever two pieces meet, smoothly or not.
    units: whether float32 and float64 values are held to units rather than ULP.
    rounded_parameters: whether a unit also has the change that each parameter's next float would cause.
    stable: an equal formula for the float64 oracle, where `formula` cancels or overflows.
    far: for a wave, the size of x beyond which 16-bit values too are held to units.
    """

    formula: Callable
    others: Sequence[dict] = ()
    kinks: dict | Callable | None = None
    units: bool | Callable = False
    rounded_parameters: bool = False
    stable: Callable | None = None
    far: float | Callable = float("inf")

    @property
    def parameters(self):
        return dict(list(inspect.signature(self.formula).parameters.items())[1:])

    @property
    def defaults(self):
        return {name: p.default for name, p in self.parameters.items() if p.default is not p.empty}

    @property
    def parameter_sets(self):
        all_have_defaults = len(self.defaults) == len(self.parameters)
        return [{}, *self.others] if all_have_defaults else list(self.others)


def _each(name, *values):
    return [{name: value} for value in values]


def _leaky(x, slope):
    return where(x > 0, x, slope * x)


def _elu(x, alpha=1.0):
    return where(x > 0, x, alpha * expm1(x))


def _gelu(x):
    return x * normal_cdf(x)


def _general_relu(x, negative_slope=0.0, max_value=None, threshold=0.0):
    upper = x if max_value is None else clip(x, 0, max_value)
    return where(x > threshold, upper, negative_slope * (x - threshold))


def _general_relu_kinks(negative_slope, max_value, threshold):
    corners = [at for at in (0, max_value) if max_value is not None and at > threshold]
    return {threshold: negative_slope} | dict.fromkeys(corners, 0)


def _jump_relu(x, threshold=0.001, bandwidth=0.001):
    """The second term is 0, and has the paper's pseudo-derivative when the threshold is the variable."""
    at = x.lift(threshold).terms[0]
    return where(x > threshold, x, 0) + where(
        abs(x - at) < bandwidth / 2, x.lift(at) * (at - threshold) / bandwidth, 0
    )


def _rational(
    x,
    numerator=(0.033558157, 0.50500592, 1.6534697, 2.0100502, 0.93191956, 0.15242646),
    denominator=(4.8128319e-05, 3.9802479, 1.5837588e-05, 0.30183383),
):
    top = numerator[0] + sum(a * x**k for k, a in enumerate(numerator[1:], 1))
    return top / (1 + abs(sum(b * x**k for k, b in enumerate(denominator, 1))))


def _xielu(x, alpha_p=0.8, alpha_n=0.8, beta=0.5):
    return where(x > 0, alpha_p * x**2, alpha_n * (expm1(x) - x)) + beta * x


def _acon(x, p1=1.0, p2=0.0, beta=1.0):
    """As the paper first derives it: a mean of the two lines, weighted by their exponentials."""
    return x * (p1 * sigmoid(beta * (p1 - p2) * x) + p2 * sigmoid(beta * (p2 - p1) * x))


def _shrink(x, lambd=0.5, bias=0.0):
    return where(abs(x) > lambd, x - sign(x) * bias, 0)


def _shrink_kinks(lambd):
    return {-lambd: 0, lambd: 0}


def _stable_squareplus(x, b):
    root = sqrt(x**2 + b)
    return where(x > 0, (x + root) / 2, b / (2 * (root - x)))


def _stable_tanh_shrink(x):
    series = x**3 / 3 - 2 * x**5 / 15 + 17 * x**7 / 315
    return where(abs(x) < 0.01, series, x - tanh(x))


def _logcosh(x):
    return abs(x) + softplus(-2 * abs(x)) - mp.log(2)


def _stable_logcosh(x):
    return where(abs(x) < 1, -log1p(-(tanh(x) ** 2)) / 2, _logcosh(x))


_SELU_SCALE = mp.mpf("1.0507009873554804934193349852946")
_SELU_ALPHA = mp.mpf("1.6732632423543772848170429916717")
_GELU_SCALE = mp.sqrt(2 / mp.pi)
_GELU_CUBIC = mp.mpf("0.044715")
_QUICK_GELU_SCALE = mp.mpf("1.702")

ELEMENTWISE = {
    "identity": Definition(lambda x: x),
    "relu": Definition(lambda x: where(x > 0, x, 0), kinks={0: 0}),
    "relu6": Definition(lambda x: clip(x, 0, 6), kinks={0: 0, 6: 0}),
    "leaky_relu": Definition(
        lambda x, negative_slope=0.01: _leaky(x, negative_slope),
        _each("negative_slope", 0.0, 1.7, -0.3),
        kinks=lambda negative_slope: {0: negative_slope},
    ),
    "prelu": Definition(
        lambda x, weight: _leaky(x, weight),
        _each("weight", 0.25, 0.0, -1.7),
        kinks=lambda weight: {0: weight},
    ),
    "rrelu": Definition(
        lambda x, lower=1 / 8, upper=1 / 3, training=False: _leaky(x, (lower + upper) / 2),
        [{"lower": 0.01, "upper": 0.7}],
        kinks=lambda lower, upper: {0: (lower + upper) / 2},
    ),
    "threshold": Definition(
        lambda x, threshold, value: where(x > threshold, x, value),
        [{"threshold": 0.5, "value": -2.0}, {"threshold": -0.3, "value": 1.7}],
        kinks=lambda threshold: {threshold: 0},
    ),
    "thresholded_relu": Definition(
        lambda x, threshold=1.0: where(x > threshold, x, 0),
        _each("threshold", 0.3, -1.7),
        kinks=lambda threshold: {threshold: 0},
    ),
    "general_relu": Definition(
        _general_relu,
        [
            {"negative_slope": 0.1, "max_value": 6.0},
            {"negative_slope": 0.3, "max_value": 2.7, "threshold": 0.5},
            {"negative_slope": 0.01, "threshold": -1.5},
        ],
        kinks=_general_relu_kinks,
        units=lambda threshold: threshold != 0,
    ),
    "squared_relu": Definition(lambda x: where(x > 0, x**2, 0), kinks={0: 0}),
    "elu": Definition(
        _elu, _each("alpha", 1.7, 0.01, -0.5), kinks=lambda alpha: {0: alpha}, units=lambda alpha: alpha != 1
    ),
    "celu": Definition(
        lambda x, alpha=1.0: where(x > 0, x, alpha * expm1(x / alpha)),
        _each("alpha", 1.7, 0.1, -1.3),
        kinks={0: 1},
        units=lambda alpha: alpha != 1,
    ),
    "selu": Definition(lambda x: _SELU_SCALE * _elu(x, _SELU_ALPHA), kinks={0: _SELU_SCALE * _SELU_ALPHA}),
    "xielu": Definition(
        _xielu, [{"alpha_p": 0.3, "alpha_n": 1.7, "beta": 0.25}], kinks=lambda beta: {0: beta}, units=True
    ),
    "gelu": Definition(_gelu, units=True),
    # (1 + tanh(u)) / 2 is sigmoid(2u), which keeps the negative tail.
    "gelu_tanh": Definition(lambda x: x * sigmoid(2 * _GELU_SCALE * (x + _GELU_CUBIC * x**3)), units=True),
    "quick_gelu": Definition(lambda x: x * sigmoid(_QUICK_GELU_SCALE * x), units=True),
    "clipped_gelu": Definition(
        lambda x, min=-10.0, max=10.0: clip(_gelu(x), min, max),
        [{"min": -0.1, "max": 1.7}],
        # From 10 up, gelu(x) rounds to x. Lower bounds are met between floats.
        kinks=lambda max: {max: 0} if max >= 10 else {},
        units=True,
    ),
    "silu": Definition(lambda x: x * sigmoid(x)),
    "swish": Definition(
        lambda x, beta=1.0: x * sigmoid(beta * x),
        _each("beta", 1.7, 0.01, -0.6, 0.0),
        units=lambda beta: beta != 1,
    ),
    "mish": Definition(lambda x: x * tanh(softplus(x))),
    "hard_mish": Definition(lambda x: x * (clip(x, -2, 0) + 2) / 2, kinks={-2: 0, 0: 1}, units=True),
    "sigmoid": Definition(lambda x: sigmoid(x)),
    "log_sigmoid": Definition(lambda x: -softplus(-x)),
    "hard_sigmoid": Definition(
        lambda x, slope=1 / 6, offset=0.5: clip(slope * x + offset, 0, 1),
        [{"slope": 0.2}, {"slope": 0.25, "offset": 0.375}],
        kinks=lambda slope, offset: {-offset / slope: 0, (1 - offset) / slope: 0},
        units=True,
    ),
    "hard_swish": Definition(lambda x: x * clip(x + 3, 0, 6) / 6, kinks={-3: 0, 3: 1}, units=True),
    "sparse_sigmoid": Definition(lambda x: clip((x + 1) / 2, 0, 1), kinks={-1: 0, 1: 0}, units=True),
    "tanh": Definition(lambda x: tanh(x)),
    "hard_tanh": Definition(
        lambda x, min_val=-1.0, max_val=1.0: clip(x, min_val, max_val),
        [{"min_val": -0.3, "max_val": 1.7}],
        kinks=lambda min_val, max_val: {min_val: 0, max_val: 0},
    ),
    "scaled_tanh": Definition(
        lambda x, alpha, beta: alpha * tanh(beta * x),
        [{"alpha": 1.7159, "beta": 2 / 3}, {"alpha": 1.0, "beta": 1.0}, {"alpha": 0.3, "beta": -1.7}],
        units=lambda alpha, beta: alpha != 1 or beta != 1,
    ),
    "softplus": Definition(
        lambda x, beta=1.0: softplus(beta * x) / beta,
        _each("beta", 1.7, 0.01, -0.6),
        units=lambda beta: beta != 1,
    ),
    "sqrt_softplus": Definition(
        lambda x: sqrt(softplus(x)), stable=lambda x: where(x < -40, exp(x / 2), sqrt(softplus(x)))
    ),
    "sparse_plus": Definition(
        lambda x: where(x <= -1, 0, where(x >= 1, x, (x + 1) ** 2 / 4)), kinks={-1: 0, 1: 1}, units=True
    ),
    "squareplus": Definition(
        lambda x, b=4.0: (x + sqrt(x**2 + b)) / 2, _each("b", 1.7, 0.01), stable=_stable_squareplus
    ),
    "softsign": Definition(
        lambda x: x / (1 + abs(x)),
        kinks={0: 1},
        stable=lambda x: where(abs(x) < 1, x / (1 + abs(x)), sign(x) * (1 - 1 / (1 + abs(x)))),
    ),
    "soft_shrink": Definition(
        lambda x, lambd=0.5: _shrink(x, lambd, lambd), _each("lambd", 1.7), kinks=_shrink_kinks, units=True
    ),
    "hard_shrink": Definition(
        lambda x, lambd=0.5: _shrink(x, lambd), _each("lambd", 1.7), kinks=_shrink_kinks
    ),
    "shrink": Definition(
        _shrink,
        [{"lambd": 1.7, "bias": 0.3}, {"bias": 0.5}],
        kinks=_shrink_kinks,
        units=lambda bias: bias != 0,
    ),
    "tanh_shrink": Definition(lambda x: x - tanh(x), stable=_stable_tanh_shrink),
    "lisht": Definition(lambda x: x * tanh(x)),
    "logcosh": Definition(_logcosh, stable=_stable_logcosh),
    "exponential": Definition(lambda x: exp(x)),
    "laplace": Definition(
        lambda x, mu=0.707107, sigma=0.282095: normal_cdf((x - mu) / sigma),
        [{"mu": -0.3, "sigma": 1.7}],
        units=True,
        rounded_parameters=True,
    ),
    "snake": Definition(
        lambda x, alpha=1.0: x if alpha == 0 else x + sin(alpha * x) ** 2 / alpha,
        _each("alpha", 1.7, 0.01, -0.6, 0.0),
        units=lambda alpha: alpha != 1,
    ),
    "gaussian": Definition(
        lambda x, sigma=1.0: exp(-((x / sigma) ** 2) / 2),
        _each("sigma", 0.1, 1.7, -30.0),
        units=lambda sigma: sigma != 1,
    ),
    # Past these bounds, each gate is 0 or 1 to thousands of digits.
    "golu": Definition(lambda x: x * exp(-exp(-where(x > -9, x, -9))), units=True),
    "telu": Definition(lambda x: x * tanh(exp(where(x < 9, x, 9)))),
    "star_relu": Definition(
        lambda x, scale=0.8944, bias=-0.4472: scale * where(x > 0, x**2, 0) + bias,
        [{"scale": 1.0, "bias": 0.0}, {"scale": -0.01, "bias": 1.7}, {"scale": 0.0}],
        kinks=lambda scale: {0: 0} if scale else {},
        units=True,
    ),
    "acon": Definition(
        _acon,
        [
            {"p1": 1.2, "p2": 0.3, "beta": 1.7},
            {"p1": 0.75, "p2": 2.0, "beta": 0.1},
            {"p1": 0.0, "p2": -1.0, "beta": -0.6},
            {"p1": 0.7, "p2": 0.7},
            {"beta": 0.0},
        ],
        units=lambda p1, p2, beta: (p1, p2, beta) != (1, 0, 1),
    ),
    "sine": Definition(
        lambda x, w0=30.0: sin(w0 * x),
        _each("w0", 1.0, 1.7, -0.01, 0.0),
        units=True,
        far=lambda w0: 1e4 / abs(w0) if w0 else 0,
    ),
    "jump_relu": Definition(
        _jump_relu,
        [{"threshold": 0.3, "bandwidth": 1.7}, {"threshold": -1.5}],
        kinks=lambda threshold: {threshold: 0},
    ),
    "rational": Definition(
        _rational,
        [
            {"numerator": (0.3, -1.7, 0.6, 0.01, -0.2, -0.05), "denominator": (0.5, 0.7, 0.3, 0.11)},
            {"numerator": (0.3, -1.7, 0.6, 0.0, 0.0, 0.0), "denominator": (0.5, 0.7, 0.3, 0.0)},
            {"numerator": (0.0, 1.0, 0.0, 0.0, 0.0, 0.0), "denominator": (0.0, 0.0, 0.0, 0.0)},
        ],
        kinks=lambda numerator, denominator: {0: numerator[1]} if any(denominator) else {},
        units=True,
        rounded_parameters=True,
    ),
    "step": Definition(
        lambda x, threshold=0.0: where(x >= threshold, x.lift(1), 0),
        _each("threshold", 0.3, -1.5),
        kinks=lambda threshold: {threshold: 0},
    ),
}
