"""What JAX and TensorFlow share: both stage a program as their own operations, with nonlin's slopes."""
