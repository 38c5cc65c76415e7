"""`compare`: checks the request, sets up the experiment and runs it."""

from __future__ import annotations

import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.model_selection import ParameterGrid

from nonlin.comparison import dataset, execution, metrics, network
from nonlin.comparison.cache import Cache
from nonlin.comparison.folds import make_folds
from nonlin.comparison.own_model import OwnModel
from nonlin.comparison.result import Comparison
from nonlin.comparison.summary import summarise
from nonlin.comparison.trial import Experiment, Learner
from nonlin.facts.naming import elementwise_by_label
from nonlin.function import Activation

DEFAULT_ACTIVATIONS = ("relu", "leaky_relu", "elu", "gelu", "silu", "mish", "tanh")
_FIXED = ("activation", "random_state", "batch_size", "max_iter", "early_stopping", "shuffle", "solver")


def compare(
    X: Any,
    y: Any = None,
    activations: str | Activation | Iterable[str | Activation] | None = None,
    *,
    task: str | None = None,
    metric: str | None = None,
    cv: Any = None,
    groups: Any = None,
    kinds: Mapping[str, str] | None = None,
    seed: int = 0,
    hidden_layer_sizes: int | Sequence[int] | None = None,
    steps: int | None = None,
    model: Callable[[Activation], Any] | None = None,
    param_grid: Any = None,
    n_jobs: int | None = -1,
    scheduler: Any = None,
    cache: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Comparison:
    """Train a network with each activation on the same folds, and say which is best, if any is.

    X is an array or a data frame. `y` and `groups` are arrays, or names of X's columns.

    activations: names or Activations.
    task: "classification" or "regression". By default it is inferred from y.
    metric: "accuracy", "balanced_accuracy" or "r2".
    cv: a number of folds, a scikit-learn splitter, or pairs of training and test indices.
    groups: rows that share a value stay on one side of every split.
    kinds: "number", "category" or "drop" by column, where the inferred kind is wrong.
    hidden_layer_sizes, steps: the size and training budget of nonlin's MLP.
    model: a function from an Activation to a new estimator, to use in place of that MLP.
    param_grid: settings to choose among in each fold, as for scikit-learn's GridSearchCV.
    n_jobs, scheduler: the number of local workers, or a Dask scheduler's address or Client.
    cache: a folder that keeps finished trials, so that an interrupted comparison can go on.
    """
    candidates = elementwise_by_label(DEFAULT_ACTIVATIONS if activations is None else activations)
    _check_whole("seed", seed, 0, 2**32 - 1)
    if n_jobs == 0:
        raise ValueError("the number of jobs must not be 0: use -1 for all cores")
    if isinstance(X, dataset.Dataset):
        data = X
    elif y is None:
        raise TypeError("compare needs y: the target's values, or the name of its column in X")
    else:
        data = dataset.from_arrays(X, y, groups, task, kinds, own_model=model is not None)
    metric = metrics.choose(metric, data.task)
    learner: Learner
    if model is None:
        learner = _network(len(data.y), hidden_layer_sizes, steps, param_grid)
    elif not callable(model):
        raise TypeError(f"model must be a function from an Activation to an estimator, not {model!r}")
    elif hidden_layer_sizes is not None or steps is not None:
        raise TypeError("hidden_layer_sizes and steps are for nonlin's own MLP: set them in your model")
    else:
        learner = OwnModel(model, list(ParameterGrid(param_grid or {})))

    folds, splitting = make_folds(data, cv, int(seed))
    baseline = np.array([metrics.no_skill(metric, data, fold) for fold in folds])
    experiment = Experiment(data, folds, list(candidates.values()), learner, metric)
    store = None if cache is None else Cache(cache, experiment)
    outcomes = execution.run_all(experiment, store, n_jobs, scheduler, progress)
    return summarise(experiment, list(candidates), outcomes, baseline, splitting, int(seed))


def _network(rows: int, layers: Any, steps: int | None, param_grid: Any) -> network.Network:
    hidden = network.DEFAULT_LAYERS if layers is None else tuple(np.atleast_1d(layers).tolist())
    for size in hidden or [0]:
        _check_whole("a hidden layer's size", size, 1, 10_000)
    batch_size, usual_steps = network.budget(rows)
    steps = usual_steps if steps is None else steps
    _check_whole("steps", steps, 1, 100_000)
    grid = []
    for setting in ParameterGrid(param_grid or {}):
        if fixed := [name for name in _FIXED if name in setting]:
            raise ValueError(f"param_grid cannot tune {fixed[0]} of nonlin's MLP: for that, give a model")
        rates = [setting["learning_rate_init"]] if "learning_rate_init" in setting else network.LEARNING_RATES
        grid += [setting | {"learning_rate_init": rate} for rate in rates]
    return network.Network(hidden, batch_size, int(steps), grid)


def _check_whole(name: str, value: Any, least: int, most: int) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")
