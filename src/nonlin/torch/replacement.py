"""Changes a model's activations to another function."""

import copy
from typing import Any, TypeVar

from torch import nn

from nonlin.catalogue import get
from nonlin.function import Activation
from nonlin.torch.configuration import update_configurations
from nonlin.torch.modules import module_for
from nonlin.torch.places import Place, log, places_in
from nonlin.torch.recognition import Known, same_formula

_M = TypeVar("_M", bound=nn.Module)

_HOOKS = [name for name in vars(nn.Module()) if "hook" in name]


def _swap(model: nn.Module, changes: list[tuple[Place, Any]]) -> None:
    made: dict[int, Any] = {}  # What was one object in two places stays one.
    for place, new in changes:
        old, owner = place.held, place.owner
        if isinstance(old, nn.Module):
            new = made.setdefault(id(old), new)
            # The very same dictionaries, so that each hook's handle still removes it.
            vars(new).update({name: vars(old)[name] for name in _HOOKS})
            new.train(old.training)
        if owner is None:
            model.__class__, model.__dict__ = type(new), vars(new)
        else:
            if isinstance(new, nn.Module):
                owner._modules[place.attribute] = new
            if place.attribute in vars(owner):
                vars(owner)[place.attribute] = new
        log.info("changed %s to %r", place, new)


def _matches(found: Activation, wanted: Activation) -> bool:
    values = found.params
    return same_formula(found, wanted) and all(
        values.get(name) is value or (isinstance(value, float | int | str) and values.get(name) == value)
        for name, value in wanted._overrides.items()
    )


def replace(model: _M, old: str | Activation, new: str | Activation | nn.Module) -> _M:
    """Change every use of one function to another. Returns the model, or raises if it has no such use.

    Parameters given with `old`, as in "leaky_relu:negative_slope=0.2", must match too. If `new` is a
    module, each place gets its own copy, and so its own weights. A transformers model gets a
    configuration that names the new function, or else one that refuses to load.
    """
    wanted = get(old)
    template = new if isinstance(new, nn.Module) else get(new)
    places = places_in(model)
    weight = next((tensor for tensor in model.parameters() if tensor.is_floating_point()), None)
    changes: list[tuple[Place, Any]] = []
    for place in places:
        known = place.known
        reason = place.obstacle()
        if known is None or reason or not _matches(known.activation, wanted):
            log.info("left %s: %s", place, reason or f"it is not {wanted!r}")
            continue
        made = copy.deepcopy(template) if isinstance(template, nn.Module) else _like(place, known, template)
        if isinstance(made, nn.Module) and weight is not None:
            made.to(weight.device, weight.dtype)
        changes.append((place, made))
    if not changes:
        found = ", ".join(sorted({place.known.activation.name for place in places if place.known}))
        raise ValueError(
            f"the model holds no {wanted!r}, as a module or an attribute; it holds {found or 'none'}"
            " (a function called directly in forward cannot be replaced)"
        )
    _leave_fused_paths(model, {place.owner for place, _ in changes})
    _swap(model, changes)
    update_configurations(model, [place for place, _ in changes], lambda found: _matches(found, wanted))
    return model


def _like(place: Place, known: Known, new: Activation) -> Any:
    """The new function, along the old one's axis and in place if that was."""
    old = known.activation
    if new.kind == "loss":
        raise ValueError(f"{new.name} is a loss, and cannot replace an activation")
    if "resizing" in (old.kind, new.kind) and (old.name, old.params.get("pieces")) != (
        new.name,
        new.params.get("pieces"),
    ):
        raise ValueError(f"{new.name} cannot replace {old.name}: the width of the result would change")
    if (old.kind == "gated") != (new.kind == "gated"):
        raise ValueError(f"{new.name} cannot replace {old.name}: only one of them halves its input")
    if "axis" in old._overrides and new.kind != "elementwise" and "axis" not in new._overrides:
        new = new.with_params(axis=old.params["axis"])
    stateless = not (new._incomplete or new.learned) and "training" not in new.params
    if stateless and not isinstance(place.held, nn.Module) and not known.inplace:
        return new
    made: Any = module_for(new, known.inplace)
    if getattr(place.held, "dim", 0) is None and hasattr(made, "dim") and "axis" not in new._overrides:
        made.dim = None  # PyTorch's old rule, which goes by the input's rank.
    return made


def _leave_fused_paths(model: nn.Module, changed: set[nn.Module | None]) -> None:
    """PyTorch's encoder has a path for inference that goes by a flag, and never calls the activation."""
    for module in model.modules():
        if isinstance(module, nn.TransformerEncoderLayer) and module in changed:
            module.activation_relu_or_gelu = 0
        elif isinstance(module, nn.TransformerEncoder) and not changed.isdisjoint(module.layers):
            module.use_nested_tensor = False
