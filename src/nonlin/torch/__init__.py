"""PyTorch: a module for each function, and swapping them into a model."""
