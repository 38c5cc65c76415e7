"""A step as one JAX primitive, with its rules for differentiating, batching and lowering.

Given the positions of `perturbed` operands, the primitive gives the tangents of the step's results. It then
takes a tangent for each of those, the step's result if it `keeps_output`, and the step's own operands.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from nonlin.adapters.jax import internals, kernels
from nonlin.adapters.jax.operations import Operations
from nonlin.adapters.staging.step import Step, costly_nodes
from nonlin.adapters.staging.xla_forms import CPU
from nonlin.backends.portable import DIALECT
from nonlin.graph.adjoint import pushforward
from nonlin.graph.derivatives import derivative
from nonlin.graph.nodes import apply
from nonlin.graph.precision import Precision
from nonlin.graph.program import Operand, Program, Result, Role

_Positions = tuple[int, ...]
_RESULT = Operand(apply("input", value="kept result"))

_primitive: Any = Primitive("nonlin")
_primitive.multiple_results = True


class _Jax(Operations):
    def differentiable(self, step: Step, operands: Sequence[Any]) -> Any:
        rank = max(a.ndim for a in operands)
        ranked = [jax.lax.broadcast_to_rank(a, rank) if a.ndim else a for a in operands]
        return _primitive.bind(*ranked, step=step, perturbed=())


JAX = _Jax()


@functools.lru_cache(maxsize=1024)
def _forward(program: Program, perturbed: _Positions, keeps_output: bool) -> Program:
    forward = pushforward(program, perturbed)
    operands = (*forward.operands[: len(perturbed)], *[_RESULT] * keeps_output, *program.operands)
    return replace(forward, operands=operands, subject=forward.subject + keeps_output)


def _plain(step: Step, perturbed: _Positions) -> Step:
    """What the primitive computes, as a step in its own right."""
    return step._replace(program=_forward(step.program, perturbed, step.keeps_output)) if perturbed else step


_jitted = jax.jit(_primitive.bind, static_argnames=("step", "perturbed"))


def _run(*operands: Any, step: Step, perturbed: _Positions) -> Any:
    """Outside `jit`, as in the backward pass of a bare `grad`, it is still compiled."""
    with jax.disable_jit(False):
        return _jitted(*operands, step=step, perturbed=perturbed)


@functools.lru_cache(maxsize=1024)
def _result_types(*operands: Any, step: Step, perturbed: _Positions) -> Any:
    def stand_in(*arrays: Any) -> list[Any]:
        zeros = [jnp.zeros((), step.precision.name)] * len(step.dtypes)
        return JAX.results(step, zeros, JAX.whole(step, arrays))

    return jax.make_jaxpr(stand_in)(*operands).out_avals


def _push_forward(operands: Any, tangents: Any, *, step: Step, perturbed: _Positions) -> tuple[Any, Any]:
    plain = _plain(step, perturbed)
    changing = tuple(position for position, change in enumerate(tangents) if type(change) is not ad.Zero)
    changes = [tangents[position] for position in changing]
    if changing == (0,) and (both := _with_slope(plain.program, step.precision)):
        return _by_slope(Step(both, step.axis, (*step.dtypes, step.precision.name)), operands, *changes)
    results = _primitive.bind(*operands, step=step, perturbed=perturbed)
    kept = results if plain.keeps_output else []
    return results, _primitive.bind(*changes, *kept, *operands, step=plain, perturbed=changing)


@functools.lru_cache(maxsize=1024)
def _with_slope(program: Program, precision: Precision) -> Program | None:
    """The program with its slope as a second result, if one array holds that and they share costly work."""
    arrays = sum(operand.role in (Role.INPUT, Role.TANGENT) for operand in program.operands)
    value, *others = program.results
    if arrays > 1 or others or program.rowwise:
        return None
    slope = derivative(value.node, program.x)
    shared = costly_nodes((value.node,), precision) & costly_nodes((slope,), precision)
    return replace(program, results=(value, Result(slope))) if shared else None


def _by_slope(both: Step, operands: Any, change: Any) -> tuple[Any, Any]:
    """The value and the slope share their exp, which a backward step would have to repeat."""
    value, slope = _primitive.bind(*operands, step=both, perturbed=())
    return [value], [(slope * change.astype(slope.dtype)).astype(value.dtype)]


def _transpose(cotangents: Any, *arguments: Any, step: Step, perturbed: _Positions) -> list[Any]:
    linear = [type(a) is ad.UndefinedPrimal for a in arguments]
    used = [type(grad) is not ad.Zero for grad in cotangents]
    grads, count = [grad for grad in cotangents if type(grad) is not ad.Zero], len(perturbed)
    if not grads:
        return [None] * len(arguments)
    if perturbed and not any(linear[count:]):  # Reverse mode.
        wanted = list(itertools.compress(perturbed, linear))
        result = arguments[count] if step.keeps_output else None
        operands = arguments[count + step.keeps_output :]
    else:  # A gradient is linear in the one that it was given, and may be transposed in its turn.
        step, wanted, result = _plain(step, perturbed), [i for i, flag in enumerate(linear) if flag], None
        if step.program.subject in wanted:
            raise ValueError("an activation is not linear, so it cannot be transposed")
        pairs = zip(arguments, linear, strict=True)
        operands = tuple(ad.zeros_like_aval(a.aval) if flag else a for a, flag in pairs)
    found = iter(JAX.gradients(step.only(used), wanted, grads, operands, result))
    return [next(found) if flag else None for flag in linear]


def _batch(operands: Any, axes: Any, *, step: Step, perturbed: _Positions) -> tuple[Any, list[int]]:
    """The batch becomes a first axis, along which the other operands broadcast."""
    rank = max(a.ndim + (axis is None) for a, axis in zip(operands, axes, strict=True))

    def batched(a: Any, axis: int | None) -> Any:
        if axis is None:
            return a[None] if a.ndim else a
        return jnp.expand_dims(jnp.moveaxis(a, axis, 0), range(1, 1 + rank - a.ndim))

    results = _primitive.bind(*map(batched, operands, axes), step=step, perturbed=perturbed)
    return results, [0] * len(results)


def _lower(context: Any, *operands: Any, step: Step, perturbed: _Positions) -> Any:
    step, on_cpu = _plain(step, perturbed), internals.runs_on_this_cpu(context)
    if on_cpu and (results := kernels.lower(context, operands, step)):
        return results
    dialect = CPU if on_cpu else DIALECT
    return mlir.lower_fun(lambda *arrays: JAX.compute(step, arrays, dialect))(context, *operands)


_primitive.def_impl(_run)
_primitive.def_abstract_eval(_result_types)
ad.primitive_jvps[_primitive] = _push_forward
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
internals.register_lowering(_primitive, _lower)
