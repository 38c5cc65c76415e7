"""The error for a network that has diverged."""


class DivergenceError(ValueError):
    """The loss exploded, or the weights or a prediction became infinite or NaN."""
