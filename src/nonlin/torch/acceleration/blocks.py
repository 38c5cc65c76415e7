"""The interceptor for an nn.Sequential, which runs its linear layers and their activations as one network."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from torch import Tensor, is_grad_enabled, nn

from nonlin.adapters.torch.devices import is_dense_on_cpu
from nonlin.torch.acceleration import gains
from nonlin.torch.acceleration.guards import Guard, is_patched, settings_of
from nonlin.torch.acceleration.interception import Interceptor, is_compiled
from nonlin.torch.acceleration.linears import Dense, Run, is_transposed
from nonlin.torch.acceleration.programs import program_of
from nonlin.torch.recognition import Known, recognise


class Stretch(NamedTuple):
    """Modules from `start` up to `stop`, and the run that can take their place."""

    start: int
    stop: int
    run: Run


def _as_activation(module: Any) -> Known | None:
    """What a module computes, if it is an activation that a layer can apply."""
    known = recognise(module) if isinstance(module, nn.Module) else None
    if known is None or known.mismatch or known.activation._incomplete or is_patched(module):
        return None
    function = known.activation
    if module._parameters or module._buffers or any(map(callable, settings_of(module).values())):
        return None
    if function.kind not in ("elementwise", "rowwise") or {"training", "rng"} & function._settings.keys():
        return None
    # With no `dim`, PyTorch picks an axis by the input's rank.
    is_along_last = function.kind == "elementwise" or getattr(module, "dim", None) == -1
    if function._binding.variant.needs_dtype:  # A block has one program for every dtype.
        return None
    is_whole = not function._binding.variant.trace.per_row
    return (
        known
        if is_along_last and is_whole and all(type(v) is float for v in function._binding.values)
        else None
    )


def _does_nothing(module: Any) -> bool:
    if type(module) is nn.Dropout:
        is_idle = type(module.p) in (int, float) and (
            module.p == 0 or (0 < module.p <= 1 and not module.training)
        )
        return is_idle and not is_patched(module)
    return type(module) is nn.Identity and not is_patched(module)


def stretches(modules: Sequence[Any], spares_memory: bool) -> Iterator[Stretch]:
    """With `spares_memory`, a run stops short of a last activation that would make training keep more."""
    layers: list[Dense] = []
    stop, is_activated, is_costly = 0, True, False
    for position, module in enumerate([*modules, nn.Module()]):  # The extra module ends the last run.
        module = nn.Module() if is_compiled(module) else module
        if (transposed := is_transposed(type(module))) is not None and not is_patched(module):
            layers.append(Dense(position, transposed))
            stop, is_activated, is_costly = position + 1, False, False
        elif _does_nothing(module):
            continue
        elif not is_activated and (known := _as_activation(module)):
            layers[-1] = layers[-1]._replace(
                program=program_of(known), numbers=known.activation._binding.values
            )
            stop, is_activated = position + 1, True
            is_costly = spares_memory and gains.costs_memory_after_a_layer(
                known.activation.name, known.inplace
            )
        elif layers:
            if is_costly:
                layers[-1], stop = Dense(*layers[-1][:2]), layers[-1].position + 1
            if (run := Run(layers)).is_fused:
                yield Stretch(layers[0].position, stop, run)
            layers, is_activated = [], True


class _Fusion:
    """What can be fused among a Sequential's modules, which are given as itself and then its children."""

    def __init__(self, modules: Sequence[Any], spares_memory: bool) -> None:
        is_known = type(modules[0]) is nn.Sequential and not is_patched(modules[0])
        self.stretches = list(stretches(modules, spares_memory)) if is_known else []
        bypassed = [i for start, stop, _ in self.stretches for i in range(start, stop)]
        # A dropout that now stops a run is watched too, since evaluation would join the two sides.
        dropouts = [i for i, module in enumerate(modules) if type(module) is nn.Dropout]
        self.guard = Guard(modules, sorted({0, *bypassed, *dropouts}))


class BlockCalls(Interceptor):
    """The option is `more_memory`."""

    serves = nn.Sequential

    def __init__(self, module: nn.Module, more_memory: bool) -> None:
        super().__init__(module, more_memory)
        self._fusions: dict[tuple[bool, bool], _Fusion] = {}  # By the mode, and by whether gradients are on.

    def might_gain(self, module: Any, x: Tensor) -> range:
        if x.requires_grad and is_grad_enabled():
            return gains.NONE  # The rules would refuse each run.
        modules = [module, *module._modules.values()]
        # A dropout joins or parts runs as the mode changes, and x says nothing of a later run's input.
        found = [] if nn.Dropout in map(type, modules) else self._fusion(modules).stretches
        if len(found) == 1 and found[0].start == 1:
            return found[0].run.might_gain(modules, x)
        return gains.ALL if found or nn.Dropout in map(type, modules) else gains.NONE

    def _fusion(self, modules: Sequence[Any]) -> _Fusion:
        fusion = self._fusions.get(key := (modules[0].training, is_grad_enabled()))
        if fusion is None or not fusion.guard.holds(modules):
            fusion = self._fusions[key] = _Fusion(modules, is_grad_enabled() and not self.options[0])
        return fusion

    def attempt(self, module: Any, x: Any) -> Any:
        fusion = self._fusion(modules := [module, *module._modules.values()])
        if not fusion.stretches or any(fusion.guard.hooks):
            return None
        done = 1
        for start, stop, run in fusion.stretches:
            for child in modules[done:start]:
                x = child(x)
            # The modules that have just run may have set a hook.
            may_fuse = start == 1 or (is_dense_on_cpu(x) and not any(fusion.guard.hooks))
            result = run.result(modules, x) if may_fuse else None
            done, x = (start, x) if result is None else (stop, result[0])
        for child in modules[done:]:
            x = child(x)
        return (x,)
