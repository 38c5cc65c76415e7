"""The error for a formula that cannot be compiled, and advice for the NumPy functions that it may not use."""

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
    "it may use arithmetic, comparisons, np.where, np.clip, NumPy's exponential, logarithmic, trigonometric "
    "and hyperbolic ufuncs, nonlin.ops and Activations, and along axis=-1 sum, mean, max, min, var, std "
    "and np.linalg.norm"
)


def refuse(name: str) -> NoReturn:
    raise FormulaError(f"{name} is not supported in a formula: {_ADVICE.get(name, _GENERAL_ADVICE)}")
