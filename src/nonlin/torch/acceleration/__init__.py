"""Sends a model's layers and activations to nonlin's kernels, call by call, and leaves the model as it is."""

from nonlin.torch.acceleration.installation import accelerate, restore
from nonlin.torch.acceleration.reporting import Report, report

__all__ = ["Report", "accelerate", "report", "restore"]
