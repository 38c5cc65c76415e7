"""scikit-learn's multilayer perceptrons, with any activation and a compiled training step."""

from nonlin.sklearn import conversion
from nonlin.sklearn.classifier import MLPClassifier
from nonlin.sklearn.divergence import DivergenceError
from nonlin.sklearn.regressor import MLPRegressor

__all__ = ["DivergenceError", "MLPClassifier", "MLPRegressor"]

conversion.register()
