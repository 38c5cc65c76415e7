"""One check on several values, of which `make test` takes some and `make test-slow` the rest."""

import pytest


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]
