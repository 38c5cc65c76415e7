"""Exact answers and the error measure. Nothing here imports nonlin."""
