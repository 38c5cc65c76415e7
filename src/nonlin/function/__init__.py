"""Activations: a formula, its parameters, and the methods that users call."""

from nonlin.function.base import Activation
from nonlin.function.elementwise import Elementwise, activation
from nonlin.function.formula import Formula
from nonlin.function.gated import GatedUnit
from nonlin.function.rowwise import Rowwise

__all__ = ["Activation", "Elementwise", "Formula", "GatedUnit", "Rowwise", "activation"]
