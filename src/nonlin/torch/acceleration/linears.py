"""Linear modules: recognising them, and running one alone or several with their activations."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor, is_autocast_enabled, is_grad_enabled, nn, strided

from nonlin.adapters.torch.layers import LAYERS
from nonlin.adapters.torch.operands import PLAIN, name_of
from nonlin.graph.network.graph import Layer, chain
from nonlin.graph.network.nodes import IDENTITY
from nonlin.graph.program import Program
from nonlin.torch.acceleration import gains
from nonlin.torch.acceleration.guards import Guard, is_patched
from nonlin.torch.acceleration.interception import Interceptor, profiled

# Each class by its name, and whether its weight has shape (inputs, outputs).
_CLASSES = {"torch.nn.modules.linear.Linear": False, "transformers.pytorch_utils.Conv1D": True}


def is_transposed(kind: type) -> bool | None:
    """Whether a linear module has its weight transposed. None for any other class, or for a subclass."""
    return _CLASSES.get(f"{kind.__module__}.{kind.__qualname__}")


def is_linear_class(kind: type) -> bool:
    return any(is_transposed(base) is not None for base in kind.__mro__)


class Dense(NamedTuple):
    """One linear module, and the activation after it."""

    position: int  # Among the modules that a run is given.
    transposed: bool
    program: Program = IDENTITY
    numbers: tuple[float, ...] = ()  # The activation's parameters.


class Run:
    """Layers that go to nonlin as one graph, in each call where the rules say that this gains."""

    def __init__(self, layers: Sequence[Dense]) -> None:
        self.layers, self.is_fused = layers, len(layers) > 1 or layers[0].program is not IDENTITY
        self._decisions: dict[tuple[Any, ...], tuple[range, Any]] = {}

    def result(self, modules: Sequence[nn.Module], x: Tensor) -> Any:
        """The one result, or None to leave the call to the modules."""
        operands, is_tracked = [x], is_grad_enabled()
        key: list[Any] = [x.dtype, is_tracked and x.requires_grad]
        for position, transposed, _, numbers in self.layers:
            parameters: Any = modules[position]._parameters
            weight, bias = parameters.get("weight"), parameters.get("bias", ...)
            if type(weight) not in PLAIN or weight.layout is not strided or weight.is_nested:
                return None
            key += weight.shape, weight.dtype, is_tracked and weight.requires_grad
            operands.append(weight.T if transposed and weight.ndim == 2 else weight)
            if bias is not None:
                if type(bias) not in PLAIN:
                    return None
                key += bias.dtype, is_tracked and bias.requires_grad
                operands.append(bias)
            operands += numbers  # type: ignore[arg-type]
        sizes, graph = self._decisions.get(known := tuple(key)) or self._decide(known, modules, operands)
        if x.numel() not in sizes or is_autocast_enabled("cpu") or not gains.wants_full_precision():
            return None
        try:
            return profiled("layers" if self.is_fused else "linear", LAYERS.differentiable, graph, operands)
        except ValueError:  # Shapes that do not fit. PyTorch has its own rules and messages for them.
            return None

    def _decide(
        self, key: tuple[Any, ...], modules: Sequence[nn.Module], operands: list[Any]
    ) -> tuple[range, Any]:
        """The sizes of x that gain, and the graph."""
        biased = [modules[layer.position]._parameters["bias"] is not None for layer in self.layers]
        graph = chain(*(Layer(layer.program, flag) for layer, flag in zip(self.layers, biased, strict=True)))
        x, arrays = operands[0], [operands[index] for index in graph.arrays]
        shapes, rows = tuple([tuple(operands[index].shape) for index in graph.weights]), range(0)
        is_training = is_grad_enabled() and any(a.requires_grad for a in arrays)
        # For a frozen layer PyTorch need not keep the input, and it has its own rules for odd arrays.
        is_frozen = (
            is_training and self.is_fused and not all(operands[i].requires_grad for i in graph.weights)
        )
        fits = all(a.dtype is x.dtype and a.is_cpu for a in arrays) and all(
            len(s) == 2 and 0 not in s for s in shapes
        )
        if fits and not is_frozen:
            rows = gains.rows_that_gain(
                gains.Products(
                    shapes, name_of(x.dtype), self.is_fused, is_training, key[1], self.layers[0].transposed
                )
            )
        inputs = shapes[0][1] if rows else 1
        if len(self._decisions) > 16:
            self._decisions.clear()
        self._decisions[key] = range(rows.start * inputs, rows.stop * inputs, inputs), graph
        return self._decisions[key]


class LinearCalls(Interceptor):
    _chosen: tuple[Guard, Run | None] | None = None

    def might_gain(self, module: Any, dtype: Any, needs_gradient: bool) -> range:
        shape = (
            tuple(getattr(module._parameters.get("weight"), "shape", ())) if self._current(module)[1] else ()
        )
        if len(shape) != 2:
            return gains.ALL
        shape = shape[::-1] if (transposed := bool(is_transposed(type(module)))) else shape
        rows = gains.rows_that_gain(
            gains.Products((shape,), name_of(dtype), False, needs_gradient, needs_gradient, transposed)
        )
        return range(rows.start * shape[1], rows.stop * shape[1])

    def attempt(self, module: Any, x: Tensor) -> Any:
        guard, run = self._current(module)
        return run.result((module,), x) if run and guard.is_free((module,)) else None

    def _current(self, module: nn.Module) -> tuple[Guard, Run | None]:
        if self._chosen is None or not self._chosen[0].holds((module,)):
            transposed = is_transposed(type(module))
            run = None if transposed is None or is_patched(module) else Run([Dense(0, transposed)])
            self._chosen = Guard([module], [0]), run
        return self._chosen
