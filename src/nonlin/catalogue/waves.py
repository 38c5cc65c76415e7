"""Waves and bumps, for networks that take coordinates as their input."""

from typing import Any

import numpy as np

from nonlin.catalogue.pieces import (
    derived_as,
    largest_float,
    nonzero,
    primitive,
    product_error,
    stop_gradient,
    usually_times,
)
from nonlin.catalogue.registry import elementwise

_SMALL_ANGLES = 2000  # Up to here, rounding an angle loses so little that the loss is its own sine.


@elementwise("siren")
def sine(x: Any, *, w0: Any = 30.0) -> Any:
    """SIREN's sine: sin(w0 * x).

    Sitzmann, Martel, Bergman, Lindell and Wetzstein, 2020. It has no limit at infinity, and gives NaN there.
    """
    product = usually_times(w0, x, _SMALL_ANGLES)
    angle = np.where(np.isinf(x), product, np.clip(product, -largest_float(), largest_float()))
    # Rounding the product would move the wave, so turn the angle further by what that lost.
    lost, far = stop_gradient(product_error(w0, x)), abs(product) > _SMALL_ANGLES
    lost = np.where(np.isfinite(lost), lost, 0)
    return np.sin(angle) * np.where(far, np.cos(lost), 1) + np.cos(angle) * np.where(far, np.sin(lost), lost)


@elementwise(check=nonzero("sigma"))
def gaussian(x: Any, *, sigma: Any = 1.0) -> Any:
    """The Gaussian bump: exp(-(x / sigma)^2 / 2).

    Ramasinghe and Lucey, 2022. Its limits are 0, and it keeps its digits in both tails.
    """
    z = x * (1 / sigma)
    return derived_as(primitive("bell")(z), primitive("rough_bell")(z))  # A derivative is held to units.
