"""Functions that pull small inputs to zero."""

from typing import Any

import numpy as np

from nonlin.catalogue.pieces import nonnegative, primitive
from nonlin.catalogue.registry import elementwise


@elementwise(check=nonnegative("lambd"))
def shrink(x: Any, *, lambd: Any = 0.5, bias: Any = 0.0) -> Any:
    """x - sign(x) * bias if |x| > lambd, else 0.

    As in ONNX. The slope at -lambd and at lambd is 0.
    """
    return np.where(abs(x) <= lambd, 0, x - np.where(x < 0, -bias, bias))


@elementwise(check=nonnegative("lambd"))
def soft_shrink(x: Any, *, lambd: Any = 0.5) -> Any:
    """Soft thresholding: sign(x) * max(|x| - lambd, 0).

    Donoho and Johnstone, 1994. The slope at -lambd and at lambd is 0.
    """
    return shrink(x, lambd=lambd, bias=lambd)


@elementwise()
def hard_shrink(x: Any, *, lambd: Any = 0.5) -> Any:
    """Hard thresholding: x if |x| > lambd, else 0.

    Donoho and Johnstone, 1994. The slope at both jumps is 0.
    """
    return np.where(abs(x) <= lambd, 0, x)


@elementwise()
def tanh_shrink(x: Any) -> Any:
    """x - tanh(x).

    As in PyTorch. It is x^3 / 3 near 0, where it keeps its digits.
    """
    return primitive("tanh_remainder")(x)
