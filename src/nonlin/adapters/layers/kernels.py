"""Layers for the libraries whose arrays nonlin's own kernels can read: NumPy's, and tensors on the CPU."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any

from nonlin.adapters.layers.composition import Kept, Layers
from nonlin.backends import selection
from nonlin.backends.cpu.layers.planner import plan_layers
from nonlin.backends.cpu.layers.rules import slab_rows
from nonlin.backends.cpu.layers.task import Goal, Task
from nonlin.backends.cpu.scheduling import Schedule
from nonlin.backends.cpu.targets import Target
from nonlin.backends.layouts import Layout, dense_strides
from nonlin.backends.planner import LAUNCHES, Launch, Plan, remember
from nonlin.graph.chain import IDENTITY, Chain, Layer, chain_of
from nonlin.graph.extent import Extent

_LINEAR = [Task(chain_of(Layer(IDENTITY, (biased,))), Goal.UNROUNDED) for biased in (False, True)]


class KernelLayers(Layers):
    @abstractmethod
    def quick_key(self, task: Task, operands: Sequence[Any]) -> Hashable | None:
        """A cheap key that most calls with other layouts do not share, or None if no kernel may run now."""

    @abstractmethod
    def layouts(self, chain: Chain, operands: Sequence[Any]) -> tuple[tuple[Layout | None, ...], str] | None:
        """Each operand's layout (None for a number) and the result's dtype, if a kernel can read them."""

    @abstractmethod
    def launcher(self, plan: Plan[Schedule], layouts: Sequence[Layout | None], target: Target) -> Launch:
        """A launch of the plan, which returns None for arrays with other layouts."""

    @abstractmethod
    def threads(self) -> int: ...

    @abstractmethod
    def has_quicker_product(self, dtype: str, rows: int, weights: int) -> bool: ...

    @abstractmethod
    def empty(self, shape: Sequence[int], like: Any) -> Any: ...

    def launched(self, task: Task, operands: Sequence[Any]) -> tuple[Any, ...] | None:
        """The results, if kernels can take these arguments as they are."""
        if (latest := self.quick_key(task, operands)) is None:
            return None
        launch: Launch | None = LAUNCHES.get(latest)
        if launch and (results := launch(*operands)) is not None:
            return results
        if (found := self.layouts(task.chain, operands)) is None:
            return None
        if (launch := LAUNCHES.get((latest, found), ...)) is ...:
            launch = remember((latest, found), self._planned(task, *found))
        return launch and remember(latest, launch)(*operands)

    def target_for(self, chain: Chain, layouts: Sequence[Layout | None], dtype: str) -> Target | None:
        """The processor to compile for, or None if the products are left to the array library."""
        shapes = [layout.shape if layout else () for layout in layouts]
        rows, weights = math.prod(shapes[0][:-1]), sum(math.prod(shapes[i]) for i in chain.weights)
        return None if self.has_quicker_product(dtype, rows, weights) else selection.cpu_target()

    @selection.chooses_path
    def _planned(self, task: Task, layouts: tuple[Layout | None, ...], dtype: str) -> Launch | None:
        chain = task.chain
        if (target := self.target_for(chain, layouts, dtype)) is None:
            return None
        shapes = [layout.shape if layout else () for layout in layouts]
        rows, weights = math.prod(shapes[0][:-1]), [shapes[i] for i in chain.weights]
        if plan := plan_layers(task, layouts, dtype, target, self.threads()):
            return self.launcher(plan, layouts, target)
        if task.goal is not Goal.VALUE or len(chain.layers) == 1 or rows > slab_rows(weights, self.threads()):
            return None
        # Wide layers get a launch each, so that threads can share each one's weights between them.
        launches, x = [], layouts[0]
        for single, part in chain.singles:
            if (launch := self._planned(Task(single), (x, *layouts[part]), dtype)) is None:
                return None
            launches.append((launch, part))
            shape = (*shapes[0][:-1], shapes[part.start][0])
            x = Layout.of_elements(shape, dense_strides(shape), dtype)

        def one_after_another(*operands: Any) -> tuple[Any, ...] | None:
            results: Any = operands
            for launch, part in launches:
                if (results := launch(results[0], *operands[part])) is None:
                    return None
            return results  # type: ignore[no-any-return]

        return one_after_another

    def linear(self, x: Any, weight: Any, bias: Any = None) -> Any:
        results = self.launched(_LINEAR[bias is not None], (x, weight) if bias is None else (x, weight, bias))
        return results[0] if results else self.product(x, weight, bias)

    def value(self, chain: Chain, operands: Sequence[Any]) -> Any:
        task = tuple.__new__(Task, (chain, Goal.VALUE, ()))
        if results := self.launched(task, operands):
            return results[0]
        x, *others = operands = self.checked(chain, operands)
        if self.quick_key(task, operands) is None or not _treats_rows_alike(chain, operands):
            return self.layer_by_layer(chain, operands, None)

        def of_slab(rows: Any) -> Any:
            results = self.launched(task, (rows, *others))
            return results[0] if results else self.layer_by_layer(chain, (rows, *others), None)

        # A large batch goes in slabs of rows, so that no hidden layer's values exist for all of it at once.
        weights = [operands[index].shape for index in chain.weights]
        rows, shape = self.as_rows(x), (*x.shape[:-1], weights[-1][0])
        count = -(-rows.shape[0] // slab_rows(weights, self.threads())) if len(chain.layers) > 1 else 1
        if count <= 1:
            return of_slab(x) if rows is x else of_slab(rows).reshape(shape)
        result = self.empty(shape, x)
        edges = [rows.shape[0] * index // count // 64 * 64 for index in range(count)]
        for start, stop in itertools.pairwise([*edges, rows.shape[0]]):
            self.as_rows(result)[start:stop] = of_slab(rows[start:stop])
        return result

    def one_layer(self, chain: Chain, operands: Sequence[Any], kept: list[Any] | None) -> Any:
        results = self.launched(Task(chain, Goal.VALUE if kept is None else Goal.VALUE_AND_SUMS), operands)
        if results is None:
            return super().one_layer(chain, operands, kept)
        if kept is not None:
            kept += results[1:]
        return results[0]

    def forward(self, chain: Chain, operands: Sequence[Any]) -> tuple[Sequence[Any], Any, Kept]:
        if results := self.launched(tuple.__new__(Task, (chain, Goal.VALUE_AND_TAPE, ())), operands):
            return operands, results[0], tuple.__new__(Kept, (results[1:], True))
        return super().forward(chain, operands)

    def gradients(
        self, chain: Chain, operands: Sequence[Any], kept: Kept, grad: Any, wanted: tuple[int, ...]
    ) -> list[Any]:
        if not kept.is_tape:
            return super().gradients(chain, operands, kept, grad, wanted)
        task = tuple.__new__(Task, (chain, Goal.GRADIENTS, wanted))
        results = self.launched(task, (*operands, *kept.arrays, grad))
        if results is None:  # Only a kernel can read the tape.
            operands, _, kept = super().forward(chain, operands)
            return super().gradients(chain, operands, kept, grad, wanted)
        found = list(results)
        for index, position in enumerate(wanted):
            if position:
                found[index] = self._finished(found[index], chain, position, operands[position], grad)
        return found

    def _finished(self, sums: Any, chain: Chain, position: int, operand: Any, grad: Any) -> Any:
        """An operand's gradient, from a kernel's sums in the compute type."""
        if sums.ndim > (2 if position in chain.weights else 1):
            sums = self.total(sums)
        if position in chain.arrays:
            return sums if sums.dtype is grad.dtype else self.cast(sums, grad)
        shape = getattr(operand, "shape", ())
        return (self.total(sums) if math.prod(shape) == 1 else sums).reshape(shape)


def _treats_rows_alike(chain: Chain, operands: Sequence[Any]) -> bool:
    """Whether any rows of x can be run on their own, to give the same rows of the result."""
    for layer, at in zip(chain.layers, chain.positions, strict=True):
        if layer.program.results[0].extent != Extent.ELEMENT or layer.is_random:
            return False
        if any(len(getattr(operands[index], "shape", ())) > 1 for index in at.parameters):
            return False
    return True
