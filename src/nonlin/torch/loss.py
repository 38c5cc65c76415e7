"""Cross-entropy as a module."""

from torch import Tensor, nn

from nonlin.catalogue.losses import cross_entropy


class CrossEntropyLoss(nn.Module):
    """torch.nn.CrossEntropyLoss, without weights for the classes.

    As there, the classes lie along axis 1, and the mean is over the rows that are not ignored.
    """

    def __init__(
        self, *, ignore_index: int = -100, reduction: str = "mean", label_smoothing: float = 0.0
    ) -> None:
        super().__init__()
        if reduction not in ("none", "sum", "mean"):
            raise ValueError(f"reduction must be 'none', 'sum' or 'mean', not {reduction!r}")
        cross_entropy.with_params(label_smoothing=label_smoothing)  # Reports a wrong value now.
        self.ignore_index, self.reduction, self.label_smoothing = ignore_index, reduction, label_smoothing

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        losses: Tensor = cross_entropy(
            input,
            target,
            1 if input.ndim > 1 else 0,
            ignore_index=self.ignore_index,
            label_smoothing=self.label_smoothing,
        )
        if self.reduction != "mean":
            return losses if self.reduction == "none" else losses.sum()
        if target.is_floating_point():
            return losses.mean()
        # A float16 sum of many losses would overflow.
        total = (losses.float() if losses.itemsize == 2 else losses).sum()
        return (total / (target != self.ignore_index).expand_as(losses).sum()).to(losses.dtype)
