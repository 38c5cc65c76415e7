"""Activation functions written once, differentiated and compiled: fast, and accurate in the tails."""

from nonlin import startup as _startup  # noqa: F401

# isort: split
import importlib
from typing import TYPE_CHECKING, Any

from nonlin import ops
from nonlin.adapters.importing import when_imported as _when_imported
from nonlin.backends.cpu.threads import get_num_threads, set_num_threads
from nonlin.backends.selection import backend
from nonlin.catalogue import get, names
from nonlin.catalogue.losses import cross_entropy
from nonlin.catalogue.registry import advice_on_name as _advice_on_name
from nonlin.function import Activation, activation
from nonlin.network import Network

__version__ = "0.1.0"
__all__ = [
    "Activation",
    "Network",
    "activation",
    "backend",
    "cross_entropy",
    "get",
    "get_num_threads",
    "names",
    "ops",
    "set_num_threads",
]

if TYPE_CHECKING:  # Editors cannot run the registry, so they read a stub that is made from it.
    from nonlin import keras as keras
    from nonlin import sklearn as sklearn
    from nonlin import torch as torch
    from nonlin.catalogue.exported import *  # noqa: F403
    from nonlin.comparison import compare as compare
    from nonlin.comparison import load as load
    from nonlin.comparison import study as study
    from nonlin.diagnosis import diagnose as diagnose
    from nonlin.plotting import plot as plot
else:
    globals().update({name: get(name) for name in names()})
    __all__ += names()

    # What needs a framework is imported on first use.
    _SUBMODULES = ("torch", "keras", "sklearn")
    _FUNCTIONS = {
        "diagnose": "nonlin.diagnosis",
        "plot": "nonlin.plotting",
        **dict.fromkeys(("compare", "load", "study"), "nonlin.comparison"),
    }

    def __getattr__(name: str) -> Any:
        if name in _SUBMODULES:
            return importlib.import_module(f"nonlin.{name}")
        if name in _FUNCTIONS:
            return getattr(importlib.import_module(_FUNCTIONS[name]), name)
        raise AttributeError(f"module 'nonlin' has no attribute {name!r}{_advice_on_name(name)}")


def _register_with_keras(keras: Any) -> None:
    """Keras loads a file only if the classes that it names are registered. Keras 2 has no `Operation`."""
    if hasattr(keras, "Operation"):
        importlib.import_module("nonlin.keras")


_when_imported("keras", _register_with_keras)
