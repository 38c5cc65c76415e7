"""The interceptor for a module whose forward has layers that can be fused, such as an nn.Sequential."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from torch import fx, nn

from nonlin.adapters.torch.internals import has_hooks, hook_tables
from nonlin.torch.acceleration.activations import HeldFunctionCalls
from nonlin.torch.acceleration.fusion import Fused, fuse
from nonlin.torch.acceleration.linears import takes_products
from nonlin.torch.acceleration.reading import Reading

_state_of = operator.attrgetter("__class__", "__class__.forward", "__dict__")


class Plan:
    """A forward with its layers fused, and all that must stay the same for that to be right.

    It holds the module's children but not the module, whose memory a cycle would keep.
    """

    def __init__(self, module: nn.Module, more_memory: bool) -> None:
        reading = Reading(module)
        self.fused: list[Fused] = fuse(reading, more_memory) if reading.is_readable else []
        self._getters, self._values = reading.getters, reading.values
        layers = [layer for run in self.fused for layer in run.layers]
        # The modules and functions that are no longer called.
        self.bypassed = [m for layer in layers for m in (*layer.linears, layer.activation)] + reading.skipped
        self._children = [child for child in self.bypassed if isinstance(child, nn.Module)]
        self._states = [(kind, forward, dict(own)) for kind, forward, own in map(_state_of, self._children)]
        self.hooks = [table for child in self._children for table in hook_tables(child)]
        self.run: Callable[..., Any] | None = None
        if self.fused:
            forward = fx.GraphModule(nn.Module(), reading.graph).forward
            self.run = functools.partial(forward, *reading.callables.values())

    def holds_for(self, module: nn.Module) -> bool:
        """Whether nothing has changed. It is quick, since lists compare their items by identity first."""
        try:
            values = [getter(module) for getter in self._getters]
            return values == self._values and [*map(_state_of, self._children)] == self._states
        except (AttributeError, KeyError, RuntimeError, ValueError):
            return (
                False  # A value is gone, or has become an array, whose comparison is neither true nor false.
            )


class BlockCalls(HeldFunctionCalls):
    """The options are `more_memory`, and then those for any functions that the module holds."""

    _plans_left = 32  # A plan takes milliseconds to make, so a module that keeps changing is given up.

    def __init__(self, module: nn.Module, more_memory: bool, *stand_ins: Any) -> None:
        super().__init__(module, *stand_ins)
        self.options = more_memory, *stand_ins
        self._plans: dict[bool, Plan] = {}  # For training mode and for evaluation.

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        module = self.module()
        is_plain = len(args) == 1 and not kwargs and takes_products(args[0])
        if is_plain and "forward" not in module.__dict__ and not has_hooks(module):
            plan = self._plans.get(module.training)
            if plan is None or not (any(plan.hooks) or plan.holds_for(module)):
                plan = self._new_plan(module)
            if plan and plan.run and not any(plan.hooks):
                return plan.run(module, args[0])
        return super().__call__(*args, **kwargs)

    def _new_plan(self, module: nn.Module) -> Plan | None:
        self._plans.pop(module.training, None)
        if not self._plans_left:
            return None
        self._plans_left -= 1
        return self._plans.setdefault(module.training, Plan(module, self.options[0]))
