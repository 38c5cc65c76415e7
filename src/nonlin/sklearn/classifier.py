"""The classifier: labels to targets, and outputs to labels."""

from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import ClassifierMixin
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target, unique_labels

from nonlin.adapters.numpy.arguments import Array, DType
from nonlin.catalogue.rowwise import log_softmax, softmax
from nonlin.catalogue.sigmoids import sigmoid
from nonlin.catalogue.smooth import log_sigmoid
from nonlin.sklearn.base import BaseMLP, has_stochastic_solver
from nonlin.sklearn.data import Data, checked_samples


def _for_both_classes(sums: Array) -> Array:
    """A binary classifier has one output unit. Its negated sum stands for the first class."""
    return np.concatenate([-sums, sums], axis=1) if sums.shape[1] == 1 else sums


def _are_small_integers(y: Any) -> bool:
    """Whether the labels can be counted, which is ten times as quick as sorting them."""
    return bool(y.ndim == 1 and y.dtype.kind == "i" and y.min() >= 0 and y.max() < len(y) // 2)


def _distinct(y: Array) -> tuple[Array, Array]:
    """The labels that occur, in order, and each sample's position among them."""
    if not _are_small_integers(y):
        return np.unique(y, return_inverse=True)
    occurs = np.bincount(y) > 0
    return np.flatnonzero(occurs).astype(y.dtype), (occurs.cumsum() - 1).take(y)


def _classes_in(y: Any) -> Any:
    """scikit-learn refuses continuous targets, and warns if most samples have a class of their own."""
    return _distinct(y)[0] if _are_small_integers(y) else LabelBinarizer().fit(y).classes_


class MLPClassifier(ClassifierMixin, BaseMLP):  # type: ignore[misc]
    """A multilayer perceptron classifier with any activation.

    It has the parameters, attributes and methods of `sklearn.neural_network.MLPClassifier`. Here
    `activation` is the name of any elementwise function in nonlin, an Activation, or a list with
    one for each hidden layer; after fitting, `activations_` has each layer's Activation, with
    any parameters that it has learned, and `network_` is the whole `nonlin.Network`. `init` is "glorot"
    (scikit-learn's initial weights), "gain", "orthogonal" (for deep networks, with an activation such as
    "tanh:depth=50") or "siren". The default, "auto", is "siren" for a layer of sine and "glorot" for any
    other. A run that diverges raises `DivergenceError`.
    """

    loss = "log_loss"
    classes_: Array
    _multilabel: bool

    @available_if(has_stochastic_solver)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one epoch. The first call needs `classes`: every label that will ever appear."""
        with self._all_or_nothing():
            if classes is not None:
                labels = unique_labels(classes)
                if not np.array_equal(self.__dict__.setdefault("classes_", labels), labels):
                    raise ValueError(f"classes={classes!r} is not the same as before: {self.classes_!r}")
            elif not hasattr(self, "classes_"):
                raise ValueError("classes must be passed on the first call to partial_fit")
            self._train(X, y, sample_weight, incremental=True)
        return self

    def predict(self, X: Any) -> Any:
        """Each sample's class, or for multilabel targets a row of 0s and 1s."""
        X = checked_samples(self, X)
        if not self._is_multilabel():
            return self._outputs(X, lambda sums: np.asarray(self.classes_)[self._decide(sums)])
        chosen = self._outputs(X, self._decide)
        return scipy.sparse.csr_matrix(chosen) if getattr(self, "_sparse_labels", False) else chosen

    def predict_proba(self, X: Any) -> Array:
        """The probability of each class, in the order of `classes_`."""
        return self._outputs(checked_samples(self, X), self._probabilities)

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`, which stays finite where that underflows."""
        return self._outputs(checked_samples(self, X), self._log_probabilities)

    def _probabilities(self, sums: Array) -> Array:
        if self.out_activation_ == "logistic":
            return sigmoid(_for_both_classes(sums))
        outputs = softmax(sums) if self.out_activation_ == "softmax" else self._activate_output(sums)
        return np.hstack([1 - outputs, outputs]) if outputs.shape[1] == 1 else outputs

    def _log_probabilities(self, sums: Array) -> Any:
        if self.out_activation_ == "logistic":
            return log_sigmoid(_for_both_classes(sums))
        if self.out_activation_ == "softmax" and sums.shape[1] > 1:
            return log_softmax(sums)
        with np.errstate(all="ignore"):
            return np.log(self._probabilities(sums))

    def _is_multilabel(self) -> bool:
        if hasattr(self, "_multilabel"):
            return self._multilabel
        # The weights were set by hand. Multilabel targets have a logistic unit for each numbered column.
        units = np.size(self.intercepts_[-1])
        numbered = np.array_equal(self.classes_, np.arange(units))
        return units > 1 and numbered and self.out_activation_ == "logistic"

    def _decide(self, sums: Array) -> Array:
        """Positions in `classes_`, or multilabel rows."""
        multilabel, name = self._is_multilabel(), self.out_activation_
        if sums.shape[1] > 1 and not multilabel:
            keeps_order = name in ("softmax", "logistic")
            return (sums if keeps_order else self._activate_output(sums)).argmax(axis=1)  # type: ignore[no-any-return]
        positive = (sums > 0 if name == "logistic" else self._activate_output(sums) > 0.5).astype(int)
        return positive if multilabel else positive[:, 0] * (len(self.classes_) - 1)

    def _encode(self, y: Any, dtype: DType, incremental: bool) -> Array:
        self.classes_ = np.asarray(self.classes_ if hasattr(self, "classes_") else _classes_in(y))
        if not hasattr(self, "_multilabel"):
            self._multilabel, self._sparse_labels = y.ndim == 2, scipy.sparse.issparse(y)
        count = len(self.classes_)
        self._set_output_layer(
            count if self._multilabel or count > 2 else 1,
            "softmax" if count > 2 and not self._multilabel else "logistic",
        )
        if self._multilabel or y.ndim == 2:
            return self._indicators(y, dtype)
        labels, inverse = _distinct(y)
        known = {label: position for position, label in enumerate(self.classes_.tolist())}
        if not incremental and known.keys() != set(labels.tolist()):
            raise ValueError(
                f"warm_start needs the same classes as before, {self.classes_}, but y has {labels}"
            )
        if unknown := [label for label in labels.tolist() if label not in known]:
            raise ValueError(
                f"y has classes that are not in classes_, {self.classes_}, such as {unknown[0]!r}"
            )
        return np.array([known[label] for label in labels.tolist()], dtype)[inverse][:, None]

    def _indicators(self, y: Any, dtype: DType) -> Array:
        fitting = self._multilabel and y.shape[1:] == (self.n_outputs_,)
        if not fitting or type_of_target(y) != "multilabel-indicator":
            wanted = f"{self.n_outputs_} columns of 0s and 1s" if self._multilabel else "one label a sample"
            raise ValueError(
                f"y has shape {y.shape}, but for the classes {self.classes_} it must be {wanted}"
            )
        return np.ascontiguousarray((y.toarray() if scipy.sparse.issparse(y) else y) > 0, dtype)

    def _validation_score(self, data: Data) -> float:
        right = data.targets == self._outputs(data.X, self._decide).reshape(data.targets.shape)
        return float(np.average(right.all(axis=1), weights=data.sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
