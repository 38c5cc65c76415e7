import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl
from sklearn.linear_model import LogisticRegression

import nonlin
from nonlin.comparison import cache, execution
from nonlin.comparison.fingerprint import fingerprint
from tests.comparison.samples import HEADER, as_csv, checkerboard, command, numbers, quick, rows

X, Y = checkerboard()


@pytest.fixture
def trials(monkeypatch):
    """The trials that really ran."""
    ran, run = [], execution.run_trial
    monkeypatch.setattr(execution, "run_trial", lambda *args: ran.append(args[1]) or run(*args))
    return ran


def test_workers_give_the_same_numbers():
    activations = ["relu", nonlin.activation(lambda x: x * np.tanh(np.exp(x)), name="own")]
    assert numbers(quick(X, Y, activations, n_jobs=2)) == numbers(quick(X, Y, activations))


def test_the_cache_runs_only_what_is_new_or_damaged(tmp_path, trials):
    quick(X, Y, ["tanh"], cache=tmp_path)
    first, second, _ = sorted(tmp_path.iterdir())
    first.write_text('{"format": 1, "outc')
    second.write_text(json.dumps(json.loads(second.read_text()) | {"format": cache.FORMAT + 1}))
    trials.clear()
    resumed = quick(X, Y, cache=tmp_path)
    assert len(trials) == 5
    assert numbers(resumed) == numbers(quick(X, Y))


def rewrite(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


DAMAGE = {
    "another score": lambda path: rewrite(path, lambda e: e | {"outcome": e["outcome"] | {"score": 0.123}}),
    "another type": lambda path: rewrite(path, lambda e: e | {"outcome": e["outcome"] | {"curve": "x"}}),
    "written by 0.1.0": lambda path: rewrite(path, lambda e: {"format": 1, "outcome": e["outcome"]}),
    "another entry": lambda path: shutil.copy(max(path.parent.iterdir()), path),
    "a list": lambda path: path.write_text("[]"),
    "deep": lambda path: path.write_text("[" * 100_000),
    "binary": lambda path: path.write_bytes(b"\xff\0"),
    "a folder": lambda path: (path.unlink(), path.mkdir()),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_or_old_entry_is_run_again(tmp_path, trials, damage):
    expected = numbers(quick(X, Y, "tanh", cache=tmp_path))
    DAMAGE[damage](min(tmp_path.iterdir()))
    trials.clear()
    assert numbers(quick(X, Y, "tanh", cache=tmp_path)) == expected
    assert len(trials) == 1


def test_deleting_the_cache_during_a_run(tmp_path, monkeypatch):
    expected, run, folder = numbers(quick(X, Y)), execution.run_trial, tmp_path / "cache"
    monkeypatch.setattr(execution, "run_trial", lambda *args: shutil.rmtree(folder) or run(*args))
    assert numbers(quick(X, Y, cache=folder)) == expected
    assert len(list(folder.iterdir())) == 1


def own(formula):
    return [nonlin.activation(formula, name="own")]


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"X": X + np.eye(120, 2)},
        {"y": np.roll(Y, 1)},
        {"activations": own(lambda x, a=1.0: np.sin(a * x))},
        {"activations": own(lambda x, a=2.0: np.tanh(a * x))},
        {"seed": 1},
        {"steps": 11},
        {"hidden_layer_sizes": 5},
        {"metric": "balanced_accuracy"},
        {"groups": np.arange(120) // 4},
        {"param_grid": {"alpha": [0.1]}},
    ],
)
def test_a_cache_entry_depends_on_all_that_affects_it(tmp_path, trials, change):
    for options in ({}, change):
        trials.clear()
        usual = {"X": X, "y": Y, "activations": own(lambda x, a=1.0: np.tanh(a * x)), "cv": 2}
        quick(**usual | options, cache=tmp_path)
    assert len(trials) == (2 if change else 0)


def test_an_edited_model_is_not_served_from_the_cache(tmp_path, trials):
    source = """
STRENGTH = 1.0
class Net(LogisticRegression):
    def predict(self, x): return super().predict(x * 1)
def helper(): return Net(C=STRENGTH, tol=0.1)
def model(activation): return helper()
"""
    for old, new, expected in (
        ("", "", 3),
        ("", "", 0),
        ("1.0", "2.0", 3),
        ("0.1", "0.2", 3),
        ("* 1", "* -1", 3),
    ):
        script = {"__name__": "script", "LogisticRegression": LogisticRegression}
        exec(source.replace(old, new), script)
        trials.clear()
        quick(X, Y, "relu", model=script["model"], cache=tmp_path)
        assert len(trials) == expected


def test_a_fingerprint_is_the_same_in_every_process_and_sees_imported_code(tmp_path):
    (tmp_path / "script.py").write_text("""
import dataclasses, functools, sys, numpy, nonlin
from nonlin.comparison.fingerprint import fingerprint
NAMES, OWN = {"a", "b", "c"}, nonlin.activation(lambda x, a=2.0: a * numpy.sin(x))
@dataclasses.dataclass
class Settings:
    sizes: tuple = (1, 2)
    @staticmethod
    def has(name): return name in {"x", "y", "z"}
def model(activation):
    from network import width
    return width(), NAMES, OWN, Settings(), numpy.tanh
print(fingerprint(model))
""")

    def digest(width, hash_seed):
        (tmp_path / "network.py").write_text(
            f"import functools\n@functools.cache\ndef width(): return {width}"
        )
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        return subprocess.check_output([sys.executable, tmp_path / "script.py"], env=environment)

    assert digest(1, "1") == digest(1, "2") != digest(20, "1")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"wide": 9, "narrow": 2}, {"narrow": 2, "wide": 9}),
        ({lambda: 1}, {lambda: 2}),
        (lambda a, b: a, lambda b, a: b),
        (np.ma.array([1, 2], mask=[0, 1]), np.ma.array([1, 2], mask=[1, 0])),
        (nonlin.relu, nonlin.relu.with_params(subgradient=0.5)),
        (nonlin.step.with_surrogate(nonlin.sigmoid), nonlin.step.with_surrogate(nonlin.tanh)),
    ],
)
def test_a_fingerprint_tells_apart(first, second):
    assert fingerprint(first) != fingerprint(second)


def test_a_fingerprint_sees_a_closure():
    def make(size):
        return lambda activation: size

    assert fingerprint(make(1)) == fingerprint(make(1)) != fingerprint(make(2))


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_after_ctrl_c_the_same_command_goes_on(tmp_path, trials):
    table, cache = tmp_path / "t.csv", tmp_path / "cache"
    table.write_text(as_csv([HEADER, *rows()]), encoding="utf-8")
    arguments = ["compare", table, "--target", "kind", "--cache", cache, "--steps", "50", "--hidden", "4"]
    process = subprocess.Popen(
        [sys.executable, "-m", "nonlin", *arguments, "--jobs", "2"],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
    )
    while process.poll() is None and not list(cache.glob("*.json")):
        time.sleep(0.01)
    os.killpg(process.pid, signal.SIGINT)  # As a terminal does: the workers get it too.
    assert process.communicate(timeout=120)[1] == "nonlin: interrupted; the same command goes on from here\n"
    assert process.returncode == 130
    kept = len(list(cache.glob("*.json")))
    assert command(*arguments, "--jobs", "1").exit_code == 0
    assert 0 < len(trials) == 90 - kept < 90


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.parametrize(("library", "as_module"), [("numpy", True), ("numpy", False), ("pandas", True)])
def test_ctrl_c_while_the_command_is_importing(tmp_path, library, as_module):
    (tmp_path / f"{library}.py").write_text("import signal; signal.raise_signal(signal.SIGINT)")
    (tmp_path / "nonlin").write_text("from nonlin.cli import main; main()")
    run = subprocess.run(
        [sys.executable, *(["-m", "nonlin"] if as_module else [tmp_path / "nonlin"]), "compare", "digits"],
        env=os.environ
        | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(Path(nonlin.__file__).parents[1])])},
        capture_output=True,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert (run.returncode, run.stderr) == (130, "nonlin: interrupted\n")


class Guesser:
    """It draws from NumPy's global generator, and lets other threads run in between."""

    def fit(self, x, y):
        time.sleep(0.002)

    def predict(self, x):
        return np.random.randint(2, size=len(x))


@pytest.mark.parametrize("options", [{}, {"model": lambda activation: Guesser()}])
def test_threaded_dask_workers_give_the_same_numbers_and_restore_blas(options):
    distributed = pytest.importorskip("distributed")
    expected = numbers(quick(X, Y, cv=10, **options))
    threads = {"processes": False, "protocol": "tcp://", "n_workers": 1, "threads_per_worker": 4}
    with (
        threadpoolctl.threadpool_limits(2, "blas"),
        distributed.Client(host="127.0.0.1", dashboard_address="127.0.0.1:0", **threads) as client,
    ):
        before = threadpoolctl.threadpool_info()
        assert numbers(quick(X, Y, cv=10, scheduler=client, **options)) == expected
        assert threadpoolctl.threadpool_info() == before


def test_a_dask_cluster_gets_the_data_once_and_survives_a_killed_worker(monkeypatch):
    distributed = pytest.importorskip("distributed")
    expected = numbers(quick(X, Y, cv=10))
    sent, killed = [], []
    submit, as_completed = distributed.Client.submit, distributed.as_completed

    def counting(client, function, *arguments, **options):
        sent.extend(
            argument for argument in arguments if not isinstance(argument, distributed.Future | tuple)
        )
        return submit(client, function, *arguments, **options)

    def killing(futures, **options):
        for future in as_completed(futures, **options):
            yield future
            if not killed:
                killed.append(cluster.workers[0].pid)
                os.kill(killed[0], getattr(signal, "SIGKILL", signal.SIGTERM))

    monkeypatch.setattr(distributed.Client, "submit", counting)
    monkeypatch.setattr(distributed, "as_completed", killing)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    # With one worker, the only copy of the data dies with it.
    with distributed.LocalCluster(n_workers=1, **options) as cluster:
        assert numbers(quick(X, Y, cv=10, scheduler=cluster.scheduler_address)) == expected
        assert cluster.workers[0].pid != killed[0]
    assert len(sent) == 1


def test_formulas_made_in_a_loop_get_their_own_cache_entries(tmp_path):
    made = [nonlin.activation(lambda x: np.maximum(x, s * x), name=f"s{s}") for s in (0.0, 0.2, 1.0)]  # noqa: B023
    quick(X, Y, made, cache=tmp_path, n_jobs=2)
    cached = {result.activation: result.curve for result in quick(X, Y, made, cache=tmp_path).results}
    for name, same in (("s0.0", "relu"), ("s0.2", "leaky_relu:negative_slope=0.2"), ("s1.0", "identity")):
        assert cached[name] == pytest.approx(quick(X, Y, same).results[0].curve, rel=1e-4)
