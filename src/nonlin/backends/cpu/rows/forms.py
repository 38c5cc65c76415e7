"""From a row-wise graph to the passes of its kernel: a full form, and perhaps a quick one.

A graph may mark a condition on a whole row as `rarely` true. The quick form takes it to be false, so its
passes need not wait for the reductions that decide it. It finds those on the way, and a block in which the
condition does hold is done again in full, before anything is written. Both forms give the same bits, so a
result does not depend on the other rows of its block.
"""

import functools
import math
import operator
from collections.abc import Sequence

from nonlin.backends.cpu.signature import Signature, Stash
from nonlin.backends.cpu.targets import Target
from nonlin.backends.passes import Passes, plan_passes
from nonlin.graph import primitives as p
from nonlin.graph.expansion import expand
from nonlin.graph.extent import Extent
from nonlin.graph.hoisting import hoisted
from nonlin.graph.nodes import POSITIONAL, REDUCTIONS, Node, apply, const, rewrite, walk
from nonlin.graph.shares import seldom_shifted
from nonlin.graph.simplification import simplified

LENGTH = apply("input", value="the row's length")


def forms_of(signature: Signature, target: Target) -> tuple[Passes, Passes | None]:
    extents = dict(zip(signature.leaves, signature.extents, strict=False))
    varying = [leaf for leaf, extent in extents.items() if Extent.COLUMN in extent]
    roots = rewrite(hoisted(seldom_shifted(signature.outputs), varying), _with_known_length)
    roots = with_summed_exps(roots, target)
    rare = [node for node in walk(roots) if node.op == "rarely"]
    of_rows = [node for node in rare if _is_of_whole_row(node, varying)]
    of_elements = [node for node in rare if _is_of_one_element(node, varying)]
    # Quicker forms are cut from the expanded graph, so that all forms round in the same places.
    expanded = expand(roots + of_rows + of_elements, signature.precision, target.dialect).outputs
    end = len(roots) + len(of_rows)
    expanded = _with_usual_forms(expanded[:end], [node for node in expanded[end:] if node.args])
    outputs, conditions = expanded[: len(roots)], [node for node in expanded[len(roots) :] if node.args]

    def planned(outputs: list[Node], conditions: list[Node]) -> Passes:
        return plan_passes(
            outputs,
            [extent == Extent.ROW for extent in signature.extents[len(signature.leaves) :]],
            varying,
            {LENGTH, *extents}.difference(varying),
            can_stash=signature.stash is not Stash.NOWHERE,
            doubt=p.where(functools.reduce(operator.or_, conditions), 1, 0) if conditions else None,
        )

    if not conditions:
        return planned(outputs, []), None
    # Each condition keeps its own test, on arguments from the quick form.
    tests = [node.with_args(_assuming_false(list(node.args), conditions)) for node in conditions]
    return planned(outputs, conditions), planned(_assuming_false(outputs, conditions), tests)


def _with_known_length(node: Node) -> Node:
    """A kernel is told how long its rows are, and need not count."""
    return node.args[0] * LENGTH if node.op == "row_sum" and node.args[0].op == "const" else node


def with_summed_exps(roots: Sequence[Node], target: Target) -> list[Node]:
    """The exponentials of shifted rows may have 2 ULP of error, which a row's bound has room for."""

    def rule(node: Node) -> Node:
        is_shifted = node.op == "exp_nonpositive" and any(n.op == "row_max" for n in walk([node]))
        return apply("summed_exp", *node.args, value=node.value) if is_shifted else node

    return rewrite(roots, rule) if "summed_exp" in target.dialect.own else list(roots)


def _is_of_whole_row(condition: Node, varying: list[Node]) -> bool:
    reductions = {node for node in walk([condition]) if node.op in REDUCTIONS}
    outside = walk([condition], known=reductions)
    return bool(reductions) and not any(node in varying or node.op in POSITIONAL for node in outside)


def _is_of_one_element(condition: Node, varying: list[Node]) -> bool:
    nodes = walk([condition])
    return any(node in varying for node in nodes) and not any(node.op in REDUCTIONS for node in nodes)


def _with_usual_forms(roots: list[Node], conditions: list[Node]) -> list[Node]:
    """Gives each term and output a plain form that skips the work which only a rare element needs.

    That form is NaN for such an element, which makes the kernel compute its vectors again in full.
    """

    def either(node: Node) -> Node:
        plain, guarded = node.args if node.op == "unless_nan" else (node, node)
        reductions = [n for n in walk([plain]) if n.op in REDUCTIONS]
        met = [n for n in walk([plain], known=reductions) if n in conditions]
        if not met:
            return node
        (usual,) = _assuming_false([plain], met, reductions)
        return apply("unless_nan", p.where(functools.reduce(operator.or_, met), math.nan, usual), guarded)

    summed = rewrite(roots, lambda n: n.with_args([either(n.args[0])]) if n.op in REDUCTIONS else n)
    return list(map(either, summed))


def _assuming_false(roots: list[Node], conditions: list[Node], kept: Sequence[Node] = ()) -> list[Node]:
    def rule(node: Node) -> Node:
        return simplified(node.with_args([const(False) if arg in conditions else arg for arg in node.args]))

    return rewrite(roots, rule, known=[*conditions, *kept])
