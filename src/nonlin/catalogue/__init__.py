"""The built-in functions, by family. Importing a family enters its functions in the registry."""

from nonlin.catalogue import (  # noqa: F401
    capsules,
    gated,
    learnable,
    losses,
    rectifiers,
    resizing,
    rowwise,
    self_gated,
    shrinking,
    sigmoids,
    smooth,
    sparse,
    waves,
)
from nonlin.catalogue.registry import get, names

__all__ = ["get", "names"]
