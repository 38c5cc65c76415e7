"""PyTorch's and JAX's versions of a function, as x -> (value, derivative), or None where there is none."""

import importlib.util
from functools import partial

import numpy as np

# Only the names that differ from nonlin's, with the options that select the same curve.
_TORCH = {
    "gelu_tanh": ("gelu", {"approximate": "tanh"}),
    "hard_shrink": ("hardshrink", {}),
    "hard_sigmoid": ("hardsigmoid", {}),
    "hard_swish": ("hardswish", {}),
    "hard_tanh": ("hardtanh", {}),
    "log_sigmoid": ("logsigmoid", {}),
    "soft_shrink": ("softshrink", {}),
    "tanh_shrink": ("tanhshrink", {}),
}
_JAX = {
    "gelu": ("gelu", {"approximate": False}),
    "gelu_tanh": ("gelu", {"approximate": True}),
    "softsign": ("soft_sign", {}),
}


def _find(module, spellings, name, params):
    spelling, options = spellings.get(name, (name, {}))
    function = getattr(module, spelling, None)
    return function and partial(function, **options, **params)


def _torch(name, params):
    import torch

    torch.set_num_threads(1)
    if name == "prelu":
        params = {"weight": torch.tensor([params["weight"]])}
    function = _find(torch.nn.functional, _TORCH, name, params)

    def run(x):
        x = torch.tensor(x, requires_grad=True)
        y = function(x)
        return y.detach().numpy(), torch.autograd.grad(y, x, torch.ones_like(y))[0].numpy()

    return function and run


def _jax(name, params):
    import jax

    function = _find(jax.nn, _JAX, name, params)
    if function is None:
        return None
    compiled = jax.jit(jax.vmap(jax.value_and_grad(function)))
    return lambda x: tuple(map(np.asarray, compiled(x)))


def peers(name, params):
    """{label: (version, run)} for each installed peer that has the function."""
    found = {}
    for label, module, build in [("PyTorch", "torch", _torch), ("JAX", "jax", _jax)]:
        if importlib.util.find_spec(module) and (run := build(name, params)):
            found[label] = (importlib.import_module(module).__version__, run)
    return found
