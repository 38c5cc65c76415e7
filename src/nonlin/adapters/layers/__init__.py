"""Runs chains of dense layers: in one kernel launch if that can be done, and otherwise layer by layer."""
