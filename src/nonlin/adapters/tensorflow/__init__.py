"""The adapter for TensorFlow's tensors."""
