"""Collects the nodes and constants of an ONNX graph."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from nonlin.adapters.onnx import formulas, standard
from nonlin.backends import portable
from nonlin.graph import primitives as p
from nonlin.graph.expansion import expand
from nonlin.graph.extent import Extent
from nonlin.graph.nodes import Node, rewrite, walk
from nonlin.graph.precision import DOUBLE, SINGLE
from nonlin.graph.program import Program
from nonlin.graph.simplification import simplify

try:
    import onnx
    from google.protobuf.message import DecodeError
except ModuleNotFoundError:
    raise ImportError(
        'exporting to ONNX needs the onnx extra: run pip install ".[onnx]" in nonlin\'s folder'
    ) from None

_PRODUCER = "nonlin"
OPSET = 20  # The first that has both Mish and Gelu.

_KINDS = {
    **{
        op: op.capitalize()
        for op in ("add", "sub", "mul", "div", "neg", "abs", "sqrt", "floor", "min", "max")
    },
    **{
        op: op.capitalize() for op in ("exp", "log", "pow", "tanh", "sin", "cos", "and", "or", "not", "where")
    },
    **{"rint": "Round", "lt": "Less", "le": "LessOrEqual", "eq": "Equal", "isnan": "IsNaN"},
    **formulas.OPERATORS,
}
_FORMS = portable.forms_for_export(
    {"where": p.where, "exp": p.exp, "log": p.log, "tanh": p.tanh, "pow": p.power}
)
# Before these opsets the operator exists, but takes other inputs, or cannot broadcast them.
_USABLE_SINCE = {"Clip": 11, "Equal": 11, "Min": 8, "Max": 8}
_OLDEST_OPSET = 7  # Before it, not even a bias broadcasts.

Shape: TypeAlias = Sequence[int | str]


def is_own_model(content: bytes) -> bool:
    try:
        return onnx.load_model_from_string(content).producer_name == _PRODUCER
    except DecodeError:
        return False


def _tensor_type(dtype: Any) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _first_opset(kind: str) -> int:
    opsets = range(_USABLE_SINCE.get(kind, _OLDEST_OPSET), OPSET + 1)
    return next(opset for opset in opsets if onnx.defs.has(kind, opset))


class Writer:
    """Values are known by their names. Every float has one dtype, and a row lies along the last axis."""

    def __init__(self, dtype: Any, opset: int = OPSET, new_name: Callable[[str], str] | None = None) -> None:
        self.dtype, self.opset = np.dtype(dtype), opset
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        counter = itertools.count()
        self._new_name = new_name or (lambda stem: f"{stem}_{next(counter)}")

    def constant(self, value: Any, dtype: Any = None, stem: str = "constant") -> str:
        with np.errstate(over="ignore"):
            array = np.asarray(value).astype(dtype or self.dtype)
        self.constants.append(onnx.numpy_helper.from_array(array, self._new_name(stem)))
        return self.constants[-1].name

    def node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self.node_with_outputs(kind, 1, *inputs, **attributes)[0]

    def cast(self, value: str, dtype: Any) -> str:
        return self.node("Cast", value, to=_tensor_type(dtype))

    def node_with_outputs(self, kind: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        if self.opset < (needed := _first_opset(kind)):
            raise ValueError(
                f"opset {self.opset} is too old for this model, which needs ONNX's {kind} as it is from "
                f"opset {needed}: give a later target_opset, such as {OPSET}"
            )
        outputs = [self._new_name(kind.lower()) for _ in range(count)]
        self.nodes.append(onnx.helper.make_node(kind, inputs, outputs, f"node_{outputs[0]}", **attributes))
        return outputs

    def model(
        self, inputs: Mapping[str, tuple[Any, Shape]], outputs: Mapping[str, tuple[str, Any, Shape]]
    ) -> onnx.ModelProto:
        """An input has a dtype and a shape. An output also has, first, the value that takes its name."""
        for name, (value, _, _) in outputs.items():
            if list(self.nodes[-1].output) == [value]:
                self.nodes[-1].output[0] = name
            else:
                self.nodes.append(onnx.helper.make_node("Identity", [value], [name]))
        described_inputs, described_outputs = (
            [
                onnx.helper.make_tensor_value_info(name, _tensor_type(dtype), shape)
                for name, (*_, dtype, shape) in side.items()
            ]
            for side in (inputs, outputs)
        )
        graph = onnx.helper.make_graph(
            self.nodes, "network", described_inputs, described_outputs, self.constants
        )
        opsets = [onnx.helper.make_opsetid("", self.opset)]
        return onnx.helper.make_model_gen_version(graph, opset_imports=opsets, producer_name=_PRODUCER)

    def program(self, program: Program, x: str, values: Sequence[Any]) -> str:
        """The one result of a program of x and these parameters."""
        known: dict[Node, str] = {program.x: x}
        arrays = {}
        params: dict[str, float | Node] = {}
        for operand, value in zip(program.operands[1:], values, strict=True):
            if np.size(value) == 1 and not operand.leaf.is_condition:
                params[operand.name] = float(np.ravel(value)[0])
            else:
                params[operand.name], arrays[operand.leaf] = operand.leaf, value
        root = standard.form(program.name, program.x, params | ({"dim": -1} if program.rowwise else {}))
        if root is None or not all(self._has(node.value[0]) for node in walk([root]) if node.op == "onnx"):
            root = self._plain(program, values)
        for node in walk([root], known):
            if node in arrays or node.op == "const":
                known[node] = self.constant(arrays.get(node, node.value), bool if node.is_condition else None)
            else:
                known[node] = self._operation(node, [known[arg] for arg in node.args], x)
        y = known[root]
        if program.results[0].extent == Extent.ROW:
            return self._along_rows("ReduceMax", self._spread(y, x), keepdims=int(program.keepdims))
        return y if root.op == "onnx" or (root.varies and not program.rowwise) else self._spread(y, x)

    def _has(self, kind: str) -> bool:
        return onnx.defs.has(kind, self.opset) and (self.dtype == np.float32 or kind in standard.IN_FLOAT64)

    def _plain(self, program: Program, values: Sequence[Any]) -> Node:
        """The program's graph in smaller operators. What depends only on numbers is worked out now."""
        if self.dtype == np.float64:
            roots = expand(program.roots_with(values, DOUBLE), DOUBLE, formulas.PLAIN).outputs
        else:
            available = [op for op, kind in formulas.OPERATORS.items() if self._has(kind)]
            roots = formulas.in_operators(program, program.roots_with(values, SINGLE), available)
        return simplify(
            rewrite(roots, lambda node: _FORMS[node.op](*node.args) if node.op in _FORMS else node)
        )[0]

    def _operation(self, node: Node, inputs: list[str], x: str) -> str:
        match node.op:
            case "onnx":
                return self.node(node.value[0], *inputs, **dict(node.value[1]))
            case "fmod":
                return self.node("Mod", *inputs, fmod=1)
            case "row_sum" | "row_max":
                kind = "ReduceSum" if node.op == "row_sum" else "ReduceMax"
                return self._along_rows(kind, self._spread(inputs[0], x), keepdims=1)
            case "row_cumsum":
                return self.node("CumSum", self._spread(inputs[0], x), self.constant(-1, np.int64))
            case "row_position":
                ones = self._spread(self.constant(1), x)
                return self.node("CumSum", ones, self.constant(-1, np.int64), exclusive=1)
            case "row_sorted":
                length = self.node("Gather", self.node("Shape", x), self.constant([-1], np.int64))
                return self.node_with_outputs("TopK", 2, self._spread(inputs[0], x), length, largest=0)[0]
        return self.node(_KINDS[node.op], *inputs)

    def _spread(self, value: str, x: str) -> str:
        """The value at x's shape, which it lacks if it is the same all along a row."""
        return self.node("Expand", value, self.node("Shape", x))

    def _along_rows(self, kind: str, value: str, keepdims: int) -> str:
        if "axes" in onnx.defs.get_schema(kind, self.opset).attributes:  # Later opsets take it as an input.
            return self.node(kind, value, axes=[-1], keepdims=keepdims)
        return self.node(kind, value, self.constant([-1], np.int64), keepdims=keepdims)
