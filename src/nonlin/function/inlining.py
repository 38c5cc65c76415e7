"""An Activation that is called inside a formula becomes part of that formula's graph."""

from collections.abc import Sequence
from typing import Any, NoReturn

from nonlin.function.variant import Variant
from nonlin.graph import primitives as p
from nonlin.graph.extent import Extent
from nonlin.graph.nodes import apply, substitute
from nonlin.graph.tracing import FormulaError, Traced, as_node
from nonlin.graph.tracing.spelling import as_written, testing_for_nan
from nonlin.graph.tracing.standins import result_of
from nonlin.graph.tracing.ufuncs import as_condition, as_number


def inline(
    variant: Variant, method: tuple[Any, ...], operands: Sequence[Any], axis: int | None, out: Any
) -> Any:
    program, trace = variant[method], variant.trace
    if out is not None:
        raise FormulaError("an Activation takes no out= inside a formula: use the value that it returns")
    if any(program.parameter_gradients):
        raise FormulaError("a parameter's gradient is summed over all rows, so a formula cannot use it")
    given = dict(zip(program.operands, operands, strict=True))
    if program.rowwise:
        _check_rows(given[program.subject], axis, method)
    arguments = {
        leaf: (as_condition if leaf.is_condition else as_number)(as_node(v)) for leaf, v in given.items()
    }
    results = []
    for index, output in enumerate(program.outputs):
        meaning = substitute(p.nan_guard(output, program.subject) if program.guarded else output, arguments)
        # A fingerprint says which function was called, and not how that one is computed.
        node = as_written(
            meaning, apply("call", *arguments.values(), value=(trace.fingerprint, method, index))
        )
        result = result_of(testing_for_nan(node) if trace.tests_nan else node, operands)
        if trace.per_row:
            result.extent, result.dropped = Extent.ROW, not trace.keepdims
        results.append(result)
    return tuple(results) if len(results) > 1 else results[0]


def _check_rows(x: Any, axis: int | None, method: tuple[Any, ...]) -> None:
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
    raise FormulaError("a formula cannot call a gated unit or a random function: apply it outside")


# This module is also the adapter for stand-ins, and these are what it cannot do for them.
uniform = halves = _refuse
