"""Runs a method on PyTorch tensors, or gets the same answer from autograd."""

import ml_dtypes
import numpy as np


def to_tensor(array):
    import torch

    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16).copy()).view(torch.bfloat16)
    return torch.from_numpy(array.copy())


def to_array(tensor):
    import torch

    if tensor.dtype == torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.detach().numpy()


def through_autograd(method):
    """The method, with any gradient that it returns taken by autograd."""
    import torch

    function, name = getattr(method, "__self__", None), getattr(method, "__name__", None)
    if function is None or name not in ("backward", "gated_backward", "derivative"):
        return method

    def run(*args, **options):
        if "wrt" in options:
            return method(*args, **options)
        if name == "derivative":
            order, x = options.pop("order", 1), args[0].requires_grad_()
            y = function(x, **options)
            for _ in range(order):
                (y,) = torch.autograd.grad(y, x, torch.ones_like(y), create_graph=True)
            return y
        grad, *inputs = args
        forward = function.gated if name == "gated_backward" else function
        results = torch.autograd.grad(forward(*(a.requires_grad_() for a in inputs), **options), inputs, grad)
        return results if len(inputs) > 1 else results[0]

    return run


def on_device(device, method, args, kwargs):
    """The method's results on tensors of this device, from NumPy arrays to NumPy arrays."""

    def convert(argument):
        return to_tensor(argument).to(device) if isinstance(argument, np.ndarray) else argument

    result = through_autograd(method)(*map(convert, args), **{k: convert(v) for k, v in kwargs.items()})
    return tuple(to_array(y.cpu()) for y in result) if isinstance(result, tuple) else to_array(result.cpu())
