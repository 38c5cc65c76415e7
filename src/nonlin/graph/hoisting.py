"""Moves what is the same all along a row out of a gradient's sums and products.

The chain rule leaves such factors, like a layer norm's 1 / deviation, inside each element's term. Taken out,
they are computed once for each row, and a sum no longer waits for another pass to supply them.

The products that remain guard against 0 * inf, which doubles their cost. So each term or output that has
them becomes `unless_nan(plain, guarded)`: a kernel computes the second only if the first comes out as NaN.
The plain form also spares each element a division by what its row shares.
"""

from collections.abc import Collection, Sequence

from nonlin.graph import primitives as p
from nonlin.graph.nodes import POSITIONAL, REDUCTIONS, Node, apply, const, rewrite, walk
from nonlin.graph.simplification import simplified

_ONE = const(1.0)

_PLAIN = {"times": "mul", "divide_no_nan": "div"}  # These differ only where the plain one gives NaN.
# For each operation, the positions of the arguments whose NaN it passes on, if it uses them at all.
_PASSING_NAN = {
    **dict.fromkeys(("add", "sub", "mul", "div", *_PLAIN), (0, 1)),
    **dict.fromkeys(("neg", "nan_guard", "derived_as", "with_slope", "stop_gradient"), (0,)),
    "where": (1, 2),
}


def hoisted(roots: Sequence[Node], varying_leaves: Collection[Node]) -> list[Node]:
    """The graph, given the leaves that change along a row. Only the chain rule's products are regrouped."""
    hoister = _Hoister(varying_leaves)
    return hoister.with_plain_forms(rewrite(roots, hoister.regrouped))


def _by_reciprocal(a: Node, b: Node) -> Node:
    """a / b, with one division for the whole row. It is NaN if any step is infinite.

    Correcting by the exact remainder (Markstein, 1990) gives the quotient's own digits, so a / a is 1.
    """
    rough = a * (1 / b)
    return p.fma(-p.fma(rough, b, -a), 1 / b, rough)


def _scaled(total: Node, factor: Node) -> Node:
    """total * factor, one step at a time. Alone, a factor like 1 / s / s may overflow or underflow."""
    match factor.op, factor.args:
        case "times", (a, b):
            return _scaled(_scaled(total, a), b)
        case "divide_no_nan", (a, b):
            return p.divide_no_nan(_scaled(total, a), b)
        case "neg", (a,):
            return -_scaled(total, a)
    return simplified(p.times(total, factor))


class _Hoister:
    def __init__(self, varying_leaves: Collection[Node]) -> None:
        self.varying = dict.fromkeys(varying_leaves, True)
        self.splits: dict[Node, tuple[Node, Node]] = {}

    def varies(self, root: Node) -> bool:
        """Whether it changes along a row."""
        for node in walk([root], known=self.varying):
            inherited = node.op not in REDUCTIONS and any(self.varying[arg] for arg in node.args)
            self.varying[node] = inherited or node.op in POSITIONAL
        return self.varying[root]

    def regrouped(self, node: Node) -> Node:
        if node.op in ("times", "divide_no_nan") and self.varies(node):
            return p.times(*self.split(node))
        if node.op not in REDUCTIONS or node.args[0].op == "const":
            return node
        (term,) = node.args
        if not self.varies(term):
            count = p.row_length() - 1 if node.op == "row_sum_but_largest" else p.row_length()
            return term if node.op == "row_max" else p.times(count, term)
        if node.op == "row_sum" and self.is_scaled(term):
            if term.op == "add":
                return self.regrouped(p.row_sum(term.args[0])) + self.regrouped(p.row_sum(term.args[1]))
            rest, factor = self.split(term)
            return _scaled(p.row_sum(rest), factor)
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

    def with_plain_forms(self, roots: Sequence[Node]) -> list[Node]:
        guarded: dict[Node, Node] = {}
        plain: dict[Node, Node] = {}

        def either(node: Node) -> Node:
            same = plain[node] is guarded[node]
            return guarded[node] if same else apply("unless_nan", plain[node], guarded[node])

        for node in walk(roots):
            args = [either(arg) if node.op in REDUCTIONS else guarded[arg] for arg in node.args]
            plain[node] = guarded[node] = self.cheapened(node.with_args(args))
            if node.op in _PASSING_NAN and self.varies(node):
                for position in _PASSING_NAN[node.op]:
                    args[position] = plain[node.args[position]]
                plain[node] = simplified(apply(_PLAIN.get(node.op, node.op), *args, value=node.value))
                if plain[node].op == "div" and not self.varies(node.args[1]):
                    plain[node] = _by_reciprocal(*args)
        return list(map(either, roots))

    def cheapened(self, node: Node) -> Node:
        """`times` as one masked product, which takes fewer instructions but loses the sign of a zero."""
        node = simplified(node)
        if node.op != "times" or not self.varies(node):
            return node
        a, b = node.args
        return p.where(~p.equal(a, 0) & ~p.equal(b, 0), a * b, 0)
