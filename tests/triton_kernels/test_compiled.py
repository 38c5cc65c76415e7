"""Kernels compile for sm_90, and their PTX has none of the faults that the interpreter would hide."""

import re
import struct

import numpy as np
import pytest
import torch

import nonlin
from tests.support.catalogue import callable_activation
from tests.support.gpu import compiling

from .absent_gpu import launches

DTYPES = ("float32", "bfloat16", "float64", "float16")
_LOOSE = re.compile(r"approx|\.ftz|div\.full|^(fma|mad|div|sqrt)\.(?!rn).*f(32|64)")
_BY_VALUE = {"i64": int, "fp64": float, "constexpr": int}


def empty(*shape, dtype="float32"):
    return torch.empty(shape, dtype=getattr(torch, dtype))


def launched_by(call):
    with launches() as found:
        call()
    (kernel,) = found
    return checked(kernel)


def checked(kernel):
    assert ".target sm_90" in kernel.ptx
    instructions = kernel.instructions()
    assert [name for name in instructions if _LOOSE.search(name)] == []
    # Without a rounding mode, ptxas would be free to fuse a product into a sum.
    assert instructions.isdisjoint(f"{op}.f{bits}" for op in ("mul", "add", "sub") for bits in (32, 64))
    for kind, argument in kernel.arguments:
        assert isinstance(argument, _BY_VALUE.get(kind, torch.Tensor)), kind
    return kernel


def moves_vectors(kernel):
    return all(re.search(rf"{op}\.global\.(v4\.b32|v2\.b64)", kernel.ptx) for op in ("ld", "st"))


_ELEMENTWISE = {
    "value": lambda f, x: f(x),
    "backward": lambda f, x: f.backward(x, x),
    "second": lambda f, x: f.derivative(x, order=2),
    "both": lambda f, x: f.value_and_derivative(x),
    "gated": lambda f, x: f.gated(x, x),
    "gated_backward": lambda f, x: f.gated_backward(x, x, x),
}


def _by_autograd(function, x):
    y = function(x.requires_grad_())
    y.backward(torch.empty_like(y))


_OTHERS = {"value": _ELEMENTWISE["value"], "backward": _by_autograd}
_PORTABLE = ("entmax15", "hardmax", "sparsemax")


def _catalogue():
    """Every method of every function. Each takes a dtype in turn."""
    for n, name in enumerate(name for name in nonlin.names() if name not in _PORTABLE):
        for m, method in enumerate(_ELEMENTWISE if nonlin.get(name).kind == "elementwise" else _OTHERS):
            yield name, method, DTYPES[(n + m) % len(DTYPES)]


@pytest.mark.one_in(24)
@pytest.mark.parametrize(("name", "method", "dtype"), list(_catalogue()))
@compiling
def test_the_catalogue(name, method, dtype):
    function, x = callable_activation(name), empty(16, 1024, dtype=dtype)
    call = (_ELEMENTWISE if function.kind == "elementwise" else _OTHERS)[method]
    with launches() as found:
        call(function, x)
    kernel = checked(found[-1])
    assert moves_vectors(kernel) or name == "maxout" or (name, method) == ("logsumexp", "value")
    assert kernel.stack_bytes() <= 8  # ptxas may spill one value to stay at a round number of registers.


def _with_labels(x):
    nonlin.cross_entropy.backward(1.0, x, x.new_zeros(len(x)).long(), label_smoothing=0.1)


_LAYOUTS = {
    "labels": _with_labels,
    "halves": lambda x: nonlin.swiglu(x),
    "per_channel": lambda x: nonlin.prelu(x, weight=x[:, :1]),
    "scalar_sum": lambda x: nonlin.swish.backward(x, x, beta=1.5, wrt=("x", "beta")),
    "column_sums": lambda x: nonlin.swish.backward(x, x, beta=x[0], wrt=("x", "beta")),
    "masked_rows": lambda x: nonlin.softmax(x, where=x[0] > 0),
    "across_rows": lambda x: nonlin.softmax(x, 0),
    "widest_rows": lambda x: nonlin.log_softmax.backward(*[x.view(-1, 16384)] * 2),
    "looped_rows": lambda x: nonlin.log_softmax(x.view(2, -1)),
}


@pytest.mark.parametrize(
    ("layout", "dtype"),
    [
        pytest.param(layout, dtype, marks=[pytest.mark.slow] * bool((n - d) % len(DTYPES)))
        for n, layout in enumerate(_LAYOUTS)
        for d, dtype in enumerate(DTYPES)
    ],
)
@compiling
def test_layouts_move_vectors_and_spill_nothing(layout, dtype):
    kernel = launched_by(lambda: _LAYOUTS[layout](empty(256, 512, dtype=dtype)))
    assert moves_vectors(kernel)
    assert kernel.stack_bytes() == 0


def _loss_backward(x, axis):
    rows = x.new_empty(x.shape[1 - axis])
    nonlin.cross_entropy.backward(rows, x, torch.zeros_like(rows).long(), axis)


# Each call must be tiled like the one beside it, which has only full-size operands.
_WITH_SMALL_OPERANDS = {
    "labels": (lambda x: _loss_backward(x, 1), lambda x: nonlin.softmax(x)),
    "mask": (lambda x: nonlin.softmax(x, 0, where=x[:, :1] > 0), lambda x: nonlin.softmax(x, 0)),
    "summed": (
        lambda x: nonlin.swish.backward(x[:, :1].clone(), x, beta=x[0], wrt="beta"),
        lambda x: nonlin.swish.backward(x, x, beta=x[0], wrt="beta"),
    ),
}


@pytest.mark.parametrize("case", _WITH_SMALL_OPERANDS)
@compiling
def test_only_full_size_operands_choose_the_axis(case):
    with launches() as found:
        for call in _WITH_SMALL_OPERANDS[case]:
            call(empty(1024, 32000, dtype="bfloat16"))
    tiles = [[value for kind, value in kernel.arguments if kind == "constexpr"] for kernel in found]
    assert tiles[0] == tiles[1] != [] and found[0].programs == found[1].programs >= 1000


_AWKWARD = {
    "labels": lambda x: nonlin.cross_entropy(x, x.new_zeros(len(x)).long(), label_smoothing=0.1),
    "transposed": lambda x: nonlin.silu.gated(x.T, x.view(x.T.shape)),
    "unaligned": lambda x: nonlin.mish(x[:, 1:-2]),
    "odd_rows": lambda x: nonlin.softmax(x[:, :51], where=x[:, :1] > 0),
    "middle_axis": lambda x: nonlin.softmax(x.view(8, 5, -1)[::2], 1, where=x[:5, :1] > 0),
    "one_weight": lambda x: nonlin.prelu(x, weight=torch.nn.Parameter(x[0, 0])),
}


@pytest.mark.parametrize("layout", _AWKWARD)
@compiling
def test_awkward_layouts_compile(layout):
    assert launched_by(lambda: _AWKWARD[layout](empty(40, 64))).programs > 0


@pytest.mark.parametrize("bits", [32, 64])
@compiling
def test_every_operation_rounds_once(bits):
    def formula(x, scale=1.0):
        return np.floor(x) * 0.1 + np.sqrt(np.maximum(x, scale)) / np.sin(x)

    kernel = launched_by(lambda: nonlin.activation(formula)(empty(4096, dtype=f"float{bits}")))
    assert {
        f"{op}.f{bits}" for op in ("fma.rn", "div.rn", "sqrt.rn", f"cvt.rmi.f{bits}")
    } <= kernel.instructions()
    tenth = "0d" + struct.pack(">d", 0.1).hex() if bits == 64 else "0f" + struct.pack(">f", 0.1).hex()
    assert tenth in kernel.ptx.lower()
    assert ("fp64", 1.0) in kernel.arguments
    assert bits == 32 or not [name for name in kernel.instructions() if "f32" in name]


@pytest.mark.parametrize(("dtype", "suffix"), [("bfloat16", "bf16"), ("float16", "f16")])
@compiling
def test_16_bit_results_are_rounded_to_nearest(dtype, suffix):
    kernel = launched_by(lambda: nonlin.silu(empty(4096, dtype=dtype)))
    narrowing = {name for name in kernel.instructions() if re.match(rf"cvt\.\w+\.{suffix}(x2)?\.f32", name)}
    assert narrowing
    assert all(name.startswith("cvt.rn.") for name in narrowing)


@compiling
def test_a_new_size_or_parameter_compiles_nothing():
    with launches() as found:
        for shape, beta in [((4096,), 1.5), ((1,), 1.0), ((17,), 0.0), ((3, 5, 16), -2.0), ((1000003,), 16)]:
            nonlin.swish(empty(*shape), beta=beta)
    assert len(found) == 5
    assert len({kernel.cubin for kernel in found}) == 1
    with launches() as found:
        for shape in [(1, 1024), (16, 520), (7, 3, 1000)]:
            nonlin.softmax(empty(*shape))
    assert len({kernel.cubin for kernel in found}) == 1


@compiling
def test_a_users_words_stay_out_of_the_source():
    def zebra(x, giraffe=1.0):
        """Okapi."""
        return giraffe * x * x

    with launches() as found:
        nonlin.activation(zebra, name="gnu")(empty(8))
    assert "def nonlin(" in found[0].source
    assert not re.search("zebra|giraffe|okapi|gnu", found[0].source, re.IGNORECASE)
