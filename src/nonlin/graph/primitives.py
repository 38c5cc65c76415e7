"""Constructors for the operations that have no Python operator, and what each one means."""

from collections.abc import Callable, Sequence

from nonlin.graph.nodes import Node, NodeOrNumber, apply, const

# As a `row_sum`'s value, this lets a kernel give NaN for an infinite total, which saves two instructions.
BOUNDED = "bounded"


def _unary(op: str) -> Callable[[NodeOrNumber], Node]:
    return lambda x: apply(op, x)


def _binary(op: str) -> Callable[[NodeOrNumber, NodeOrNumber], Node]:
    return lambda a, b: apply(op, a, b)


sqrt = _unary("sqrt")
rint = _unary("rint")
floor = _unary("floor")
isnan = _unary("isnan")
exp = _unary("exp")
expm1 = _unary("expm1")
log = _unary("log")
log1p = _unary("log1p")
tanh = _unary("tanh")
sinh = _unary("sinh")
cosh = _unary("cosh")
sin = _unary("sin")
cos = _unary("cos")
arctan = _unary("arctan")
erfc = _unary("erfc")
softplus = _unary("softplus")
sigmoid = _unary("sigmoid")
sigmoid_slope = _unary("sigmoid_slope")  # sigmoid(x) * sigmoid(-x)
bell = _unary("bell")  # exp(-x^2 / 2)
rough_bell = _unary("rough_bell")  # the same, as accurate as the rounding of x^2 allows
flushed_exp = _unary("flushed_exp")  # exp, but 0 or inf where the result is near the ends of the range
log1p_unit = _unary("log1p_unit")  # log1p, for 0 <= x <= 1
stop_gradient = _unary("stop_gradient")  # x, with no derivative
rarely = _unary("rarely")  # a condition, with the hint that it is nearly always false
row_sum = _unary("row_sum")
row_max = _unary("row_max")  # may skip NaN
row_position = _unary("row_position")  # 0, 1, 2 and so on, along the argument's row

equal = _binary("eq")
minimum = _binary("min")
maximum = _binary("max")
copysign = _binary("copysign")
power = _binary("pow")
hypot = _binary("hypot")
remainder = _binary("remainder")  # a % b
times = _binary("times")  # a * b, but 0 if either is 0, even beside an infinity or NaN
divide_no_nan = _binary("divide_no_nan")  # a / b, but 0 for 0 / 0 and inf / inf
product_error = _binary("product_error")  # what rounding a * b loses
derived_as = _binary("derived_as")  # the value of a, with the derivatives of b
nan_guard = _binary("nan_guard")  # a, but NaN wherever b is NaN


def where(condition: Node, chosen: NodeOrNumber, otherwise: NodeOrNumber) -> Node:
    return apply("where", condition, chosen, otherwise)


def fma(a: NodeOrNumber, b: NodeOrNumber, c: NodeOrNumber) -> Node:
    """a * b + c, rounded once where the back end can."""
    return apply("fma", a, b, c)


def clip(x: NodeOrNumber, low: NodeOrNumber, high: NodeOrNumber) -> Node:
    return minimum(maximum(x, low), high)


def sign(x: Node) -> Node:
    return where(x > 0, 1, where(x < 0, -1, stop_gradient(x)))


def floor_divide(a: Node, b: Node) -> Node:
    """a // b. It agrees with a % b, where floor(a / b) would not if that quotient rounds up."""
    return where(equal(b, 0), stop_gradient(a / b), rint((a - remainder(a, b)) / b))


def row_length() -> Node:
    return row_sum(1)


def row_nan(x: Node) -> Node:
    """NaN for a row that holds a NaN, and 0 for any other."""
    return row_sum(where(isnan(x), x, 0))


def with_slope(value: NodeOrNumber, argument: Node, slope: Node) -> Node:
    """`value`, whose derivative with respect to `argument` is declared to be `slope`."""
    return apply("with_slope", value, argument, slope)


def usually(x: Node, low: float, high: float) -> Node:
    """`x`, with the hint that it is nearly always in this range, which is symmetric or positive."""
    return apply("usually", x, value=(low, high))


def limit(name: str) -> Node:
    """A constant that depends on the precision: an attribute of `Precision`."""
    return apply("limit", value=name)


def polynomial(x: Node, coefficients: Sequence[float]) -> Node:
    """Horner's rule, constant term first."""
    total = const(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def square_in_sum(x: Node) -> Node:
    """x^2, for a sum with terms near 1. It cannot underflow, which takes processors many times longer."""
    return fma(x, x, 1e-30)
