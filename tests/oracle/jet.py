"""Forward differentiation to third order, on mpmath numbers or NumPy arrays."""

from functools import reduce, wraps
from itertools import islice
from math import comb
from operator import add, mul


def _is(term, integer):
    return type(term) is int and term == integer


def _product(*factors):
    """Python's 0 and 1 mark structural terms: skipping them saves passes and avoids 0 * inf."""
    if any(_is(factor, 0) for factor in factors):
        return 0
    return reduce(mul, [factor for factor in factors if not _is(factor, 1)] or [1])


def _sum(*terms):
    return reduce(add, [term for term in terms if not _is(term, 0)] or [0])


def primitive(derivatives):
    """Make a function of jets from a generator of f(x), f'(x), f''(x) and f'''(x)."""

    @wraps(derivatives)
    def chain_rule(jet):
        u = jet.terms
        f = list(islice(derivatives(u[0], jet.arithmetic), len(u)))
        terms = [f[0], _product(f[1], u[1])]
        if len(u) > 2:
            terms.append(_sum(_product(f[2], u[1], u[1]), _product(f[1], u[2])))
        if len(u) > 3:
            terms.append(
                _sum(_product(f[3], u[1], u[1], u[1]), _product(3, f[2], u[1], u[2]), _product(f[1], u[3]))
            )
        return Jet(terms, jet.arithmetic)

    return chain_rule


@primitive
def _reciprocal(x, _):
    r = 1 / x
    yield from (r, -(r**2), 2 * r**2 * r, -6 * (r**2) ** 2)


def where(condition, a, b):
    like = a if isinstance(a, Jet) else b
    pairs = zip(like.lift(a).terms, like.lift(b).terms, strict=True)
    return Jet([like.arithmetic.where(condition, p, q) for p, q in pairs], like.arithmetic)


class Jet:
    """A value and its first one to three derivatives. Comparisons look at the value."""

    __array_ufunc__ = None  # makes NumPy scalars defer to the reflected operators

    def __init__(self, terms, arithmetic):
        self.terms = terms
        self.arithmetic = arithmetic

    @classmethod
    def variable(cls, value, order, arithmetic):
        return cls([value, 1, 0, 0][: order + 1], arithmetic)

    def lift(self, other):
        if isinstance(other, Jet):
            return other
        return Jet([self.arithmetic.number(other)] + [0] * (len(self.terms) - 1), self.arithmetic)

    def __add__(self, other):
        return Jet(list(map(_sum, self.terms, self.lift(other).terms)), self.arithmetic)

    def __mul__(self, other):
        a, b = self.terms, self.lift(other).terms
        leibniz = [_sum(*(_product(comb(n, k), a[k], b[n - k]) for k in range(n + 1))) for n in range(len(a))]
        return Jet(leibniz, self.arithmetic)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self):
        return Jet([-term for term in self.terms], self.arithmetic)

    def __sub__(self, other):
        return self + -other

    def __rsub__(self, other):
        return -self + other

    def __truediv__(self, other):
        return self * _reciprocal(self.lift(other))

    def __rtruediv__(self, other):
        return _reciprocal(self) * other

    def __pow__(self, exponent):
        return reduce(mul, [self] * exponent)

    def __abs__(self):
        return where(self < 0, -self, self)

    def __lt__(self, other):
        return self.terms[0] < self.lift(other).terms[0]

    def __le__(self, other):
        return self.terms[0] <= self.lift(other).terms[0]

    def __gt__(self, other):
        return self.terms[0] > self.lift(other).terms[0]

    def __ge__(self, other):
        return self.terms[0] >= self.lift(other).terms[0]
