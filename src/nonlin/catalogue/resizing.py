"""Functions that change the number of features."""

from typing import Any

import numpy as np

from nonlin.catalogue.rectifiers import relu
from nonlin.catalogue.registry import resizing
from nonlin.catalogue.row_pieces import row_max, row_sum
from nonlin.function.resizing import Mirroring, Pooling


def _maxout_backward(grad: Any, group: Any) -> Any:
    """The automatic pass would give 0 in a group that has a NaN."""
    top, spoilt = row_max(group), row_sum(np.where(np.isnan(group), group, 0))
    return np.where(group == top, grad / row_sum(group == top), 0) + spoilt


@resizing(Pooling, pullback=_maxout_backward)
def maxout(group: Any) -> Any:
    """Maxout: the largest of each group of neighbours along an axis.

    Goodfellow, Warde-Farley, Mirza, Courville and Bengio, 2013. A group has `pieces` entries. Tied ones
    share the gradient equally, and a NaN makes its group NaN.
    """
    return np.max(group, axis=-1)


@resizing(Mirroring)
def crelu(x: Any) -> Any:
    """Concatenated ReLU: relu(x) and then relu(-x) along an axis, which doubles in length.

    Shang, Sohn, Almeida and Lee, 2016. The slope at 0 is 0.
    """
    return relu(x)
