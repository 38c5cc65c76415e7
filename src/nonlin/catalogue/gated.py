"""Gated units. Each formula is the activation that the gate goes through."""

from typing import Any

from nonlin.catalogue.rectifiers import relu
from nonlin.catalogue.registry import gated_unit
from nonlin.catalogue.self_gated import gelu, gelu_tanh, swish
from nonlin.catalogue.sigmoids import sigmoid
from nonlin.function.gated import GatedBySecondHalf


@gated_unit(GatedBySecondHalf)
def glu(gate: Any) -> Any:
    """Gated linear unit: the first half of the axis times the sigmoid of the second.

    Dauphin, Fan, Auli and Grangier, 2017. For two separate arrays, use `sigmoid.gated`.
    """
    return sigmoid(gate)


@gated_unit()
def swiglu(gate: Any, *, beta: Any = 1.0) -> Any:
    """SwiGLU: swish of the first half of the axis, times the second.

    Shazeer, 2020. For two separate arrays, use `silu.gated`.
    """
    return swish(gate, beta=beta)


@gated_unit()
def geglu(gate: Any, *, approximate: str = "none") -> Any:
    """GEGLU: gelu of the first half of the axis, times the second.

    Shazeer, 2020. approximate="tanh" selects gelu_tanh. For two separate arrays, use `gelu.gated`.
    """
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate of geglu must be 'none' or 'tanh', not {approximate!r}")
    return gelu_tanh(gate) if approximate == "tanh" else gelu(gate)


@gated_unit()
def reglu(gate: Any) -> Any:
    """ReGLU: relu of the first half of the axis, times the second.

    Shazeer, 2020. The slope at gate = 0 is 0. For two separate arrays, use `relu.gated`.
    """
    return relu(gate)
