"""JAX, TensorFlow and Keras. Each test imports its framework itself, in a process apart."""
