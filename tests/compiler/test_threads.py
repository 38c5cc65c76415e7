import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nonlin
from tests.support.processes import run_python


@pytest.fixture
def restore_threads():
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
        for result, alone in zip(results(), expected, strict=True):
            np.testing.assert_array_equal(result, alone)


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


def test_only_large_arrays_start_threads():
    script = """
        import threading, numpy as np, nonlin
        nonlin.mish(np.ones(1000)); nonlin.softmax(np.ones((30, 30)), axis=0)
        print(threading.active_count())
        nonlin.mish(np.ones(1_000_000))
        print(threading.active_count())
    """
    assert run_python(script, OMP_NUM_THREADS="3").split() == ["1", "3"]


def test_first_calls_may_race():
    script = """
        import threading, numpy as np, nonlin
        from concurrent.futures import ThreadPoolExecutor
        x, barrier = np.linspace(-5, 5, 300_000), threading.Barrier(12)
        names = ["mish", "gelu", "softmax"] * 4
        def first(name):
            barrier.wait()
            return nonlin.get(name).backward(x, x)
        with ThreadPoolExecutor(12) as pool:
            results = list(pool.map(first, names))
        print(all(np.array_equal(r, nonlin.get(n).backward(x, x)) for n, r in zip(names, results)))
    """
    assert run_python(script) == "True"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gets_threads_of_its_own():
    script = """
        import os, threading, numpy as np, nonlin
        x = np.linspace(-5, 5, 1_000_000)
        expected, stop = nonlin.mish(x), threading.Event()
        def keep_busy():  # So that some forks happen in the middle of a job.
            while not stop.is_set():
                nonlin.mish(x)
        busy = threading.Thread(target=keep_busy)
        busy.start()
        for _ in range(4):
            if not (child := os.fork()):
                right = np.array_equal(nonlin.mish(x), expected) and nonlin.elu(x)[-1] == 5
                os._exit(0 if right and threading.active_count() == 2 else 1)
            print(os.waitpid(child, 0)[1], flush=True)
        stop.set()
    """
    assert run_python(script, OMP_NUM_THREADS="2").split() == ["0"] * 4
