"""The adapter for JAX's arrays."""
