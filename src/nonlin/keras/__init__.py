"""Keras 3, on any back end. Importing this package lets Keras load models that hold Activations."""

from nonlin.adapters.keras import register
from nonlin.function import Activation
from nonlin.keras.layer import Layer

__all__ = ["Layer"]

register(Activation)
