"""Moves what is the same all along a row out of a gradient's sums and products.

The chain rule leaves such factors, like a layer norm's 1 / deviation, inside each element's term. Taken out,
they are computed once for each row, and a sum no longer waits for another pass to supply them.
"""

from collections.abc import Collection, Sequence

from nonlin.graph import primitives as p
from nonlin.graph.nodes import REDUCTIONS, Node, const, rewrite, walk
from nonlin.graph.simplification import simplified

_ONE = const(1.0)


def hoisted(roots: Sequence[Node], varying_leaves: Collection[Node]) -> list[Node]:
    """The graph, given the leaves that change along a row. Only the chain rule's products are regrouped."""
    hoister = _Hoister(varying_leaves)
    return rewrite(rewrite(roots, hoister.regrouped), hoister.cheapened)


class _Hoister:
    def __init__(self, varying_leaves: Collection[Node]) -> None:
        self.varying = dict.fromkeys(varying_leaves, True)
        self.splits: dict[Node, tuple[Node, Node]] = {}

    def varies(self, root: Node) -> bool:
        """Whether it changes along a row."""
        for node in walk([root], known=self.varying):
            self.varying[node] = node.op not in REDUCTIONS and any(self.varying[arg] for arg in node.args)
        return self.varying[root]

    def regrouped(self, node: Node) -> Node:
        if node.op in ("times", "divide_no_nan") and self.varies(node):
            return p.times(*self.split(node))
        if node.op not in REDUCTIONS or node.args[0].op == "const":
            return node
        (term,) = node.args
        if not self.varies(term):
            return term if node.op == "row_max" else p.times(p.row_length(), term)
        if node.op == "row_sum" and self.is_scaled(term):
            if term.op == "add":
                return self.regrouped(p.row_sum(term.args[0])) + self.regrouped(p.row_sum(term.args[1]))
            rest, factor = self.split(term)
            return simplified(p.times(p.row_sum(rest), factor))
        return node

    def is_scaled(self, node: Node) -> bool:
        """Whether it is a regrouped product, a masked one, or a sum with one."""
        if node.op == "where":
            return node.args[2].is_const(0) and node.args[1].op == "times"
        return node.op == "times" or (node.op == "add" and any(map(self.is_scaled, node.args)))

    def split(self, node: Node) -> tuple[Node, Node]:
        """The node as a product: of what changes along a row, and of what does not."""
        if node not in self.splits:
            self.splits[node] = self._split(node) if self.varies(node) else (_ONE, node)
        return self.splits[node]

    def _split(self, node: Node) -> tuple[Node, Node]:
        match node.op, node.args:
            case (("mul" | "times"), (a, b)):
                (a_rest, a_factor), (b_rest, b_factor) = self.split(a), self.split(b)
                return simplified(node.with_args([a_rest, b_rest])), simplified(p.times(a_factor, b_factor))
            case (("div" | "divide_no_nan"), (a, b)) if not self.varies(b):
                rest, factor = self.split(a)
                return rest, simplified(p.divide_no_nan(factor, b))
            case "neg", (a,):
                rest, factor = self.split(a)
                return rest, simplified(-factor)
            case "where", (condition, a, zero) if zero.is_const(0):
                rest, factor = self.split(a)
                return p.where(condition, rest, zero), factor
        return node, _ONE

    def cheapened(self, node: Node) -> Node:
        """`times` as one masked product, which takes fewer instructions but loses the sign of a zero."""
        node = simplified(node)
        if node.op != "times" or not self.varies(node):
            return node
        a, b = node.args
        return p.where(~p.equal(a, 0) & ~p.equal(b, 0), a * b, 0)
