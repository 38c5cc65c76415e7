"""Which activation is best on this data? An experiment that admits a tie."""

from nonlin.comparison.experiment import DEFAULT_ACTIVATIONS, compare
from nonlin.comparison.models.model import Model, load
from nonlin.comparison.result import Comparison, Result
from nonlin.comparison.studies import Study, study

__all__ = ["DEFAULT_ACTIVATIONS", "Comparison", "Model", "Result", "Study", "compare", "load", "study"]
