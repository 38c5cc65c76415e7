"""Why a network does not learn: one batch goes forwards and backwards, and each activation is measured."""

import sys
from typing import Any

import numpy as np

from nonlin.diagnosis import advice, network
from nonlin.diagnosis.measures import on_host
from nonlin.diagnosis.result import Diagnosis
from nonlin.network import Network

__all__ = ["Diagnosis", "diagnose"]


def diagnose(model: Any, x: Any) -> Diagnosis:
    """Run the batch x forwards and backwards through a model, and say whether its layers can learn.

    The model is a torch.nn.Module, a Network, or a fitted MLP of nonlin.sklearn, and is left as it was.
    A module gets a tuple as positional arguments and a dictionary as keywords, if its `forward` takes them.
    """
    can_be_scaled = hasattr(x, "std")  # A sparse matrix or a list cannot.
    if (torch := sys.modules.get("torch")) and isinstance(model, torch.nn.Module):
        from nonlin.diagnosis import pytorch

        x = pytorch.as_input(model, x)
        calls, cure = pytorch.calls_in(model, x), advice.for_module
    elif isinstance(model, Network):
        x = network.as_input(model, x)
        calls, cure = network.calls_in(model, x), advice.for_network
    elif hasattr(type(model), "network_"):
        from nonlin.sklearn.data import checked_samples

        x = network.as_input(model.network_, checked_samples(model, x))
        calls, cure = network.calls_in(model.network_, x), advice.for_estimator
    else:
        raise TypeError(
            "diagnose takes a torch.nn.Module, a nonlin.Network or a fitted MLP of nonlin.sklearn, and not "
            f"{type(model).__module__}.{type(model).__name__}. For a pipeline, give its last step and the "
            "rows as that gets them"
        )
    if isinstance(rows := on_host(x), np.ndarray):
        if not rows.size:
            raise ValueError(f"x is empty: it has shape {rows.shape}")
        if calls and not np.isfinite(calls[0].size) and not np.isfinite(rows).all():
            raise ValueError("x holds NaN or infinity, which spreads through the model: fill in those values")
    if not (calls := [call for call in calls if call.activation.name != "identity"]):
        raise ValueError(
            "the model called no elementwise activation on this batch, so there is nothing to diagnose. "
            "Those inside TorchScript, or inside one kernel such as an LSTM's, cannot be seen"
        )
    return Diagnosis(
        calls, lambda: [*advice.for_inputs(rows if can_be_scaled else None), *cure(model, calls)]
    )
