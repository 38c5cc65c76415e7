"""The benchmark's own bookkeeping."""

import nonlin
from benchmarks.speed import machine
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
