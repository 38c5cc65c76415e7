"""The pullback and the pushforward of any Program, which are Programs in their turn.

Here a result with one value for each row keeps its axis, as does the gradient for it.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from nonlin.graph import primitives as p
from nonlin.graph.caching import cached_property
from nonlin.graph.derivatives import ZERO, tangent
from nonlin.graph.nodes import REDUCTIONS, Node, apply, const, rewrite, substitute, walk
from nonlin.graph.program import Program
from nonlin.graph.simplification import simplify

ONE = const(1.0)
OUTPUT = apply("input", value="output")


@dataclass(frozen=True, eq=False)
class _Pushforward(Program):
    reduced_like: tuple[bool, ...] = ()

    @cached_property
    def reduced(self) -> tuple[bool, ...]:
        return self.reduced_like


def _new_inputs(program: Program, role: str, count: int) -> tuple[Node, ...]:
    names = (f"{role} {number}" if number else role for number in itertools.count())
    unused = (leaf for name in names if (leaf := apply("input", value=name)) not in program.inputs)
    return tuple(itertools.islice(unused, count))


@functools.lru_cache(maxsize=4096)
def pullback(
    program: Program, wanted: tuple[bool, ...] | tuple[Node, ...], from_output: bool = False
) -> Program:
    """Takes a gradient for each output, then the operands, and gives those of the `wanted` operands.

    With `from_output`, which needs `follows_from_output`, the output takes the input's place.
    """
    leaves = [
        w if isinstance(w, Node) else program.operands[i] for i, w in enumerate(wanted) if w is not False
    ]
    grads = _new_inputs(program, "grad", len(program.outputs))
    outputs = [_gradient(program, grads, leaf) for leaf in leaves]
    inputs, subject = program.inputs, program.subject
    if from_output:
        outputs, inputs, subject, leaves = [_by_output(program, outputs[0])], (OUTPUT,), OUTPUT, [OUTPUT]
    return Program(
        grads + inputs,
        program.params,
        tuple(outputs),
        subject,
        program.rowwise,
        summed_to=dict(enumerate(leaves)),
        guarded=program.guarded,
    )


@functools.lru_cache(maxsize=4096)
def pushforward(program: Program, moving: tuple[bool, ...]) -> Program:
    """Takes a change for each `moving` operand, then the operands, and gives the outputs' changes."""
    leaves = [leaf for leaf, flag in zip(program.operands, moving, strict=True) if flag]
    changes = _new_inputs(program, "change", len(leaves))
    seeds = dict(zip(leaves, changes, strict=True))
    return _Pushforward(
        changes + program.inputs,
        program.params,
        tuple(tangent(output, seeds) for output in program.outputs),
        program.subject,
        program.rowwise,
        summed_to=program.summed_to,
        guarded=program.guarded,
        reduced_like=program.reduced,
    )


@functools.lru_cache(maxsize=4096)
def plain_pushforward(program: Program, moving: tuple[bool, ...]) -> Program:
    """The pushforward as finite factors times the changes, which it never tests for zero.

    An array library can then transpose it, whatever the changes are.
    """
    forward = pushforward(program, moving)
    changing = set(forward.inputs[: sum(moving)])

    def finite(factor: Node) -> Node:
        return p.where(abs(factor) <= p.limit("max"), factor, 0)

    def rule(node: Node) -> Node:
        if changing.isdisjoint(node.args):
            return node
        if node.op in ("mul", "times"):
            change, factor = node.args if node.args[0] in changing else node.args[::-1]
            node = change * finite(factor)
        elif node.op in ("div", "divide_no_nan"):
            node = node.args[0] * finite(1 / node.args[1])
        changing.add(node)
        return node

    return replace(forward, outputs=tuple(rewrite(forward.outputs, rule)))


@functools.lru_cache(maxsize=4096)
def follows_from_output(program: Program, narrow: bool) -> bool:
    """Whether the gradient can be had from the output alone, with no loss beyond its rounding."""
    if narrow and program.rowwise:  # Summing a row of 16-bit outputs would round too much.
        return False
    numeric = [leaf for leaf in program.operands if leaf.op != "mask"]
    if len(numeric) > 1 or len(program.outputs) > 1 or program.reduced[0]:
        return False
    gradient = _gradient(program, _new_inputs(program, "grad", 1), program.subject)
    return program.subject not in walk([_by_output(program, gradient)])


@functools.lru_cache(maxsize=4096)
def leak(program: Program) -> Node | None:
    """The parameter k, if the program is x for x > 0 and k * x elsewhere.

    While k is not negative, the gradient is then the same at the output as at x.
    """
    x = program.subject
    for k in program.params:
        if program.outputs[0] in (p.where(x > 0, x, p.times(k, x)), p.where(x <= 0, p.times(k, x), x)):
            return k
    return None


def _by_output(program: Program, gradient: Node) -> Node:
    (output,) = program.outputs
    if _is_clip(output, program.subject):  # It moves no x across a bound, and has no slope on one.
        return substitute(gradient, {program.subject: OUTPUT})
    return rewrite([gradient], lambda node: OUTPUT if node is output else node)[0]


def _is_clip(node: Node, x: Node) -> bool:
    """Whether the node is x, held within bounds that every dtype has exactly."""
    if node.op not in ("max", "min"):
        return False
    inner, bound = node.args
    exact = bound.op == "const" and bound.value in range(-256, 257)
    return exact and (inner is x or _is_clip(inner, x))


def _gradient(program: Program, grads: Sequence[Node], leaf: Node) -> Node:
    if program.pullback is not None and leaf is program.subject:
        return substitute(program.pullback, {apply("input", value="grad"): grads[0]})
    product: Callable[[Node, Node], Node] = p.times if program.rowwise else _chained
    # Each entry of a row takes an equal share of the gradient for that row's one value.
    terms = [
        (output, grad / p.row_sum(1) if reduced else grad)
        for output, grad, reduced in zip(program.outputs, grads, program.reduced, strict=True)
    ]
    terms = [_past_factor(program, *term, leaf) for term in terms]
    reductions = [node for node in walk(program.outputs) if node.op in REDUCTIONS]

    def arriving(node: Node) -> Node:
        """The gradient that reaches a node other than through a reduction."""
        seeds = dict.fromkeys(reductions, ZERO) | {node: ONE}
        slopes = [(tangent(root, seeds), grad) for root, grad in terms]
        return _total(product(grad, slope) for slope, grad in slopes if slope is not ZERO)

    for reduction in reversed(reductions):
        (summand,) = reduction.args
        if leaf in walk([summand]) and (entries := arriving(reduction)) is not ZERO:
            grad = p.row_sum(entries)
            if reduction.op == "row_max":
                top = p.equal(summand, reduction)
                grad = p.where(top, grad / p.row_sum(p.where(top, 1, 0)), 0)
            terms.append((summand, grad))
    return arriving(leaf)


def _past_factor(program: Program, output: Node, grad: Node, leaf: Node) -> tuple[Node, Node]:
    """For f(gate) * up, f(gate) and grad * up: the slope times `up` may overflow where the whole does not."""
    if output.op == "mul" and output.args[1] in set(program.inputs) - {program.subject, leaf}:
        return output.args[0], grad * output.args[1]
    return output, grad


def _total(terms: Iterable[Node]) -> Node:
    return simplify([functools.reduce(operator.add, terms, ZERO)])[0]


def _chained(grad: Node, slope: Node) -> Node:
    """grad * slope, except that a flat branch passes nothing, even of an infinite or NaN gradient."""
    if slope.is_const(0):
        return ZERO
    if slope.op == "where" and any(branch.op == "const" for branch in slope.args[1:]):
        condition, chosen, otherwise = slope.args
        return p.where(condition, _chained(grad, chosen), _chained(grad, otherwise))
    product = grad * slope
    if any(node.op == "where" and ZERO in node.args for node in walk([slope])):
        return p.derived_as(p.where(p.equal(slope, 0), 0, product), product)
    return product
