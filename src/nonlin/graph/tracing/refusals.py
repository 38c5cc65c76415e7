"""The error for a formula that cannot be compiled, and advice for the NumPy functions that it may not use."""

import re
import traceback
from typing import NoReturn


class FormulaError(TypeError):
    """A formula does something that cannot be compiled. The message says what to write instead."""


class UsedAsVector(FormulaError):
    """A value that depends on these parameters alone was indexed or iterated.

    If one of them can be a vector of coefficients, the formula is traced again with it as one.
    """

    names: tuple[str, ...] = ()


_ADVICE = {
    "divmod": "write a // b and a % b",
    "dot": "write sum(c * term for c, term in zip(a, terms)), or np.sum(a * b, axis=-1, keepdims=True)",
    "arctan2": "write np.arctan(a / b)",
    "add.reduce": "write np.sum(x, axis=-1, keepdims=True)",
    "maximum.reduce": "write np.max(x, axis=-1, keepdims=True)",
    "minimum.reduce": "write np.min(x, axis=-1, keepdims=True)",
    "average": "write np.mean(x, axis=-1, keepdims=True)",
    "expand_dims": "give the reduction keepdims=True",
    **dict.fromkeys(
        ("len", "size", "ndim"), "of the input's shape, only x.shape[-1] is known: the row's length"
    ),
}
_GENERAL_ADVICE = (
    "it may use arithmetic, comparisons, np.where, np.clip, np.polyval, np.interp, NumPy's exponential, "
    "logarithmic, trigonometric and hyperbolic ufuncs, nonlin.ops and Activations, and along axis=-1 sum, "
    "mean, max, min, var, std and np.linalg.norm"
)


def refuse(name: str) -> NoReturn:
    raise FormulaError(f"{name} is not supported in a formula: {_ADVICE.get(name, _GENERAL_ADVICE)}")


FRAMEWORKS = frozenset({"torch", "jax", "jaxlib", "flax", "keras", "tensorflow"})
USE_NUMPY = (
    "a formula is written with NumPy, and then runs in PyTorch, JAX and Keras too: write np.tanh(x) for "
    "torch.tanh(x), jnp.tanh(x) or keras.ops.tanh(x), and nonlin.softplus(x) for an activation"
)

# By the module in which an error arose.
_IN_MODULE = {
    **dict.fromkeys(FRAMEWORKS, USE_NUMPY),
    "scipy": "of SciPy, only erf, erfc, ndtr, expit and log_expit can be used: write nonlin.softmax(x)",
    **dict.fromkeys(
        ("numpy.polynomial", "numpy.lib._polynomial_impl"),
        "write np.polyval(a, x) for a polynomial, or np.polyval(a[::-1], x) if the constant term is a[0]",
    ),
}
# By its message, for compiled code and for tracebacks from which JAX has removed itself.
_IN_MESSAGE = {
    r"Tensor.*Traced|Traced.*Tensor|(JAX|abstract array).*Traced": USE_NUMPY,
    r"unexpected keyword argument '(dim|keepdim)'": "write NumPy's keywords: axis=-1, keepdims=True",
    r"module 'numpy' has no attribute": "{}: for an activation, write nonlin.sigmoid(x) and so on",
}


def advice_for(error: Exception) -> str | None:
    """What to write instead, if a formula failed because it gave a stand-in to another library."""
    modules = [str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(error.__traceback__)]
    # The last frames may be a stand-in's own. Before them is the code that it was given to.
    last = next((module for module in reversed(modules) if not module.startswith("nonlin.")), "")
    for package, advice in _IN_MODULE.items():
        if f"{last}.".startswith(f"{package}."):
            return advice
    found = (advice for pattern, advice in _IN_MESSAGE.items() if re.search(pattern, str(error), re.DOTALL))
    return next((advice.format(error) for advice in found), None)
