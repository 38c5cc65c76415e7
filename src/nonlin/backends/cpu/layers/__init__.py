"""Dense layers: matrix products with their activations, a block of rows at a time."""
