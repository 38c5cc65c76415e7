"""Runs the trials, on this machine's cores or on a Dask cluster."""

import contextlib
import itertools
import pickle
import signal
import warnings
from collections.abc import Generator
from typing import Any, TypeAlias

import joblib
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from nonlin.comparison.cache import Cache
from nonlin.comparison.trial import Experiment, Outcome, run_trial

Trial: TypeAlias = tuple[int, int]
Finished: TypeAlias = Generator[tuple[Trial, Outcome], None, None]


def run_all(
    experiment: Experiment, cache: Cache | None, n_jobs: int | None, scheduler: Any, progress: bool
) -> list[list[Outcome]]:
    """The outcomes by activation and fold."""
    activations, folds = range(len(experiment.activations)), range(len(experiment.folds))
    trials = [(activation, fold) for fold, activation in itertools.product(folds, activations)]
    done = {trial: stored for trial in trials if cache and (stored := cache.load(trial))}
    waiting = [trial for trial in trials if trial not in done]
    if waiting:
        finished = (
            _locally(experiment, waiting, n_jobs)
            if scheduler is None
            else _on_cluster(experiment, waiting, scheduler)
        )
        with contextlib.closing(finished), _progress_bar(progress) as bar:
            task = bar.add_task("Training", total=len(trials), completed=len(done))
            for trial, outcome in finished:
                done[trial] = outcome
                if cache:
                    cache.save(trial, outcome)
                bar.advance(task)
    return [[done[activation, fold] for fold in folds] for activation in activations]


def _progress_bar(wanted: bool) -> Progress:
    console = Console(stderr=True)
    shown = wanted and (console.is_terminal or console.is_jupyter)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=console, transient=True, disable=not shown, redirect_stdout=False)


def _locally(experiment: Experiment, trials: list[Trial], n_jobs: int | None) -> Finished:
    # Ctrl-C reaches the workers too. They leave it to this process, which then stops them.
    parallel = joblib.Parallel(
        min(joblib.effective_n_jobs(n_jobs), len(trials)),
        return_as="generator_unordered",
        batch_size=1,
        max_nbytes=None,  # Memory maps would be left behind, with a warning, after Ctrl-C.
        initializer=signal.signal,
        initargs=(signal.SIGINT, signal.SIG_IGN),
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\d+ tasks ", UserWarning)  # joblib's remark on being interrupted.
        yield from parallel(joblib.delayed(run_trial)(experiment, trial) for trial in trials)


def _on_cluster(experiment: Experiment, trials: list[Trial], scheduler: Any) -> Finished:
    try:
        import cloudpickle
        import distributed
    except ImportError:
        raise ImportError(
            'a scheduler needs the dask extra: run pip install ".[dask]" in nonlin\'s folder'
        ) from None
    dask: Any = distributed
    with contextlib.ExitStack() as cleanup:
        client = scheduler
        if not isinstance(scheduler, dask.Client):
            try:
                client = cleanup.enter_context(dask.Client(scheduler, timeout=10, set_as_default=False))
            except OSError:
                raise ConnectionError(f"no Dask scheduler answers at {scheduler}") from None
        # Scattered data dies with its workers. As a task's result, the scheduler can make it again.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            shared = client.submit(pickle.loads, cloudpickle.dumps(experiment), pure=False)
        futures = [client.submit(run_trial, shared, trial, pure=False) for trial in trials]
        cleanup.callback(client.cancel, [shared, *futures])
        for future in dask.as_completed(futures, loop=client.loop):
            try:
                yield future.result()
            except (dask.KilledWorker, dask.client.FutureCancelledError) as error:
                raise ConnectionError(f"the cluster could not finish a trial: {error}") from None
