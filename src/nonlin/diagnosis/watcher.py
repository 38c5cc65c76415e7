"""Finds each call of an elementwise activation while a PyTorch model runs.

There are three kinds: a known module, whose inside is ignored, a function of PyTorch's, and one of nonlin's.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from nonlin.adapters.recording import watched_by
from nonlin.adapters.torch.internals import is_transformed
from nonlin.diagnosis.measures import Call, measured, on_host, typical
from nonlin.function import Activation
from nonlin.torch.places import places_in
from nonlin.torch.recognition import recognise_call

# The functions that apply weights, and where their results have the units.
_UNIT_AXES = dict.fromkeys(("linear", "bilinear", "addmm", "mm", "bmm", "matmul", "einsum"), -1) | {
    f"{kind}{rank}d": -1 - rank for kind in ("conv", "conv_transpose") for rank in (1, 2, 3)
}
_GATES = ("sigmoid", "hard_sigmoid", "tanh")
_LONGEST_BRANCH = 4  # With more activations than this, a residual branch is a deep network of its own.


class Way(NamedTuple):
    """The longest way from the model's input to a tensor."""

    steps: tuple[int | str, ...] = ()  # An activation's number, or a weight's name, which may be "".
    unit_axis: int | None = None
    latest: frozenset[int] = frozenset()  # The activations, on any way to it, that no weights have followed.


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping | tuple | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item)
    elif dataclasses.is_dataclass(value) or isinstance(value, torch.distributions.Distribution):
        yield from tensors_in(getattr(value, "__dict__", ()))


class Watcher(TorchFunctionMode):
    """It gives every module another `forward`, which the caller must take away again."""

    def __init__(self, model: nn.Module, inputs: Iterable[Tensor], unit_axes: Mapping[str, int]) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.edges: list[GradientEdge] = []  # Where each call's input is in autograd's graph.
        self._unit_axes, self._place, self._is_paused = unit_axes, "", False
        self._ways = WeakIdKeyDictionary({x: Way() for x in inputs})
        self._weights = {id(p): name for name, p in model.named_parameters() if name.endswith("weight")}
        self._holders: dict[tuple[str, str], str] = {}  # By the place of the call, and the function's name.
        whole = {}
        for place in places_in(model):
            if place.known and not place.obstacle():
                f, is_module = place.known.activation, isinstance(place.held, nn.Module)
                self._holders[place.path if is_module else place.path.rpartition(".")[0], f.name] = place.path
                # nonlin's own modules, and PReLU with its weight, are known better by the call they make.
                if f.kind == "elementwise" and not (
                    place.known.ours or f._incomplete or f.name == "identity"
                ):
                    whole[id(place.held)] = f
        for path, module in model.named_modules():
            if not isinstance(module, torch.jit.ScriptModule):
                forward = functools.partial(self._forward, path, module.forward, whole.get(id(module)))
                vars(module)["forward"] = functools.update_wrapper(forward, module.forward)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with self, watched_by(self._nonlin_call):
            yield

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        before, self._is_paused = self._is_paused, True
        try:
            with watched_by(None):
                yield
        finally:
            self._is_paused = before

    def _forward(self, path: str, forward: Any, f: Activation | None, /, *args: Any, **kwargs: Any) -> Any:
        outer, self._place = self._place, path
        try:
            if f is None or self._is_paused or len(args) + len(kwargs) != 1:
                return forward(*args, **kwargs)
            return self._activation(typical(f, f.params), forward, *args, *kwargs.values())
        finally:
            self._place = outer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._is_paused:
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "").partition(".")[0].strip("_")
        if not args and "input" in kwargs:
            args, kwargs = (kwargs["input"],), {k: v for k, v in kwargs.items() if k != "input"}
        if args and (f := recognise_call(name, args[1:], kwargs)):
            return self._activation(typical(f, f.params), lambda x: func(x, *args[1:], **kwargs), args[0])
        result = func(*args, **kwargs)
        self._follow(name, [*tensors_in((args, kwargs))], args[:1] if name == "setitem" else result)
        return result

    def _nonlin_call(self, f: Any, entry: str, *arguments: Any) -> Any:
        if f.kind == "elementwise" and entry == "_run" and arguments[0] in (("value",), ("gated",)):
            _, (x, *up), params, out, _ = arguments
            with self._paused():
                plain = typical(f, params)
            y = self._activation(plain, lambda x: f(x, **params), x)
            y = y * up[0] if up else y
            return y if out is None else out.copy_(y)
        with self._paused():
            result = getattr(f, entry)(*arguments)
            self._follow(entry, [*tensors_in(arguments)], result)
        return result

    def _activation(self, f: Activation, run: Callable[[Any], Any], x: Any) -> Any:
        """Runs it on a copy of x that needs a gradient, which it would not behind frozen weights."""
        with self._paused():
            is_signal = isinstance(x, Tensor) and not isinstance(x, nn.Parameter) and x.is_floating_point()
            if not is_signal or x.is_nested or x.is_sparse or not x.numel() or is_transformed():
                return run(x)
            is_tracked = torch.is_grad_enabled()
            with torch.inference_mode(False), torch.enable_grad():
                own = x + x.new_zeros((), requires_grad=True)
                edge, inputs = get_gradient_edge(own), on_host(own).copy()
                y = run(own)
                (slopes,) = torch.autograd.grad(y, [edge], torch.ones_like(y), retain_graph=True)
            way = self._ways.get(x, Way())
            axis = self._unit_axes.get(self._place, way.unit_axis or (1 if x.ndim > 3 else -1))
            depth = 1 + sum(type(step) is int for step in way.steps)
            call = measured(
                self._place, f, inputs, on_host(slopes), axis if abs(axis) <= x.ndim else -1, depth
            )
            call.is_output, call.holder = True, self._holders.get((self._place, f.name))
            number = len(self.calls)
            y = x.copy_(y) if y is own else y if is_tracked else y.detach()
            self._ways[y] = Way((*way.steps, number), way.unit_axis, way.latest | {number})
            self.calls.append(call)
            self.edges.append(edge)
            return y

    def _follow(self, name: str, operands: list[Tensor], result: Any) -> None:
        """Passes the longest way on to the result, and notes any weights, branches and gates."""
        known = sorted((x for x in operands if x in self._ways), key=lambda x: len(self._ways[x].steps))
        if not known:
            return
        steps, axis, _ = self._ways[known[-1]]
        latest = frozenset[int]().union(*(self._ways[x].latest for x in known))
        if name in ("add", "iadd", "radd") and len(known) == 2 and known[0].shape == known[1].shape:
            self._note_branch(steps[len(self._ways[known[0]].steps) :])
        if name in ("mul", "imul", "rmul") and len(known) == 2:
            for call in (self.calls[n] for x in known for n in self._ways[x].steps[-1:] if type(n) is int):
                call.is_gate |= call.activation.name in _GATES
        weights = [self._weights[id(x)] for x in operands if id(x) in self._weights]
        if weights or name in _UNIT_AXES:
            for number in latest:
                self.calls[number].is_output = False
            steps, latest = (*steps, weights[-1] if weights else ""), frozenset()
        for y in tensors_in(result):
            self._ways[y] = Way(steps, _UNIT_AXES.get(name, axis), latest)

    def _note_branch(self, steps: tuple[int | str, ...]) -> None:
        calls = [self.calls[step] for step in steps if type(step) is int]
        weights = [step for step in steps if type(step) is str]
        for call in calls if weights and len(calls) <= _LONGEST_BRANCH else ():
            call.branch_end = call.branch_end or weights[-1]
