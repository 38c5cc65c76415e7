"""What is trained in a trial: nonlin's MLP, a PyTorch network, a user's estimator or a reference."""
