"""Keeps a transformers model's configuration true after `replace`.

`from_pretrained` builds a model from its configuration alone. That must name the new function, or
else fail to load, since the weights would silently run with the old function.

`replace` may be given one part of a model, and a module does not know its parents. So each change leaves a
record in the module that holds the function, and a model reads the records within it when it is saved.
"""

import copy
import functools
import sys
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from typing import Any

import torch
from torch import nn

from nonlin.catalogue import get
from nonlin.function import Activation
from nonlin.torch.places import Place, places_in
from nonlin.torch.recognition import recognise, same_formula

_NOTICE = "nonlin.torch.replace changed this model in a way that its configuration cannot describe"
_NOTICE_KEY, _OLDER_KEY = "nonlin_notice", "_attn_implementation"
_CHECKS_WEIGHTS_FROM = (4, 53)
_RECORD = "_nonlin_replaced"
_RECORDS_READ = "_nonlin_described"
_ITSELF = ""  # In a record, it stands for a module that `replace` was given and that was the activation.

_is_rebuilding = ContextVar("is_rebuilding", default=False)


class Replaced:
    """For each attribute that was changed, transformers' names for the functions that it has held."""

    def __init__(self, old_names: dict[str, set[str]]) -> None:
        self.old_names = old_names
        if (kind := _model_class()) is not None:
            _update_before_saving(kind)

    def __reduce__(self) -> tuple[Any, ...]:
        """A process that unpickles the model may save it too."""
        return Replaced, (self.old_names,)


def _model_class() -> Any:
    return getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", None)


@functools.cache
def _update_before_saving(kind: Any) -> None:
    """transformers has no hook for this. A model with no record in it is saved just as it was."""
    save = kind.save_pretrained

    @functools.wraps(save)
    def save_pretrained(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        _update(self)
        return save(self, *args, **kwargs)

    kind.save_pretrained = save_pretrained


def update_configurations(
    given: nn.Module, changed: Collection[Place], is_old: Callable[[Activation], bool]
) -> None:
    """`changed` has the places within `given`, as they were before their function was replaced."""
    if _model_class() is None:
        return
    names = {name for name, function in _named_functions().items() if is_old(function)}
    for place in changed:
        holder = given if place.owner is None else place.owner
        earlier = _record_in(holder)
        vars(holder)[_RECORD] = Replaced(
            earlier | {place.attribute: names.union(earlier.get(place.attribute, ()))}
        )
    if not _is_rebuilding.get():  # A model's constructor may call `replace`.
        for model in _outermost_models(given):
            _update(model)


def _record_in(module: nn.Module) -> dict[str, set[str]]:
    return vars(module)[_RECORD].old_names if _RECORD in vars(module) else {}


def _outermost_models(module: nn.Module) -> Iterator[nn.Module]:
    if isinstance(module, _model_class()):
        yield module
    else:
        for child in module.children():
            yield from _outermost_models(child)


def _changes_in(model: nn.Module) -> Iterator[tuple[Place, set[str]]]:
    """Each changed place as it is now, whether or not nonlin knows what it holds, with its old names."""
    for path, module in model.named_modules():
        for attribute, old_names in _record_in(module).items():
            held = module if attribute == _ITSELF else getattr(module, attribute, None)
            yield Place(f"{path}.{attribute}".strip("."), module, attribute, held, recognise(held)), old_names


def _update(model: Any) -> None:
    """It edits copies, since other models may have been built from the same objects, or may be later."""
    records = {vars(module)[_RECORD] for module in model.modules() if _RECORD in vars(module)}
    # Each is read once: by the time of a save, tools may have wrapped the layers past recognition.
    if records <= vars(model).get(_RECORDS_READ, set()):
        return
    changes = list(_changes_in(model))
    slots = [(vars(m), name, config) for m in model.modules() for name, config in _configurations_in(m)]
    originals = {id(config): config for _, _, config in slots}
    copies = copy.deepcopy(originals)
    above = {id(config) for place, _ in changes for config in _configurations_above(model, place)}
    _describe(model, copies[id(model.config)], _with_their_sources([copies[key] for key in above]), changes)
    if any(copies[key].to_dict() != original.to_dict() for key, original in originals.items()):
        for attributes, name, config in slots:
            attributes[name] = copies[id(config)]
    vars(model)[_RECORDS_READ] = records


def _configurations_in(holder: object) -> list[tuple[str, Any]]:
    kind = sys.modules["transformers.configuration_utils"].PretrainedConfig
    return [(name, value) for name, value in vars(holder).items() if isinstance(value, kind)]


def _configurations_above(model: nn.Module, place: Place) -> list[Any]:
    """Those of the modules that contain the place."""
    names = place.path.split(".")
    parents = [model.get_submodule(".".join(names[:depth])) for depth in range(len(names))]
    return [config for parent in parents for _, config in _configurations_in(parent)]


def _with_their_sources(configs: list[Any]) -> list[Any]:
    """A part, such as CLIP's text model, may hold only a copy of its section of the whole configuration."""
    kinds = {type(config) for config in configs}
    sections = [inner for outer in configs for _, inner in _configurations_in(outer) if type(inner) in kinds]
    return list({id(config): config for config in configs + sections}.values())


def _describe(
    model: nn.Module, config: Any, enclosing: list[Any], changes: list[tuple[Place, set[str]]]
) -> None:
    """Make `config` build the model, or else refuse to load.

    `enclosing` has it and those of the other modules that contain a change, which may be copies of it.
    """
    for each in enclosing:
        _remove_notices(each)
    if _builds_the_same(model, config):
        return
    functions = _named_functions()
    new_names = {old: _name_of(place, functions) for place, old_names in changes for old in old_names}
    fields = [
        (vars(each), key, value)
        for each in enclosing
        for key, value in vars(each).items()
        if isinstance(value, str) and value in new_names
    ]
    if fields and all(new_names[old] for _, _, old in fields):
        for settings, key, old in fields:
            settings[key] = new_names[old]
        if _builds_the_same(model, config):
            return
        for settings, key, old in fields:
            settings[key] = old
    # A spoilt name is the better notice, since other programs that read the configuration refuse it too.
    is_spoilt = any(_spoil(model, config, key) for settings, key, _ in fields if settings is vars(config))
    for each in enclosing:
        if not (each is config and is_spoilt):
            _refuse_weights(each)


def _spoil(model: nn.Module, config: Any, key: str) -> bool:
    """Add the notice to a function's name, if building then fails with it and its advice works."""
    settings, old = vars(config), vars(config)[key]
    settings[key] = f"{old} ({_notice(key, old)})"
    refused, advised = _rebuilt(model, config), _rebuilt(model, config, **{key: old})
    if isinstance(refused, Exception) and _NOTICE in str(refused) and isinstance(advised, nn.Module):
        return True
    settings[key] = old
    return False


def _notice(key: str, value: str | None) -> str:
    return f"{_NOTICE}: load it with {key}={value!r}, and repeat the call to replace"


def _refuse_weights(config: Any) -> None:
    """Put the notice where each load checks it and quotes it, and a running model never reads it.

    `transformers_weights` is a file's name, which no usual argument overrides. Saving drops that key but
    keeps an alias for it.
    """
    if _version() < _CHECKS_WEIGHTS_FROM:
        vars(config)[_OLDER_KEY] = _notice(_OLDER_KEY, None)  # A property hides it until it is loaded.
    else:
        config.attribute_map = config.attribute_map | {"transformers_weights": _NOTICE_KEY}
        vars(config)[_NOTICE_KEY] = _notice(_NOTICE_KEY, None)


def _version() -> tuple[int, ...]:
    return tuple(map(int, sys.modules["transformers"].__version__.split(".")[:2]))


def _remove_notices(config: Any) -> None:
    settings = vars(config)
    settings.pop(_OLDER_KEY, None)
    if _NOTICE_KEY in settings:
        del settings[_NOTICE_KEY], settings["attribute_map"]
    for key, value in settings.items():
        if isinstance(value, str):
            settings[key] = value.partition(f" ({_NOTICE}")[0]


def _named_functions() -> dict[str, Activation]:
    """What each of transformers' names stands for. Among synonyms, PyTorch's own operator comes first."""
    from transformers.activations import ACT2FN

    names = sorted(ACT2FN, key=lambda name: ("pytorch" not in name, name != "silu"))
    # Its xIELU logs a warning when it is made, and has weights that nonlin's lacks.
    known = {name: recognise(ACT2FN[name]) for name in names if name != "xielu"}
    return {name: found.activation for name, found in known.items() if found}


def _name_of(place: Place, functions: dict[str, Activation]) -> str | None:
    new = _function_at(place)
    return next((name for name, function in functions.items() if _same(function, new)), None)


def _weight_shapes(place: Place) -> dict[str, Any]:
    weights = place.held.state_dict() if isinstance(place.held, nn.Module) else {}
    return {name: weight.shape for name, weight in weights.items()}


def _function_at(place: Place) -> Activation | None:
    """The function, if transformers' module of its name would compute it, and have the same weights."""
    if place.known is None or place.known.mismatch:
        return None
    function = place.known.activation
    if _weight_shapes(place) != ({"weight": (1,)} if function.name == "prelu" else {}):
        return None
    return get("silu") if _same(function, get("swish")) else function


def _same(a: Activation | None, b: Activation | None) -> bool:
    return a is not None and b is not None and same_formula(a, b) and repr(a.params) == repr(b.params)


def _rebuilt(model: Any, config: Any, **overrides: Any) -> nn.Module | Exception:
    """What loading would build, without its weights."""
    token = _is_rebuilding.set(True)
    try:
        with torch.device("meta"), torch.random.fork_rng(devices=[]):
            return type(model)(type(config).from_dict(config.to_dict(), **overrides))  # type: ignore[no-any-return]
    except Exception as error:  # A model's constructor may raise anything.
        return error
    finally:
        _is_rebuilding.reset(token)


def _agree(a: Place, b: Place) -> bool:
    if type(a.held) is not type(b.held):
        return _same(_function_at(a), _function_at(b))
    if a.known and b.known and a.known.ours:  # Its printed form shows what it has learned.
        return _same(a.known.activation, b.known.activation) and _weight_shapes(a) == _weight_shapes(b)
    return repr(a.held) == repr(b.held) or _same(_function_at(a), _function_at(b))


def _builds_the_same(model: nn.Module, config: Any) -> bool:
    """One field may serve places that were not changed, and some places follow no field."""
    rebuilt = _rebuilt(model, config)
    if isinstance(rebuilt, Exception):
        return False
    changed = [{place.path: place for place, _ in _changes_in(m)} for m in (model, rebuilt)]
    ours, theirs = (
        {place.path: place for place in places_in(m)} | own
        for m, own in zip((model, rebuilt), changed, strict=True)
    )
    return changed[0].keys() <= theirs.keys() and all(
        _agree(ours[path], theirs[path]) for path in ours.keys() & theirs.keys()
    )
