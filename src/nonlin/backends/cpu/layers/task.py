"""What a launch for a chain of layers is asked to do, and its operands as matrices."""

import enum
import math
from collections.abc import Sequence
from typing import NamedTuple

from nonlin.backends.cpu.layers.matrix import Matrix
from nonlin.backends.layouts import Layout
from nonlin.graph.chain import Chain, Layer, Positions


class Goal(enum.Enum):
    VALUE = enum.auto()
    UNROUNDED = enum.auto()  # The value in the compute type.
    VALUE_AND_SUMS = enum.auto()  # For one layer: its value, and then each of its sums.
    VALUE_AND_TAPE = enum.auto()  # The *tape* holds every layer's sums, in blocks that only GRADIENTS reads.
    # It takes the tape and the result's gradient after the operands. It gives the gradient for x, if that is
    # wanted, and partial sums along a new first axis for the others. A parameter's has a value for each unit.
    GRADIENTS = enum.auto()

    __hash__ = object.__hash__  # An Enum's own is written in Python, and this is part of a cache's key.


class Task(NamedTuple):
    chain: Chain
    goal: Goal = Goal.VALUE
    wanted: tuple[int, ...] = ()  # The positions of the operands whose gradients are wanted, in order.


def batch_matrix(position: int, layout: Layout) -> Matrix | None:
    """An array of shape (..., units) as (units, rows), or None if its rows are not evenly spaced."""
    *batch, (units, across) = zip(layout.shape, layout.strides, strict=True)
    rows, down = 1, 0
    for size, stride in reversed([axis for axis in batch if axis[0] > 1]):
        if rows > 1 and stride != rows * down:
            return None
        rows, down = rows * size, down if rows > 1 else stride
    return Matrix(position, layout.dtype, (units, rows), (across, down))


def for_each_unit(position: int, layout: Layout, units: int) -> Matrix | None:
    """A number, or an array with a value for each unit, as one column. None for any other shape."""
    if math.prod(layout.shape) == 1:
        return Matrix(position, layout.dtype, (units, 1), (0, 0))
    if math.prod(layout.shape) == layout.shape[-1] == units:
        return Matrix(position, layout.dtype, (units, 1), (layout.strides[-1], 0))
    return None


class LayerMatrices(NamedTuple):
    layer: Layer
    positions: Positions
    weights: list[Matrix]
    biases: list[Matrix | None]
    parameters: list[Matrix]

    @property
    def units(self) -> int:
        return self.weights[0].shape[0]

    @property
    def inputs(self) -> int:
        return self.weights[0].shape[1]

    @property
    def size(self) -> int:
        """The number of weights."""
        return self.units * self.inputs * len(self.weights)


def layer_matrices(chain: Chain, layouts: Sequence[Layout]) -> list[LayerMatrices] | None:
    """None unless the shapes chain, and every parameter is a number or has a value for each unit."""
    found, inputs, rank = [], layouts[0].shape[-1], len(layouts[0].shape)
    for layer, at in zip(chain.layers, chain.positions, strict=True):
        units = layouts[at.weights[0]].shape[:1]
        if any(layouts[i].shape != (*units, inputs) for i in at.weights) or not units:
            return None
        if any(layouts[i].shape != units for i in at.biases if i is not None):
            return None
        weights = [
            Matrix(i, layouts[i].dtype, (units[0], inputs), (layouts[i].strides[0], layouts[i].strides[1]))
            for i in at.weights
        ]
        biases = [None if i is None else for_each_unit(i, layouts[i], *units) for i in at.biases]
        parameters = [
            matrix
            for i in at.parameters
            if len(layouts[i].shape) <= rank and (matrix := for_each_unit(i, layouts[i], *units))
        ]
        if len(parameters) < len(at.parameters):
            return None
        found.append(LayerMatrices(layer, at, weights, biases, parameters))
        inputs = units[0]
    return found
