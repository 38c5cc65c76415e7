"""Writes programs and networks as C headers."""
