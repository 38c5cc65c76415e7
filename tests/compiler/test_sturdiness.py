"""Unusual memory and unusual company."""

import ctypes
import gc
import importlib.util
import mmap
import multiprocessing
import platform
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import nonlin
from nonlin.backends.cpu import jit
from tests.support.processes import run_python


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, ml_dtypes.bfloat16])
def test_nothing_past_either_end_is_touched(path, dtype):
    def between_guard_pages(dtype):
        memory = np.frombuffer(mmap.mmap(-1, 3 * mmap.PAGESIZE), np.uint8)
        for page in (0, 2):
            start = ctypes.c_void_p(memory.ctypes.data + page * mmap.PAGESIZE)
            assert ctypes.CDLL(None).mprotect(start, mmap.PAGESIZE, 0) == 0
        return memory[mmap.PAGESIZE : 2 * mmap.PAGESIZE].view(dtype)

    x, out, mask = between_guard_pages(dtype), between_guard_pages(dtype), between_guard_pages(bool)
    mask[:] = True
    for size in (2, 6, 14, 34, 70, 130):
        for end in (np.s_[:size], np.s_[-size:]):
            assert (nonlin.sigmoid(x[end], out=out[end]) == 0.5).all()
            assert (nonlin.sigmoid(x[end][::-1], out=out[end][::-1]) == 0.5).all()
            assert nonlin.softmax(x[end], where=mask[end], out=out[end])[-1] == dtype(1 / size)
            assert (nonlin.softmax(x[end].reshape(2, -1), axis=0, out=out[end].reshape(2, -1)) == 0.5).all()


def test_a_read_only_memory_map(tmp_path):
    np.save(tmp_path / "x.npy", np.linspace(-2, 2, 500_000))
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    np.testing.assert_allclose(nonlin.tanh(mapped), np.tanh(mapped), rtol=1e-15)
    with pytest.raises(ValueError, match="read-only"):
        nonlin.tanh(mapped, out=mapped)


def test_spawned_workers():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.map(nonlin.activation(lambda x: 2 * nonlin.relu(x)), [-1.0, 3.0]) == [0, 6]


def test_many_calls_and_values_leak_nothing(monkeypatch):
    x = np.ones((4, 16), np.float32)
    out, refused = x.copy(), x.astype(">f4")

    def calls(count):
        for i in range(count):
            nonlin.swish(x, beta=i / 7, out=out)
            nonlin.mish.value_and_derivative(x)
            if i % 20 == 0:
                nonlin.swish.with_params(beta=i)(refused)
                nonlin.softmax(x, axis=0)

    calls(40)
    monkeypatch.setattr(jit, "compile_function", None)
    before = [sys.getrefcount(value) for value in (x, out, x.dtype)]
    tracemalloc.start()
    calls(20_000)
    gc.collect()
    assert tracemalloc.get_traced_memory()[0] < 50_000
    tracemalloc.stop()
    assert [sys.getrefcount(value) for value in (x, out, x.dtype)] == before


def test_running_out_of_memory_is_an_error():
    endless = np.broadcast_to(np.ones(64), (2**44, 64))
    for call in (nonlin.mish, nonlin.mish.value_and_derivative):
        with pytest.raises(MemoryError):
            call(endless)


def test_nothing_is_written_to_disk(tmp_path):
    script = "import numpy, nonlin; print(nonlin.relu(numpy.ones(10**6)).sum())"
    assert run_python(script, cwd=tmp_path, HOME=str(tmp_path), TMPDIR=str(tmp_path)) == "1000000.0"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="PyTorch sets it on x86")
def test_flush_to_zero_set_by_another_library():
    script = """
        import numpy as np, nonlin, torch
        x = np.tile(np.float32([-100, -88, -80, -20, -1, -1e-40, 0, 1e-40, 1, 50, 100]), 100_000)
        functions = [nonlin.mish, nonlin.mish.derivative, nonlin.softplus, nonlin.relu.derivative]
        expected = [f(x) for f in functions]
        assert torch.set_flush_denormal(True)
        for f, before in zip(functions, expected):
            assert (f(x).view("u4") == before.view("u4")).all()
        assert (x[:1] * np.float32(1e-40)).view("u4") << 1 == 0, "the caller's mode was not put back"
    """
    run_python(script, OMP_NUM_THREADS="2")


@pytest.mark.slow
def test_more_than_two_to_the_31_elements():
    x = np.zeros(2**31 + 77, np.float16)
    x[-1] = 20
    nonlin.sigmoid(x, out=x)
    assert (x[0], x[2**31], x[-2], x[-1]) == (0.5, 0.5, 0.5, 1)


@pytest.mark.slow
@pytest.mark.parametrize("position", range(5))
def test_sharing_a_process_with_other_compilers(position):
    uses = {
        "numba": "numba.njit(lambda a: a.sum())(x)",
        "torch": "torch.from_numpy(x).tanh()",
        "jax": "jax.jit(jax.nn.mish)(x)",
        "tensorflow": "tensorflow.nn.silu(x)",
    }
    steps = [f"import {name}; {use}" for name, use in uses.items() if importlib.util.find_spec(name)]
    steps = steps[::-1] if position % 2 else steps
    steps.insert(position, "import nonlin; nonlin.mish(x)")
    script = ["import numpy as np; x = np.ones(10**6, 'f4')", *steps, "print(f'{nonlin.gelu(x)[-1]:.5f}')"]
    assert run_python("\n".join(script)) == "0.84134"
