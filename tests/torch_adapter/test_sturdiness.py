"""Odd tensors, changed tensors and worker processes. What could crash or hang runs in another interpreter."""

import gc
import sys
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import nonlin
from tests.support.processes import run_python

from .references import leaf, with_gradients

SHAPE = (64, 1024)


class Tagged(torch.Tensor):
    pass


def normal():
    return torch.linspace(-4, 4, 64 * 1024).view(SHAPE)


def with_storage_of(size, skipped_rows=0, dtype=None):
    whole = torch.zeros(SHAPE[0] + skipped_rows, SHAPE[1], dtype=dtype)
    part = whole[skipped_rows:]
    whole.untyped_storage().resize_(size)
    return part


def as_gradient(tensor):
    x = normal().requires_grad_()
    return torch.autograd.grad(nonlin.mish(x), x, tensor)[0]


def as_saved(function):
    def use(tensor):
        x = normal().requires_grad_()
        with torch.autograd.graph.saved_tensors_hooks(lambda _: None, lambda _: tensor):
            y = function(x)
        return torch.autograd.grad(y, x, torch.ones_like(y))[0]

    return use


READS = {
    "x": nonlin.mish,
    "rows": nonlin.softmax,
    "halves": nonlin.glu,
    "up": lambda tensor: nonlin.silu.gated(normal(), tensor),
    "parameter": lambda tensor: nonlin.swish(normal(), beta=tensor),
    "random": lambda tensor: nonlin.rrelu(tensor, training=True, rng=0),
}
WRITES = {
    "in place": lambda tensor: nonlin.mish(tensor, out=tensor),
    "out": lambda tensor: nonlin.mish(normal(), out=tensor),
}
BACKWARD = {
    "gradient": as_gradient,
    "saved": as_saved(nonlin.mish),
    "saved halves": as_saved(nonlin.glu),
    "saved gate": as_saved(lambda x: nonlin.silu.gated(x, x)),
}
# Each has the shape of `normal()`, so it meets the launch that was planned for that.
USABLE = {
    "negated": lambda: torch._neg_view(normal()),
    "zeros without memory": lambda: torch._efficientzerotensor(SHAPE),
    "inference": torch.inference_mode()(normal),
    "subclass": lambda: normal().as_subclass(Tagged),
    "overlapping": lambda: normal().as_strided(SHAPE, (1, 1)),
    "expanded": lambda: torch.ones(()).expand(SHAPE),
    "transposed": lambda: normal().view(SHAPE[::-1]).t(),
    "unaligned": lambda: torch.frombuffer(bytearray(4 * 65536 + 1), dtype=torch.float32, offset=1).view(
        SHAPE
    ),
    "copy on write": lambda: torch._lazy_clone(normal()),
    "narrower": lambda: normal().half(),
}
REFUSED = {
    "freed": (lambda: with_storage_of(0), "freed or resized"),
    "freed view": (lambda: with_storage_of(0, 1), "freed or resized"),
    "freed subclass": (lambda: with_storage_of(0, 1).as_subclass(Tagged), "freed or resized"),
    "one byte short": (lambda: with_storage_of(4 * 65 * 1024 - 1, 1), "freed or resized"),
    "sparse": (lambda: normal().to_sparse(), "dense"),
    "compressed": (lambda: normal().to_sparse_csr(), "dense"),
    "quantized": (lambda: torch.quantize_per_tensor(normal(), 0.1, 0, torch.qint8), "dtype"),
    "conjugate": (lambda: normal().cfloat().conj(), "dtype"),
    "float8": (lambda: normal().to(torch.float8_e4m3fn), "dtype"),
}


def try_odd_tensors():
    warnings.simplefilter("ignore")
    for use_name, use in (READS | WRITES | BACKWARD).items():
        for name, make in USABLE.items() if use_name not in WRITES else ():
            print(use_name, name, flush=True)
            expected = use(torch.empty(SHAPE, dtype=make().dtype).copy_(make()))
            use(normal())
            assert_close(use(make()).as_subclass(torch.Tensor), expected)
        for name, (make, message) in REFUSED.items():
            if use_name not in BACKWARD or message == "freed or resized":
                print(use_name, name, flush=True)
                use(normal())
                with pytest.raises((TypeError, RuntimeError), match=message):
                    use(make())
    # Autograd itself would cast such a gradient, and crash, before it reached any backward function.
    for use in (*READS.values(), lambda grad: nonlin.mish.backward(grad, normal())):
        with pytest.raises(RuntimeError, match="freed or resized"):
            use(with_storage_of(0, dtype=torch.int32))
    with pytest.raises(ValueError, match="now has shape"):
        BACKWARD["saved halves"](normal()[:1])
    tracked = normal().requires_grad_() * 2
    tracked.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="freed or resized"):
        WRITES["in place"](tracked)
    print("survived")


def use_workers():
    torch.set_num_threads(2)
    x = normal()
    expected = nonlin.softmax(nonlin.mish(x))  # Starts PyTorch's threads, which a fork does not copy.
    for method in "fork", "spawn":
        loader = torch.utils.data.DataLoader(
            [x, x], None, collate_fn=in_worker, num_workers=1, multiprocessing_context=method, timeout=200
        )
        assert [torch.equal(y, expected) for y in loader] == [True, True]

    # Unlike DataLoader, this leaves the thread count at 2. PyTorch's own Mish works there at this size.
    with torch.multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(largest_gelu, (32_768,)).get(200) == 40
    print("survived")


def in_worker(x):
    assert_close(nonlin.tanh(x), x.tanh())  # Compiled in the worker.
    return nonlin.softmax(nonlin.mish(x))


def largest_gelu(size):
    return nonlin.gelu(torch.full((size,), 40.0, dtype=torch.float64)).numpy().max()


def apart(function):
    return run_python(f"from {__name__} import {function.__name__}; {function.__name__}()")


def test_odd_tensors_give_the_right_result_or_a_clear_error():
    assert apart(try_odd_tensors).endswith("survived")


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_worker_processes_after_the_parent_has_used_threads():
    assert apart(use_workers) == "survived"


def test_plain_tensors_never_take_the_portable_path():
    with mock.patch("nonlin.adapters.torch.portable.run", None):
        for dtype in torch.float16, torch.bfloat16, torch.float32, torch.float64:
            x = torch.nn.Parameter(torch.ones(3, 1, 4, dtype=dtype))
            y, grad = with_gradients(lambda x: nonlin.softmax(x, where=torch.arange(4) < 1), x)
            assert (y.sum(), grad.abs().sum()) == (3, 0)


@pytest.mark.parametrize("function", [nonlin.relu, nonlin.glu, lambda x: nonlin.silu.gated(x, x)])
def test_a_call_keeps_no_tensor_alive(function):
    gc.disable()
    try:
        x = leaf(4, 6)
        references = [weakref.ref(a) for a in (x, x.untyped_storage(), *with_gradients(function, x))]
        del x
        assert [reference() for reference in references] == [None] * 4
    finally:
        gc.enable()


def test_a_tensor_that_changes_between_calls():
    x = torch.randn(4, 6)
    for change in x.t_, lambda: x.resize_(3, 8), lambda: x.set_(torch.randn(48)[::2]), x.double:
        nonlin.softmax(x)
        x.data = change()
        assert_close(nonlin.softmax(x), x.softmax(-1))


def test_python_threads_with_layouts_of_one_size():
    def agrees(rows):
        x = torch.linspace(-3, 3, 48_000).view(rows, -1).requires_grad_()
        expected = with_gradients(lambda x: x.softmax(-1), x)
        for _ in range(20):
            assert_close(with_gradients(nonlin.softmax, x), expected)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(agrees, [40, 100, 480, 1000]))


def test_a_result_too_large_for_memory():
    with pytest.raises(RuntimeError, match="allocate"):
        nonlin.mish(torch.ones(()).expand(2**30, 2**30))


def test_a_sparse_gradient():
    table, rows = leaf(5, 3), torch.tensor([1, 1, 4])
    assert_close(
        with_gradients(lambda t: F.embedding(rows, nonlin.mish(t), sparse=True), table),
        with_gradients(lambda t: F.embedding(rows, F.mish(t)), table),
    )


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
def test_a_nested_tensor_in_place_and_beside_a_dense_one():
    parts = [torch.randn(2, 4), torch.randn(3, 4)]
    x = torch.nested.nested_tensor(parts)
    assert nonlin.mish(x, out=x) is x
    assert_close(list(x.unbind()), [F.mish(part) for part in parts])
    for call in (
        lambda: nonlin.silu.gated(parts[0], x),
        lambda: nonlin.mish(parts[0], out=x),
        lambda: nonlin.glu(x),
    ):
        with pytest.raises(TypeError, match="nested"):
            call()
