"""Sharing a process with other compilers, and with what they set."""

import importlib.util
import itertools
import platform

import pytest

from tests.support.processes import run_python

USES = {
    "nonlin": "nonlin.mish(x)",
    "numba": "numba.njit(lambda a: a.sum())(x)",
    "torch": "torch.from_numpy(x).tanh()",
    "jax": "jax.jit(jax.nn.mish)(x).block_until_ready()",
    "tensorflow": "tensorflow.nn.silu(x)",
}
# A Latin square: each library is first once, last once, and both before and after each of the others.
ORDERS = [[*USES][turn:] + [*USES][:turn] for turn in range(len(USES))]


@pytest.mark.slow
@pytest.mark.parametrize("order", [*ORDERS, *(order[::-1] for order in ORDERS)], ids="-".join)
def test_any_import_order(order):
    """Each works as it arrives, and again at the end. Numba takes part if it is installed."""
    present = list(filter(importlib.util.find_spec, order))
    steps = itertools.chain(
        ["import numpy as np; x = np.ones(10**6, 'f4')"],
        (f"import {name}; {USES[name]}" for name in present),
        ["x = x.astype('f8')[1:]", *map(USES.get, present)],
        ["x = x.astype('f4'); arrays = x, torch.from_numpy(x), jax.numpy.array(x), tensorflow.constant(x)"],
        ["print(*{f'{nonlin.gelu(array)[-1]:.5f}' for array in arrays})"],
    )
    assert run_python("\n".join(steps)) == "0.84134"


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="PyTorch sets it on x86")
def test_flush_to_zero_set_by_torch():
    """It is set before nonlin is imported, so compiling and new threads have it too."""
    results = """
        import hashlib, numpy as np
        x = np.tile(np.float32([-100, -88, -80, -20, -1, -1e-40, 0, 1e-40, 1, 50, 100]), (50_000, 1))
        wide = np.float64([-740, -720, -1e-310, 1e-310])
        {before}
        import nonlin
        for f in (nonlin.mish, nonlin.mish.derivative, nonlin.relu.derivative, nonlin.log_softmax):
            print([hashlib.sha256(f(a).tobytes()).hexdigest() for a in (x, wide)])
        {after}
    """
    flushing = results.format(
        before="import torch; assert torch.set_flush_denormal(True)",
        after="assert (wide * 1.0)[-1:].view('u8') == 0, 'the mode was not put back'",
    )
    plain = results.format(before="", after="")
    assert run_python(flushing, OMP_NUM_THREADS="2") == run_python(plain)
