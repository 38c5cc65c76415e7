"""Cross-entropy as a module."""

from typing import Any

import torch
from torch import Tensor, nn

from nonlin.adapters.torch.operands import is_autocast
from nonlin.catalogue.losses import cross_entropy

_DEFAULTS = dict(cross_entropy.params)


class CrossEntropyLoss(nn.CrossEntropyLoss):
    """torch.nn.CrossEntropyLoss, on nonlin's kernels.

    As there, the classes lie along axis 1, and the mean is weighted and leaves out the ignored rows.
    """

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(weight, size_average, ignore_index, reduce, reduction, label_smoothing)
        # These report a wrong value now, and not at the first call.
        _check_reduction(self.reduction)
        cross_entropy.with_params(label_smoothing=label_smoothing)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if not hasattr(self, "weight"):  # A pickle of format 1 lacks it.
            self.register_buffer("weight", None)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return reduced_loss(
            input, target, self.weight, self.ignore_index, self.reduction, self.label_smoothing
        )


@torch.fx.wrap
def reduced_loss(
    logits: Tensor, target: Tensor, weight: Tensor | None, ignored: int, reduction: str, smoothing: float
) -> Tensor:
    """All of it is computed in at least float32, where neither a sum nor a scaled gradient overflows."""
    _check_reduction(reduction)
    axis, soft = int(logits.ndim > 1), target.is_floating_point()
    # The checks are not meant to become part of a trace.
    if not torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        _check_arguments(logits, target, weight, ignored, axis)
    if soft:
        loss = _for_probabilities(logits, target, weight, smoothing, axis)
    else:
        # In a narrow type, ignore_index would wrap round to a real class.
        labels = target if target.dtype is torch.int64 else target.long()
        loss, shares = _for_classes(
            logits, labels if axis else labels.squeeze(), weight, ignored, smoothing, axis
        )
    if reduction == "sum":
        loss = loss.sum()
    elif reduction == "mean":
        loss = loss.mean() if soft else loss.sum() / shares.sum()
    dtype = torch.promote_types(logits.dtype, target.dtype) if soft else logits.dtype
    return loss.to(dtype) if dtype in (torch.float16, torch.bfloat16) and not is_autocast(logits) else loss


def _losses(logits: Tensor, labels: Tensor, axis: int, **params: Any) -> Tensor:
    """Checking parameters takes as long as a small call, so those that have their defaults are left out."""
    given = {name: a for name, a in params.items() if isinstance(a, Tensor) or a != _DEFAULTS[name]}
    return cross_entropy._unrounded(logits, labels, axis, **given)  # type: ignore[no-any-return]


def _along_classes(weight: Tensor, logits: Tensor) -> Tensor:
    wide = weight.to(torch.promote_types(logits.dtype, torch.float32))
    return wide.view(-1, *(1,) * (logits.ndim - 2))


def _for_probabilities(
    logits: Tensor, target: Tensor, weight: Tensor | None, smoothing: float, axis: int
) -> Tensor:
    if weight is None:
        return _losses(logits, target, axis, label_smoothing=smoothing)
    weight = _along_classes(weight, logits)
    if not smoothing:
        return _losses(logits, target * weight, axis)
    even = weight * (smoothing / logits.shape[axis])
    return _losses(logits, torch.addcmul(even, target, weight * (1 - smoothing)), axis)


def _for_classes(
    logits: Tensor, labels: Tensor, weight: Tensor | None, ignored: int, smoothing: float, axis: int
) -> tuple[Tensor, Tensor]:
    """The losses, and how much each row counts in their mean."""
    counted = labels != ignored
    if weight is None:
        return _losses(logits, labels, axis, ignore_index=ignored, label_smoothing=smoothing), counted
    losses = _losses(logits, labels, axis, ignore_index=ignored)
    weight, classes = _along_classes(weight, logits), logits.shape[axis]
    # A label that is out of range has a loss of NaN, and must not be read from beyond the weights.
    own = weight.flatten().index_select(0, labels.clamp(0, classes - 1).flatten())
    shares = torch.where(counted, own.view_as(labels), 0)
    if not smoothing:
        return losses * shares, shares
    even = (weight * (smoothing / classes)).expand_as(logits)
    spread = _losses(logits, even, axis, where=counted.unsqueeze(axis))
    return losses * (shares * (1 - smoothing)) + spread, shares


def _check_reduction(reduction: str) -> None:
    if reduction not in ("none", "sum", "mean"):
        raise ValueError(f"reduction must be 'none', 'sum' or 'mean', not {reduction!r}")


def _check_arguments(logits: Tensor, target: Tensor, weight: Tensor | None, ignored: int, axis: int) -> None:
    """What PyTorch refuses, and the function would broadcast or let pass."""
    shape = logits.shape
    if ignored is None:
        raise TypeError("ignore_index must be an integer: leave it at -100 to ignore no class")
    if not shape:
        raise ValueError("the input must have an axis of classes, and is a single number")
    if weight is not None and weight.shape != (shape[axis],):
        raise ValueError(
            f"weight needs a value for each of the {shape[axis]} classes, not shape {tuple(weight.shape)}"
        )
    if target.is_floating_point():
        if ignored >= 0:
            raise ValueError(
                f"ignore_index is {ignored}, but a target of probabilities has no class to ignore"
            )
    elif target.dtype is torch.bool or target.is_complex():
        raise TypeError(f"the target must hold integer classes or float probabilities, not {target.dtype}")
    elif target.shape != (rows := shape[:axis] + shape[axis + 1 :]) and (axis or target.shape != (1,)):
        raise ValueError(
            f"an input of shape {tuple(shape)} has its classes along axis {axis}, so a target of classes "
            f"must have shape {tuple(rows)}, not {tuple(target.shape)}"
        )
