"""`compare`: checks the request, sets up the experiment and runs it."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import logging
import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.model_selection import ParameterGrid

from nonlin.catalogue.rectifiers import prelu
from nonlin.comparison import dataset, execution, folds, metrics, summary
from nonlin.comparison.cache import Cache
from nonlin.comparison.fixed_test import with_test_set
from nonlin.comparison.images import Images
from nonlin.comparison.learners import mlp, training
from nonlin.comparison.learners.own_model import OwnModel
from nonlin.comparison.learners.references import references_for
from nonlin.comparison.result import Comparison
from nonlin.comparison.trial import Experiment, Learner, Outcome, by_popularity, single_threaded_blas
from nonlin.facts.naming import as_list, elementwise_by_label
from nonlin.function import Activation
from nonlin.sklearn import DivergenceError
from nonlin.sklearn.parameters import SCHEMES

DEFAULT_ACTIVATIONS = ("relu", "leaky_relu", "elu", "gelu", "silu", "mish", "tanh")
DEFAULT_SEEDS = 5
_FIXED = ("activation", "random_state", "batch_size", "max_iter", "early_stopping", "shuffle", "solver")


def compare(
    X: Any,
    y: Any = None,
    activations: str | Activation | Iterable[str | Activation] | None = None,
    *,
    task: str | None = None,
    metric: str | Callable[..., float] | None = None,
    cv: Any = None,
    test: Any = None,
    seeds: int | None = None,
    groups: Any = None,
    kinds: Mapping[str, str] | None = None,
    channel_axis: int | None = 1,
    seed: int = 0,
    hidden_layer_sizes: int | Sequence[int] | None = None,
    steps: int | None = None,
    init: str | None = None,
    network: str | Callable[..., Any] | None = None,
    device: Any = None,
    model: Callable[[Activation], Any] | None = None,
    param_grid: Any = None,
    references: bool = True,
    n_jobs: int | None = -1,
    scheduler: Any = None,
    cache: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Comparison:
    """Train a network with each activation on the same folds, and say which is best, if any is.

    X is a data frame, or an array of rows or of images. `y` and `groups` are arrays, or names of X's columns.

    activations: names or Activations.
    task: "classification" or "regression". By default it is inferred from y.
    metric: "accuracy", "balanced_accuracy", "log_loss", "roc_auc", "r2", "rmse", "mae", a function
        of the true and the predicted values, or a scikit-learn scorer.
    cv: a number of folds, a scikit-learn splitter, or pairs of training and test indices. With a number,
        copies of a row stay on one side of every split, and so do rows that share an id such as patient_id.
        A dated series is cut into blocks of time.
    test, seeds: in place of cv, a fixed test set as (X, y), and how often to repeat training.
    groups: rows that share a value stay on one side of every split.
    kinds: "number", "category" or "drop" by column, where the inferred kind is wrong.
    channel_axis: where images have their channels, which are scaled one by one. None if they have none.
    hidden_layer_sizes, steps: the size of nonlin's MLP or CNN, and any network's training budget.
    init: how weights are drawn, as in nonlin's MLP. A PyTorch network keeps its own, or takes "orthogonal".
    network: "cnn", or a function that builds a torch.nn.Module from a maker of activation modules.
    device: where PyTorch trains that network, such as "cuda".
    model: a function from an Activation to a new estimator, to use in place of that MLP.
    param_grid: settings to choose among in each fold, as for scikit-learn's GridSearchCV.
    references: whether to score a linear model and boosted trees too.
    n_jobs, scheduler: the number of local workers, or a Dask scheduler's address or Client.
    cache: a folder that keeps finished trials, so that an interrupted comparison can go on.
    """
    candidates = _candidates(DEFAULT_ACTIVATIONS if activations is None else activations)
    _check_whole("seed", seed, 0, 2**32 - 1)
    if n_jobs == 0:
        raise ValueError("the number of jobs must not be 0: use -1 for all cores")
    if isinstance(X, dataset.Dataset):
        data = X
    elif y is None:
        raise TypeError("compare needs y: the target's values, or the name of its column in X")
    else:
        as_given = model is not None or network is not None
        data = dataset.from_arrays(X, y, groups, task, kinds, as_given, channel_axis)
    if isinstance(data.features, Images) and (doubt := data.features.doubt()):
        logging.getLogger("nonlin").warning("nonlin: %s", doubt)  # At once, since training may take hours.
        data.notes.append(doubt)
    if test is not None:
        data = with_test_set(data, *_test_set(test, y))
    chosen_metric = metrics.choose(metric, data)
    if device is not None and network is None:
        raise TypeError('device is for a PyTorch network: give network="cnn", or a function that builds one')
    learner: Learner
    if model is not None:
        if any(given is not None for given in (network, hidden_layer_sizes, steps, init)):
            raise TypeError(
                "network, hidden_layer_sizes, steps and init are for nonlin's training, and not a model's"
            )
        if not callable(model):
            raise TypeError(f"model must be a function from an Activation to an estimator, not {model!r}")
        learner = OwnModel(model, list(ParameterGrid(param_grid or {})))
    elif network is None:
        hidden = _sizes(hidden_layer_sizes, mlp.DEFAULT_LAYERS)
        learner = mlp.Perceptron(hidden=hidden, **_budget(data.rows, steps, param_grid, init, SCHEMES))
    else:
        budget = _budget(data.rows, steps, param_grid, init, ["orthogonal"])
        learner = _torch_network(network, data, hidden_layer_sizes, device, scheduler is None, budget)

    splits, splitting = _design(data, cv, seeds, int(seed))
    data = dataclasses.replace(data, identifiers=[], dates=[])  # Every trial would be sent their text.
    others = references_for(data) if references else []
    on_accelerator = str(device or "cpu") != "cpu"
    functions = list(candidates.values())
    experiment = Experiment(data, splits, functions, learner, chosen_metric, others, on_accelerator)
    no_skill = summary.no_skill_outcomes(experiment)  # First, so that a metric that cannot work fails early.
    store = None if cache is None else Cache(cache, experiment)
    outcomes = execution.run_all(experiment, store, n_jobs, scheduler, progress)
    result = summary.summarise(experiment, list(candidates), outcomes, no_skill, splitting, int(seed))
    result._train = functools.partial(_fit, experiment, list(candidates), outcomes)
    return result


def _candidates(activations: Any) -> dict[str, Activation]:
    """By label. A bare prelu has no weight, so it learns one from 0.25, as in its paper and in PyTorch."""
    learning = prelu.with_params(weight=0.25).learning("weight")
    found = elementwise_by_label([learning if one is prelu else one for one in as_list(activations)])
    return {"prelu" if one is learning else name: one for name, one in found.items()}


def _fit(experiment: Experiment, names: list[str], outcomes: list[list[Outcome]], name: str) -> Any:
    """Trains on all the rows, with the setting that most folds chose of those that do not diverge."""
    row, seed = names.index(name), experiment.folds[0].seed
    activation = experiment.activations[row]
    for position in by_popularity(outcomes[row]):
        with single_threaded_blas(), contextlib.suppress(DivergenceError):
            return experiment.learner.fit(activation, experiment.data, position, outcomes[row], seed)
    raise DivergenceError(f"on all the rows, {activation.name} diverged with every setting that was scored")


def _test_set(test: Any, y: Any) -> tuple[Any, Any]:
    if isinstance(y, str) and hasattr(test, "columns"):
        return test, y
    if not isinstance(test, tuple | list) or len(test) != 2:
        raise TypeError("test must be a pair (X, y), or a data frame if y names its target's column")
    return test[0], test[1]


def _design(
    data: dataset.Dataset, cv: Any, seeds: int | None, seed: int
) -> tuple[list[folds.Fold], folds.Splitting]:
    if not data.test_rows:
        if seeds is not None:
            raise TypeError("seeds repeats training for a fixed test set: give one, or use more folds")
        return folds.make_folds(data, cv, seed)
    if cv is not None:
        raise TypeError("a fixed test set takes the place of the folds: give one or the other")
    seeds = DEFAULT_SEEDS if seeds is None else seeds
    _check_whole("seeds", seeds, 2, 1_000)
    return folds.over_seeds(data, int(seeds), seed)


def _torch_network(
    network: Any, data: dataset.Dataset, sizes: Any, device: Any, is_local: bool, budget: dict[str, Any]
) -> Learner:
    try:
        import torch
    except ModuleNotFoundError:
        raise ImportError('network= needs PyTorch: run pip install ".[torch]" in nonlin\'s folder') from None
    from nonlin.comparison.learners import cnn, pytorch

    if network == "cnn":
        if not isinstance(images := data.features, Images):
            raise ValueError(
                'network="cnn" needs images: give X a shape such as (rows, channels, height, width)'
            )
        channels = _sizes(sizes, cnn.DEFAULT_CHANNELS)
        network = cnn.SmallCNN(channels, images.shape[1:], images.channel_axis, data.classes or 1)
    elif not callable(network) or isinstance(network, torch.nn.Module):
        raise TypeError(
            'network must be "cnn" or a function that builds a new torch.nn.Module, as in '
            f"lambda make: nn.Sequential(nn.Linear(8, 32), make(), nn.Linear(32, 3)), not {network!r:.60}"
        )
    elif sizes is not None:
        raise TypeError("hidden_layer_sizes is for nonlin's own networks: set the sizes in yours")
    if unknown := [name for setting in budget["grid"] for name in setting if name not in pytorch.SETTINGS]:
        raise ValueError(
            f"for a network, param_grid tunes {' and '.join(pytorch.SETTINGS)}, not {unknown[0]}"
        )
    if is_local:
        pytorch.check_device(device or "cpu")
    return pytorch.TorchNetwork(build=network, device=str(device or "cpu"), **budget)


def _sizes(layers: Any, default: tuple[int, ...]) -> tuple[int, ...]:
    sizes = default if layers is None else tuple(np.atleast_1d(layers).tolist())
    for size in sizes or [0]:
        _check_whole("a hidden layer's size", size, 1, 10_000)
    return sizes


def _budget(
    rows: int, steps: int | None, param_grid: Any, init: str | None, schemes: Sequence[str]
) -> dict[str, Any]:
    """The fields that every Trainer has."""
    batch_size, usual_steps = training.budget(rows)
    steps = usual_steps if steps is None else steps
    _check_whole("steps", steps, 1, 100_000)
    if init is not None and init not in schemes:
        raise ValueError(f"init={init!r} is not a scheme for this network, which takes {', '.join(schemes)}")
    grid = []
    for setting in ParameterGrid(param_grid or {}):
        if fixed := [name for name in _FIXED if name in setting]:
            raise ValueError(
                f"param_grid cannot tune {fixed[0]} in nonlin's training: for that, give a model"
            )
        if init is not None and "init" in setting:
            raise ValueError("init is given both by itself and in param_grid: leave one out")
        usual = training.DEEP_RATES if setting.get("init", init) == "orthogonal" else training.LEARNING_RATES
        rates = [setting["learning_rate_init"]] if "learning_rate_init" in setting else usual
        grid += [setting | {"learning_rate_init": rate} for rate in rates]
    return {"batch_size": batch_size, "steps": int(steps), "grid": grid, "init": init}


def _check_whole(name: str, value: Any, least: int, most: int) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")
