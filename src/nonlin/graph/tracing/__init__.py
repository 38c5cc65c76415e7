"""Runs a NumPy formula on stand-ins for its arguments, and records the graph."""

from nonlin.graph.tracing.refusals import FormulaError, UsedAsVector
from nonlin.graph.tracing.standins import Traced, as_node, lift

__all__ = ["FormulaError", "Traced", "UsedAsVector", "as_node", "lift"]
