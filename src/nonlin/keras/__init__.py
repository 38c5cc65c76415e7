"""Keras 3, on any back end. nonlin imports this as soon as Keras is loaded, to register its classes."""

from nonlin.adapters.keras import register
from nonlin.function import Activation
from nonlin.keras.layer import Layer

__all__ = ["Layer"]

register(Activation)
