"""The decorator that makes an Activation of a user's formula."""

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, overload

import numpy as np

from nonlin.function.base import Activation
from nonlin.function.elementwise import Elementwise
from nonlin.function.formula import UsersFormula
from nonlin.function.rowwise import Rowwise
from nonlin.graph.tracing.refusals import FRAMEWORKS, USE_NUMPY, FormulaError

P = ParamSpec("P")
_Function = Callable[Concatenate[Any, P], Any]


@overload
def activation(function: _Function[P], *, name: str | None = None) -> Elementwise[P]: ...
@overload
def activation(*, name: str | None = None) -> Callable[[_Function[P]], Elementwise[P]]: ...
def activation(function: Any = None, *, name: str | None = None) -> Any:
    """Turn a NumPy formula into an Activation, with derivatives and compiled kernels.

        @nonlin.activation
        def tanh_exp(x, scale=1.0):
            return x * np.tanh(np.exp(scale * x))

    Keyword arguments become parameters. Numbers are passed at run time and have gradients; a
    bool, a string or None selects a graph. A reduction along axis=-1, such as np.mean, makes the
    Activation row-wise. It is named after the function, or `name`.
    """
    if name is not None and not (isinstance(name, str) and name):
        raise TypeError(f"name must be a string that is not empty, not {name!r}")
    if function is None:
        return lambda function: activation(function, name=name)
    if not callable(function):
        raise TypeError(f"activation takes a function, not {function!r}; give a name as name=...")
    if isinstance(function, Elementwise | Rowwise) and name is None:
        return function
    inner = function.func if isinstance(function, functools.partial) else function
    title = name or getattr(inner, "__name__", type(inner).__name__)
    if str(getattr(inner, "__module__", None)).partition(".")[0] in FRAMEWORKS:
        raise FormulaError(f"{title}: {USE_NUMPY}")
    # The keywords of NumPy's functions and of Activations, such as out, are not a formula's parameters.
    ready_made = isinstance(inner, np.ufunc | Activation) or getattr(inner, "__module__", None) == "numpy"
    formula = UsersFormula((lambda x: function(x)) if ready_made else function, title)
    return Rowwise(formula) if formula.rowwise else Elementwise(formula)
