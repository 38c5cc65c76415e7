"""What is measured at one call of an activation."""

import math
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nonlin.function import Activation

_SAMPLE = 4_096  # So many of a call's inputs are kept, for the picture.


@dataclass
class Call:
    place: str
    activation: Any  # With one number for each parameter.
    size: float  # The root mean square of the inputs.
    similarity: float  # The mean cosine between two rows' inputs. NaN if there is only one row.
    counts: NDArray[Any]  # For each unit: its rows, those with any slope, and those that are nearly flat.
    sample: NDArray[Any]
    depth: int  # The most activations on a way from the model's input to here, this one included.
    gradient: float = math.nan  # The norm of the gradient for the inputs. NaN if none arrives.
    is_output: bool = False  # Whether no weights follow it.
    is_gate: bool = False  # Whether it is bounded, and multiplies another signal.
    branch_end: str | None = None  # In a residual branch: its last weight's name, or "" if that has none.
    holder: str | None = None  # The path of what holds the function. None if `forward` calls it directly.

    @property
    def dead(self) -> float:
        return stuck_units([self.counts])[0]

    @property
    def saturated(self) -> float:
        return stuck_units([self.counts])[1]


def measured(
    place: str, activation: Any, inputs: NDArray[Any], slopes: NDArray[Any], unit_axis: int, depth: int
) -> Call:
    """The first axis has the rows. A unit is an entry of `unit_axis`, and its pixels or tokens are rows."""
    if inputs.ndim < 2:
        inputs, slopes, unit_axis = inputs.reshape(-1, 1), slopes.reshape(-1, 1), 1
    steepest = slopes_at(activation, np.linspace(-2, 2, 81)).max()
    sizes = np.abs(np.moveaxis(slopes, unit_axis, -1)).reshape(-1, slopes.shape[unit_axis])
    sloping, flat = np.sum(~(sizes <= 1e-6 * steepest), axis=0), np.sum(sizes < 0.05 * steepest, axis=0)
    rows = inputs.reshape(len(inputs), -1).astype(np.float64)
    with np.errstate(all="ignore"):
        squares = np.einsum("ij,ij->i", rows, rows)
        # The square of the sum of the rows' directions is the sum of the cosines of all pairs.
        total = np.where(squares > 0, squares**-0.5, 0) @ rows
        cosine = (total @ total - np.count_nonzero(squares)) / (len(rows) * (len(rows) - 1))
        size = math.sqrt(squares.sum() / rows.size)
    similarity = math.nan if len(rows) < 2 else float(cosine) if size else 1.0
    picked = np.random.default_rng(0).integers(rows.size, size=_SAMPLE)
    counts = np.stack([np.full_like(flat, len(sizes)), sloping, flat])
    return Call(place, activation, size, similarity, counts, rows.ravel()[picked], depth)


def slopes_at(activation: Any, points: Any) -> NDArray[Any]:
    """Their sizes. A random function draws the same numbers each time."""
    noise = {"rng": 0} if activation._binding.variant.random else {}
    return np.abs(activation.derivative(points, **noise))  # type: ignore[no-any-return]


def gradient_size(gradient: NDArray[Any]) -> float:
    """The norm, which unlike the mean square stays the same from a wide layer to a narrow one."""
    with np.errstate(all="ignore"):
        norm = float(np.linalg.norm(gradient.astype(np.float64).ravel()))
    return math.inf if math.isnan(norm) else norm


def stuck_units(counts: Iterable[NDArray[Any]]) -> tuple[float, float]:
    """The shares of these layers' units that are dead, and of those that are saturated.

    A dead unit has no slope on any row. A saturated one has some, but on 95% of the rows it is
    under 5% of the activation's steepest slope near 0.
    """
    rows, sloping, flat = np.concatenate(list(counts), axis=1)
    return float(np.mean(sloping == 0)), float(np.mean((flat >= 0.95 * rows) & (sloping > 0)))


def on_host(array: Any) -> Any:
    """An array of any library as an ndarray. Anything else stays as it is."""
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        array = array.detach().cpu().to_dense()
        return (array.float() if array.is_floating_point() and array.itemsize < 4 else array).numpy()
    return np.asarray(array) if hasattr(array, "shape") else array


def typical(activation: Activation, params: Mapping[str, Any]) -> Activation:
    """The function with the mean over the units of each parameter, and with none that is at its default."""
    plain, chosen = (activation._source or activation)._changed({}, ()), {}
    for name, value in params.items():
        if name in plain._formula.vectors and value is not None:
            value = tuple([float(np.mean(on_host(entry))) for entry in value])
        elif hasattr(value, "shape"):
            value = float(np.mean(on_host(value)))
        if name in plain._formula.defaults and not np.array_equal(value, plain._settings[name]):
            chosen[name] = value
    return plain._changed(chosen, ())
