"""nonlin's kernels inside XLA programs: when they are called, and that they read the right memory."""

import itertools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nonlin
from tests.support.apart import apart

on_jax = apart("jax")
X = np.random.default_rng(0).normal(0, 2, (6, 40, 36)).astype(np.float32)


def kernel_calls(function, *arguments):
    import jax

    return jax.jit(function).lower(*arguments).as_text().count("custom_call @nonlin")


@on_jax
def test_only_costly_work_on_one_device_leaves_xla():
    import jax
    from jax.sharding import NamedSharding, PartitionSpec

    assert kernel_calls(nonlin.mish, X) == kernel_calls(nonlin.softmax, X) == 1
    assert kernel_calls(nonlin.relu, X) == kernel_calls(nonlin.mish, X[0, 0]) == 0
    assert "custom_call" not in jax.export.export(jax.jit(nonlin.mish))(X).mlir_module()
    shared = jax.device_put(X, NamedSharding(jax.make_mesh((2,), ("rows",)), PartitionSpec("rows")))
    assert kernel_calls(nonlin.mish, shared) == 0


MAKERS = {
    "bias": lambda np, x: x + x[0, 0],
    "bias first": lambda np, x: x[:, :1, :1] + x,
    "outer sum": lambda np, x: x[:, :, :1] + x[0, 0],
    "slice": lambda np, x: x[1:5, 3:, 7:-2],
    "slice with a bias": lambda np, x: x[1:, :, 18:] + x[2, 5, :18],
    "slice of a broadcast": lambda np, x: np.broadcast_to(x[1], (9, 40, 36))[2:7, 1:],
    "every other": lambda np, x: x[:, ::2],
    "constant": lambda np, x: np.broadcast_to(x[0, 0, 0], x.shape),
}


@pytest.mark.parametrize("maker", MAKERS)
@on_jax
def test_an_operand_is_read_through_what_made_it(maker):
    import jax

    def both(x):
        made = MAKERS[maker](jax.numpy, x)
        return nonlin.mish(made), nonlin.softmax(made, axis=1)

    made = MAKERS[maker](np, X)
    assert kernel_calls(both, X) == 2
    for found, exact in zip(jax.jit(both)(X), (nonlin.mish(made), nonlin.softmax(made, axis=1)), strict=True):
        assert_allclose(found, exact, rtol=2e-6, strict=True)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@on_jax
def test_a_16_bit_sum_is_rounded_before_the_activation_reads_it(dtype):
    import jax

    every = np.arange(2**16, dtype=np.uint16).view(jax.numpy.dtype(dtype))
    with np.errstate(all="ignore"):
        x = every[~(abs(every.astype("float32")) < 1e-30)][:, None]  # XLA reads a subnormal as zero.
        bias = np.array([0.3, -100, 1e-7, jax.numpy.finfo(dtype).max, -np.inf], dtype)
        summed = (x + bias).astype("float32")
    assert kernel_calls(lambda x, b: nonlin.identity(x + b), x, bias) == 1
    # The first loses the sum's low bits unless they are rounded away, and the second tells it from infinity.
    for function in (
        nonlin.activation(lambda x: x - np.floor(x / 4) * 4),
        nonlin.activation(lambda x: x / 4),
    ):
        found = jax.jit(lambda x, b, function=function: function(x + b))(x, bias)
        assert_array_equal(found.astype("float32"), function(summed).astype(dtype).astype("float32"))
    for rows in (X[0].astype(dtype), X[0, :2].astype(dtype)):  # A kernel, and XLA's own operations.
        bias = rows[0] + np.array(100, dtype)
        found = jax.jit(lambda x, b: nonlin.softmax(x + b))(rows, bias)
        assert_allclose(found.astype("float32"), nonlin.softmax((rows + bias).astype("float32")), atol=4e-3)


@on_jax
def test_an_export_has_no_bit_manipulation():
    import jax

    assert "bitcast" not in jax.export.export(jax.jit(nonlin.silu))(X).mlir_module()


@pytest.mark.parametrize(
    ("major", "minor", "declared"), [(0, 2, (0, 2)), (0, 99, (0, 3)), (1, 0, None), ("next", 0, None)]
)
@on_jax
def test_xla_is_told_the_version_that_the_handler_was_written_for(major, minor, declared, tmp_path):
    import jax

    from nonlin.adapters.jax import internals

    header = tmp_path / "xla/ffi/api/c_api.h"
    header.parent.mkdir(parents=True)
    header.write_text(f"#define XLA_FFI_API_MAJOR {major}\n#define XLA_FFI_API_MINOR {minor}\n")
    with (
        mock.patch.object(jax.ffi, "include_dir", lambda: tmp_path),
        mock.patch.object(internals, "ffi_version", internals.ffi_version.__wrapped__),
    ):
        assert internals.ffi_version() == declared
        _check_a_new_formula(kernels=int(declared is not None))


@on_jax
def test_a_jax_that_refuses_the_handler_or_lacks_a_name_runs_its_own_operations():
    from nonlin.adapters.jax import internals

    for name, value in [("ffi_version", lambda: (0, 0)), ("_CAN_SKIP_CACHE", False)]:
        with mock.patch.object(internals, name, value):
            _check_a_new_formula(kernels=0)


_SCALES = itertools.count(2)


def _check_a_new_formula(kernels):
    import jax

    scale = next(_SCALES)
    function = nonlin.activation(lambda x: scale * np.tanh(x))
    assert kernel_calls(function, X) == kernels
    assert_allclose(jax.jit(function)(X), scale * np.tanh(X), rtol=2e-6)


@pytest.mark.parametrize("name", ["gelu", "elu", "softmax", "logsumexp", "swiglu"])
@on_jax
def test_batches_gradients_and_their_transposes(name):
    import jax

    function = nonlin.get(name)
    x = np.moveaxis(X, 1, 0)
    grad = np.cos(function(x))

    @jax.jit
    def everything(x, grad):
        value, pull_back = jax.vjp(jax.vmap(function, 1), x)
        return value, *pull_back(grad), jax.linear_transpose(pull_back, grad)((x,))[0]

    value, gradient, change = everything(X, grad)
    assert_allclose(value, function(x), rtol=1e-5, atol=1e-6)
    assert_allclose(gradient, np.moveaxis(function.backward(grad, x), 0, 1), rtol=1e-5, atol=1e-6)
    wide = x.astype(float)
    assert_allclose(change, (function(wide * (1 + 1e-6)) - function(wide)) * 1e6, rtol=1e-3, atol=1e-4)


@on_jax
def test_16_bit_terms_are_summed_in_float32():
    import jax

    x = jax.numpy.full((70_000, 2), 2.0, "float16")
    slope = jax.grad(lambda weight: nonlin.prelu(-x, weight=weight).astype("float32").sum())
    assert_array_equal(slope(np.float32([0.25, 0.5])), [-140_000] * 2)
    assert nonlin.prelu.backward(1.0, -x, weight=0.25, wrt="weight") == -280_000


@on_jax
def test_a_result_that_is_not_used_spoils_no_gradient():
    import jax

    assert jax.grad(lambda gate: nonlin.silu.gated_backward(1.0, gate, np.inf)[1])(50.0) == 1


@on_jax
def test_an_activation_is_not_transposed():
    import jax

    with pytest.raises(ValueError, match="not linear"):
        jax.linear_transpose(nonlin.mish, 1.0)(jax.numpy.asarray(1.0))


@on_jax
def test_threads_share_large_calls():
    import jax

    inputs = [np.random.default_rng(seed).normal(0, 3, 500_000).astype(np.float32) for seed in range(4)] * 10
    with ThreadPoolExecutor(4) as pool:
        for found, x in zip(pool.map(jax.jit(nonlin.mish), inputs), inputs, strict=True):
            assert_array_equal(found, nonlin.mish(x))


def test_a_persistent_cache_serves_the_next_process(tmp_path):
    script = (
        "import jax, nonlin, numpy as np; x = np.linspace(-9, 9, 5000, dtype='float32');"
        "assert (jax.jit(nonlin.mish)(x) == nonlin.mish(x)).all()"
    )
    cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    listings = []
    for _ in range(2):
        subprocess.run([sys.executable, "-c", script], env=os.environ | cache, check=True)
        listings.append(sorted(tmp_path.glob("jit_mish*")))
    assert listings[0] == listings[1] != []
