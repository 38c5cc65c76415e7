"""Splits a graph with reductions into passes over a row: one for each level, and one for the outputs."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nonlin.graph.nodes import POSITIONAL, REDUCTIONS, Node, const, walk

_WORTH_STASHING = 16  # nodes


@dataclass(eq=False)
class Pass:
    reductions: list[Node]
    outputs: list[int] = field(default_factory=list)  # The positions of those that it writes,
    per_row_outputs: list[int] = field(default_factory=list)  # and of those with one value for each row.
    leaves: list[Node] = field(default_factory=list)  # The operands that it reads along the row.
    known: list[Node] = field(default_factory=list)  # The values for each row that it reads.
    kept: list[Node] = field(default_factory=list)  # The values for each row that are computed after it,
    known_after: list[Node] = field(default_factory=list)  # and what they are computed from.
    counters: list[Node] = field(default_factory=list)  # What follows from an entry's place in its row.
    settling: list[Node] = field(default_factory=list)  # The pass repeats until these have settled.
    doubt: Node | None = None  # The kept value that is not 0 for a row that the quick form gets wrong.
    reads_stash: bool = False
    writes_stash: bool = False


class Passes(NamedTuple):
    prologue: Pass  # It reads no row, and keeps what follows from the leaves with one value for each row.
    sweeps: list[Pass]
    stashed: Node  # The value that one pass stores for later ones, if any pass says so.
    outputs: list[Node]


def plan_passes(
    outputs: list[Node],
    per_row_outputs: Sequence[bool],
    leaves: Collection[Node],
    per_row_leaves: Collection[Node] = (),
    can_stash: bool = False,
    doubt: Node | None = None,
) -> Passes:
    """`leaves` are those that change along a row. No output is written before `doubt` is known."""
    doubts = [] if doubt is None else [doubt]
    nodes = walk(outputs + doubts)
    depth: dict[Node, int] = {}
    along_row, per_row = set(leaves), set(per_row_leaves)
    guesses = {node.args[0] for node in nodes if node.op == "row_settled"}
    for node in nodes:
        depth[node] = max((depth[arg] for arg in node.args), default=0) + (node.op in REDUCTIONS)
        # A repeated pass must work out afresh what follows from its guess, even in a row of one value.
        fresh = node.op in POSITIONAL or any(
            arg in guesses and depth[arg] == depth[node] for arg in node.args
        )
        if fresh or (node.op not in REDUCTIONS and not along_row.isdisjoint(node.args)):
            along_row.add(node)
        elif node.op in REDUCTIONS or not per_row.isdisjoint(node.args):
            per_row.add(node)
    per_row = {node for node in per_row if not node.is_condition}  # Only floats are kept.

    last = max(depth.values())
    passes = [Pass([n for n in nodes if n.op in REDUCTIONS and depth[n] == i + 1]) for i in range(last + 1)]
    # An output may be an input's memory, so it waits for the last pass that reads a row.
    reads_last = any(depth[o] == last and not one for o, one in zip(outputs, per_row_outputs, strict=True))
    waits = reads_last or not last or any(depth[node] == last for node in doubts)
    writing = passes[last if waits else last - 1]
    for index, one in enumerate(per_row_outputs):
        (passes[last].per_row_outputs if one else writing.outputs).append(index)
    roots = [
        [r.args[0] for r in step.reductions] + [outputs[i] for i in step.outputs + step.per_row_outputs]
        for step in passes
    ]

    stashed, first = (can_stash and _best_stash(roots, per_row)) or (const(0.0), len(passes))
    for index, step in enumerate(passes):
        available = per_row | {stashed} if index > first else per_row
        computed = walk(roots[index], available)
        read = _inputs_of(computed, roots[index])
        step.leaves = [node for node in computed if node in leaves]
        step.counters = [node for node in computed if node.op in POSITIONAL]
        step.settling = [node for node in nodes if node.op == "row_settled" and depth[node] == index + 1]
        step.known = [node for node in read if node in per_row]
        step.writes_stash, step.reads_stash = index == first, index > first and stashed in read

    given = {node for node in nodes if node.op in REDUCTIONS or node in per_row_leaves}
    wanted = dict.fromkeys(node for step in passes for node in step.known if node not in given)
    wanted |= dict.fromkeys(doubts)
    prologue = Pass([], leaves=[node for node in nodes if node in per_row_leaves])
    for level, step in enumerate([prologue, *passes]):
        step.kept = [node for node in wanted if depth[node] == level]
        step.doubt = doubt if doubt in step.kept else None
        afterwards = walk(step.kept + step.settling, given)
        step.known_after = [node for node in _inputs_of(afterwards, []) if node in given]
    return Passes(prologue, passes, stashed, outputs)


def _inputs_of(computed: list[Node], roots: list[Node]) -> list[Node]:
    return list(dict.fromkeys([*roots, *(arg for node in computed for arg in node.args)]))


def _best_stash(roots: list[list[Node]], per_row: set[Node]) -> tuple[Node, int] | None:
    """The value that spares later passes the most work, and the first pass that computes it."""
    roots = [[root.args[0] if root.op == "unless_nan" else root for root in wanted] for wanted in roots]
    computed = [walk(wanted, per_row) for wanted in roots]
    first = {node: index for index, nodes in reversed(list(enumerate(computed))) for node in nodes}

    def saving(node: Node) -> int:
        later = range(first[node] + 1, len(roots))
        return sum(len(computed[i]) - len(walk(roots[i], per_row | {node})) for i in later)

    best = max((node for node in first if not node.is_condition), key=saving, default=None)
    return (best, first[best]) if best is not None and saving(best) >= _WORTH_STASHING else None
