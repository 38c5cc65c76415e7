"""What row-wise formulas share: reductions, and exponentials that cannot overflow."""

from typing import Any

import numpy as np

from nonlin.catalogue.pieces import derived_as, primitive
from nonlin.graph import shares
from nonlin.graph.extent import Extent
from nonlin.graph.primitives import BOUNDED
from nonlin.graph.tracing import Traced, lift

row_sum, row_max = primitive("row_sum", BOUNDED), primitive("row_max")
row_first, row_level = primitive("row_first"), primitive("row_level")
centred = lift(shares.centred)


def masked(x: Any, where: Any) -> Any:
    return np.where(where, x, -np.inf)


def top_of(x: Any) -> Any:
    return Traced(shares.top_of(x.node), extent=Extent.ROW)


def weights_of(x: Any) -> tuple[Any, Any]:
    """Softmax as weights, and the row's factor that makes them sum to 1."""
    return lift(shares.weights)(x), Traced(shares.factor(x.node), extent=Extent.ROW)


def log_total(x: Any) -> Any:
    """log(sum(exp(x - max)))."""
    rest = Traced(shares.lesser_weights(x.node), extent=Extent.ROW)
    return derived_as(np.log1p(rest), -np.log(weights_of(x)[1]))


def scaled_sum(x: Any) -> tuple[Any, Any]:
    """The row's sum as two factors, of which the second is 1 unless the sum would overflow."""
    plain, scale = row_sum(x), 2.0**shares.BOOST
    smaller = row_sum(x / scale + 1e-30)  # The addend is lost in such a sum, and spares others an underflow.
    return np.where(np.isfinite(plain), plain, smaller), np.where(np.isfinite(plain), 1, scale)
