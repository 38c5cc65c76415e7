"""Forking, spawning, exiting, and a disk that cannot be written to."""

import multiprocessing
import os
import signal
import sys
import threading
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import nonlin
from nonlin.backends.cpu import threads
from tests.support.processes import run_python

from .alone import alone

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def passes_in_a_child(check):
    if not (child := os.fork()):
        signal.alarm(100)  # A hang is a failure too.
        os._exit(0 if check() else 1)
    return os.waitpid(child, 0)[1] == 0


def fork_during(work, check, times):
    """Fork while another thread repeats `work`."""
    stop = threading.Event()

    def repeat():
        while not stop.is_set():
            work()

    threading.Thread(target=repeat, daemon=True).start()
    for turn in range(times):
        stop.wait(0.003 * turn)
        assert passes_in_a_child(check)
    stop.set()


@needs_fork
@alone
def test_a_child_forked_during_a_job_gets_threads_of_its_own():
    threads.usable_cpus = lambda: 2
    nonlin.set_num_threads(2)
    x = np.linspace(-5, 5, 1_000_000)
    expected = nonlin.mish(x)

    def check():
        return np.array_equal(nonlin.mish(x), expected) and threading.active_count() == 2

    fork_during(lambda: nonlin.mish(x), check, 4)


@needs_fork
@alone
def test_a_child_forked_during_a_compilation_can_compile():
    def compile_one():
        scale = np.random.default_rng().uniform(1, 2)
        return np.isclose(nonlin.activation(lambda x: np.tanh(x) * scale)(9.0), scale)

    compile_one()
    fork_during(compile_one, compile_one, 8)


@needs_fork
@alone
def test_a_child_forked_during_a_trace_can_trace():
    """On Python 3.11, functools.cached_property would hand the child a lock that is held."""
    tracing = threading.Event()

    def linger(frame, event, _):
        if frame.f_code.co_name == "mish":
            tracing.set()
            threading.Event().wait()

    def first_call():
        sys.settrace(linger)
        nonlin.mish(1.0)

    nonlin.relu(1.0)
    threading.Thread(target=first_call, daemon=True).start()
    assert tracing.wait(100)
    assert passes_in_a_child(lambda: nonlin.tanh(0.0) == 0)


def test_spawned_workers():
    own, x = nonlin.activation(lambda x: 2 * nonlin.relu(x)), np.linspace(-1, 1, 1_000_000)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        np.testing.assert_array_equal(pool.submit(own, x).result(), x + abs(x))


@pytest.mark.parametrize(
    "work", ["nonlin.mish(x)", "nonlin.activation(lambda x: np.tanh(x + np.random.rand()))(1.0)"]
)
def test_python_may_exit_while_a_thread_is_at_work(work):
    script = f"""
        import atexit, threading, time, numpy as np
        atexit.register(lambda: print(nonlin.relu(x)[0]))
        import nonlin
        x, started = np.ones(1_000_000), threading.Event()
        def repeat():
            while True:
                {work}
                started.set()
        threading.Thread(target=repeat, daemon=True).start()
        started.wait()
    """
    assert run_python(script, OMP_NUM_THREADS="2") == "1.0"


def test_home_and_the_working_folder_may_be_read_only(tmp_path):
    """They stay empty too, which is the check that counts for root, who may write anywhere."""
    tmp_path.chmod(0o555)
    folders = dict.fromkeys(("HOME", "USERPROFILE", "TMPDIR", "XDG_CACHE_HOME"), str(tmp_path))
    script = "import numpy, nonlin; print(nonlin.relu(numpy.ones(10**6)).sum())"
    assert run_python(script, cwd=tmp_path, **folders) == "1000000.0"
    assert list(tmp_path.iterdir()) == []
