"""The program that gives what an activation module gives, in the rows where nonlin's own would not."""

import functools
import math
from dataclasses import replace

from nonlin.graph import primitives as p
from nonlin.graph.adjoint import GRAD
from nonlin.graph.program import Program
from nonlin.torch.recognition import Known


def program_of(known: Known) -> Program:
    program = known.activation._binding.variant["value",]
    return _like_pytorchs(program, known.activation.name) if program.rowwise and not known.ours else program


@functools.cache
def _like_pytorchs(program: Program, name: str) -> Program:
    """For softmax, softmin and log_softmax. PyTorch's give NaN all along a row whose maximum is infinite."""
    (result,), top = program.results, p.row_max(-program.x if name == "softmin" else program.x)
    y = p.where(p.rarely(p.equal(abs(top), math.inf)), math.nan, result.node)
    if name == "log_softmax":
        gradient = GRAD - p.exp(y) * p.row_sum(GRAD)
    else:
        gradient = y * (GRAD - p.row_sum(GRAD * y)) * (-1 if name == "softmin" else 1)
    return replace(program, results=(result._replace(node=y),), own_gradient=gradient, name=None)
