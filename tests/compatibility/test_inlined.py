"""A stored formula keeps working when the built-in functions that it called are rewritten."""

import pickle
from pathlib import Path

import numpy as np

from tests.compatibility.store_inlined import X, mixture


def test_it_gives_what_it_gave_and_what_the_formula_gives_today(path):
    function, value, slope = pickle.loads((Path(__file__).parent / "format1/inlined.pickle").read_bytes())
    np.testing.assert_allclose(function.value_and_derivative(X), (value, slope), atol=1e-13)
    np.testing.assert_allclose(mixture(X), value, atol=1e-13)
