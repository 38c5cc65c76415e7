"""The adapter for formulas: an Activation called inside one becomes part of its graph."""

from collections.abc import Sequence
from typing import Any, NoReturn

from nonlin.function.formula import VERBATIM
from nonlin.function.provenance import opaque_outputs
from nonlin.graph.nodes import substitute
from nonlin.graph.program import Program
from nonlin.graph.tracing import FormulaError, Traced, as_number


def evaluate(
    program: Program, inputs: Sequence[Any], params: Sequence[Any], axis: int | None, out: Any
) -> Any:
    if program.rowwise:
        _refuse()
    if out is not None:
        raise FormulaError("an Activation takes no out= inside a formula: use the value that it returns")
    arguments = dict(zip(program.operands, map(as_number, [*inputs, *params]), strict=True))
    outputs = opaque_outputs(program) if VERBATIM.get() else program.outputs
    results = tuple(Traced(substitute(output, arguments)) for output in outputs)
    return results if len(results) > 1 else results[0]


def _refuse(*arguments: Any) -> NoReturn:
    raise FormulaError(
        "each result of a formula may depend on one element only: "
        "apply row-wise, gated and random functions outside it"
    )


uniform = halves = evaluate_joined = _refuse
