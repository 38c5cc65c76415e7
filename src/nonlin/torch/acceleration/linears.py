"""Linear modules: recognising them, and running one alone on nonlin's product."""

from typing import Any

from torch import Tensor, is_autocast_enabled, is_grad_enabled, nn, strided

from nonlin.adapters.torch.devices import is_ordinary
from nonlin.adapters.torch.internals import MODULE_CALL, has_hooks, is_recording
from nonlin.adapters.torch.layers import LAYERS, uses_matrix_units
from nonlin.adapters.torch.operands import PLAIN, name_of
from nonlin.graph.chain import IDENTITY, Layer, chain_of
from nonlin.torch import gains
from nonlin.torch.acceleration.interception import Interceptor

_CHAINS = [chain_of(Layer(IDENTITY, (biased,))) for biased in (False, True)]
# Each class's forward, by its name, and whether its weight has shape (inputs, outputs).
_FORWARDS = {
    "torch.nn.modules.linear.Linear.forward": False,
    "transformers.pytorch_utils.Conv1D.forward": True,
}


def is_transposed(module: Any) -> bool | None:
    """Whether a linear module has its weight transposed. None for any other module, or for a subclass."""
    kind = type(module)
    forward = getattr(vars(kind).get("forward"), "__code__", None)
    is_unpatched = forward is not None and forward.co_qualname == f"{kind.__qualname__}.forward"
    return _FORWARDS.get(f"{kind.__module__}.{kind.__qualname__}.forward") if is_unpatched else None


def is_linear_class(kind: type) -> bool:
    return any(f"{base.__module__}.{base.__qualname__}.forward" in _FORWARDS for base in kind.__mro__)


def takes_products(x: Any) -> bool:
    return is_ordinary(x) and x.ndim > 0 and not is_autocast_enabled("cpu")


def weight_and_bias(module: nn.Module, transposed: bool, x: Tensor) -> tuple[Tensor, ...] | None:
    """As a layer takes them, or None unless they are plain, dense parameters of x's dtype."""
    parameters, dtype = module._parameters, x.dtype
    weight, bias = parameters.get("weight"), parameters.get("bias", ...)
    if (
        weight is None
        or type(weight) not in PLAIN
        or weight.dtype is not dtype
        or weight.layout is not strided
    ):
        return None
    if bias is None:
        return (weight.T if transposed else weight,)
    if type(bias) not in PLAIN or bias.dtype is not dtype:  # type: ignore[union-attr]
        return None
    return weight.T if transposed else weight, bias  # type: ignore[return-value]


class LinearCalls(Interceptor):
    _seen: tuple[Any, Any, bool | None] = (None, None, None)  # The class, its forward, and `is_transposed`.
    # The fewest elements of x that were worth it at the last call. Checking this first spares tiny calls.
    _fewest = 0

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        module = self.module()
        if (
            len(args) == 1
            and type(x := args[0]) in PLAIN
            and not is_recording()
            and x.numel() >= self._fewest
        ):
            result = None if kwargs else self._product(module, x)
            if result is not None:
                return result
        return getattr(module, MODULE_CALL)(*args, **kwargs)

    def _product(self, module: nn.Module, x: Tensor) -> Any:
        if not takes_products(x) or "forward" in module.__dict__ or has_hooks(module):
            return None
        kind, forward, transposed = self._seen
        if kind is not type(module) or forward is not kind.forward:
            self._seen = type(module), type(module).forward, (transposed := is_transposed(module))
        if transposed is None or not (arrays := weight_and_bias(module, transposed, x)):
            return None
        shape = arrays[0].shape
        if len(shape) != 2 or 0 in shape or shape[1] != x.shape[-1]:
            return None
        fewest, weights, rows = gains.fewest_rows(*shape), shape[0] * shape[1], x.numel() // shape[1]
        self._fewest = fewest * shape[1]
        if rows < fewest or gains.library_is_as_quick(rows, x.itemsize):
            return None
        training = is_grad_enabled() and any(a.requires_grad for a in (x, *arrays))
        if training and not gains.trains_faster(rows, weights):
            return None
        if uses_matrix_units(dtype := name_of(x.dtype), rows) or LAYERS.has_quicker_product(
            dtype, rows, weights
        ):
            return None
        try:
            return LAYERS.value(_CHAINS[len(arrays) - 1], (x, *arrays))
        except ValueError:  # A bias of another shape, for which PyTorch has its own rules.
            return None
