"""The adapter for PyTorch's tensors."""
