"""Activations: a formula, its parameters, and the methods that users call."""

from nonlin.adapters.dispatch import hide_from_autograph
from nonlin.function.base import Activation
from nonlin.function.decorator import activation
from nonlin.function.elementwise import Elementwise
from nonlin.function.formula import Formula
from nonlin.function.gated import GatedUnit
from nonlin.function.loss import Loss
from nonlin.function.resizing import Resizing
from nonlin.function.rowwise import AlongAxis, Rowwise

hide_from_autograph(
    Activation._run,
    Activation._gradients,
    Activation.dense,
    Activation.with_params,
    AlongAxis._axis,
    GatedUnit._forward,
    GatedUnit._backward,
    Loss._loss,
    Resizing._apply,
)

__all__ = ["Activation", "Elementwise", "Formula", "GatedUnit", "Loss", "Resizing", "Rowwise", "activation"]
