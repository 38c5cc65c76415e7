"""The built-in functions, by family. Importing a family enters its functions in the registry."""

from nonlin.catalogue import gated, rectifiers, rowwise, self_gated, shrinking, sigmoids, smooth, waves  # noqa: F401
from nonlin.catalogue.registry import get, names

__all__ = ["get", "names"]
