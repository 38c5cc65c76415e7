"""Says what `accelerate` has changed in a model, and measures what that gains."""

import collections
import copy
import math
import time
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nonlin.adapters.torch.internals import tensors_in
from nonlin.torch.acceleration.installation import restore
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
    """The measurements are None if `report` was given no inputs. Each time is the least of several."""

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
                f"Largest difference in the outputs: {self.largest_difference:.2g}",
            ]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"Report(speedup={self.speedup}, largest_difference={self.largest_difference})"


def report(model: nn.Module, /, *args: Any, **kwargs: Any) -> Report:
    """Print what `accelerate` has changed in the model, and what it has left and why. Returns the same.

    Given inputs for the model, it also times it with and without nonlin, with no gradients, and compares the
    outputs. The model, the inputs and PyTorch's random numbers are left as they were.
    """
    found = Report(_rows(model))
    if args or kwargs:
        found = _measured(found, model, args, kwargs)
    print(found)
    return found


def _rows(model: nn.Module) -> tuple[Row, ...]:
    parts, counts = survey(model), collections.Counter[tuple[bool, str, str]]()
    fused = {id(thing) for part in parts if is_intercepted(part.called) for thing in part.fused}
    for part in parts:
        changed = is_intercepted(part.called) and not part.reason
        if changed and part.role == BLOCK:
            note = "runs its layers as one network"
        elif id(part.place.held if part.place else part.called) in fused:
            changed, note = True, "fused in its block"
        else:
            note = "" if changed else part.reason or "accelerate has not been applied to it"
        counts[not changed, part.title, note] += 1
    return tuple(
        Row(title, counts[left, title, note], not left, note) for left, title, note in sorted(counts)
    )


def _twin(model: nn.Module) -> nn.Module:
    """A copy that shares the model's weights. A call may change its buffers and attributes."""
    derived = [
        a for module in model.modules() for a in vars(module).values() if isinstance(a, Tensor) and a.grad_fn
    ]
    return copy.deepcopy(model, {id(a): a for a in (*model.parameters(), *derived)})


@torch.no_grad()
def _measured(found: Report, model: nn.Module, args: Any, kwargs: Any) -> Report:
    def run(twin: nn.Module) -> tuple[float, Any]:
        memo = {id(a): a.detach().clone() for a in tensors_in((args, kwargs))}
        own_args, own_kwargs = copy.deepcopy(
            (args, kwargs), memo
        )  # A model may change its input, or a cache.
        with torch.random.fork_rng(devices=[]):
            started = time.perf_counter()
            outputs = twin(*own_args, **own_kwargs)
            return time.perf_counter() - started, outputs

    twins = _twin(model), restore(_twin(model))
    difference = _largest_difference(*(run(twin)[1] for twin in twins))
    times, end = list[list[float]](), time.perf_counter() + _SECONDS
    while len(times) < _FEWEST_RUNS or time.perf_counter() < end:
        times.append([run(twin)[0] for twin in twins])
    ours, theirs = map(min, zip(*times, strict=True))
    return replace(found, seconds=ours, original_seconds=theirs, largest_difference=difference)


def _largest_difference(ours: Any, theirs: Any) -> float:
    largest = 0.0
    for a, b in zip(tensors_in(ours), tensors_in(theirs), strict=True):
        if a.shape != b.shape:
            return math.inf
        gaps = (a.double() - b.double()).abs().nan_to_num(math.inf, math.inf)
        gaps = gaps[(a != b) & ~(a.isnan() & b.isnan())]
        largest = max(largest, float(gaps.max()) if gaps.numel() else 0.0)
    return largest
