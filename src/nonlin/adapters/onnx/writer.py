"""Collects the nodes and constants of an ONNX graph."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nonlin.adapters.onnx import standard
from nonlin.backends import portable
from nonlin.graph import primitives as p
from nonlin.graph.expansion import Dialect, expand
from nonlin.graph.extent import Extent
from nonlin.graph.nodes import Node, const, rewrite, substitute, walk
from nonlin.graph.precision import DOUBLE, SINGLE
from nonlin.graph.program import Program

try:
    import onnx
except ModuleNotFoundError:
    raise ImportError(
        'exporting to ONNX needs the onnx extra: run pip install ".[onnx]" in nonlin\'s folder'
    ) from None

OPSET = 20  # The first that has both Mish and Gelu.

_PLAIN = {
    **{
        op: op.capitalize()
        for op in ("add", "sub", "mul", "div", "neg", "abs", "sqrt", "floor", "min", "max")
    },
    **{
        op: op.capitalize() for op in ("exp", "log", "pow", "tanh", "sin", "cos", "and", "or", "not", "where")
    },
    **{"rint": "Round", "lt": "Less", "le": "LessOrEqual", "eq": "Equal", "isnan": "IsNaN"},
}
_FORMS = portable.forms_for_export(
    {"where": p.where, "exp": p.exp, "log": p.log, "tanh": p.tanh, "pow": p.power}
)
# ONNX Runtime has no arctangent in float64, and ONNX's remainder has the dividend's sign.
_DIALECT = Dialect(portable.DIALECT.native - {"arctan", "remainder"}, portable.DIALECT.own)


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
        return self.node("Cast", value, to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def node_with_outputs(self, kind: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        if not onnx.defs.has(kind, self.opset):
            raise ValueError(
                f"this activation needs ONNX's {kind}, which opset {self.opset} lacks: use a later one"
            )
        outputs = [self._new_name(kind.lower()) for _ in range(count)]
        self.nodes.append(onnx.helper.make_node(kind, inputs, outputs, f"node_{outputs[0]}", **attributes))
        return outputs

    def model(self, x: str, y: str, inputs: int, outputs: int | None) -> onnx.ModelProto:
        """From `x` to the value `y`, which it renames to "y", for any number of rows."""
        if self.nodes and list(self.nodes[-1].output) == [y]:
            self.nodes[-1].output[0] = "y"
        else:
            self.nodes.append(onnx.helper.make_node("Identity", [y], ["y"]))
        kind, describe = onnx.helper.np_dtype_to_tensor_dtype(self.dtype), onnx.helper.make_tensor_value_info
        ends = (
            [describe(x, kind, ["batch", inputs])],
            [describe("y", kind, ["batch", *[outputs] * (outputs is not None)])],
        )
        graph = onnx.helper.make_graph(self.nodes, "network", *ends, self.constants)
        opsets = [onnx.helper.make_opsetid("", self.opset)]
        return onnx.helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="nonlin")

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
            root = self._plain(program, params)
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

    def _plain(self, program: Program, params: dict[str, float | Node]) -> Node:
        """The program's graph in plain operations. What depends only on numbers is worked out now."""
        precision = DOUBLE if self.dtype == np.float64 else SINGLE
        numbers = {
            operand.leaf: const(precision.round(value))
            for operand in program.operands[1:]
            if isinstance(value := params[operand.name], float)
        }
        expanded = expand([substitute(program.roots[0], numbers)], precision, _DIALECT).outputs
        return rewrite(expanded, lambda node: _FORMS[node.op](*node.args) if node.op in _FORMS else node)[0]

    def _operation(self, node: Node, inputs: list[str], x: str) -> str:
        match node.op:
            case "onnx":
                return self.node(node.value[0], *inputs, **dict(node.value[1]))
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
        return self.node(_PLAIN[node.op], *inputs)

    def _spread(self, value: str, x: str) -> str:
        """The value at x's shape, which it lacks if it is the same all along a row."""
        return self.node("Expand", value, self.node("Shape", x))

    def _along_rows(self, kind: str, value: str, keepdims: int) -> str:
        if "axes" in onnx.defs.get_schema(kind, self.opset).attributes:  # Later opsets take it as an input.
            return self.node(kind, value, axes=[-1], keepdims=keepdims)
        return self.node(kind, value, self.constant([-1], np.int64), keepdims=keepdims)
