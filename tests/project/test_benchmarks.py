"""The benchmark's own bookkeeping."""

from types import SimpleNamespace

import numpy as np

import nonlin
from benchmarks.speed import machine
from benchmarks.speed.contest import Entry, compete
from benchmarks.speed.options import Options
from benchmarks.speed.results import Result, Run, Timing
from tests.support.apart import apart


@apart("jax")
def test_every_function_has_a_jitted_and_a_compiled_peer():
    from benchmarks.speed.peers import jax_peer, torch_peer

    assert set(nonlin.names()) <= jax_peer.TABLE.keys() & torch_peer.DIFFERENTIABLE.keys()


def test_a_run_replaces_only_its_own_cases_on_its_own_processor(tmp_path):
    def run(commit, *labels):
        times = {"nonlin": Timing(1, 2, 3)}
        return Run(
            {},
            [
                Result("forward", "forward", label, "float32", 8, "ns", times, commit=commit)
                for label in labels
            ],
        )

    run("old", "mish", "silu").updated(run("new", "silu", "gelu")).save(tmp_path / "a.json")
    stored = [(result.label, result.commit) for result in Run.load(tmp_path / "a.json").results]
    assert stored == [("mish", "old"), ("silu", "new"), ("gelu", "new")]
    machines = [
        {"cpu": cpu, "backend": path, "threads": n} for cpu in ("A (1)", "B") for path in "xy" for n in (1, 2)
    ]
    assert len(set(map(machine.file_name, machines))) == 8


def test_a_peer_is_left_out_only_if_it_computes_another_function():
    x = np.linspace(-3, 3, 1000)
    exact = nonlin.gelu(x)
    answers = {
        "nonlin": exact,
        "in float32": exact.astype(np.float32).astype(np.float64),
        "one NaN": np.where(x == 3, np.nan, exact),
        "the tanh form": nonlin.gelu_tanh(x),
    }
    entries = [Entry(name, answer.copy) for name, answer in answers.items()]
    case = SimpleNamespace(label="gelu", dtype="float64", shape=x.shape)
    result = compete("forward", "forward", case, entries, exact, Options(rounds=1))
    assert list(result.times) == ["nonlin", "in float32", "one NaN"]
    assert list(result.less_accurate) == ["in float32", "one NaN"]
    assert list(result.wrong) == ["the tanh form"]
