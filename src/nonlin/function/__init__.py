"""Activations: a formula, its parameters, and the methods that users call."""

from nonlin.function.base import Activation
from nonlin.function.decorator import activation
from nonlin.function.elementwise import Elementwise
from nonlin.function.formula import Formula
from nonlin.function.gated import GatedUnit
from nonlin.function.loss import Loss
from nonlin.function.rowwise import AlongAxis, Rowwise

# TensorFlow's AutoGraph would spend seconds rewriting nonlin's source, and warn where it could not.
for _entry in (
    Activation._run,
    Activation._gradients,
    Activation.with_params,
    AlongAxis._axis,
    GatedUnit._forward,
    GatedUnit._backward,
    Loss._loss,
):
    vars(_entry)["autograph_info__"] = None

__all__ = ["Activation", "Elementwise", "Formula", "GatedUnit", "Loss", "Rowwise", "activation"]
