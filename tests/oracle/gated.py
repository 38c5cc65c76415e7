"""The definition of each gated unit: an elementwise function of one half, times the other half."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Variant:
    """A call with `params` sends half number `gate` through `function` with `function_params`."""

    function: str
    gate: int = 0
    params: dict = field(default_factory=dict)
    function_params: dict = field(default_factory=dict)


GATED = {
    "glu": [Variant("sigmoid", gate=1)],
    "swiglu": [Variant("swish"), Variant("swish", params={"beta": 1.7}, function_params={"beta": 1.7})],
    "geglu": [Variant("gelu"), Variant("gelu_tanh", params={"approximate": "tanh"})],
    "reglu": [Variant("relu")],
}
