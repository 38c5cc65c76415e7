"""Decides a call's route, for the libraries whose arrays nonlin's kernels can read: NumPy and PyTorch."""

import array
import enum
import functools
import itertools
import math
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

from nonlin.adapters.layers.interpretation import Arrays, Layers
from nonlin.backends import selection
from nonlin.backends.cpu.driver import job_words
from nonlin.backends.cpu.layers import rules
from nonlin.backends.cpu.layers.part import divided_up
from nonlin.backends.cpu.layers.script import Jobs, Script
from nonlin.backends.cpu.layers.tape import TAPE
from nonlin.backends.cpu.scheduling import Schedule
from nonlin.backends.cpu.targets import Target
from nonlin.backends.launches import LAUNCHES, Launch, decline
from nonlin.backends.layouts import Layout, precision_of
from nonlin.backends.planner import Plan
from nonlin.graph.network.adjoint import Passes
from nonlin.graph.network.graph import Layer, NetworkGraph, chain

Layouts: TypeAlias = Sequence[Layout | None]  # A number has None.

script_for = functools.lru_cache(maxsize=512)(Script)
_NO_TILES = Schedule(None, array.array("q", job_words(0, [], [(0, [], 1, [])])).tobytes(), 0, {})


class Route(enum.Enum):
    """The routes other than one script for the whole graph."""

    LAYER_BY_LAYER = enum.auto()  # Each layer is a graph with a route of its own.
    LIBRARY = enum.auto()


class KernelLayers(Layers):
    @abstractmethod
    def quick_key(self, graph: NetworkGraph, operands: Arrays) -> Hashable | None:
        """A cheap key that most calls with other layouts do not share, or None if no kernel may run now."""

    @abstractmethod
    def layouts(self, graph: NetworkGraph, operands: Arrays) -> tuple[Layouts, str] | None:
        """The operands' layouts and the results' dtype, if a kernel can read them."""

    @abstractmethod
    def launcher(self, plan: Plan[Schedule], layouts: Layouts, target: Target) -> Launch:
        """A launch of the plan, which declines arrays with other layouts."""

    @abstractmethod
    def threads(self) -> int: ...

    @abstractmethod
    def is_quicker_itself(self, target: Target, dtype: str, size: rules.Size, rows: int) -> bool:
        """Whether these products are left to the library."""

    @abstractmethod
    def empty(self, shape: Sequence[int], like: Any) -> Any: ...

    def route(self, graph: NetworkGraph, found: tuple[Layouts, str] | None) -> Jobs | Route:
        """The one place where a route is chosen. `found` is what `layouts` gave."""
        if (target := selection.cpu_target()) is None:
            return Route.LIBRARY
        otherwise = Route.LIBRARY if graph.layer else Route.LAYER_BY_LAYER
        if found is None or (script := _script(graph, *found, target)) is None:
            return otherwise
        layouts, dtype = found
        batch_shape = layouts[0].shape[:-1]  # type: ignore[union-attr]
        rows = math.prod(batch_shape)
        if graph.given:  # Only a script can read a tape, and it can read nothing else.
            suits = layouts[len(graph.operands) :] == (script.tape_layout(rows),)
        else:
            suits = rules.is_one_script(graph, script.size, rows)
            suits = suits and not self.is_quicker_itself(target, dtype, script.size, rows)
        if not (suits and script.can_be_written):
            return otherwise
        return script.jobs(batch_shape, self.threads()) or otherwise

    def run(self, graph: NetworkGraph, operands: Arrays) -> Arrays:
        if results := self.launched(graph, operands):
            return results
        operands = self.checked(graph, operands)
        if self.quick_key(graph, operands):  # Only a kernel needs this, and it may take a copy.
            operands[0] = self.evenly_spaced(operands[0])
        return self.run_checked(graph, operands)

    def run_checked(self, graph: NetworkGraph, operands: Arrays) -> Arrays:
        if results := self.launched(graph, operands):
            return results
        return self._without_script(self.route(graph, None), graph, operands)

    def launched(self, graph: NetworkGraph, operands: Arrays) -> Arrays | None:
        """The results, if kernels may run now and can read these arrays as they are."""
        if (latest := self.quick_key(graph, operands)) is None:
            return None
        launch = LAUNCHES.get(latest)
        if launch and (results := launch(*operands)) is not None:
            return results  # type: ignore[no-any-return]
        if (found := self.layouts(graph, operands)) is None:
            return None
        if launch:  # It declined, so calls with different layouts share the quick key. Each gets a full one.
            launch = LAUNCHES.get(key := (latest, found)) or LAUNCHES.add(key, self._launch(graph, found))
        return LAUNCHES.add(latest, launch or self._launch(graph, found))(*operands)  # type: ignore[no-any-return]

    @selection.chooses_path
    def _launch(self, graph: NetworkGraph, found: tuple[Layouts, str]) -> Launch:
        (layouts, dtype), route, target = found, self.route(graph, found), selection.cpu_target()
        if target and isinstance(route, Jobs):
            first = self.launcher(route.first, layouts, target)
            if route.second is None:
                return first
            second = self.launcher(route.second, route.first.buffers[-1:], target)
            return lambda *operands: (results := first(*operands)) and (*results[:-1], *second(results[-1]))
        dtypes = {own.dtype for i in graph.arrays if (own := layouts[i])}
        has_tape = graph.given and layouts[-1] and layouts[-1].dtype == TAPE
        # The other routes need operands that have been checked and converted, and cannot read a tape.
        if target is None or dtypes != {dtype} or has_tape or not _script(graph, layouts, dtype, target):
            return decline
        # A launch with no work checks the layouts in a fraction of the time that Python would take.
        check = self.launcher(Plan(_NO_TILES, precision_of(dtype), 0, [], [], {}), layouts, target)
        follow = functools.partial(self._without_script, route, graph)
        return lambda *operands: None if check(*operands) is None else follow(operands)

    def _without_script(self, route: Jobs | Route, graph: NetworkGraph, operands: Arrays) -> Arrays:
        """Follows a route that has been chosen."""
        if route is Route.LAYER_BY_LAYER:
            if (count := self._slab_count(graph, operands)) > 1:
                return self._in_slabs(graph, operands, count)
            return self.interpreted(graph, operands, self._layer_by_route)
        if graph.layer:
            return self.layer_by_library(graph.layer, operands)
        return self.interpreted(graph, operands, self.layer_by_library)

    def _slab_count(self, graph: NetworkGraph, operands: Arrays) -> int:
        """A large batch goes in slabs of rows, so that no hidden layer's values exist for all at once."""
        if not self.quick_key(graph, operands):
            return 1
        rows = math.prod(operands[0].shape[:-1])
        if rows <= rules.FEWEST_SLAB_ROWS:
            return 1
        widest = max([operands[index].shape[0] for index in graph.weights])
        count = divided_up(rows, rules.slab_rows(widest, self.threads()))
        return count if count > 1 and _treats_rows_alike(graph, operands) else 1

    def _in_slabs(self, graph: NetworkGraph, operands: Arrays, count: int) -> Arrays:
        batch_shape = operands[0].shape[:-1]
        rows = math.prod(batch_shape)
        batches, results = {i: self.as_rows(operands[i]) for i in graph.batches}, list[Any]()
        edges = [rows * index // count // 64 * 64 for index in range(count)]
        for start, stop in itertools.pairwise([*edges, rows]):
            slab = [batches[i][start:stop] if i in batches else a for i, a in enumerate(operands)]
            parts = self.interpreted(graph, slab, self._layer_by_route)
            results = results or [self.empty((*batch_shape, *part.shape[1:]), part) for part in parts]
            for result, part in zip(results, parts, strict=True):
                result.reshape(rows, *part.shape[1:])[start:stop] = part
        return results

    def _layer_by_route(self, layer: Layer, operands: Arrays) -> Arrays:
        return self.run_checked(chain(layer), operands)

    def evenly_spaced(self, batch: Any) -> Any:
        """The batch, or a copy if its rows are not evenly spaced in memory."""
        return self.as_rows(batch).reshape(batch.shape) if len(batch.shape) > 2 else batch

    def gradients(self, passes: Passes, operands: Arrays, kept: Arrays, grads: Arrays) -> Arrays:
        return self.from_kept(passes, operands, kept, grads) or self.from_the_start(passes, operands, grads)

    def from_kept(self, passes: Passes, operands: Arrays, kept: Arrays, grads: Arrays) -> Arrays | None:
        """The gradients, unless they need a tape and no kernel may run now."""
        arguments = passes.for_backward(operands, kept, [*map(self.evenly_spaced, grads)])
        if kept and str(kept[0].dtype).endswith(TAPE):  # PyTorch's name for it starts with "torch.".
            return self.launched(passes.backward, arguments)
        return self.run_checked(passes.backward, arguments)

    def from_the_start(self, passes: Passes, operands: Arrays, grads: Arrays) -> Arrays:
        """The gradients, by way of another forward pass."""
        operands = self.converted(passes.forward, operands)
        kept = self.interpreted(passes.forward, operands, self._layer_by_route)[len(passes.forward.results) :]
        return self.run_checked(passes.backward, passes.for_backward(operands, kept, grads))


def _script(graph: NetworkGraph, layouts: Layouts, dtype: str, target: Target) -> Script | None:
    """None unless all batches have the same rows, evenly spaced. It raises if the shapes do not fit."""
    number = Layout((), (), precision_of(dtype).name)
    own = [layout or number for layout in layouts[: len(graph.operands)]]
    batch_shape, has_fixed_rows = own[0].shape[:-1], bool(graph.layer and graph.layer.by_column)
    for index in graph.batches:
        layout = own[index]
        if not layout.shape or layout.shape[:-1] != batch_shape or 0 in batch_shape:
            return None
        if (rows := _with_two_axes(layout)) is None:
            return None
        # One script serves any number of rows, unless that number is a stride of its result.
        own[index] = rows if has_fixed_rows else Layout((1, rows.shape[1]), rows.strides, rows.dtype)
    return script_for(graph, tuple(own), dtype, target)


def _with_two_axes(layout: Layout) -> Layout | None:
    """A batch as (rows, units), or None if its rows are not evenly spaced."""
    rows, down = 1, 0
    for size, stride in zip(layout.shape[-2::-1], layout.strides[-2::-1], strict=True):
        if size != 1:
            if rows > 1 and stride != rows * down:
                return None
            rows, down = rows * size, down if rows > 1 else stride
    return Layout((rows, layout.shape[-1]), (down, layout.strides[-1]), layout.dtype)


def _treats_rows_alike(graph: NetworkGraph, operands: Arrays) -> bool:
    """Whether any rows can be run on their own, to give the same rows of the results."""
    parameters = (operands[index] for index in graph.parameters)
    return not graph.is_training and all(len(getattr(a, "shape", ())) < 2 for a in parameters)
