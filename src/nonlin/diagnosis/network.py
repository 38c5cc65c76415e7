"""Measures a Network, one layer at a time, in NumPy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nonlin.diagnosis.measures import Call, gradient_size, measured, on_host, typical
from nonlin.network import Network


def as_input(network: Network, x: Any) -> NDArray[Any]:
    """x as a matrix of rows."""
    rows = np.asarray(x.toarray() if hasattr(x, "toarray") else on_host(x))
    width = network.layers[0].weight.shape[1]
    if rows.dtype.kind in "cSUMm" or rows.shape[-1:] != (width,) or not rows.size:
        raise ValueError(
            f"the network cannot take x: it needs rows of {width} real numbers, but x has shape "
            f"{rows.shape} and dtype {rows.dtype}"
        )
    return rows.reshape(-1, width).astype(np.float32 if rows.dtype == np.float32 else np.float64, copy=False)


@np.errstate(all="ignore")
def calls_in(network: Network, x: NDArray[Any]) -> list[Call]:
    calls: dict[int, Call] = {}
    steps = []
    for number, (weight, bias, original) in enumerate(network.layers):
        params = {name: on_host(value) for name, value in original.params.items()}
        seed = {"rng": number} if original._binding.variant.random else {}
        f: Any = original.with_params(**params, **seed)
        weight = on_host(weight).astype(x.dtype, copy=False)
        sums = x @ weight.T + (0 if bias is None else on_host(bias).astype(x.dtype, copy=False))
        if f.kind == "elementwise":
            slopes, depth = f.derivative(sums), number + 1
            calls[number] = measured(f"layers[{number}]", typical(f, params), sums, slopes, -1, depth)
            calls[number].is_output = depth == len(network.layers)
        steps.append((number, weight, f, sums))
        x = f(sums)
    # The gradient of a plain sum would vanish at a final softmax.
    grad = np.random.default_rng(0).standard_normal(x.shape, x.dtype)
    for number, weight, f, sums in reversed(steps):
        grad = f.backward(grad, sums)
        if number in calls:
            calls[number].gradient = gradient_size(grad)
        grad = grad @ weight
    return list(calls.values())
