"""Finds out what a module's `forward` does, without running any of the model or changing anything.

`forward` runs on stand-ins: for its input, for `self`, and for its globals. They record each operation on a
tensor in a graph, and each other value that is read as a *guard*. They refuse all else, such as storing a
value, or branching on a tensor. So while the guards hold, the graph does just what `forward` does.
"""

import functools
import inspect
import operator
from collections.abc import Callable
from types import FunctionType, MethodType, ModuleType
from typing import Any, NoReturn

import torch
from torch import Tensor, fx, nn

from nonlin.function import Activation
from nonlin.torch.acceleration.bytecode import Unreadable, compared_with_none
from nonlin.torch.recognition import StandIn, recognise

Getter = Callable[[Any], Any]  # From the module to a value that its forward reads.

_CONSTANTS = (type(None), bool, int, float, str, torch.dtype)
_NAMESPACES = (torch, nn, nn.functional)
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "pow", "matmul")


def _refuse(*arguments: Any) -> NoReturn:
    raise Unreadable


class _Opaque:
    """Python would answer these questions about the stand-in, and not about what it stands for."""

    __bool__ = __eq__ = __ne__ = __hash__ = __repr__ = __format__ = _refuse
    __iter__ = __setattr__ = __delattr__ = _refuse


class Reading:
    """A module's forward as a graph of calls, whose arguments are the `callables`, the module and x.

    The graph is right while each of `getters` gives the value that is beside it in `values`.
    """

    def __init__(self, module: nn.Module) -> None:
        self.graph, self.callables = fx.Graph(), dict[fx.Node, Any]()
        self.getters: list[Getter] = []
        self.values: list[Any] = []
        self.skipped: list[nn.Module] = []  # Those that return their input, and so are not in the graph.
        self._module, self._x = self.graph.placeholder("module"), self.graph.placeholder("x")
        self.is_readable = False
        try:
            self._read(module)
            self.is_readable = True
        except Exception:  # Whatever a stand-in's limits lead to, the real forward can still be run.
            return

    def _read(self, module: nn.Module) -> None:
        x, kind = _Symbol(self, self._x), type(module)
        forward = self._guarded(lambda module: type(module).forward, kind.forward)
        if forward is nn.Sequential.forward and kind.__iter__ is nn.Sequential.__iter__:  # type: ignore[attr-defined]
            for child in self._guarded(_children, _children(module)):
                x = self.call(child, (x,), {})
        else:
            x = self.sandboxed(forward)(_Spy(self, module, lambda module: module), x)
        self.graph.output(_nodes(x))

    def _guarded(self, getter: Getter, value: Any) -> Any:
        self.getters.append(getter)
        self.values.append(value)
        return value

    def stand_in(self, getter: Getter, value: Any) -> Any:
        """What `forward` gets in place of a value that it reads."""
        if isinstance(value, Tensor):  # Read at each call, since optimisers and wrappers swap tensors.
            self._guarded(lambda module: isinstance(getter(module), Tensor), True)
            return self.record(getter, (_Symbol(self, self._module),), {})
        if isinstance(value, MethodType) and isinstance(value.__self__, nn.Module):
            function = self._guarded(lambda module: getter(module).__func__, value.__func__)
            owner = _Spy(self, value.__self__, lambda module: getter(module).__self__)
            return functools.partial(self.sandboxed(function), owner)
        self._guarded(getter, value)
        return value if _is_constant(value) else _Spy(self, value, getter)

    def sandboxed(self, function: Any) -> Callable[..., Any]:
        """The function, with stand-ins for its globals, and with no built-ins."""
        if type(function) is not FunctionType or function.__closure__ or function.__kwdefaults__:
            raise Unreadable
        if not _is_constant(function.__defaults__):
            raise Unreadable
        compared = compared_with_none(function.__code__)

        def run(*args: Any, **kwargs: Any) -> Any:
            given = inspect.signature(function, follow_wrapped=False).bind(*args, **kwargs).arguments
            if any(type(given.get(name)) is _Symbol for name in compared):
                raise Unreadable  # It may stand for None, as a child's result may be.
            names = _Globals(self, function.__globals__)
            result = FunctionType(function.__code__, names, None, function.__defaults__)(*args, **kwargs)
            if len(names) > 1:
                raise Unreadable  # It has assigned to a global.
            return result

        return run

    def placeholder(self, value: Any) -> fx.Node:
        with self.graph.inserting_before(self._module):
            node = self.graph.placeholder(f"given_{len(self.callables)}")
        self.callables[node] = value
        return node

    def record(self, function: Any, args: Any, kwargs: Any) -> "_Symbol":
        """Even an operator is recorded as a call, since torch.fx would print `(-2) ** x` as `-2 ** x`."""
        arguments = self.placeholder(function), *_nodes(tuple(args))
        return _Symbol(self, self.graph.call_function(operator.call, arguments, _nodes(kwargs)))

    def call(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if _is_transformers_chunker(callee) and not kwargs and not args[1]:
            return args[0](*args[3:])  # It inspects its function, and then with no chunks just calls it.
        is_operation = (
            isinstance(callee, nn.Module | Activation | StandIn) or _is_pytorchs(callee) or recognise(callee)
        )
        if not is_operation:
            return self.sandboxed(callee)(*args, **kwargs)
        if not args or type(args[0]) not in (_Symbol, list, tuple) or _is_constant(args[0]):
            raise Unreadable  # It may be a question about PyTorch's state, such as `is_grad_enabled`.
        if isinstance(callee, nn.Module) and {list, dict} & {*map(type, (*args, *kwargs.values()))}:
            raise Unreadable  # The child may add to it.
        if type(args[0]) is _Symbol and _returns_its_input(callee, args, kwargs):
            if isinstance(callee, nn.Module):
                self.skipped.append(callee)
            return args[0]
        if kwargs and all(map(_is_constant, kwargs.values())):
            callee, kwargs = functools.partial(callee, **kwargs), {}
        return self.record(callee, args, kwargs)


class _Globals(dict[str, Any]):
    def __init__(self, reading: Reading, real: dict[str, Any]) -> None:
        super().__init__(__builtins__={})
        self.reading, self.real = reading, real

    def __missing__(self, name: str) -> Any:
        real = self.real
        return self.reading.stand_in(lambda _: real[name], real[name])


def _children(module: nn.Module) -> list[Any]:
    """Unlike `Module.children`, it lists a child as often as it occurs."""
    return [*module._modules.values()]


def _is_constant(value: Any) -> bool:
    return all(map(_is_constant, value)) if type(value) is tuple else type(value) in _CONSTANTS


def _is_transformers_chunker(function: Any) -> bool:
    name = type(function) is FunctionType and f"{function.__module__}.{function.__name__}"
    return name == "transformers.pytorch_utils.apply_chunking_to_forward"


def _is_pytorchs(function: Any) -> bool:
    name = getattr(function, "__name__", "")
    return inspect.isroutine(function) and any(vars(space).get(name) is function for space in _NAMESPACES)


def _returns_its_input(callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if callee is nn.functional.dropout:
        given = inspect.signature(callee).bind(*args, **kwargs).arguments
        return given.get("training") is False or given.get("p") == 0
    if len(args) > 1 or kwargs or not isinstance(callee, nn.Module) or "forward" in vars(callee):
        return False
    return type(callee) is nn.Identity or (type(callee) is nn.Dropout and not (callee.training and callee.p))


def _nodes(value: Any) -> Any:
    """The value with each _Symbol in it replaced by its node."""

    def node(leaf: Any) -> Any:
        if type(leaf) is _Symbol:
            return vars(leaf)["node"]
        return leaf if leaf is ... or _is_constant(leaf) else _refuse()

    return fx.node.map_aggregate(value, node)


class _Spy(_Opaque):
    """Stands for an object whose attributes may be read, and which may be called."""

    def __init__(self, reading: Reading, value: Any, getter: Getter) -> None:
        vars(self)["_spied"] = reading, value, getter

    def __getattr__(self, name: str) -> Any:
        reading, value, getter = self._spied
        is_computed = isinstance(inspect.getattr_static(value, name, None), property)
        if is_computed or (isinstance(value, ModuleType) and value not in _NAMESPACES):
            raise Unreadable
        return reading.stand_in(lambda module: getattr(getter(module), name), getattr(value, name))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        reading, value, _ = self._spied
        return reading.call(value, args, kwargs)


class _Symbol(_Opaque):
    """Stands for a tensor, or for whatever else a node of the graph gives."""

    def __init__(self, reading: Reading, node: fx.Node) -> None:
        vars(self).update(_reading=reading, node=node)

    def __getattr__(self, name: str) -> Any:
        return _refuse() if name.startswith("_") else self._reading.record(getattr, (self, name), {})

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._reading.record(operator.call, (self, *args), kwargs)


def _recorder(function: Any, order: int = 1) -> Callable[..., _Symbol]:
    return lambda *args: args[0]._reading.record(function, args[::order], {})


for _name in (*_ARITHMETIC, *(f"i{name}" for name in _ARITHMETIC), "neg", "getitem"):
    setattr(_Symbol, f"__{_name}__", _recorder(getattr(operator, _name)))
for _name in _ARITHMETIC:
    setattr(_Symbol, f"__r{_name}__", _recorder(getattr(operator, _name), -1))
