"""The differentiator: the pullback and the pushforward of any Program, which are Programs in their turn."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from nonlin.graph import primitives as p
from nonlin.graph.derivatives import ZERO, tangent
from nonlin.graph.extent import Extent
from nonlin.graph.nodes import REDUCTIONS, Node, apply, const, rewrite, substitute, walk
from nonlin.graph.program import Operand, Program, Result, Role
from nonlin.graph.simplification import simplify

ONE = const(1.0)
GRAD, OUTPUT = apply("input", value="grad"), apply("input", value="output")

_MOST_KEPT = 1024


def _unused_leaves(program: Program, name: str) -> Iterator[Node]:
    names = (f"{name} {number}" if number else name for number in itertools.count())
    return (leaf for name in names if (leaf := apply("input", value=name)) not in program.leaves)


def _derived(program: Program, before: Sequence[Operand], results: Iterable[Result]) -> Program:
    """A program that takes some new operands, and then this one's."""
    operands, subject = (*before, *program.operands), len(before) + program.subject
    return Program(operands, tuple(results), subject, program.rowwise, program.keepdims, program.guarded)


@functools.lru_cache(maxsize=_MOST_KEPT)
def pullback(program: Program, wanted: tuple[int, ...], from_output: bool = False) -> Program:
    """Reverse mode. It takes a gradient for each result and then the operands, and gives the gradients
    of the operands at the `wanted` positions.

    With `from_output`, which needs `follows_from_output`, it takes the result in place of x.
    """
    grads = [
        Operand(
            leaf,
            Role.TANGENT if result.unrounded else Role.INPUT,
            Extent.ROW if program.lacks_axis(result) else result.extent,
        )
        for leaf, result in zip(_unused_leaves(program, "grad"), program.results, strict=False)
    ]
    nodes = [_gradient(program, [grad.leaf for grad in grads], program.leaves[i]) for i in wanted]
    if from_output:
        nodes = [_by_output(program, node) for node in nodes]
        program = replace(program, operands=(Operand(OUTPUT), *program.operands[1:]))
    results = (Result(node, gradient_of=program.operands[i]) for node, i in zip(nodes, wanted, strict=True))
    return replace(_derived(program, grads, results), is_pullback=True)


@functools.lru_cache(maxsize=_MOST_KEPT)
def pushforward(program: Program, perturbed: tuple[int, ...]) -> Program:
    """Forward mode. It takes a tangent for each operand at the `perturbed` positions and then the operands,
    and gives the results' tangents."""
    seeds = dict(
        zip([program.leaves[i] for i in perturbed], _unused_leaves(program, "tangent"), strict=False)
    )
    tangents = [
        Operand(
            seeds[operand.leaf], Role.TANGENT, Extent.ROW if program.lacks_axis(operand) else Extent.ELEMENT
        )
        for operand in (program.operands[i] for i in perturbed)
    ]
    return _derived(program, tangents, (r._replace(node=tangent(r.node, seeds)) for r in program.results))


@functools.lru_cache(maxsize=_MOST_KEPT)
def plain_pushforward(program: Program, perturbed: tuple[int, ...]) -> Program:
    """The pushforward as finite factors times the tangents, which it never tests for zero.

    An array library can then transpose it, whatever the tangents are.
    """
    forward = pushforward(program, perturbed)
    linear = set(forward.leaves[: len(perturbed)])  # The nodes that a tangent reaches.

    def finite(factor: Node) -> Node:
        return p.where(abs(factor) <= p.limit("max"), factor, 0)

    def rule(node: Node) -> Node:
        if linear.isdisjoint(node.args):
            return node
        if node.op in ("mul", "times"):
            change, factor = node.args if node.args[0] in linear else node.args[::-1]
            node = change * finite(factor)
        elif node.op in ("div", "divide_no_nan"):
            node = node.args[0] * finite(1 / node.args[1])
        linear.add(node)
        return node

    nodes = rewrite([result.node for result in forward.results], rule)
    return replace(
        forward, results=tuple(r._replace(node=n) for r, n in zip(forward.results, nodes, strict=True))
    )


@functools.lru_cache(maxsize=_MOST_KEPT)
def taylor_polynomial(program: Program, perturbed: tuple[int, ...]) -> tuple[Program, bool]:
    """The results to second order in the tangents, and whether they have no higher order.

    It takes what the pushforward takes, and is as plain in the tangents as `plain_pushforward`.
    """
    count, first = len(perturbed), plain_pushforward(program, perturbed)
    second = plain_pushforward(first, tuple(count + index for index in perturbed))
    third = pushforward(second, tuple(2 * count + index for index in perturbed))
    same = dict(zip(second.leaves[:count], first.leaves[:count], strict=True))
    results = []
    for value, linear, bilinear in zip(program.results, first.results, second.results, strict=True):
        (node,) = simplify([value.node + (linear.node + 0.5 * substitute(bilinear.node, same))])
        results.append(value._replace(node=node))
    return replace(first, results=tuple(results)), not any(result.node.varies for result in third.results)


@functools.lru_cache(maxsize=_MOST_KEPT)
def follows_from_output(program: Program, narrow: bool) -> bool:
    """Whether the gradient can be had from the output alone, with no loss beyond its rounding.

    `narrow` says that the output has 16 bits. Summing a row of such outputs would round too much.
    """
    alone = [operand.role for operand in program.operands if operand.role is not Role.MASK] == [Role.INPUT]
    if not alone or (narrow and program.rowwise) or [r.extent for r in program.results] != [Extent.ELEMENT]:
        return False
    return program.x not in walk([_by_output(program, _gradient(program, [GRAD], program.x))])


def leak(program: Program) -> Node | None:
    """The parameter k, if the program is x for x > 0 and k * x elsewhere.

    While k is not negative, the gradient is then the same at the output as at x.
    """
    x, y = program.x, program.results[0].node
    if y.op == "where" and x in y.args[1:]:
        for k in program.leaves[1:]:
            if y in (p.where(x > 0, x, p.times(k, x)), p.where(x <= 0, p.times(k, x), x)):
                return k
    return None


def _by_output(program: Program, gradient: Node) -> Node:
    output = program.results[0].node
    if _is_clip(output, program.x):  # Its slope is the same at the output as at x: 1 inside, 0 on a bound.
        return substitute(gradient, {program.x: OUTPUT})
    return rewrite([gradient], lambda node: OUTPUT if node is output else node)[0]


def _is_clip(node: Node, x: Node) -> bool:
    """Whether the node is x, held within bounds that every dtype has exactly."""
    if node.op not in ("max", "min"):
        return False
    inner, bound = node.args
    exact = bound.op == "const" and bound.value in range(-256, 257)
    return exact and (inner is x or _is_clip(inner, x))


def _gradient(program: Program, grads: Sequence[Node], leaf: Node) -> Node:
    """The leaf's gradient at each element, before any sum over the axes along which it is broadcast.

    It goes backwards from reduction to reduction. Between two, the chain rule gives one slope.
    """
    if program.own_gradient is not None and leaf is program.x:
        return substitute(program.own_gradient, {GRAD: grads[0]})
    product: Callable[[Node, Node], Node] = p.times if program.rowwise else _chained
    # Each entry of a row takes an equal share of the gradient for that row's one value.
    terms = [
        _past_factor(
            program, result.node, grad / p.row_length() if result.extent == Extent.ROW else grad, leaf
        )
        for result, grad in zip(program.results, grads, strict=True)
    ]
    reductions = [node for node in walk(result.node for result in program.results) if node.op in REDUCTIONS]

    def arriving(node: Node) -> Node:
        """The gradient that reaches a node other than through a reduction."""
        seeds = dict.fromkeys(reductions, ZERO) | {node: ONE}
        slopes = [(tangent(root, seeds), grad) for root, grad in terms]
        products = (product(grad, slope) for slope, grad in slopes if slope is not ZERO)
        return simplify([functools.reduce(operator.add, products, ZERO)])[0]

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
    if output.op == "mul" and output.args[1].op == "input" and output.args[1] not in (program.x, leaf):
        return output.args[0], grad * output.args[1]
    return output, grad


def _chained(grad: Node, slope: Node) -> Node:
    """grad * slope, except that a flat branch passes nothing, even of an infinite or NaN gradient."""
    if slope.is_const(0):
        return ZERO
    if slope.op == "where" and any(branch.is_const(0) or branch.is_const(1) for branch in slope.args[1:]):
        condition, chosen, otherwise = slope.args
        return p.where(condition, _chained(grad, chosen), _chained(grad, otherwise))
    product = grad * slope
    if any(node.op == "where" and ZERO in node.args for node in walk([slope])):
        return p.derived_as(p.where(p.equal(slope, 0), 0, product), product)
    return product
