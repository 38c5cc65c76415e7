"""Triton kernels for NVIDIA GPUs. Only `jit` and `interpreter` import Triton."""
