import os
import platform
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nonlin
from nonlin.backends.cpu import allowance, pool, threads
from tests.support.processes import run_python

from .alone import alone


@pytest.fixture
def restore_threads(monkeypatch):
    monkeypatch.setattr(threads, "usable_cpus", lambda: 64)  # So that a small machine tests large teams.
    before = nonlin.get_num_threads()
    yield
    nonlin.set_num_threads(before)


@pytest.mark.usefixtures("restore_threads")
def test_results_do_not_depend_on_the_thread_count():
    x = np.random.default_rng(0).normal(size=(700, 1003)).astype(np.float32)

    def results():
        return [
            nonlin.mish(x),
            nonlin.silu.gated(x[:, :500], x[:, 500:1000]),
            nonlin.softmax(x),
            nonlin.log_softmax.backward(x, x, axis=0),
            *nonlin.swish.backward(x, x, beta=x[0], wrt=("x", "beta")),
        ]

    nonlin.set_num_threads(1)
    expected = results()
    for count in (2, 3, 7):
        nonlin.set_num_threads(count)
        assert nonlin.get_num_threads() == count
        for result, single in zip(results(), expected, strict=True):
            np.testing.assert_array_equal(result, single)


@pytest.mark.usefixtures("restore_threads")
def test_many_callers_share_the_pool():
    nonlin.set_num_threads(3)
    arrays = [np.full(400_000 + 37 * i, i, np.float32) for i in range(8)]

    def repeat(x):
        return all((nonlin.tanh(x) == nonlin.tanh(x[:1])).all() for _ in range(30))

    with ThreadPoolExecutor(4) as callers:
        assert all(callers.map(repeat, arrays))


@pytest.mark.parametrize(
    ("count", "error"), [(0, ValueError), (10**6, ValueError), (1.5, TypeError), (True, TypeError)]
)
def test_a_wrong_count_is_refused(count, error):
    with pytest.raises(error, match="number of threads"):
        nonlin.set_num_threads(count)


def test_the_default_count_follows_the_environment():
    assert run_python("import nonlin; print(nonlin.get_num_threads())", OMP_NUM_THREADS="5,2") == "5"
    if hasattr(os, "sched_setaffinity"):
        pinned = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
        assert run_python(f"{pinned}; import nonlin; print(nonlin.get_num_threads())") == "1"


V1, V2 = "2:memory:/other\n1:cpu,cpuacct:/pod/box\n", "0::/pod/box\n"


@pytest.mark.parametrize(
    ("memberships", "files", "expected"),
    [
        (V2, {"pod/box/cpu.max": "150000 100000\n"}, 2),
        (V2, {"pod/box/cpu.max": "max 100000\n", "pod/cpu.max": "300000 100000\n"}, 3),
        (V2, {"cpu.max": "5000 100000\n"}, 1),
        (V2, {"pod/box/cpu.max": "9000000 100000\n", "other/cpu.max": "100000 100000\n"}, 8),
        (V1, {"cpu/pod/box/cpu.cfs_quota_us": "200000\n", "cpu/pod/box/cpu.cfs_period_us": "50000\n"}, 4),
        (V1, {"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2),
        (V1, {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
        ("nonsense", {}, 8),
    ],
)
def test_a_containers_quota_limits_the_cpus(memberships, files, expected, tmp_path, monkeypatch):
    for name, content in {"memberships": memberships, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(allowance, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(allowance, "_GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    assert allowance.usable_cpus() == expected


needs_affinity = pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="pins itself to a CPU")


@needs_affinity
@alone
def test_no_more_threads_start_than_there_are_cpus():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    nonlin.set_num_threads(16)
    nonlin.mish(np.ones(1_000_000))
    assert threading.active_count() == 1


@needs_affinity
@alone
def test_a_caller_that_sleeps_on_a_slow_helper_is_woken():
    """On one CPU, helpers are often descheduled in the middle of a tile."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    threads.usable_cpus = lambda: 64
    pool._SPINS, pool._SPINS_PER_YIELD = 2, 1000
    nonlin.set_num_threads(8)
    x = np.linspace(-5, 5, 4_000_000)
    expected = np.concatenate([nonlin.mish(piece) for piece in np.split(x, 1000)])
    assert all(np.array_equal(nonlin.mish(x), expected) for _ in range(50))


def test_only_large_arrays_start_threads():
    script = """
        import threading, numpy as np, nonlin
        nonlin.backends.cpu.threads.usable_cpus = lambda: 64
        nonlin.mish(np.ones(1000)); nonlin.softmax(np.ones((30, 30)), axis=0)
        print(threading.active_count())
        nonlin.mish(np.ones(1_000_000))
        print(threading.active_count())
    """
    assert run_python(script, OMP_NUM_THREADS="3").split() == ["1", "3"]


@alone
def test_first_calls_may_race():
    """Tracing, compiling, planning and starting the pool all happen at once, twice over or more."""
    x = np.linspace(-5, 5, 300_000).reshape(500, 600)
    own = nonlin.activation(lambda x, scale=1.0: x * np.tanh(scale * x))
    calls = [
        lambda: nonlin.mish(x),
        lambda: nonlin.mish.backward(x, x),
        lambda: nonlin.softmax(x, axis=0),
        lambda: nonlin.swish(x, beta=x[0]),
        lambda: nonlin.glu(x),
        lambda: own(x, scale=0.5),
        lambda: own.backward(x, x, wrt="scale"),
        lambda: nonlin.activation(lambda x: x * np.tanh(x))(x),
    ] * 3
    barrier = threading.Barrier(len(calls))
    sys.setswitchinterval(1e-5)

    def first(call):
        barrier.wait()
        return call()

    with ThreadPoolExecutor(len(calls)) as callers:
        results = list(callers.map(first, calls))
    for call, result in zip(calls, results, strict=True):
        np.testing.assert_array_equal(result, call())


@alone
def test_the_count_may_change_during_calls():
    x = np.linspace(-5, 5, 400_000, dtype=np.float32)
    threads.usable_cpus = lambda: 64
    expected = nonlin.tanh(x)
    with ThreadPoolExecutor(2) as callers:
        calls = [callers.submit(lambda: np.array_equal(nonlin.tanh(x), expected)) for _ in range(100)]
        for turn, call in enumerate(calls):
            nonlin.set_num_threads((1, 9, 2, 40)[turn % 4])
            assert call.result()


@alone
def test_threads_with_small_stacks():
    """128 KiB is musl's default. LLVM's code generator for Arm needs more."""
    threading.stack_size((128 if platform.machine() in ("x86_64", "AMD64") else 512) * 1024)
    nonlin.set_num_threads(3)
    x = np.zeros((200, 4096))
    with ThreadPoolExecutor(1) as caller:
        assert (caller.submit(nonlin.softmax, x).result() == 1 / 4096).all()
        assert (caller.submit(nonlin.softmax.backward, x, x, axis=0).result() == 0).all()
