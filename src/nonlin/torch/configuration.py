"""Keeps a transformers model's configuration true after `replace`.

`from_pretrained` builds a model from its configuration alone. That must name the new function, or
else fail to load, since the weights would silently run with the old function.
"""

import copy
import gc
import sys
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import nn

from nonlin.catalogue import get
from nonlin.function import Activation
from nonlin.torch.places import Place, places_in
from nonlin.torch.recognition import recognise, same_formula

_NOTICE = "nonlin.torch.replace changed this model in a way that its configuration cannot describe"
# Every model checks this key of a saved configuration as it loads, and a running model never reads it.
_CHECKED_KEY = "attn_implementation"


def update_configurations(changed: Collection[Place], is_old: Callable[[Activation], bool]) -> None:
    """`changed` has the places as they were before their function was replaced."""
    if (library := sys.modules.get("transformers.modeling_utils")) is None:
        return
    owners = {place.owner for place in changed}
    # `replace` may have been given one part of a model, and a module does not know its parents.
    everything = [thing for thing in gc.get_objects() if issubclass(type(thing), library.PreTrainedModel)]
    models = [m for m in everything if "_modules" in vars(m) and not owners.isdisjoint(m.modules())]
    for model in models:
        if not any(other is not model and model in other.modules() for other in models):
            _update(model, changed, is_old)


def _update(model: Any, changed: Collection[Place], is_old: Callable[[Activation], bool]) -> None:
    _unshare_configurations(model)
    slots = {(place.owner, place.attribute) for place in changed}
    places = [place for place in places_in(model) if (place.owner, place.attribute) in slots]
    functions = _named_functions()
    old_names = {name for name, function in functions.items() if is_old(function)}
    enclosing = {id(c): vars(c) for place in places for c in _configurations_above(model, place)}.values()
    fields = [
        (settings, key)
        for settings in enclosing
        for key, value in settings.items()
        if isinstance(value, str) and key != _CHECKED_KEY and (value in old_names or _NOTICE in value)
    ]
    for settings in enclosing:
        if _NOTICE in str(settings.get(_CHECKED_KEY)):
            del settings[_CHECKED_KEY]

    before = [settings[key].partition(" ")[0] for settings, key in fields]
    new = _function_at(places[0]) if places else None
    if name := next((name for name, function in functions.items() if _same(function, new)), None):
        for settings, key in fields:
            settings[key] = name
        if _builds_the_same(model, places):
            return
    for (settings, key), old in zip(fields, before, strict=True):
        advice = f"load it with {key}={old!r}, and repeat the call to replace"
        settings[key] = f"{old} ({_NOTICE}: {advice})"
    if _NOTICE not in str(_rebuilt(model)):  # The function is written into the model's code.
        for settings in enclosing:
            settings[_CHECKED_KEY] = (
                f"{_NOTICE}: load it with {_CHECKED_KEY}=None, and repeat the call to replace"
            )


def _unshare_configurations(model: nn.Module) -> None:
    """Other models may have been built from the same objects, or may be built from them later."""
    kind = sys.modules["transformers.configuration_utils"].PretrainedConfig
    copies: dict[int, Any] = {}
    for module in model.modules():
        for name, value in vars(module).items():
            if isinstance(value, kind):
                vars(module)[name] = copy.deepcopy(value, copies)


def _configurations_above(model: nn.Module, place: Place) -> list[Any]:
    """Those of the modules that contain the place. An inner one may be a copy of an outer one."""
    kind, names = sys.modules["transformers.configuration_utils"].PretrainedConfig, place.path.split(".")
    parents = [model.get_submodule(".".join(names[:depth])) for depth in range(len(names))]
    return [parent.config for parent in parents if isinstance(getattr(parent, "config", None), kind)]


def _named_functions() -> dict[str, Activation]:
    """What each of transformers' names stands for. Among synonyms, PyTorch's own operator comes first."""
    from transformers.activations import ACT2FN

    names = sorted(ACT2FN, key=lambda name: ("pytorch" not in name, name != "silu"))
    # Its xIELU logs a warning when it is made, and has weights that nonlin's lacks.
    known = {name: recognise(ACT2FN[name]) for name in names if name != "xielu"}
    return {name: found.activation for name, found in known.items() if found}


def _function_at(place: Place) -> Activation | None:
    """The function, if transformers' module of its name would have the same weights."""
    if place.known is None:
        return None
    function = place.known.activation
    weights = place.held.state_dict() if isinstance(place.held, nn.Module) else {}
    expected = {"weight": (1,)} if function.name == "prelu" else {}
    if {name: weight.shape for name, weight in weights.items()} != expected:
        return None
    return get("silu") if _same(function, get("swish")) else function


def _same(a: Activation | None, b: Activation | None) -> bool:
    return a is not None and b is not None and same_formula(a, b) and repr(a.params) == repr(b.params)


def _rebuilt(model: Any) -> nn.Module | Exception:
    """What loading would build, without its weights."""
    try:
        with torch.device("meta"), torch.random.fork_rng(devices=[]):
            return type(model)(type(model.config).from_dict(model.config.to_dict()))  # type: ignore[no-any-return]
    except Exception as error:  # A model's constructor may raise anything.
        return error


def _builds_the_same(model: Any, changed: list[Place]) -> bool:
    """One field may serve places that were not changed, and some places follow no field."""
    rebuilt = _rebuilt(model)
    if isinstance(rebuilt, Exception):
        return False
    ours, theirs = ({place.path: place for place in places_in(m)} for m in (model, rebuilt))

    def agree(a: Place, b: Place) -> bool:
        alike = type(a.held) is type(b.held) and repr(a.held) == repr(b.held)
        return alike or _same(_function_at(a), _function_at(b))

    return all(place.path in theirs for place in changed) and all(
        agree(ours[path], theirs[path]) for path in ours.keys() & theirs.keys()
    )
