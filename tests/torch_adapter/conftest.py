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
    # These are the rules that hold for a reason other than the amount of work.
    others = gains.RULES[1:3]
    monkeypatch.setattr(
        gains, "RULES", [*others, (lambda products, target: True, lambda products: range(1, 10**9))]
    )
