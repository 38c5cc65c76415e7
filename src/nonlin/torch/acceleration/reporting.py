"""Says what `accelerate` has changed in a model, and measures what that gains."""

import collections
import copy
import itertools
import math
import numbers
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from nonlin.adapters.generators import borrowed_generators
from nonlin.torch.acceleration.installation import accelerate, restore
from nonlin.torch.acceleration.interception import is_intercepted
from nonlin.torch.acceleration.survey import BLOCK, survey

_SECONDS, _FEWEST_RUNS = 1.0, 3  # The two models take turns until both of these are reached.


class Row(NamedTuple):
    kind: str
    number: int
    changed: bool
    note: str


@dataclass(frozen=True)
class Report:
    """The measurements are None if `report` was given no inputs. Each time is the least of several.

    `largest_difference` is None too if the outputs hold no numbers.
    """

    rows: tuple[Row, ...]
    seconds: float | None = None
    original_seconds: float | None = None
    largest_difference: float | None = None

    @property
    def speedup(self) -> float | None:
        return self.original_seconds / self.seconds if self.seconds and self.original_seconds else None

    def __str__(self) -> str:
        if not self.rows:
            lines = ["The model has no linear layer or activation that nonlin knows."]
        else:
            width = max(len(row.kind) for row in self.rows)
            lines = [
                f"{'changed' if changed else 'left':7}  {number:4}  {kind:{width}}  {note}".rstrip()
                for kind, number, changed, note in self.rows
            ]
        if self.seconds and self.original_seconds:
            lines += [
                f"Inference: {self.seconds * 1e3:.3g} ms in place of {self.original_seconds * 1e3:.3g} ms, "
                f"{self.speedup:.2f} times as fast (threads: {torch.get_num_threads()}).",
                "The outputs hold no numbers to compare."
                if self.largest_difference is None
                else f"Largest difference in the outputs: {self.largest_difference:.2g}",
            ]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"Report(speedup={self.speedup}, largest_difference={self.largest_difference})"


def report(model: nn.Module, /, *args: Any, **kwargs: Any) -> Report:
    """Print what `accelerate` has changed in the model, and what it has left and why. Returns the same.

    Given inputs for the model, it also times it with and without nonlin, with no gradients, and compares the
    outputs. That runs on a copy, so the model, the inputs and the random numbers are left as they were. If
    the model has not been accelerated, the copy is.
    """
    found = Report(_rows(model))
    if args or kwargs:
        found = _measured(found, model, args, kwargs)
    print(found)
    return found


def _rows(model: nn.Module) -> tuple[Row, ...]:
    candidates, counts = survey(model), collections.Counter[tuple[bool, str, str]]()
    fused = {
        id(thing)
        for candidate in candidates
        if candidate.fused and is_intercepted(candidate.module)
        for thing in candidate.fused
    }
    for candidate in candidates:
        changed = not candidate.reason and is_intercepted(candidate.module)
        if changed and candidate.role == BLOCK:
            note = "runs its layers as one network"
        elif id(candidate.module) in fused:
            changed, note = True, "fused in its Sequential"
        else:
            note = "" if changed else candidate.reason or "accelerate has not been applied to it"
        counts[not changed, candidate.title, note] += 1
    return tuple(
        Row(title, counts[left, title, note], not left, note) for left, title, note in sorted(counts)
    )


def _copy(model: nn.Module, shared: Iterable[Tensor] = ()) -> nn.Module:
    # deepcopy refuses a tensor that autograd has computed, such as a pruned weight.
    attributes = (a for module in model.modules() for a in vars(module).values())
    derived = {id(a): a.detach().clone() for a in attributes if isinstance(a, Tensor) and a.grad_fn}
    return copy.deepcopy(model, derived | {id(a): a for a in shared})


@torch.no_grad()
def _measured(found: Report, model: nn.Module, args: Any, kwargs: Any) -> Report:
    def run(twin: nn.Module) -> tuple[float, Any]:
        # Each run gets copies, since a model may change its input, or a cache.
        clones = {id(a): a.clone() for a in _numbers_in((args, kwargs), set()) if isinstance(a, Tensor)}
        own_args, own_kwargs = copy.deepcopy((args, kwargs), clones)
        with borrowed_generators():
            started = time.perf_counter()
            outputs = twin(*own_args, **own_kwargs)
            return time.perf_counter() - started, outputs

    def with_nonlin(twin: nn.Module) -> nn.Module:
        return twin if any(map(is_intercepted, twin.modules())) else accelerate(twin)

    # A call may write to the weights, so each output comes from a fresh copy. The timed pair shares one.
    difference = _largest_difference(run(with_nonlin(_copy(model)))[1], run(restore(_copy(model)))[1])
    twin = with_nonlin(_copy(model))
    twins = twin, restore(_copy(twin, [a for a in twin.parameters() if not is_lazy(a)]))
    times, end = list[list[float]](), time.perf_counter() + _SECONDS
    while len(times) < _FEWEST_RUNS or time.perf_counter() < end:
        times.append([run(twin)[0] for twin in twins])
    ours, theirs = map(min, zip(*times, strict=True))
    return replace(found, seconds=ours, original_seconds=theirs, largest_difference=difference)


def _numbers_in(value: Any, enclosing: set[int]) -> Iterator[Any]:
    """The tensors, ndarrays and numbers in a value, in its items and in its attributes, at any depth."""
    if isinstance(value, Tensor | numbers.Number):
        yield value
    elif isinstance(value, np.ndarray):
        if value.dtype.kind in "biufc":
            yield value
    elif not (id(value) in enclosing or callable(value) or isinstance(value, ModuleType)):
        for part in _parts_of(value):
            yield from _numbers_in(part, enclosing | {id(value)})


def _parts_of(value: Any) -> Iterable[Any]:
    if isinstance(value, Mapping):
        return value.values()
    if isinstance(value, list | tuple):
        return value
    if is_dataclass(value):  # It may have slots.
        return [getattr(value, field.name, None) for field in fields(value)]
    return list(getattr(value, "__dict__", {}).values())


def _as_arrays(outputs: Any) -> Iterator[Any]:
    """Each of the outputs' tensors and numbers, as dense ndarrays in double precision."""
    for value in _numbers_in(outputs, set()):
        if not isinstance(value, Tensor):
            yield np.asarray(value, complex if np.iscomplexobj(value) else float)
            continue
        for part in value.unbind() if value.is_nested else [value]:
            dense = part.dequantize() if part.is_quantized else part.to_dense()
            yield dense.cpu().to(torch.complex128 if dense.is_complex() else torch.float64).numpy(force=True)


@np.errstate(all="ignore")
def _largest_difference(ours: Any, theirs: Any) -> float | None:
    """Infinite if the outputs have different shapes, or NaN in different places."""
    gaps = []
    for a, b in itertools.zip_longest(_as_arrays(ours), _as_arrays(theirs)):
        if a is None or b is None or a.shape != b.shape:
            return math.inf
        differs = (a != b) & ~(np.isnan(a) & np.isnan(b))
        gap = float(np.max(np.abs(a - b), initial=0, where=differs))
        gaps.append(math.inf if math.isnan(gap) else gap)
    return max(gaps, default=None)
