"""Says which function a model's module, or a function that it holds, computes."""

import functools
import inspect
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import nn

from nonlin.catalogue import get
from nonlin.function import Activation
from nonlin.torch.modules import CLASSES, EXACT_SOFTPLUS_FROM, Module

_TWINS = {kind.twin: kind for kind in CLASSES.values() if kind.twin}
_TWINS_BY_NAME = {
    twin.__name__.lower(): twin for twin, kind in _TWINS.items() if kind.activation.kind == "elementwise"
} | {"specialexpit": nn.Sigmoid}

# Other libraries' classes go by name, so that none of them is imported.
_FOREIGN = {
    "transformers.activations": {
        "AccurateGELUActivation": "gelu_tanh",
        "ClippedGELUActivation": "clipped_gelu",
        "FastGELUActivation": "gelu_tanh",
        "GELUActivation": "gelu",
        "GELUTanh": "gelu_tanh",
        "LaplaceActivation": "laplace",
        "LinearActivation": "identity",
        "MishActivation": "mish",
        "NewGELUActivation": "gelu_tanh",
        "PytorchGELUTanh": "gelu_tanh",
        "QuickGELUActivation": "quick_gelu",
        "ReLUSquaredActivation": "squared_relu",
        "SiLUActivation": "silu",
        "SqrtSoftplusActivation": "sqrt_softplus",
        "XIELUActivation": "xielu",
    },
    "timm.layers.activations": {
        "GELU": "gelu",
        "GELUTanh": "gelu_tanh",
        "HardMish": "hard_mish",
        "HardSigmoid": "hard_sigmoid",
        "HardSwish": "hard_swish",
        "Mish": "mish",
        "PReLU": "prelu",
        "QuickGELU": "quick_gelu",
        "Sigmoid": "sigmoid",
        "Swish": "silu",
        "Tanh": "tanh",
    },
    "timm.layers.activations_me": {
        "HardMishMe": "hard_mish",
        "HardSigmoidMe": "hard_sigmoid",
        "HardSwishMe": "hard_swish",
        "MishMe": "mish",
        "SwishMe": "silu",
    },
}

# By identity, since an attribute may hold anything, hashable or not.
_FUNCTIONS = {
    id(function): twin
    for twin, kind in _TWINS.items()
    for name in (twin.__name__.lower(), kind.activation.name)
    for library in (F, torch)
    if (function := getattr(library, name, None)) and twin not in (nn.PReLU, nn.RReLU)
}


class StandIn:
    """Pickles of format 1 have this where a model held one of PyTorch's functions. It is that function."""

    original: Callable[..., Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.original(*args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return bool(self.original == other)

    def __hash__(self) -> int:
        return hash(self.original)


class Known(NamedTuple):
    activation: Activation  # With the settings that are plain values.
    ours: bool  # Whether it is nonlin's already.
    inplace: bool = False
    native: bool = True  # Whether it runs one of PyTorch's kernels, rather than a chain of them.
    mismatch: str | None = None  # Why nonlin's would not compute the same.


def is_activation_class(kind: type) -> bool:
    """Whether the class, or one that it derives from, is known."""
    return any(base in _TWINS or _foreign_name(base) for base in kind.__mro__)


def _foreign_name(kind: type) -> str | None:
    return _FOREIGN.get(kind.__module__, {}).get(kind.__qualname__)


def recognise(thing: Any) -> Known | None:
    if isinstance(thing, Activation):
        return Known(thing, True)
    if type(thing) is StandIn:
        return recognise(thing.original)
    if type(thing) is Module:
        return Known(thing.activation, True, getattr(thing, "inplace", False))
    if type(thing) in CLASSES.values():
        return _known(thing)._replace(ours=True)
    if isinstance(thing, nn.Module):
        return _module(thing)
    function, keywords = thing, {}
    if type(thing) is functools.partial and not thing.args:
        function, keywords = thing.func, thing.keywords
    if not (twin := _FUNCTIONS.get(id(function))):
        return None
    # A class with no settings, such as Tanh, shows the *args and **kwargs of Module.
    settings = {k: a for k, a in inspect.signature(twin).parameters.items() if k not in ("args", "kwargs")}
    required = {name for name, a in settings.items() if a.default is a.empty or name == "dim"}
    return _module(twin(**keywords)) if required <= keywords.keys() <= settings.keys() else None


def recognise_call(name: str, args: Sequence[Any], keywords: Mapping[str, Any]) -> Activation | None:
    """The elementwise activation that a function or method of PyTorch's is, given its other arguments."""
    twin = _TWINS_BY_NAME.get(name.replace("_", ""))
    if twin is nn.PReLU:
        return get("prelu").with_params(weight=(*args, *keywords.values())[0])  # type: ignore[no-any-return]
    if twin is None or "out" in keywords:
        return None
    if twin is nn.RReLU:  # The function takes the mode too.
        args, keywords = args[:2], {k: v for k, v in keywords.items() if k != "training"}
    try:
        known = _module(twin(*args, **keywords))
    except TypeError:
        return None
    return known and known.activation


def same_formula(a: Activation, b: Activation) -> bool:
    """A user's formula is another object after pickling."""
    if a._formula is b._formula:
        return True
    return a.name == b.name and a._formula.fingerprint(a._settings) == b._formula.fingerprint(b._settings)


def _module(module: Any) -> Known | None:
    kind, name = type(module), _foreign_name(type(module))
    if ours := _TWINS.get(nn.PReLU if name == "prelu" else kind):
        equivalent = ours.__new__(ours)
        vars(equivalent).update(vars(module))
        known = _known(equivalent)
        if kind is nn.Softplus and module.threshold < EXACT_SOFTPLUS_FROM:
            return known._replace(mismatch=f"its threshold is under {EXACT_SOFTPLUS_FROM}")
        if kind is nn.ReLU6 and (module.min_val, module.max_val) != (0, 6):
            return known._replace(mismatch="its bounds have been changed")
        return known
    if name is None:
        return None
    if name == "xielu":
        return Known(get(name), False, mismatch="it learns its parameters in another form")
    ours = next(kind for kind in CLASSES.values() if kind.activation.name == name)
    equivalent = ours(module.min, module.max) if name == "clipped_gelu" else ours()
    # timm's memory-efficient classes take `inplace` and ignore it.
    if getattr(module, "inplace", False) and not kind.__name__.endswith("Me"):
        equivalent.inplace = True
    known = _known(equivalent)._replace(native=name == "identity")
    # Some of transformers' classes call whatever they hold as `act`, which is often one of their own methods.
    if (held := vars(module).get("act")) is not None and getattr(held, "__self__", None) is not module:
        inner = None if isinstance(held, nn.Module) else recognise(held)
        if inner is None or inner.activation.name != name:
            return known._replace(mismatch="it holds another function")
    return known


def _known(module: Any) -> Known:
    settings = {k: v for k, v in module.settings().items() if isinstance(v, numbers.Real | str | None)}
    if len(settings) < len(module.keywords):
        return Known(module.activation, False, module.inplace, mismatch="one of its settings is not a number")
    if getattr(module, "dim", None) is not None:
        settings["axis"] = module.dim
    try:
        return Known(module.function().with_params(**settings), False, module.inplace)
    except ValueError as error:
        return Known(module.activation, False, module.inplace, mismatch=str(error))
