"""What a user would call instead of nonlin.

Each module has a table of its library's spellings, `configure(threads)`, and `forward(case, like)`, which
gives the entries for a case (none if the library lacks it); `like` has the answer's shape and dtype.
A tuple in a table lists alternative spellings, of which the fastest counts. Two entries give
the spelling for an argument: "softmax along" for an axis, and "prelu by channel" for weights.
"""

import functools
import importlib
import sys

MODULES = ("numpy", "torch", "compiled", "jax", "onnxruntime", "openvino")


@functools.cache
def _load(name, threads):
    try:
        module = importlib.import_module(f"{__name__}.{name}_peer")
    except ModuleNotFoundError as error:
        print(f"Leaving out {name}: {error}", file=sys.stderr)
        return None
    module.configure(threads)
    return module


def load(name, options):
    """A peer's module, or None if it is filtered out or not installed."""
    return _load(name, options.threads) if name in options.peers else None


def available(options):
    return [module for name in MODULES if (module := load(name, options))]


def having(method, options):
    """That method of each peer that has it."""
    return [getattr(module, method) for module in available(options) if hasattr(module, method)]


def spellings(table, case):
    if case.weight_shape:
        found = table["prelu by channel"](case.weights)
    else:
        found = table.get(case.name, ()) if case.axis == -1 else table["softmax along"](case.axis)
    return found if isinstance(found, tuple) else (found,)
