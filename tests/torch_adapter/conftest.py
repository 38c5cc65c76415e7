import pytest
import torch

from nonlin.torch import gains


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def any_size(monkeypatch):
    """Accelerated modules take even the smallest call, on any processor."""
    for name in "_ELEMENTS", "_ELEMENTS_IF_SLOW", "_MULTIPLICATIONS", "_NARROW":
        monkeypatch.setattr(gains, name, 0)
    monkeypatch.setattr(gains, "trains_faster", lambda rows, weights: True)
    monkeypatch.setattr(gains, "library_is_as_quick", lambda rows, itemsize: False)
