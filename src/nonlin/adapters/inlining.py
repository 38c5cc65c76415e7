"""The adapter for a formula's stand-ins: an Activation that is called on one becomes part of its graph."""

from collections.abc import Sequence
from typing import Any, NoReturn

from nonlin.adapters.axes import Axes
from nonlin.adapters.recording import Origin
from nonlin.graph.extent import Extent
from nonlin.graph.nodes import apply, substitute
from nonlin.graph.program import Program
from nonlin.graph.tracing import FormulaError, Traced, as_node
from nonlin.graph.tracing.spelling import as_written, testing_for_nan
from nonlin.graph.tracing.standins import result_of
from nonlin.graph.tracing.ufuncs import as_condition, as_number


def record(origin: Origin, program: Program, operands: Sequence[Any], axis: Axes | None, out: Any) -> Any:
    if out is not None:
        raise FormulaError("an Activation takes no out= inside a formula: use the value that it returns")
    if any(result.is_parameter_gradient for result in program.results):
        raise FormulaError("a parameter's gradient is summed over all rows, so a formula cannot use it")
    if program.rowwise:
        _check_rows(operands[program.subject], axis, origin.method)
    arguments = {
        leaf: (as_condition if leaf.is_condition else as_number)(as_node(value))
        for leaf, value in zip(program.leaves, operands, strict=True)
    }
    results = []
    for index, root in enumerate(program.roots):
        # A fingerprint says which function was called, and not how that one is computed.
        call = apply("call", *arguments.values(), value=(origin.fingerprint, origin.method, index))
        node = as_written(substitute(root, arguments), call)
        results.append(result := result_of(testing_for_nan(node) if origin.tests_nan else node, operands))
        if program.results[index].extent == Extent.ROW:
            result.extent, result.dropped = Extent.ROW, not program.keepdims
    return tuple(results) if len(results) > 1 else results[0]


def _check_rows(x: Any, axis: Axes | None, method: tuple[Any, ...]) -> None:
    if axis != -1:
        raise FormulaError(
            f"a formula works along the last axis only, not axis={axis}: write axis=-1, and choose "
            "another axis when you call the function"
        )
    if not isinstance(x, Traced) or x.extent != Extent.ELEMENT:
        raise FormulaError("a row-wise function needs a whole row of the input")
    if method != ("value",):
        raise FormulaError("a formula can call a row-wise function, but not its backward")


def _refuse(*arguments: Any) -> NoReturn:
    raise FormulaError(
        "a formula cannot call a random function, a gated unit, maxout or crelu: apply it outside"
    )


def unstack(vector: Any) -> Sequence[Any]:
    return tuple(vector)


def unwrapped(operands: Sequence[Any]) -> NoReturn:
    raise FormulaError("a formula cannot hold a dense layer: write f.dense(x, weight) or a Network around it")


uniform = halves = evaluate_joined = split_axis = stack = _refuse
