"""The lines of code that would cure a model. They call it `model`, and its batch `x`."""

import pprint
from collections.abc import Sequence
from typing import Any

import numpy as np

from nonlin.catalogue import get, names
from nonlin.diagnosis.measures import Call
from nonlin.diagnosis.problems import DEEP, where
from nonlin.facts.naming import label
from nonlin.function.shaped import Shaped

_FALLBACK = "tanh"  # For a function that has no shaped form.
_LOW_RATE = 0.0003  # With Adam, this trains 50 shaped layers better than the usual 0.001 does.


def for_inputs(rows: Any) -> list[str]:
    """Shaped activations expect inputs with a mean of about 0 and a spread of about 1."""
    if not isinstance(rows, np.ndarray) or rows.dtype.kind != "f" or rows.ndim < 2 or len(rows) < 2:
        return []
    if np.mean(np.square(rows, dtype=float)) < 4 and np.mean(np.var(rows, axis=0, dtype=float)) > 0.25:
        return []
    scaled = "(x - x.mean(0)) / (x.std(0) + 1e-6)" if rows.ndim == 2 else "(x - x.mean()) / x.std()"
    return [f"x = {scaled}  # Scale all your rows with these same numbers."]


def _on_rate(calls: Sequence[Call], keyword: str = "") -> list[str]:
    """A deep plain network needs small steps. If one is shaped already, large ones may be what broke it."""
    hidden, depth = _hidden(calls)
    is_deep = depth >= DEEP and all(call.branch_end is None for call in calls)
    is_shaped = any(isinstance(call.activation._formula, Shaped) for call in hidden)
    return (
        [f"# Train with a low learning rate, such as {keyword}{_LOW_RATE}."] if is_deep or is_shaped else []
    )


def _hidden(calls: Sequence[Call]) -> tuple[list[Call], int]:
    """The calls to change, and the depth to shape them for."""
    hidden = [call for call in calls if not call.is_output]
    return hidden, max((call.depth for call in hidden), default=1)


def shaped_name(activation: Any, depth: int) -> str | None:
    """The name of the function to use at this depth. None for a user's own, which `for_depth` must shape."""
    f = activation._formula.original if isinstance(activation._formula, Shaped) else activation
    try:
        f.for_depth(depth)
    except ValueError:
        return f"{_FALLBACK}:depth={depth}"
    if not _is_built_in(f):
        return None
    # Parameters that a name cannot hold go back to their defaults.
    return f"{f.name if any(map(np.ndim, f._overrides.values())) else label(f)}:depth={depth}"


def _is_built_in(f: Any) -> bool:
    return f.name in names() and get(f.name)._formula is f._formula


def _shaped(call: Call, depth: int, source: str) -> str:
    """Code for the function to use. `source` is code for the present one."""
    name = shaped_name(call.activation, depth)
    if name is None and isinstance(call.activation._formula, Shaped):
        return source
    return f"{source}.for_depth({depth})" if name is None else repr(name)


def for_module(model: Any, calls: Sequence[Call]) -> list[str]:
    (hidden, depth), modules = _hidden(calls), dict(model.named_modules(remove_duplicate=False))
    changes: dict[Any, str] = {}
    for call in hidden:
        f, holder = call.activation, call.holder
        if call.is_gate:
            line = (
                f"# Gates, as at {where(call)}, stay. If one is part of an activation, replace that by hand."
            )
            changes.setdefault(None, line)
        elif holder is None:
            new = f"nonlin.get({_shaped(call, depth, 'f')})"
            old = f.name if _is_built_in(f) else f"f, which is {f.name!r}"
            line = f"# By hand: call {new} in place of {old}, starting at {where(call)}."
            changes.setdefault((f.name, None), line)
        else:
            owner, _, attribute = (f"{holder}.activation" if holder in modules else holder).rpartition(".")
            source = f"getattr(model.get_submodule({owner!r}), {attribute!r})"
            old = repr(f.name) if _is_built_in(f) else source
            changes.setdefault(f.name, f"nonlin.torch.replace(model, {old}, {_shaped(call, depth, source)})")
    lines = list(changes.values())
    # `replace` would also change an output or a gate that has the hidden layers' function.
    others = [c for c in calls if (c.is_output or c.is_gate) and c.holder and c.activation.name in changes]
    for number, holder in enumerate(dict.fromkeys(call.holder for call in others)):
        if holder in modules and all(call.is_gate or call.holder != holder for call in hidden):
            lines.insert(number, f"kept{number or ''} = model.get_submodule({holder!r})")
            lines.append(f"model.set_submodule({holder!r}, kept{number or ''})")
        else:
            lines.append(f"# By hand: an output or a gate shares {holder!r}. Give it the old function again.")
    lines.append("nonlin.torch.init_orthogonal(model)")
    if ends := list(dict.fromkeys(call.branch_end for call in calls if call.branch_end)):
        lines += [
            f"branch_ends = {pprint.pformat(ends, width=90, compact=True)}".replace("\n", "\n" + " " * 14),
            "for name in branch_ends:",
            f"    model.get_parameter(name).data *= {1 / len(ends):.2g}  # A residual branch starts small.",
        ]
    return lines + _on_rate(calls)


def _by_layer(network: Any, calls: Sequence[Call], source: str) -> str:
    """Code for the hidden layers' new function, or for a list if they differ. `source` has {} for a layer."""
    hidden, depth = _hidden(calls)
    shaped = {call.depth - 1: _shaped(call, depth, source.format(call.depth - 1)) for call in hidden}
    each = [shaped.get(number, source.format(number)) for number in range(len(network.layers) - 1)]
    is_one = len({call.activation for call in hidden}) == 1 and len(hidden) == len(each)
    return each[0] if is_one else f"[{', '.join(each)}]"


def for_estimator(model: Any, calls: Sequence[Call]) -> list[str]:
    functions = _by_layer(model.network_, calls, "model.activations_[{}]")
    restart = ", warm_start=False" * model.warm_start
    lines = [f"model.set_params(activation={functions}, init='orthogonal'{restart})"]
    if model.solver != "lbfgs" and model.learning_rate_init > _LOW_RATE:
        lines += _on_rate(calls, "learning_rate_init=")
    return lines


def for_network(model: Any, calls: Sequence[Call]) -> list[str]:
    functions = _by_layer(model, calls, "model.layers[{}].activation")
    if not functions.startswith("["):
        functions = f"[{functions}] * {len(model.layers) - 1}"
    if type(model.layers[0].weight).__module__.startswith("torch"):
        drawn = [
            "    torch.nn.init.orthogonal_(weight, max(1, weight.shape[0] / weight.shape[1]) ** 0.5)",
            "    layers.append((weight, None if bias is None else torch.nn.init.zeros_(bias), f))",
        ]
    else:
        drawn = [
            "    u, _, v = np.linalg.svd(np.random.normal(size=weight.shape), full_matrices=False)",
            "    weight = (u @ v * max(1, weight.shape[0] / weight.shape[1]) ** 0.5).astype(weight.dtype)",
            "    layers.append((weight, None if bias is None else np.zeros(bias.shape, bias.dtype), f))",
        ]
    return [
        "import torch" if "torch" in drawn[0] else "import numpy as np",
        f"layers, functions = [], {functions} + [model.layers[-1].activation]",
        "for (weight, bias, _), f in zip(model.layers, functions):",
        *drawn,
        "model = nonlin.Network(layers)",
        *_on_rate(calls),
    ]
