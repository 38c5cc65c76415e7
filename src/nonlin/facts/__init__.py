"""What can be said about a function, all of it worked out from its graph and its values."""

from nonlin.facts.sheet import Facts, describe

__all__ = ["Facts", "describe"]
