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
        self._decisions: dict[tuple[Any, ...], tuple[Any, range]] = {}

    def result(self, modules: Sequence[nn.Module], x: Tensor) -> Any:
        """The one result, or None to leave the call to the modules."""
        graph, operands, sizes = self.call(modules, x)
        if x.numel() not in sizes or is_autocast_enabled("cpu") or not gains.wants_full_precision():
            return None
        try:
            return profiled("layers" if self.is_fused else "linear", LAYERS.differentiable, graph, operands)
        except ValueError:  # Shapes that do not fit. PyTorch has its own rules and messages for them.
            return None

    def call(self, modules: Sequence[nn.Module], x: Tensor) -> tuple[Any, list[Any], range]:
        """The graph, its operands, and the sizes of x that gain. With no graph, PyTorch has its own rules."""
        operands: list[Any] = [x]
        biased: tuple[bool, ...] = ()
        dtype = x.dtype
        for position, transposed, _, numbers in self.layers:
            parameters: Any = modules[position]._parameters
            weight, bias = parameters.get("weight"), parameters.get("bias", ...)
            if type(weight) not in PLAIN or weight.dtype is not dtype or weight.layout is not strided:
                return None, [], gains.NONE
            if bias is None:
                operands += (weight.t() if transposed else weight, *numbers)
            elif type(bias) in PLAIN and bias.dtype is dtype:
                operands += (weight.t() if transposed else weight, bias, *numbers)
            else:
                return None, [], gains.NONE
            biased += (bias is not None,)
        trained = is_grad_enabled() and tuple([type(a) is not float and a.requires_grad for a in operands])
        key = biased, dtype, trained, operands[1].shape
        if key not in self._decisions:
            self._decisions[key] = self._decide(biased, operands)
        graph, sizes = self._decisions[key]
        return graph, operands, sizes

    def _decide(self, biased: Sequence[bool], operands: list[Any]) -> tuple[Any, range]:
        graph = chain(*(Layer(layer.program, flag) for layer, flag in zip(self.layers, biased, strict=True)))
        x, weights = operands[0], [operands[index] for index in graph.weights]
        is_training = is_grad_enabled() and any(operands[index].requires_grad for index in graph.arrays)
        if not all(weight.ndim == 2 and weight.numel() and weight.is_cpu for weight in weights):
            return None, gains.NONE
        if is_training and self.is_fused and not all(weight.requires_grad for weight in weights):
            return None, gains.NONE  # For a frozen layer, PyTorch need not keep the input.
        products = gains.Products(
            tuple([tuple(weight.shape) for weight in weights]),
            name_of(x.dtype),
            is_training,
            input_needs_gradient=self.is_fused and is_training and x.requires_grad,
            is_by_column=weights[0].stride(0) < weights[0].stride(1),
        )
        rows, inputs = gains.rows_that_gain(products), weights[0].shape[1]
        return graph, range(rows.start * inputs, rows.stop * inputs)

    def might_gain(self, modules: Sequence[nn.Module], x: Tensor) -> range:
        """Odd weights are looked at in each call, since they may change."""
        graph, _, sizes = self.call(modules, x)
        return sizes if graph else gains.ALL


class LinearCalls(Interceptor):
    _chosen: tuple[Guard, Run | None] | None = None

    def might_gain(self, module: Any, x: Tensor) -> range:
        run = self._current(module)[1]
        return run.might_gain((module,), x) if run else gains.ALL

    def attempt(self, module: Any, x: Tensor) -> Any:
        guard, run = self._current(module)
        return run.result((module,), x) if run and not any(guard.hooks) else None

    def _current(self, module: nn.Module) -> tuple[Guard, Run | None]:
        if self._chosen is None or not self._chosen[0].holds((module,)):
            transposed = is_transposed(type(module))
            run = None if transposed is None or is_patched(module) else Run([Dense(0, transposed)])
            self._chosen = Guard([module], [0]), run
        return self._chosen
