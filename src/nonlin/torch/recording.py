"""The name under which saved torch.fx graphs of format 1 call nonlin."""

from nonlin.adapters.torch.recording import call

__all__ = ["call"]
