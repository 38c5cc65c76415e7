"""The decorators that enter a formula in the catalogue, and finding one by name."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, Concatenate, ParamSpec, TypeVar

from nonlin.adapters.recording import BY_KEY
from nonlin.function import Activation, Elementwise, GatedUnit, Loss, Resizing, Rowwise
from nonlin.function.formula import BuiltInFormula
from nonlin.function.loss import LossFormula
from nonlin.function.parameters import nearest

P = ParamSpec("P")
_A = TypeVar("_A", bound=Activation)
Check = Callable[..., str | None]

_BUILT_IN: dict[str, Activation] = {}
_ALIASES: dict[str, str] = {}  # From the folded form of every name and alias.
_WORDS: Mapping[str, bool | None] = {"true": True, "false": False, "none": None}


def _folded(name: str) -> str:
    return name.strip().lower().replace("_", "").replace("-", "")


def _register(kind: type[_A], function: Callable[..., Any], aliases: tuple[str, ...], **options: Any) -> _A:
    name = function.__name__
    formula = (LossFormula if kind is Loss else BuiltInFormula)(function, **options)
    made = _BUILT_IN[name] = kind(formula)
    made.__module__ = "nonlin"
    _ALIASES.update(dict.fromkeys(map(_folded, (name, *aliases)), name))
    return made


def elementwise(
    *aliases: str, check: Check | None = None
) -> Callable[[Callable[Concatenate[Any, P], Any]], Elementwise[P]]:
    return lambda function: _register(Elementwise, function, aliases, check=check)


def rowwise(
    *aliases: str, check: Check | None = None, pullback: Callable[..., Any] | None = None
) -> Callable[[Callable[..., Any]], Rowwise]:
    """A hand-written `pullback` takes the gradient for the result, then the formula's own arguments."""
    return lambda function: _register(Rowwise, function, aliases, check=check, pullback=pullback)


def gated_unit(kind: type[GatedUnit] = GatedUnit) -> Callable[[Callable[..., Any]], GatedUnit]:
    return lambda function: _register(kind, function, ())


def resizing(
    kind: type[Resizing], pullback: Callable[..., Any] | None = None
) -> Callable[[Callable[..., Any]], Resizing]:
    return lambda function: _register(kind, function, (), pullback=pullback)


def loss(check: Check, pullback: Callable[..., Any]) -> Callable[[Callable[..., Any]], Loss]:
    return lambda function: _register(Loss, function, (), check=check, pullback=pullback)


def names() -> list[str]:
    """The names of the built-in activations, in alphabetical order. A loss is not among them."""
    return sorted(name for name, function in _BUILT_IN.items() if not isinstance(function, Loss))


def get(name: str | Activation) -> Any:
    """The built-in Activation with this name or alias, ignoring case and underscores.

    Parameters may follow the name, as in "hard_tanh:min_val=-2:max_val=2", and so may those to
    train, as in "swish:learn=beta" or "xielu:learn=alpha_p+alpha_n". "sigmoid:depth=50" is
    `sigmoid.for_depth(50)`. An Activation is returned as it is.
    """
    if isinstance(name, Activation):
        return name
    if not isinstance(name, str):
        hint = "; decorate a function of your own with @nonlin.activation" if inspect.isfunction(name) else ""
        raise TypeError(f"expected the name of an activation, or an Activation, not {name!r}{hint}")
    title = name.partition(":")[0]
    if _folded(title) not in _ALIASES:
        raise ValueError(f"no activation is named {title!r}{advice_on_name(title)}")
    return with_settings(_BUILT_IN[_ALIASES[_folded(title)]], name)


def with_settings(found: Activation, name: str) -> Activation:
    """The function, with the parameters that follow the first colon of this name for it."""

    # Case is ignored, unless a user's own formula has a parameter that is spelled just so.
    def spelled(text: str) -> str:
        return text.strip() if text.strip() in found._formula.defaults else text.strip().lower()

    params: dict[str, Any] = {}
    for setting in name.split(":")[1:]:
        key, _, text = map(spelled, setting.partition("="))
        text = "+".join(map(spelled, setting.partition("=")[2].split("+"))) if key == "learn" else text
        if not key or not text or key in params:
            raise ValueError(f"in {name!r}, {setting!r} should be parameter=value, once for each parameter")
        params[key] = _parsed(text, found.params.get(key))
    learn = params.pop("learn", False)
    shapes = "depth" in params and "depth" not in found._formula.defaults
    depth: Any = params.pop("depth") if shapes else None
    found = found.with_params(**params) if params else found
    if shapes:
        if not isinstance(found, Elementwise):
            raise ValueError(f"{found.name} works on whole rows, and depth= is for elementwise activations")
        found = found.for_depth(depth)
    if isinstance(learn, str):
        return found.learning(part.strip() for part in learn.split("+"))
    return found.learning(learn) if learn else found


def advice_on_name(name: str) -> str:
    """The end of an error message about a name that no built-in function has."""
    if "(" in name:
        return ": parameters follow a colon, as in 'swish:beta=2'"
    if any(own.name == name for own in list(BY_KEY.values())):
        return ": only built-in functions go by name, so pass your own Activation itself"
    return nearest(name.strip().lower(), names()) or (
        "; nonlin.names() lists them all, and @nonlin.activation makes one from your own formula"
    )


def _parsed(text: str, default: Any) -> Any:
    if isinstance(default, str):
        return text
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            continue
    return _WORDS.get(text, text)
