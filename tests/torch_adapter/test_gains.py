"""Which calls `accelerate` takes, on each kind of processor."""

import dataclasses

import pytest
import torch
from torch import nn

import nonlin.torch as nt
from nonlin.adapters.torch import layers
from nonlin.backends.cpu import targets
from nonlin.torch.acceleration import gains

from .references import calls_made

X86 = "x86_64-unknown-linux-gnu"
PROCESSORS = {
    "Zen 3": targets.x86_targets(X86, "znver3")[1],
    "Zen 5": targets.x86_targets(X86, "znver5")[0],
    "Intel": targets.x86_targets(X86, "icelake-server")[0],
    "Graviton": targets.arm_target("aarch64-unknown-linux-gnu", "neoverse-v1"),
    "Apple": targets.arm_target("arm64-apple-darwin", "apple-m2"),
}
WIDE, NARROW = ((3072, 768),), ((64, 20), (64, 64), (3, 64))
ON_X86 = {"Zen 3", "Zen 5", "Intel"}


@dataclasses.dataclass
class Call:
    shapes: tuple
    rows: int
    dtype: str = "float32"
    training: bool = False
    input_gradient: bool = False


@pytest.mark.parametrize(
    ("call", "takers"),
    [
        (Call(WIDE, 1), ON_X86),
        (Call(WIDE, 32), ON_X86),
        (Call(WIDE, 150), {"Zen 5"}),
        (Call(WIDE, 32, training=True), {"Zen 5"}),
        (Call(WIDE, 150, "float16"), ON_X86),
        (Call(WIDE, 150, "bfloat16"), set()),
        (Call(WIDE * 2, 700), {"Zen 5"}),
        (Call(((300, 300),), 64), {"Zen 5"}),
        (Call(((64, 64),), 10), set()),
        (Call(NARROW, 1), ON_X86),
        (Call(NARROW[:2], 1), set()),
        (Call(((64, 64),), 8000, training=True), set()),
        (Call(NARROW, 2000, training=True), ON_X86),
        (Call(NARROW, 2000, training=True, input_gradient=True), set()),
    ],
)
def test_which_processors_take_a_call(call, takers, monkeypatch):
    monkeypatch.setattr(gains, "has_quick_16_bit_product", lambda dtype: dtype == "bfloat16")
    monkeypatch.setattr(layers.torch.backends.mkl, "is_available", lambda: True)
    products = gains.Products(call.shapes, call.dtype, call.training, call.input_gradient, False)
    for name, target in PROCESSORS.items():
        monkeypatch.setattr(gains.selection, "cpu_target", lambda target=target: target)
        assert (call.rows in gains.rows_that_gain(products)) == (name in takers), name


def test_a_tiny_call_goes_to_the_original_code():
    for module in nn.Linear(8, 8), nn.GELU():
        assert calls_made(nt.accelerate(module), torch.randn(2, 8)) == []
    assert calls_made(nt.accelerate(nn.GELU()), torch.randn(100, 512)) == [0]


@pytest.mark.usefixtures("any_size")
def test_products_are_left_under_a_lower_precision():
    model, x = nt.accelerate(nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4))), torch.randn(3, 4)
    torch.set_float32_matmul_precision("medium")
    try:
        assert calls_made(model, x) == []
    finally:
        torch.set_float32_matmul_precision("highest")
    assert calls_made(model, x) == [2]
