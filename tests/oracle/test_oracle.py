"""The oracles agree with each other, with finite differences and with the reported cases."""

from dataclasses import replace

import numpy as np
import pytest

from . import primitives
from .arithmetic import PRECISE, mp
from .curve import Curve
from .elementwise import ELEMENTWISE
from .formats import FLOAT32, FLOAT64, cast
from .inputs import sample
from .jet import Jet
from .reported import CASES, answers
from .rowwise import CAN_JUDGE_FLOAT64, ROWWISE

TEXTBOOK = {
    "exp": mp.exp,
    "expm1": lambda x: mp.exp(x) - 1,
    "log1p": lambda x: mp.log(1 + x),
    "sqrt": mp.sqrt,
    "sin": mp.sin,
    "tanh": mp.tanh,
    "sigmoid": lambda x: 1 / (1 + mp.exp(-x)),
    "softplus": lambda x: mp.log(1 + mp.exp(x)),
    "normal_cdf": lambda x: (1 + mp.erf(x / mp.sqrt(2))) / 2,
}


@pytest.mark.parametrize("name", TEXTBOOK)
def test_jets_match_finite_differences(name):
    def compose(f, x):
        return x * f(x**3 / (2 + x) + 0.25) - 1 / x

    for point in map(mp.mpf, (-0.4, 0.7, 2.5)):
        jet = compose(getattr(primitives, name), Jet.variable(point, 3, PRECISE))
        for order, term in enumerate(jet.terms):
            assert mp.almosteq(term, mp.diff(lambda x: compose(TEXTBOOK[name], x), point, order), 1e-40)


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_the_quick_oracle_matches_mpmath(name):
    for params in ELEMENTWISE[name].parameter_sets:
        curve = Curve(ELEMENTWISE[name], params, FLOAT32)
        x = sample(FLOAT32, count=96)
        x = x[np.isfinite(x) & ~np.isin(x, [kink.at for kink in curve.kinks])]
        precise, quick = curve.precise(cast(x, FLOAT64)), curve.quick(cast(x, FLOAT64))
        for expected, got in zip(curve.contract(x, precise, precise[1:]), quick, strict=False):
            errors = expected.errors(np.where(abs(got) > 2.0**128, cast(got, FLOAT32), got))
            assert errors.max() < 1e-3, (params, x[errors.argmax()])


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_a_stated_slope_belongs_to_one_side(name):
    for params in ELEMENTWISE[name].parameter_sets:
        for kink in Curve(ELEMENTWISE[name], params, FLOAT64).kinks:
            sides = [kink.left[1], kink.right[1]]
            # rational's kink is that of abs, whose slope of 0 lies halfway between its sides.
            allowed = np.mean(sides) if name == "rational" else sides
            assert np.isclose(kink.slope, allowed, rtol=0, atol=1e-14).any()
            assert not np.allclose(kink.left, kink.right), f"nothing changes at {kink.at}"


def test_the_textbook_gelu_fails_in_its_tail():
    x = np.linspace(-8, 0, 9, dtype=FLOAT32)
    textbook = x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3))) / 2
    with pytest.raises(AssertionError, match="units"):
        Curve(ELEMENTWISE["gelu_tanh"], {}, FLOAT32).expect(x)[0].check(textbook)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_the_oracle_matches_the_reported_cases(case):
    for _, oracle, reported in answers(case):
        # The file's answers do not round parameters, and are themselves rounded to float64.
        assert replace(oracle, claimed=True).errors(reported.exact).max() <= 0.5


def _textbook_sparsemax(row):
    ordered = sorted(row, reverse=True)
    size = max(k for k in range(1, len(row) + 1) if 1 + k * ordered[k - 1] > sum(ordered[:k]))
    return [max(x - (sum(ordered[:size]) - 1) / size, 0) for x in row]


def _entmax15(row):
    level = mp.findroot(
        lambda t: sum(max(x / 2 - t, 0) ** 2 for x in row) - 1,
        (max(row) / 2 - 1.01, max(row) / 2),
        "anderson",
    )
    return [max(x / 2 - level, 0) ** 2 for x in row]


def _softpick(row):
    divisor = sum(abs(mp.exp(x) - 1) for x in row) + 1e-8 * mp.exp(max(row))
    return [max(mp.exp(x) - 1, 0) / divisor for x in row]


ROW_TEXTBOOK = {
    "entmax15": _entmax15,
    "softpick": _softpick,
    "squash": lambda row: [mp.norm(row) ** 2 / (1 + mp.norm(row) ** 2) * x / mp.norm(row) for x in row],
    "softmax": lambda row: [mp.exp(x) / sum(map(mp.exp, row)) for x in row],
    "softmin": lambda row: ROW_TEXTBOOK["softmax"]([-x for x in row]),
    "log_softmax": lambda row: [mp.log(y) for y in ROW_TEXTBOOK["softmax"](row)],
    "logsumexp": lambda row: [mp.log(sum(map(mp.exp, row)))],
    "sparsemax": _textbook_sparsemax,
    "hardmax": lambda row: [mp.mpf(i == row.index(max(row))) for i in range(len(row))],
}


@pytest.mark.skipif(not CAN_JUDGE_FLOAT64, reason="long double is float64 here")
@pytest.mark.parametrize("name", ROWWISE)
@pytest.mark.parametrize("row", [[0.3, -1.7, 0.9, 0.6], [41.5, 0.1, -3.3, 2.2]])
def test_the_row_oracle_matches_mpmath(name, row):
    grad = np.array([0.7, -1.1, 0.4, 2.0])[: 1 if ROWWISE[name].reduces else None]
    value, backward = ROWWISE[name].expect(np.array(row), grad)
    row = list(map(mp.mpf, row))

    def loss(*entries):
        return mp.fdot(ROW_TEXTBOOK[name](list(entries)), grad)

    gradient = [mp.diff(loss, row, tuple(map(int, direction))) for direction in np.eye(len(row))]
    for expected, exact in [(value, ROW_TEXTBOOK[name](row)), (backward, gradient)]:
        high = cast(expected.exact, FLOAT64)
        gap = cast(np.array(exact, object) - high, FLOAT64) - cast(expected.exact - high, FLOAT64)
        assert (np.abs(gap) <= 0.01 * expected.step).all()
