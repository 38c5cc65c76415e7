"""Finished trials on disk: one JSON file each, named by everything that its result depends on."""

import dataclasses
import importlib.metadata
import json
import logging
import os
import pickle
import sys
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np
import scipy
import sklearn

import nonlin
from nonlin.comparison.dataset import Dataset
from nonlin.comparison.files import replacing
from nonlin.comparison.fingerprint import LIBRARY_FOLDERS, fingerprint
from nonlin.comparison.images import Images
from nonlin.comparison.learners.mlp import Perceptron
from nonlin.comparison.trial import Experiment, Outcome

FORMAT = 2  # An entry of format 1 may hold the score of another formula than its own.


class Cache:
    def __init__(self, folder: str | os.PathLike[str], experiment: Experiment) -> None:
        self._folder = Path(os.path.expanduser(folder))
        self._folder.mkdir(parents=True, exist_ok=True)
        self._warned = False
        data = experiment.data
        versions = [library.__version__ for library in (nonlin, llvmlite, np, scipy, sklearn)]
        if not isinstance(experiment.learner, Perceptron):
            versions += _installed_libraries()
        try:
            learner, metric = fingerprint(experiment.learner), fingerprint(experiment.metric)
        except (pickle.PicklingError, TypeError, AttributeError, ValueError, RecursionError) as error:
            raise ValueError(
                f"the cache could not tell when this model or metric changes ({error}): leave cache out"
            ) from None
        software = (FORMAT, versions, nonlin.backend(), _own_code())
        content = (_features(data), data.categorical, data.y, data.task, data.schema.classes)
        self._common = fingerprint((software, content, metric))
        self._entrants = [learner + fingerprint(activation) for activation in experiment.activations]
        self._entrants += [reference.name for reference in experiment.references]
        self._folds = [fingerprint(tuple(fold)) for fold in experiment.folds]

    def _path(self, trial: tuple[int, int]) -> Path:
        key = fingerprint(self._common + self._entrants[trial[0]] + self._folds[trial[1]])
        return self._folder / f"{key[:40]}.json"

    def load(self, trial: tuple[int, int]) -> Outcome | None:
        """None if the entry is missing or damaged, so that the trial is run again."""
        path = self._path(trial)
        try:
            stored = json.loads(path.read_text(encoding="utf-8"))
            return Outcome(**stored["outcome"]) if stored == _entry(path, stored["outcome"]) else None
        except (OSError, ValueError, KeyError, TypeError, RecursionError):
            return None

    def save(self, trial: tuple[int, int], outcome: Outcome) -> None:
        """A failure to store the outcome does not end the comparison, which has it in memory."""
        path = self._path(trial)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)  # It may have been deleted during the run.
            with replacing(path) as file:
                file.write(json.dumps(_entry(path, dataclasses.asdict(outcome))).encode())
        except OSError as error:
            if not self._warned:
                logging.getLogger("nonlin").warning("nonlin: a run could not be kept in the cache: %s", error)
            self._warned = True


def _features(data: Dataset) -> Any:
    if not isinstance(data.features, Images):
        return data.features
    return data.features.channel_axis, list(map(fingerprint, data.features.pieces()))


def _entry(path: Path, outcome: Any) -> dict[str, Any]:
    return {"format": FORMAT, "outcome": outcome, "checksum": fingerprint(path.name + json.dumps(outcome))}


def _own_code() -> str:
    """In a clone, nonlin's code changes while its version does not."""
    return fingerprint([path.read_bytes() for path in sorted(Path(nonlin.__file__).parent.rglob("*.py"))])


def _installed_libraries() -> list[str]:
    """A user's model may run on libraries that its code never names, such as Keras's back end."""
    folders = [folder for folder in sys.path if Path(folder).name in LIBRARY_FOLDERS]
    return sorted({f"{one.name} {one.version}" for one in importlib.metadata.distributions(path=folders)})
