"""What the classifier and the regressor share: fitting, and the way to a prediction."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from nonlin.adapters.numpy.arguments import Array, DType
from nonlin.catalogue import get
from nonlin.function import Activation
from nonlin.network import Network
from nonlin.sklearn import lbfgs
from nonlin.sklearn.activations import activations_for, is_random, same_choice
from nonlin.sklearn.data import Data, checked_examples, checked_weights
from nonlin.sklearn.descent import Descent
from nonlin.sklearn.divergence import check_finite, learned_activations, require_finite
from nonlin.sklearn.initialisation import initialise
from nonlin.sklearn.losses import LOSSES
from nonlin.sklearn.parameters import Parameters, check_parameters, hidden_widths, random_state_for
from nonlin.sklearn.prediction import network_of, predict, sums_network
from nonlin.sklearn.trainee import Trainee

_FORMAT = 1  # The version of a pickled estimator's layout.
_PRIVATE_STATE = ("_optimiser", "_fitted_activation", "_multilabel", "_sparse_labels")


def has_stochastic_solver(estimator: Parameters) -> bool:
    if estimator.solver == "lbfgs":
        raise AttributeError("partial_fit needs the solver 'adam' or 'sgd', not 'lbfgs'")
    return True


class BaseMLP(Descent, BaseEstimator):  # type: ignore[misc]
    coefs_: list[Array]
    intercepts_: list[Array]
    out_activation_: str

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on the samples X, dense or sparse, and the targets y. On an error, nothing changes."""
        with self._all_or_nothing():
            if not self.warm_start:
                self._forget()
            self._train(X, y, sample_weight, incremental=False)
        return self

    def _encode(self, y: Any, dtype: DType, incremental: bool) -> Array:
        """The targets, with a row for each sample. It also calls `_set_output_layer`."""
        raise NotImplementedError

    def _set_output_layer(self, units: int, activation: str) -> None:
        """Each loss has its own output activation, so training cannot go on with another."""
        if (current := self.__dict__.setdefault("out_activation_", activation)) != activation:
            raise ValueError(
                f"out_activation_ is {current!r}, but this loss and these targets train with "
                f"{activation!r}: set it to that to go on training, or fit without warm_start"
            )
        self.n_outputs_ = units

    @contextlib.contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Training replaces attributes and never edits an old one, so a shallow copy can undo it."""
        before = dict(vars(self))
        try:
            with np.errstate(all="ignore"):
                yield
        except BaseException:
            self.__dict__ = before
            raise

    def _forget(self) -> None:
        for name in [name for name in vars(self) if name.endswith("_") or name in _PRIVATE_STATE]:
            delattr(self, name)

    def _train(self, X: Any, y: Any, sample_weight: Any, incremental: bool) -> None:
        check_parameters(self)
        if incremental and self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True")
        hidden = hidden_widths(self.hidden_layer_sizes)
        resumed = self._has_activations_for(len(hidden))
        self.activations_ = activations_for(self.activations_ if resumed else self.activation, hidden)
        self._fitted_activation = list(self.activation) if type(self.activation) is list else self.activation
        if self.solver == "lbfgs" and any(map(is_random, self.activations_)):
            raise ValueError(
                "lbfgs cannot search a loss that is random: use adam or sgd with this activation"
            )
        X, y = checked_examples(self, X, y)
        if sample_weight is not None:
            sample_weight = checked_weights(sample_weight, X.shape[0], X.dtype)
        data = Data(X, self._encode(y, X.dtype, incremental), sample_weight)
        random_state = random_state_for(self.random_state)
        trainee = self._trainee([X.shape[1], *hidden, self.n_outputs_], X.dtype, random_state)
        if self.solver == "lbfgs":
            self.loss_, self.n_iter_ = lbfgs.minimise(trainee, data, self)
            check_finite(self.loss_, trainee, data, self)
        else:
            self._descend(trainee, data, random_state, incremental)
        self.activations_ = learned_activations(trainee, data, self)

    def _trainee(self, widths: list[int], dtype: DType, random_state: np.random.RandomState) -> Trainee:
        """With new weights or a copy of the current ones. `coefs_` and `intercepts_` view them."""
        trainee = Trainee(widths, self.activations_, LOSSES[self.out_activation_], dtype)
        if self.__sklearn_is_fitted__():
            earlier = [len(self.coefs_[0]), *(np.shape(coef)[1] for coef in self.coefs_)]
            if earlier != widths:
                raise ValueError(
                    f"cannot go on training layers of sizes {earlier} as layers of sizes {widths}"
                )
            trainee.load(self.coefs_, self.intercepts_)
        else:
            # As in scikit-learn, the output layer is initialised like the last hidden layer.
            last = self.activations_[-1:] or [get(self.activation or "identity")]  # type: ignore[arg-type]
            initialise(trainee.weights, self.init, [*self.activations_, *last], random_state)
        self.coefs_, self.intercepts_ = trainee.weights.coefs, trainee.weights.intercepts
        self.n_layers_, self.n_iter_, self.t_ = len(widths), 0, getattr(self, "t_", 0)
        return trainee

    @property
    def network_(self) -> Network:
        """The fitted layers, with the output activation. Its weights are views of `coefs_`, transposed."""
        check_is_fitted(self)
        return network_of(
            self.coefs_, self.intercepts_, self._hidden_activations(), self._output_activation()
        )

    def _outputs(self, X: Any, finish: Callable[[Array], Array]) -> Array:
        return predict(
            sums_network(self, self.coefs_, self.intercepts_, self._hidden_activations()), X, finish
        )

    def _hidden_activations(self) -> list[Activation]:
        """As in scikit-learn, `activation` counts even if it was changed after `fit`, or `fit` never ran."""
        if self._has_activations_for(len(self.coefs_) - 1):
            return self.activations_
        return activations_for(self.activation, [len(coef) for coef in self.coefs_[1:]])

    def _has_activations_for(self, layers: int) -> bool:
        """Whether `activations_`, which holds any learned values, still stands for `activation`."""
        state = vars(self)
        if "activations_" not in state or len(self.activations_) != layers:
            return False
        fitted = state.get("_fitted_activation", self.activation)
        return fitted is self.activation or same_choice(fitted, self.activation)

    def _output_activation(self) -> Activation:
        name = "exponential" if self.out_activation_ == "exp" else self.out_activation_
        return get(name)  # type: ignore[no-any-return]

    def _activate_output(self, sums: Array) -> Array:
        if self.out_activation_ == "identity":
            return sums
        return require_finite(self._output_activation()(sums))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coefs_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_nonlin_format": _FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.pop("_nonlin_format") > _FORMAT:
            raise ValueError(f"this {type(self).__name__} was saved by a later nonlin: upgrade to load it")
        state.setdefault("init", Parameters.init)  # The first release had neither of these.
        if "activations_" in state:
            state.setdefault("_fitted_activation", state["activation"])
        super().__setstate__(state)
