"""A torch.nn.Module for any Activation, and a class for each function in the registry."""

import inspect
import warnings
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from nonlin.catalogue import get, names
from nonlin.function import Activation
from nonlin.function.learning import configured
from nonlin.torch.holding import Holder
from nonlin.torch.starting import Starter

EXACT_SOFTPLUS_FROM = 20  # Past this threshold, x and softplus(x) are the same float32.

_SPELLINGS = (
    "ReLU",
    "GELU",
    "XIELU",
    "LiSHT",
    "LogCosh",
    "LogSumExp",
    "SwiGLU",
    "GEGLU",
    "ReGLU",
    "GoLU",
    "TeLU",
    "ACON",
    "CReLU",
)
_Argument = inspect.Parameter


class Module(Holder):
    """Any Activation as a module.

    The parameters named in `learn` train from their present values, as do those that `learning` has marked.
    True names them all. `channels` gives each channel its own, along `dim`, by default 1. For a row-wise
    function `dim` is its axis too. Other keywords set parameters, as `with_params` does.
    """

    activation: Activation

    def __init__(
        self,
        activation: Activation | str,
        learn: Iterable[str] | str | bool = (),
        *,
        channels: int | None = None,
        dim: int | None = None,
        inplace: bool = False,
        device: Any = None,
        dtype: torch.dtype | None = None,
        **params: Any,
    ) -> None:
        super().__init__()
        self.inplace = inplace
        self._hold(configured(get(activation), learn, channels, dim, params), device, dtype)
        self._follows_mode = isinstance(self.activation.params.get("training"), bool)

    def forward(self, input: Tensor) -> Tensor:
        own = self._tensors_for(input)
        if self._follows_mode:
            own["training"] = self.training
        return self.activation(input, out=input if self.inplace else None, **own)  # type: ignore[no-any-return]

    def extra_repr(self) -> str:
        title = self.activation.name if self._held else repr(self.activation)
        return ", ".join([title, *self._learning_repr(), *["inplace=True"] * self.inplace])


class Generated(nn.Module):
    """A function from the registry. Its settings are attributes, which are read at each call."""

    activation: ClassVar[Activation]
    twin: ClassVar[type[nn.Module] | None] = None  # Its namesake in torch.nn, which it derives from.
    keywords: ClassVar[tuple[str, ...]]  # The attributes that are parameters of the function.
    inplace = False

    def settings(self) -> dict[str, Any]:
        found = {}
        for name in self.keywords:
            value = getattr(self, name)
            found[name] = float(value) if type(value) is int else value
        return found

    def arguments(self, input: Tensor) -> dict[str, Any]:
        return self.settings()

    def function(self) -> Activation:
        return self.activation

    def forward(self, input: Tensor) -> Tensor:
        out = input if self.inplace else None
        if self.keywords:
            return self.activation(input, out=out, **self.arguments(input))  # type: ignore[no-any-return]
        return self.activation(input, out=out)  # type: ignore[no-any-return]


class _Learnable(Holder):
    """Gives `learn` and `channels` to the classes that torch.nn lacks. It goes before Generated."""

    settings: Any

    def arguments(self, input: Tensor) -> dict[str, Any]:
        return self.settings() | self._tensors_for(input)  # type: ignore[no-any-return]

    def _function_without_tensors(self) -> Activation:
        plain = {name: value for name, value in self.settings().items() if name not in self._held}
        return self.activation.with_params(**plain, **({"axis": self.dim} if hasattr(self, "dim") else {}))  # type: ignore[no-any-return]


class _AlongDim(Generated):
    dim: int | None

    def forward(self, input: Tensor) -> Tensor:
        axis = _implicit_dim(self.activation.name, input) if self.dim is None else self.dim
        return self.activation(input, axis, **self.arguments(input))  # type: ignore[no-any-return]


@torch.fx.wrap
def _implicit_dim(name: str, x: Tensor) -> Any:
    """PyTorch's old rule for a softmax that was given no axis."""
    warnings.warn(f"Implicit dimension choice for {name} has been deprecated: pass dim=", stacklevel=5)
    return 0 if x.ndim in (0, 1, 3) else 1


@torch.fx.wrap
def by_channel(weight: Tensor, x: Tensor) -> Tensor:
    """PReLU's weight, shaped to broadcast along axis 1."""
    if x.ndim < 2:
        return weight.squeeze()
    return weight if x.ndim == 2 else weight.view(-1, *(1,) * (x.ndim - 2))


class _Identity(Generated):
    def forward(self, input: Tensor) -> Tensor:
        return input


class _GELU(Generated):
    approximate: str
    _forms: ClassVar[dict[str, Activation]] = {"none": get("gelu"), "tanh": get("gelu_tanh")}

    def function(self) -> Activation:
        if self.approximate not in self._forms:
            raise ValueError(f"approximate must be 'none' or 'tanh', not {self.approximate!r}")
        return self._forms[self.approximate]

    def forward(self, input: Tensor) -> Tensor:
        return self.function()(input, out=input if self.inplace else None)  # type: ignore[no-any-return]


def _keep_gelu_off_the_fast_path(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    """PyTorch's encoder layer notes that it was given a GELU, and in inference runs the exact form unasked.

    Nothing else tells a module that it has been given to one. The exact form is kept off that path too, since
    `approximate` may change later.
    """
    if isinstance(child, _GELU) and isinstance(parent, nn.TransformerEncoderLayer) and name == "activation":
        parent.activation_relu_or_gelu = 0


nn.modules.module.register_module_module_registration_hook(_keep_gelu_off_the_fast_path)


class _PReLU(Starter, Generated):
    weight: Tensor
    init: float
    _held = ("weight",)

    def _start(self, name: str) -> None:
        self.weight.fill_(self.init)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """PyTorch's own goes through torch.nn.init, which transformers turns off while it loads a model."""
        self._start("weight")

    def forward(self, input: Tensor) -> Tensor:
        out = input if self.inplace else None
        return self.activation(input, out=out, weight=by_channel(self.weight, input))  # type: ignore[no-any-return]


class _Softplus(Generated):
    beta: float
    threshold: float

    def forward(self, input: Tensor) -> Tensor:
        if self.threshold >= EXACT_SOFTPLUS_FROM:
            return super().forward(input)
        return torch.where(input * self.beta > self.threshold, input, self.activation(input, beta=self.beta))


class _Softmax2d(_AlongDim):
    dim = -3


_SPECIAL = {
    nn.Identity: _Identity,
    nn.GELU: _GELU,
    nn.PReLU: _PReLU,
    nn.Softplus: _Softplus,
    nn.Softmax2d: _Softmax2d,
}


def _like_twin(twin: type[nn.Module], activation: Activation) -> dict[str, Any]:
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        if "learn" in kwargs or "channels" in kwargs:
            advice = f"to learn a parameter, write nonlin.torch.Module({activation.name!r}, learn=...)"
            raise TypeError(f"{twin.__name__} takes the arguments of PyTorch's class only: {advice}")
        twin.__init__(self, *args, **kwargs)

    signature = __init__.__signature__ = inspect.signature(twin.__init__)  # type: ignore[attr-defined]
    known = {*signature.parameters, "training"}
    keywords = tuple(name for name in activation._formula.defaults if name in known)
    return {"__init__": __init__, "twin": twin, "keywords": keywords}


def _from_formula(activation: Activation) -> dict[str, Any]:
    own = activation._formula.defaults | {k: v for k, v in activation.params.items() if k == "pieces"}
    keywords, can_learn = tuple(own), bool(activation._formula.defaults)
    last: dict[str, Any] = {"inplace": False} if activation.kind == "elementwise" else {"dim": -1}
    defaults = {"self": _Argument.empty, **own, **last}
    to_learn = {"learn": (), "channels": None, "dim": None} if can_learn else {}
    signature = inspect.Signature(
        [_Argument(name, _Argument.POSITIONAL_OR_KEYWORD, default=value) for name, value in defaults.items()]
        + [_Argument(k, _Argument.KEYWORD_ONLY, default=v) for k, v in to_learn.items() if k not in defaults]
    )

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        nn.Module.__init__(self)
        bound = signature.bind(self, *args, **kwargs)
        bound.apply_defaults()
        given = bound.arguments
        learn, channels, params = given.get("learn"), given.get("channels"), {k: given[k] for k in keywords}
        # This reports a wrong value now, and not at the first call.
        learning = configured(activation, learn, channels, given.get("dim"), params)
        if learn or channels:
            self._hold(learning)
        for name in (*keywords, *last):
            if name not in getattr(self, "_held", ()):
                setattr(self, name, given[name])

    def extra_repr(self: Any) -> str:
        shown = [name for name in (*keywords, *last) if name != "inplace" or self.inplace]
        parts = [
            f"{name}={getattr(self, name)!r}" for name in shown if name not in getattr(self, "_held", ())
        ]
        return ", ".join(dict.fromkeys(parts + (self._learning_repr() if can_learn else [])))

    __init__.__signature__ = signature  # type: ignore[attr-defined]
    return {"__init__": __init__, "extra_repr": extra_repr, "keywords": keywords}


def _generate(activation: Activation, twin: Any) -> type[Generated]:
    spellings = {word.lower(): word for word in _SPELLINGS}
    title = "".join(spellings.get(word, word.capitalize()) for word in activation.name.split("_"))
    members = _like_twin(twin, activation) if twin else _from_formula(activation)
    members |= {"activation": activation, "__doc__": activation.__doc__, "__module__": "nonlin.torch"}
    base = _SPECIAL.get(twin, Generated if activation.kind == "elementwise" else _AlongDim)
    if twin:
        return type(twin.__name__, (base, twin), members)
    return type(title, (_Learnable, base) if activation._formula.defaults else (base,), members)


def _classes() -> dict[str, type[Generated]]:
    twins = {title.lower(): getattr(nn, title) for title in (*nn.modules.activation.__all__, "Identity")}
    made = [_generate(get(name), twins.get(name.replace("_", ""))) for name in names()]
    return {kind.__name__: kind for kind in (*made, _generate(get("softmax"), nn.Softmax2d))}


CLASSES = _classes()


def module_for(activation: Activation, inplace: bool = False) -> nn.Module:
    """The function's own class if that can take its settings, and otherwise a Module."""
    kind = next((kind for kind in CLASSES.values() if kind.activation._formula is activation._formula), None)
    settings = {"dim" if name == "axis" else name: value for name, value in activation._overrides.items()}
    if activation.kind != "elementwise":
        settings.setdefault("dim", -1)
    scalars = not any(isinstance(value, np.ndarray | Tensor) for value in settings.values())
    fits = (
        kind
        and scalars
        and not activation.learned
        and settings.keys() <= inspect.signature(kind).parameters.keys()
    )
    if kind is None or not fits or (inplace and activation.kind != "elementwise"):
        return Module(activation, inplace=inplace)
    module = kind(**settings)
    module.inplace = inplace
    return module
