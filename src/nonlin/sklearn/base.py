"""What the classifier and the regressor share: fitting, and the way to a prediction."""

import contextlib
import copy
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.utils import check_array, check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from nonlin.catalogue import get
from nonlin.function import Activation
from nonlin.ndarrays.arguments import Array, DType
from nonlin.sklearn import inference, lbfgs
from nonlin.sklearn.backprop import Data
from nonlin.sklearn.epochs import Epochs
from nonlin.sklearn.errors import DivergenceError
from nonlin.sklearn.layers import activations_for, is_random
from nonlin.sklearn.losses import LOSSES
from nonlin.sklearn.network import Network
from nonlin.sklearn.optimisers import OPTIMISERS, Optimiser
from nonlin.sklearn.parameters import Parameters, check_parameters, hidden_widths

_FORMAT = 1  # Of a pickled estimator.
_FEW_VALUES = 16_384  # Below this, scikit-learn's validation takes longer than a prediction.


def has_stochastic_solver(estimator: Parameters) -> bool:
    if estimator.solver == "lbfgs":
        raise AttributeError("partial_fit needs the solver 'adam' or 'sgd', not 'lbfgs'")
    return True


class BaseMLP(Parameters, BaseEstimator):  # type: ignore[misc]
    activations_: list[Activation]
    coefs_: list[Array]
    intercepts_: list[Array]
    out_activation_: str
    n_outputs_: int
    t_: int
    loss_curve_: list[float]
    best_loss_: Any
    best_validation_score_: Any
    validation_scores_: Any
    _optimiser: Optimiser
    _stalled_epochs: int

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on the samples X, dense or sparse, and the targets y. On an error, nothing changes."""
        with self._all_or_nothing():
            if not self.warm_start:
                self._forget()
            self._train(X, y, sample_weight, incremental=False)
        return self

    def _encode(self, y: Any, dtype: DType, incremental: bool) -> Array:
        """The targets, with a column for each sample. Sets `n_outputs_` and `out_activation_`."""
        raise NotImplementedError

    def _validation_score(self, data: Data) -> float:
        raise NotImplementedError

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
        for name in [name for name in vars(self) if name.endswith("_") or name == "_optimiser"]:
            delattr(self, name)

    def _train(self, X: Any, y: Any, sample_weight: Any, incremental: bool) -> None:
        check_parameters(self)
        if incremental and self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True")
        hidden = hidden_widths(self.hidden_layer_sizes)
        self.activations_ = activations_for(self.activation, hidden)
        if self.solver == "lbfgs" and any(map(is_random, self.activations_)):
            raise ValueError(
                "lbfgs cannot search a loss that is random: use adam or sgd with this activation"
            )
        data = self._training_data(X, y, sample_weight, incremental)
        random_state = check_random_state(self.random_state)
        network = self._network([data.X.shape[1], *hidden, self.n_outputs_], data.X.dtype, random_state)
        if self.solver == "lbfgs":
            self.loss_, self.n_iter_ = lbfgs.minimise(network, data, self)
            self._check_finite(network, data)
        else:
            self._descend(network, data, random_state, incremental)

    def _training_data(self, X: Any, y: Any, sample_weight: Any, incremental: bool) -> Data:
        fresh = not self.__sklearn_is_fitted__()
        X, y = validate_data(
            self,
            X,
            y,
            reset=fresh,
            accept_sparse="csr",
            dtype=(np.float64, np.float32) if fresh else self.coefs_[0].dtype,
            order="C",
            multi_output=True,
            y_numeric=not is_classifier(self),
        )
        if y.ndim == 2 and y.shape[1] == 1:
            y = column_or_1d(y, warn=True)
        if sample_weight is not None:
            sample_weight = _checked_weights(sample_weight, X.shape[0], X.dtype)
        return Data(X, self._encode(y, X.dtype, incremental), sample_weight)

    def _network(self, widths: list[int], dtype: DType, random_state: np.random.RandomState) -> Network:
        """With new weights, or a copy of those learned so far. They become `coefs_` and `intercepts_`."""
        network = Network(widths, self.activations_, LOSSES[self.out_activation_], dtype)
        if self.__sklearn_is_fitted__():
            earlier = [len(self.coefs_[0]), *map(len, self.intercepts_)]
            if earlier != widths:
                raise ValueError(
                    f"cannot go on training layers of sizes {earlier} as layers of sizes {widths}"
                )
            network.load(self.coefs_, self.intercepts_)
        else:
            # The output layer follows the layer below, or without one the parameter, as in scikit-learn.
            last = self.activations_[-1:] or [get(self.activation or "identity")]  # type: ignore[arg-type]
            network.randomise(random_state, [f.name == "sigmoid" for f in (*self.activations_, *last)])
            self.t_ = 0
        self.coefs_, self.intercepts_ = network.weights.coefs, network.weights.intercepts
        self.n_layers_, self.n_iter_ = len(widths), 0
        return network

    def _descend(
        self, network: Network, data: Data, random_state: np.random.RandomState, incremental: bool
    ) -> None:
        self._resume_records(incremental)
        order, held_out = np.arange(data.X.shape[0]), None
        if self.early_stopping:
            order, held_out = self._split(data, order, random_state)
        epochs = Epochs(
            network, data, order, self._batch_size(len(order)), self._optimiser, float(self.alpha)
        )
        epochs.seed_noise(random_state, self.t_)
        best = None  # A warm start that sets no new record keeps its last weights, as in scikit-learn.
        try:
            for _ in range(1 if incremental else self.max_iter):
                if self.shuffle:
                    random_state.shuffle(order)
                self.loss_ = epochs.run()
                self.n_iter_, self.t_ = self.n_iter_ + 1, self.t_ + len(order)
                self._check_finite(network, data)
                if self._record(held_out) and held_out is not None:
                    best = network.weights.flat.copy()
                self._optimiser.end_epoch(self.t_)
                if self._should_stop():
                    break
            else:
                if not incremental:
                    warnings.warn(
                        f"Stochastic Optimizer: Maximum iterations ({self.max_iter}) reached "
                        "before the loss settled. Raise max_iter to train for longer.",
                        ConvergenceWarning,
                        stacklevel=4,
                    )
        except KeyboardInterrupt:
            if incremental:  # The caller has the loop, and that is what the user wants to stop.
                raise
            warnings.warn("Training interrupted by user.", stacklevel=4)
        if best is not None:
            network.weights.flat[...] = best
        if self.n_iter_ and epochs.exploded(self.loss_):
            raise self._divergence(f"the loss grew to {self.loss_:.3g}", data)

    def _resume_records(self, incremental: bool) -> None:
        earlier = vars(self)
        optimiser = earlier.get("_optimiser")
        resumed = incremental and optimiser is not None and optimiser.name == self.solver
        self._optimiser = copy.copy(self._optimiser) if resumed else OPTIMISERS[self.solver](self)
        if "loss_curve_" not in earlier or (self.validation_scores_ is not None) != self.early_stopping:
            self._stalled_epochs = 0
            self.best_loss_, self.best_validation_score_, self.validation_scores_ = (
                (None, -math.inf, []) if self.early_stopping else (math.inf, None, None)
            )
        self.loss_curve_ = list(earlier.get("loss_curve_", ()))
        self.validation_scores_ = copy.copy(self.validation_scores_)

    def _split(self, data: Data, rows: Array, random_state: np.random.RandomState) -> tuple[Array, Data]:
        """The training rows, and the samples held out. Only those are copied."""
        binary = is_classifier(self) and self.n_outputs_ == 1
        training, held = train_test_split(
            rows,
            test_size=self.validation_fraction,
            random_state=random_state,
            stratify=data.targets[0] if binary else None,
        )
        weights = None if data.sample_weight is None else data.sample_weight[held]
        if len(held) < 2 or (weights is not None and not weights.any()):
            raise ValueError(
                "The validation set is too small: raise validation_fraction, or give more samples"
            )
        return training, Data(data.X[held], data.targets[:, held], weights)

    def _batch_size(self, samples: int) -> int:
        if isinstance(self.batch_size, str):
            return min(200, samples)
        if self.batch_size > samples:
            warnings.warn(f"Got `batch_size` above the {samples} samples, so it is clipped", stacklevel=5)
        return min(int(self.batch_size), samples)

    def _record(self, held_out: Data | None) -> bool:
        """Note the epoch's loss and score, and say whether it is the best so far."""
        self.loss_curve_.append(self.loss_)
        self._say(f"Iteration {self.n_iter_}, loss = {self.loss_:.8f}")
        if held_out is None:
            merit, record = -self.loss_, -self.best_loss_
            self.best_loss_ = min(self.best_loss_, self.loss_)
        else:
            merit, record = self._validation_score(held_out), self.best_validation_score_
            self.validation_scores_.append(merit)
            self.best_validation_score_ = max(record, merit)
            self._say(f"Validation score: {merit:f}")
        self._stalled_epochs = self._stalled_epochs + 1 if merit < record + self.tol else 0
        return bool(merit > record)

    def _should_stop(self) -> bool:
        if self._stalled_epochs <= self.n_iter_no_change:
            return False
        watched = "Validation score" if self.early_stopping else "Training loss"
        stalled = f"{watched} gained less than tol={self.tol:g} in each of {self._stalled_epochs} epochs."
        if not self._optimiser.slow_down():
            self._say(f"{stalled} Stopping.")
            return True
        self._say(f"{stalled} Setting learning rate to {self._optimiser.rate:g}")
        self._stalled_epochs = 0
        return False

    def _say(self, message: str) -> None:
        if self.verbose:
            print(message)

    def _check_finite(self, network: Network, data: Data) -> None:
        if not (math.isfinite(self.loss_) and np.isfinite(network.weights.flat).all()):
            raise self._divergence(f"the loss or the weights became non-finite in {network.dtype}", data)

    def _divergence(self, symptom: str, data: Data) -> DivergenceError:
        causes = [
            f"{name} needs scaling (it reaches {largest:.3g})"
            for name, values in (("X", data.X), ("y", None if is_classifier(self) else data.targets))
            if values is not None and (largest := max(values.max(), -values.min())) > 100
        ]
        if self.solver != "lbfgs":
            causes.append(f"learning_rate_init={self.learning_rate_init:g} is too high")
        if names := " or ".join(dict.fromkeys(activation.name for activation in self.activations_)):
            causes.append(f"{names} overflows or is undefined for some input")
        return DivergenceError(
            f"training diverged by iteration {max(self.n_iter_, 1)}: {symptom}. "
            f"Likely causes: {'; '.join(causes) or 'data of extreme size'}."
        )

    def _outputs(self, X: Any, finish: Callable[[Array], Array]) -> Array:
        return inference.predict(X, self.coefs_, self.intercepts_, self.activations_, finish)

    def _checked_samples(self, X: Any) -> Any:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        plainly_valid = (
            type(X) is np.ndarray
            and X.dtype.char in "fd"
            and X.shape[1:] == (len(self.coefs_[0]),)
            and 0 < X.size <= _FEW_VALUES
            and not hasattr(self, "feature_names_in_")
            and np.isfinite(X).all()
        )
        return X if plainly_valid else validate_data(self, X, accept_sparse="csr", reset=False)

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
        super().__setstate__(state)


def _checked_weights(given: Any, samples: int, dtype: DType) -> Array:
    weights: Array = check_array(
        np.full(samples, given) if np.isscalar(given) else given,
        ensure_2d=False,
        dtype=dtype,
        order="C",
        input_name="sample_weight",
    )
    if weights.shape != (samples,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but there are {samples} samples")
    if not weights.sum() > 0:
        raise ValueError("sample_weight must sum to more than zero")
    return weights
