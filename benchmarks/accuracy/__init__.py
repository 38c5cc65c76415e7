"""Worst float32 errors of nonlin and its peers: `python -m benchmarks.accuracy --help`."""
