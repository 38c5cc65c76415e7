"""The error for a network whose numbers are no longer finite."""


class DivergenceError(ValueError):
    """The loss, the weights or a prediction became infinite or NaN."""
