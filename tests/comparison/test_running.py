import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import nonlin
from nonlin.comparison import execution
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
    second.write_text(json.dumps(json.loads(second.read_text()) | {"format": 2}))
    trials.clear()
    resumed = quick(X, Y, cache=tmp_path)
    assert len(trials) == 5
    assert numbers(resumed) == numbers(quick(X, Y))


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
    assert 0 < len(trials) == 70 - kept < 70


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
