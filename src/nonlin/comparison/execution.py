"""Runs the trials, on this machine's cores or on a Dask cluster."""

import contextlib
import multiprocessing.resource_tracker
import pickle
import signal
import sys
import tempfile
import warnings
from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import joblib
import psutil
from joblib.externals.loky.backend import resource_tracker
from joblib.externals.loky.process_executor import TerminatedWorkerError
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from nonlin.comparison.cache import Cache
from nonlin.comparison.images import Images
from nonlin.comparison.trial import Experiment, Outcome, run_trial

Trial: TypeAlias = tuple[int, int]
Finished: TypeAlias = Generator[tuple[Trial, Outcome], None, None]


def run_all(
    experiment: Experiment, cache: Cache | None, n_jobs: int | None, scheduler: Any, progress: bool
) -> list[list[Outcome]]:
    """The outcomes by entrant and fold."""
    entrants, folds = range(experiment.entrants), range(len(experiment.folds))
    trials = list(dict.fromkeys(experiment.trial(entrant, fold) for fold in folds for entrant in entrants))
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
    return [[done[experiment.trial(entrant, fold)] for fold in folds] for entrant in entrants]


def _progress_bar(wanted: bool) -> Progress:
    console = Console(stderr=True)
    shown = wanted and (console.is_terminal or console.is_jupyter)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=console, transient=True, disable=not shown, redirect_stdout=False)


def _locally(experiment: Experiment, trials: list[Trial], n_jobs: int | None) -> Finished:
    wanted = 1 if experiment.in_one_process else min(joblib.effective_n_jobs(n_jobs), len(trials))
    workers = _workers_that_fit(experiment, wanted)
    # Ctrl-C reaches the workers too. They leave it to this process, which then stops them.
    parallel = joblib.Parallel(
        workers,
        return_as="generator_unordered",
        batch_size=1,
        max_nbytes=None,  # Memory maps would be left behind, with a warning, after Ctrl-C.
        initializer=signal.signal,
        initargs=(signal.SIGINT, signal.SIG_IGN),
    )
    with warnings.catch_warnings(), _shared(experiment, workers) as experiment:
        warnings.filterwarnings("ignore", r"\d+ tasks ", UserWarning)  # joblib's remark on being interrupted.
        try:
            with _ctrl_c_deferred() if workers > 1 else contextlib.nullcontext():
                results = parallel(joblib.delayed(run_trial)(experiment, trial) for trial in trials)
            yield from results
        except TerminatedWorkerError as error:
            raise MemoryError(
                "a worker was killed, probably for lack of memory: use fewer jobs or a smaller network"
            ) from error


@contextlib.contextmanager
def _shared(experiment: Experiment, workers: int) -> Iterator[Experiment]:
    """joblib sends each task a copy of an array, but only the name of one that is mapped from a file."""
    images = experiment.data.features
    if workers == 1 or not isinstance(images, Images):
        yield experiment
        return
    with tempfile.TemporaryDirectory(prefix="nonlin-", ignore_cleanup_errors=True) as folder:
        yield replace(experiment, data=replace(experiment.data, features=images.mapped(Path(folder))))


@contextlib.contextmanager
def _ctrl_c_deferred() -> Iterator[None]:
    """Workers started here inherit a block on Ctrl-C, which covers the time before their initializer."""
    if sys.platform == "win32":
        yield
        return
    for tracker in (resource_tracker, multiprocessing.resource_tracker):
        tracker.ensure_running()  # Starting one later would lift the block.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _workers_that_fit(experiment: Experiment, wanted: int) -> int:
    """The system may grant more memory than it has and kill a process later, so this checks beforehand."""
    needed, memory = experiment.learner.bytes_to_train(experiment.data), psutil.virtual_memory()
    if needed > memory.total:
        raise MemoryError(
            f"the network needs about {needed / 1e9:,.0f} GB of memory to train, and this machine has "
            f"{memory.total / 1e9:,.0f} GB: use smaller hidden layers"
        )
    return max(1, min(wanted, int(memory.available) // needed))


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
        # Data sent with `scatter` is lost when its worker dies, but Dask can recompute a task's result.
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
