"""The registry and the oracle describe the same catalogue."""

import inspect

import pytest

import nonlin
from tests.oracle.elementwise import ELEMENTWISE
from tests.oracle.gated import GATED
from tests.oracle.poly_norm import POLY_NORM
from tests.oracle.resizing import RESIZING
from tests.oracle.rowwise import NOISY, ROWWISE

from .matrix import registered

DEFINITIONS = {
    "elementwise": ELEMENTWISE,
    "rowwise": ROWWISE | NOISY | POLY_NORM,
    "gated": GATED,
    "resizing": RESIZING,
}


@pytest.mark.parametrize("name", nonlin.names())
def test_every_function_has_a_definition(name):
    assert name in DEFINITIONS[nonlin.get(name).kind], f"add the definition of {name} to tests/oracle"


def test_every_definition_has_a_function():
    assert not set().union(*DEFINITIONS.values()) - set(nonlin.names())


@pytest.mark.parametrize("name", registered("elementwise", ELEMENTWISE))
def test_parameters_and_defaults_match_the_definition(name):
    _, *parameters = inspect.signature(nonlin.get(name)).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.name not in ("out", "rng", "subgradient")}
    assert defaults == {p.name: p.default for p in ELEMENTWISE[name].parameters.values()}
