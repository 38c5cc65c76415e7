"""Keras 3, on any back end. Importing this package lets Keras load models that hold Activations."""

from nonlin.keras import adapter, saving  # noqa: F401
from nonlin.keras.layer import Layer

__all__ = ["Layer"]
