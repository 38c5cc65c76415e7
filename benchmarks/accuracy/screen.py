"""Bounds the error in each block of consecutive floats, hundreds of times quicker than the oracle.

A block is so narrow that a polynomial through a few of the oracle's values equals the curve all
along it. Compiled code compares every result with that polynomial. Only a block that might hold a
new worst error, or that no polynomial fits, then needs the oracle itself.
"""

import ctypes
import functools

import numpy as np

from nonlin.backends.cpu import jit, targets
from nonlin.backends.cpu.ir import vector
from tests.oracle.formats import FLOAT32, FLOAT64, cast
from tests.oracle.measure import floor, quietly

BLOCK = 1 << 13
# In ULP or units: too small to show in a result given to two decimals.
TOLERANCE = 2.0**-8

_TERMS, _LANES = 5, 32
_PLACES = np.linspace(-1, 1, BLOCK)
# More points than terms, so that a polynomial that does not fit is noticed.
_NODES = np.rint((1 - np.cos(np.linspace(0, np.pi, _TERMS + 3))) / 2 * (BLOCK - 1)).astype(np.uint32)
_POWERS = np.vander(_PLACES[_NODES], _TERMS)
_OVERFLOW = 2.0**128  # An infinity stands for every number from here on.


@functools.cache
def _largest_gaps():
    """A function of (results, places, coefficients, gaps, blocks), which fills `gaps`. NaN wins."""
    code = jit.new_function("screen", "void", "ptr", "ptr", "ptr", "ptr", "i64")
    results, places, coefficients, gaps, blocks = code.arguments
    doubles, integers = vector(_LANES, "double"), vector(_LANES, "i64")

    def splat(scalar):
        first = code.emit(doubles, f"insertelement {doubles} poison, {scalar}, i32 0")
        return code.emit(doubles, f"shufflevector {first}, {first}, {vector(_LANES, 'i32')} zeroinitializer")

    with code.loop(0, blocks) as block:
        terms = [splat(coefficients.word(block * _TERMS + k).load("double")) for k in range(_TERMS)]
        largest = code.variable(code.literal(integers, 0))
        with code.loop(0, BLOCK, _LANES) as index:
            place = places.word(index).load(doubles)
            exact = functools.reduce(lambda total, term: code.lanewise("fma", total, place, term), terms)
            got = (results + (block * BLOCK + index) * 4).load(vector(_LANES, "float")).cast("fpext", doubles)
            for test, bound in ("fcmp olt", _OVERFLOW), ("fcmp ogt", -_OVERFLOW):
                edge = code.literal(doubles, f"{bound:.1f}")
                got = code.select(code.compare(test, edge, got), edge, got)
            # Bit patterns order as the floats do, and put NaN above them all.
            gap = code.lanewise("fabs", code.binary("fsub", got, exact)).cast("bitcast", integers)
            largest.set(code.lanewise("umax", largest.get(), gap))
        gaps.word(block).store(code.intrinsic("i64", f"vector.reduce.umax.v{_LANES}i64", largest.get()))
    address = jit.compile_function(code, next(iter(targets.runnable().values())))
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4, ctypes.c_int64)(address)


class Screen:
    """For the value or the derivative, in each of a run of blocks."""

    def __init__(self, expected, smooth):
        exact = np.clip(cast(expected.exact, FLOAT64), -_OVERFLOW, _OVERFLOW).reshape(len(smooth), -1)
        self.coefficients = np.ascontiguousarray(exact @ np.linalg.pinv(_POWERS).T)
        self.misfit = 4 * abs(self.coefficients @ _POWERS.T - exact).max(axis=1)
        steps = expected.step.reshape(exact.shape)
        # Between two nodes, a step may dip by as much as it changes from one to the next.
        self.step = np.maximum(steps.min(axis=1) - abs(np.diff(steps)).max(axis=1), 0)
        self.misfit[~smooth] = np.inf

    @quietly
    def bounds(self, first, results):
        """The most that the error can be in each block of `results`, which start at block `first`."""
        results = np.ascontiguousarray(results, FLOAT32)
        gaps = np.empty(len(results) // BLOCK)
        here = slice(first, first + len(gaps))
        arrays = results, _PLACES, self.coefficients[here], gaps
        _largest_gaps()(*(array.ctypes.data for array in arrays), len(gaps))
        gaps += self.misfit[here]
        bounds = np.where(gaps < floor(FLOAT32), 0, gaps / self.step[here])
        return np.where(np.isnan(bounds), np.inf, bounds)


@quietly
def screens(curve, starts):
    """The value's and the derivative's, for the blocks that start at these bit patterns."""
    x = (starts[:, None] + _NODES).view(FLOAT32)
    low, high = x.min(axis=1), x.max(axis=1)
    smooth = np.isfinite(x).all(axis=1)
    for kink in curve.kinks:
        smooth &= (kink.at < low) | (kink.at > high)
    return [Screen(expected, smooth) for expected in curve.expect(x.ravel(), order=1)]
