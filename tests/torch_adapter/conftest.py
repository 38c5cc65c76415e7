import pytest
import torch

from nonlin.torch.acceleration import gains


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def any_size(monkeypatch):
    """Accelerated modules take even the smallest call, on any processor."""
    for name in "_ELEMENTS", "_ELEMENTS_IF_SLOW":
        monkeypatch.setattr(gains, name, 0)
    monkeypatch.setattr(
        gains,
        "RULES",
        [*gains.NEVER, (lambda products, target: True, lambda products, target: range(1, 10**9))],
    )
