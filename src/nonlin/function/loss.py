"""A loss: one number for each row of logits, given that row's class or its probabilities."""

import functools
import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy import ndarray

from nonlin.adapters.axes import Axes, axes_among
from nonlin.adapters.dispatch import adapter_for, is_recorded, record
from nonlin.function.formula import BuiltInFormula
from nonlin.function.parameters import Binding
from nonlin.function.rowwise import Rowwise
from nonlin.function.variant import Variant
from nonlin.graph.extent import Extent
from nonlin.graph.nodes import apply
from nonlin.graph.precision import SINGLE
from nonlin.graph.program import Operand, Program, Role
from nonlin.graph.tracing import Traced

_CLASSES = Operand(apply("input", value="labels"), Role.LABEL, Extent.ROW)
_PROBABILITIES = Operand(_CLASSES.leaf)

_MOST_CLASSES = 2 ** (SINGLE.fraction_bits + 1)  # Beyond this, float32 cannot tell two positions apart.


class _LossVariant(Variant):
    """Its programs take the labels after x."""

    labels: Operand
    for_probabilities: Callable[[], Variant]

    def value(self) -> Program:
        program = super().value()
        x, *params = program.operands
        return replace(program, operands=(x, self.labels, *params))

    def unrounded(self) -> Program:
        program = self["value",]
        return replace(program, results=(program.results[0]._replace(unrounded=True),))

    def with_probabilities(self, *method: Any) -> Program:
        return self.for_probabilities()[method]


class LossFormula(BuiltInFormula):
    """Its function takes `labels`: one for each row if they are classes, and else one for each logit."""

    supplied = ("labels", "where")
    _variant_type = _LossVariant

    def __init__(self, function: Callable[..., Any], labels: Operand = _CLASSES, **options: Any) -> None:
        super().__init__(function, **options)
        self._labels = labels

    def _extras(self, masked: bool) -> dict[str, Traced]:
        return super()._extras(masked) | {"labels": Traced(self._labels.leaf, extent=self._labels.extent)}

    def _new_variant(self, settings: Mapping[str, Any], *others: Any) -> Variant:
        variant: Any = super()._new_variant(settings, *others)
        twin = LossFormula(self._function, _PROBABILITIES, pullback=self._pullback)
        choices = dict(self.choices(settings))  # The other settings may be large arrays, so none is kept.
        variant.labels = self._labels
        variant.for_probabilities = functools.cache(lambda: twin._new_variant(choices, *others))
        return variant  # type: ignore[no-any-return]


class Loss(Rowwise):
    """A function of logits and labels, with one result for each row."""

    kind = "loss"

    def _bind(self, params: Mapping[str, Any]) -> Binding:
        """With no smoothing, a quicker graph serves."""
        smoothing = params.get("label_smoothing", self._settings["label_smoothing"])
        none = type(smoothing) in (int, float) and smoothing == 0
        return super()._bind({**params, "label_smoothing": None} if none else params)

    def __call__(  # type: ignore[override]
        self,
        logits: Any,
        labels: Any,
        axis: int | tuple[int, ...] | Any = ...,
        *,
        out: Any = None,
        **params: Any,
    ) -> Any:
        return self._loss(("value",), (logits, labels), params, out, self._axis(axis))

    def backward(  # type: ignore[override]
        self,
        grad: Any,
        logits: Any,
        labels: Any,
        axis: int | tuple[int, ...] | Any = ...,
        *,
        out: Any = None,
        **params: Any,
    ) -> Any:
        """The gradient for the logits, given `grad`, the gradient for each row's loss or one for all."""
        return self._loss(("backward", None), (grad, logits, labels), params, out, self._axis(axis))

    def _unrounded(self, logits: Any, labels: Any, axis: int, **params: Any) -> Any:
        """For 16-bit tensors, float32 losses, with no float32 copy of the logits or their gradient."""
        return self._loss(("unrounded",), (logits, labels), params, None, axis)

    def _loss(
        self, method: tuple[Any, ...], inputs: tuple[Any, ...], params: dict[str, Any], out: Any, axis: Axes
    ) -> Any:
        *grad, logits, labels = inputs
        if is_recorded(logits):
            return record(logits, self._key, "_loss", method, inputs, self._overrides | params, out, axis)
        logits, labels = (a if hasattr(a, "shape") else np.asarray(a) for a in (logits, labels))
        if not _holds_integers(labels):
            _check_probabilities(logits, labels)
            method = ("with_probabilities", *method)
        elif (classes := _row_length(logits, axis)) is not None:
            ignored = params.get("ignore_index", self._settings["ignore_index"])
            _check_classes(logits, labels, classes, ignored)
        return self._run(method, (*grad, logits, labels), params, out, axis)

    @property
    def __signature__(self) -> inspect.Signature:
        x, *keywords = super().__signature__.parameters.values()
        return inspect.Signature([x.replace(name="logits"), x.replace(name="labels"), *keywords])


@functools.lru_cache(maxsize=64)
def _name_of(dtype: Any) -> str:
    """The name of any library's dtype. It is cached, since NumPy takes microseconds to make one."""
    return str(dtype).lower()


def _holds_integers(labels: Any) -> bool:
    name = _name_of(getattr(labels, "dtype", None))
    return "int" in name or name[:2] in (">i", ">u", "<i", "<u")


def _sizes(array: Any) -> list[int | None] | None:
    """None stands for a length, or a number of axes, that is not known until a traced graph runs."""
    if getattr(array.shape, "rank", 0) is None:
        return None
    return [size if type(size) is int else None for size in array.shape]


def _row_length(logits: Any, axis: Axes) -> int | None:
    if not (sizes := _sizes(logits)):
        return None
    if type(axis) is int:
        return sizes[axis] if -len(sizes) <= axis < len(sizes) else None  # The adapter reports a wrong axis.
    lengths: list[Any] = [sizes[one] for one in axes_among(axis, len(sizes))]
    return None if None in lengths else int(math.prod(lengths))


def _check_probabilities(logits: Any, labels: Any) -> None:
    """They may not broadcast, or classes that were stored as floats could pass for probabilities."""
    own, wanted = _sizes(labels), _sizes(logits)
    if own is None or wanted is None:
        return
    if len(own) != len(wanted) or any(
        None not in pair and pair[0] != pair[1] for pair in zip(own, wanted, strict=True)
    ):
        raise ValueError(
            f"labels that are not integers are probabilities, and need the logits' shape {tuple(wanted)}, "
            f"not {tuple(own)}: if they are classes, convert them to integers"
        )


def _check_classes(logits: Any, labels: Any, classes: int, ignored: Any) -> None:
    if classes > _MOST_CLASSES and "64" not in _name_of(getattr(logits, "dtype", "float64")):
        raise ValueError(f"a row can have at most {_MOST_CLASSES:,} classes, except in float64")
    if (own := _sizes(labels)) and len(own) == len(logits.shape):
        raise ValueError(
            f"integer labels are classes, one for each row, so their shape {tuple(own)} must lack the "
            "classes' axis: squeeze it, or convert one-hot labels to floats"
        )
    values = labels if type(labels) is ndarray else adapter_for(labels).on_host(labels)
    if values is None or not values.size or not isinstance(ignored, int | float | np.number | None):
        return
    if values.min() < 0 or values.max() >= classes:
        wrong = ((values < 0) | (values >= classes)) & (values != ignored)
        if wrong.any():
            raise ValueError(
                f"label {values[wrong][0]} is out of range: there are {classes} classes, counted from 0, "
                f"and ignore_index is {ignored if ignored is None else f'{ignored:.0f}'}"
            )
