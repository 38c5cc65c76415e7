"""A graph with a calling convention: what back ends run and adapters call."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nonlin.graph.caching import cached_property
from nonlin.graph.extent import Extent
from nonlin.graph.nodes import Node, const, substitute, walk
from nonlin.graph.precision import Precision
from nonlin.graph.primitives import nan_guard


class Role(enum.Enum):
    INPUT = enum.auto()  # Data, or a gradient. The results have the inputs' common float type.
    # A small change in another operand, or the gradient for an unrounded result. It widens no result.
    TANGENT = enum.auto()
    PARAMETER = enum.auto()
    MASK = enum.auto()
    LABEL = enum.auto()  # Integers, such as classes. They have no gradient.
    NOISE = enum.auto()


class Operand(NamedTuple):
    """An operand may also have fewer values than its extent says, and then broadcasts."""

    leaf: Node
    role: Role = Role.INPUT
    extent: Extent = Extent.ELEMENT

    @property
    def name(self) -> str:
        return str(self.leaf.value)

    @property
    def has_gradient(self) -> bool:
        return self.role in (Role.INPUT, Role.TANGENT, Role.PARAMETER)


class Result(NamedTuple):
    node: Node
    extent: Extent = Extent.ELEMENT
    gradient_of: Operand | None = None  # The node's values are then summed to that operand's shape.
    unrounded: bool = False  # Whether it keeps the compute type. Only PyTorch's adapter is asked for this.

    @property
    def is_parameter_gradient(self) -> bool:
        """Such a result keeps the compute type, because a sum soon outgrows float16."""
        return self.gradient_of is not None and self.gradient_of.role is Role.PARAMETER

    @property
    def keeps_compute_type(self) -> bool:
        return self.unrounded or self.is_parameter_gradient


@dataclass(frozen=True, eq=False)
class Program:
    operands: tuple[Operand, ...]
    results: tuple[Result, ...]
    subject: int = 0  # The position of x, the operand that the function is applied to.
    rowwise: bool = False
    # Whether results and operands with one value for each row have the row's axis. Parameters always do.
    keepdims: bool = True
    guarded: bool = False  # Whether the results are made NaN wherever x is NaN.
    is_pullback: bool = False  # Whether it takes gradients for another program's results.
    # A hand-written gradient for x, in terms of the operands and the input "grad".
    own_gradient: Node | None = None
    # For a built-in function's value, plain or gated: its name, by which an exporter finds its own operator.
    name: str | None = None
    written: Node | None = None  # The formula as its author typed it, which an exporter follows.

    @cached_property
    def leaves(self) -> tuple[Node, ...]:
        return tuple(operand.leaf for operand in self.operands)

    @property
    def x(self) -> Node:
        return self.leaves[self.subject]

    @cached_property
    def roots(self) -> tuple[Node, ...]:
        """What a back end computes: each result's node, with its guard if it has one."""
        return tuple(nan_guard(r.node, self.x) if self.guarded else r.node for r in self.results)

    def roots_with(self, values: Sequence[Any], precision: Precision) -> list[Node]:
        """The roots, with a constant for each parameter whose value is one number. `values` follow x."""
        numbers = {
            leaf: const(precision.round(float(np.ravel(value)[0])))
            for leaf, value in zip(self.leaves[1:], values, strict=True)
            if np.size(value) == 1 and not leaf.is_condition
        }
        return [substitute(root, numbers) for root in self.roots]

    @cached_property
    def ops(self) -> frozenset[str]:
        return frozenset(node.op for node in walk(result.node for result in self.results))

    @cached_property
    def inputs(self) -> tuple[int, ...]:
        """The positions of the operands that decide the results' dtype."""
        return tuple(i for i, operand in enumerate(self.operands) if operand.role is Role.INPUT)

    @cached_property
    def has_sums(self) -> bool:
        """Whether any result is a gradient that is summed to its operand's shape."""
        return any(result.gradient_of for result in self.results)

    def lacks_axis(self, part: Operand | Result) -> bool:
        """Whether the array for this operand or result lacks the row's axis."""
        if isinstance(part, Result) and part.gradient_of:
            part = part.gradient_of
        is_parameter = isinstance(part, Operand) and part.role is Role.PARAMETER
        return not self.keepdims and part.extent == Extent.ROW and not is_parameter

    @cached_property
    def keeping_axis(self) -> "Program":
        return replace(self, keepdims=True)
