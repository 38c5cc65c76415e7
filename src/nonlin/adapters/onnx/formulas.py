"""A float32 formula in the operators that it was written with, which a runtime can fuse and quantise."""

import functools
import math
from collections.abc import Collection, Sequence

from nonlin.backends import portable
from nonlin.graph import primitives as p
from nonlin.graph.approximations import Approximation, library
from nonlin.graph.expansion import Dialect, expand
from nonlin.graph.nodes import Node, apply, rewrite, walk
from nonlin.graph.precision import SINGLE, Precision
from nonlin.graph.program import Program

# The operations that ONNX has, but its runtimes only in float32.
OPERATORS = {
    **{op: op.capitalize() for op in ("erf", "sigmoid", "softplus", "tan", "sinh", "cosh")},
    **{f"arc{op}": f"A{op}" for op in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{"normal_ramp": "Gelu", "fmod": "Mod"},
    **{op: op.capitalize() for op in ("relu", "mish", "sign", "ceil")},
}
_FOUND_IN_PARTS = frozenset({"relu", "mish", "sign", "ceil"})  # No graph has these before `_wholes`.

# What runtimes have in float64 too. They lack an arctangent, and ONNX's remainder has the dividend's sign.
PLAIN = Dialect(portable.DIALECT.native - {"arctan", "remainder"}, portable.DIALECT.own)


def _log1p_unit(precision: Precision, x: Node) -> Node:
    return p.softplus(x.args[0]) if x.op == "exp" else p.log1p(x)


def _absorbed(precision: Precision, a: Node, partner: Node) -> Node:
    """The sign of a zero is not worth the eight operators of a copysign, and a gate is never infinite."""
    if a.op in ("tanh", "sigmoid", "erf"):
        return a
    return apply("unless_finite", a, p.where(p.equal(partner, 0), 0, a))


_SHORTER: dict[str, Approximation] = {
    **{op: library.APPROXIMATIONS[op] for op in ("rough_bell", "tanh_exp", "tanh_softplus", "remainder")},
    **{"absorbed": _absorbed, "log1p_unit": _log1p_unit},
    "scaled_sigmoid": lambda precision, factor, x, product: factor * p.sigmoid(x),
    "bell": library.APPROXIMATIONS["rough_bell"],
    "gaussian": lambda precision, x: p.exp(-(x * x)),
    "normal_ramp": lambda precision, x: x * apply("normal_cdf", x),
}
# For evaluating what `in_operators` gives, which it leaves as it is.
FINISHED = Dialect(PLAIN.native.union(OPERATORS), _SHORTER)


def _normal_cdf(precision: Precision, x: Node) -> Node:
    return 0.5 * (1 + apply("erf", x * math.sqrt(0.5)))


# What ONNX lacks, as people type it. These are right to 1e-7, but a result near 0 has few digits.
_CANCELLING: dict[str, Approximation] = {
    "erfc": lambda precision, x: 1 + apply("erf", x.args[0]) if x.op == "neg" else 1 - apply("erf", x),
    "normal_cdf": _normal_cdf,
    "rough_normal_cdf": _normal_cdf,
    "expm1": lambda precision, x: p.exp(x) - 1,
    "log1p": lambda precision, x: p.log(1 + x),
    "exp_remainder": lambda precision, x: p.expm1(x) - x,
    "tanh_remainder": lambda precision, x: x - p.tanh(x),
    "log_cosh": lambda precision, x: abs(x) + p.softplus(-2 * abs(x)) - math.log(2),
}


def _magnified(roots: Sequence[Node]) -> set[Node]:
    """The nodes whose small values need all their digits, as the argument of a logarithm does."""
    found: set[Node] = set()
    for node in reversed(walk(roots)):
        is_product = node.op in ("mul", "times")
        is_negation = node.op == "neg" or (node.op == "sub" and node.args[0].is_const(0))
        if (
            node.op in ("log", "log2", "sqrt", "cbrt", "pow")
            or (node.op in ("div", "divide_no_nan") and node.args[1].varies)
            or (is_product and any(arg.op in ("exp", "exp2", "sinh", "cosh") for arg in node.args))
            or (
                node in found
                and (is_product or is_negation or node.op in ("div", "abs", "where", "derived_as"))
            )
        ):
            found.update(node.args)
    return found


@functools.cache
def _dialect(available: frozenset[str], precise: frozenset[str]) -> Dialect:
    cancelling = {op: form for op, form in _CANCELLING.items() if op not in precise}
    native = (PLAIN.native | available) - _FOUND_IN_PARTS - cancelling.keys()
    return Dialect(frozenset(native), {**PLAIN.own, **_SHORTER, **cancelling})


def _wholes(x: Node) -> dict[Node, Node]:
    """Operators of x, by the parts into which tracing and expanding have broken them."""
    gate = p.tanh(p.softplus(x))
    return {
        p.softplus(-abs(x)) + p.where(x > 0, x, 0): p.softplus(x),
        p.where(p.equal(gate, 0), 0, x) * gate: apply("mish", x),
        p.maximum(x, 0): apply("relu", x),
        p.where(x > 0, 1, p.where(x < 0, -1, x)): apply("sign", x),
        -p.floor(-x): apply("ceil", x),
        # The textbook rewrites add these to keep the sign of a zero, which the typed sum does by itself.
        0 - -(x - 1): x - 1,
        0 - (x - 1): 1 - x,
        1 + (0 - -x): 1 + x,
        1 + (0 - x): 1 - x,
    }


def in_operators(program: Program, roots: Sequence[Node], available: Collection[str]) -> list[Node]:
    """The program's roots, in plain operations and in those of OPERATORS that are available."""
    # Whoever typed expm1 or log1p, and not the sum that it stands for, wanted its digits.
    typed = {node.op for node in walk([program.written] if program.written is not None else [])}
    precise = (typed & {"expm1", "log1p"}) | {node.op for node in _magnified(roots)}
    dialect = _dialect(frozenset(available), frozenset(precise & _CANCELLING.keys()))
    wholes: dict[Node, Node] = {}
    lacking = OPERATORS.keys() - available

    def joined(node: Node) -> Node:
        if node in wholes and wholes[node].op not in lacking:
            node = wholes[node]
        wholes.update(_wholes(node))
        return node

    return rewrite(expand(roots, SINGLE, dialect).outputs, joined)
