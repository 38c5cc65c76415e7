"""What would let a model know a test row without having learned anything, and what is done about it."""
