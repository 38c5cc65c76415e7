"""The built-in functions, by family. Importing a family enters its functions in the registry."""

from nonlin.catalogue import (  # noqa: F401
    gated,
    learnable,
    losses,
    rectifiers,
    rowwise,
    self_gated,
    shrinking,
    sigmoids,
    smooth,
    waves,
)
from nonlin.catalogue.registry import get, names

__all__ = ["get", "names"]
