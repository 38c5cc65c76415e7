"""Releases of PyTorch that differ from this one in their private parts, simulated in other interpreters."""

import ast
import contextlib
import ctypes
import pkgutil
import struct
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import func
from torch.testing import assert_close

import nonlin
from tests.support.docs import ROOT
from tests.support.processes import run_python

from .references import leaf, with_gradients

INTERNALS = ROOT / "src/nonlin/adapters/torch/internals.py"
# Without one of these, nonlin cannot tell whether a kernel may run.
NEEDED_FOR_KERNELS = ("_len_torch_dispatch_stack", "_is_zerotensor", "_key_included", "PreDispatch")


def private_names():
    calls = [node for node in ast.walk(ast.parse(INTERNALS.read_text())) if isinstance(node, ast.Call)]
    return [call.args[0].value for call in calls if getattr(call.func, "id", "") == "private_name"]


def uses_kernels():
    """Also checks the results of each kind of call."""
    x = leaf(40, 1000)
    for ours, theirs in (
        (nonlin.mish, F.mish),
        (lambda x: nonlin.mish(y := x * 1, out=y), F.mish),
        (
            lambda x: func.jvp(func.vmap(nonlin.mish), (x,), (x,))[1],
            lambda x: func.jvp(F.mish, (x,), (x,))[1],
        ),
        (nonlin.torch.accelerate(torch.nn.Mish()), F.mish),
    ):
        assert_close(with_gradients(ours, x), with_gradients(theirs, x))
    assert_close(torch.jit.trace(lambda x: nonlin.mish(x), 0 * x)(x), F.mish(x))
    with (
        mock.patch("nonlin.adapters.torch.portable.run", side_effect=LookupError),
        contextlib.suppress(LookupError),
    ):
        return nonlin.mish(x) is not None
    return False


def without(missing):
    """PyTorch needs the names itself, so they are hidden only from nonlin's one look at them."""
    resolve = pkgutil.resolve_name
    with (
        mock.patch("pkgutil.resolve_name", lambda name: resolve(name + "_gone" * (name in missing))),
        mock.patch.dict(vars(torch.autograd.forward_ad)),
    ):
        del torch.autograd.forward_ad._current_level
        import nonlin.torch  # noqa: F401
    return uses_kernels()


def without_optional_names():
    print(without([name for name in private_names() if not name.endswith(NEEDED_FOR_KERNELS)]))


def without_any_name():
    print(without(private_names()))


def with_a_later_dlpack():
    """Its table has another function where nonlin's was, which would crash if it were called."""
    table = ctypes.create_string_buffer(struct.pack("II6Q", 2, 0, *[8] * 6))
    new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    name = b"dlpack_exchange_api"
    torch.Tensor.__dlpack_c_exchange_api__ = new(("PyCapsule_New", ctypes.pythonapi))(table, name, None)
    print(uses_kernels())


def with_an_earlier_dlpack():
    torch.Tensor.__dlpack_c_exchange_api__ = 8  # It was an address before it was a capsule.
    print(uses_kernels())


def with_libraries_elsewhere():
    from nonlin.adapters.torch import internals

    with mock.patch.object(torch, "__file__", str(ROOT / "absent" / "__init__.py")):
        assert internals.parallel_for()
    print(uses_kernels())


def without_pytorchs_threads():
    from nonlin.adapters.torch import internals

    with mock.patch("ctypes.CDLL", side_effect=OSError):
        assert not internals.parallel_for()
    print(uses_kernels())


@pytest.mark.parametrize(
    ("release", "kernels"),
    [
        (without_optional_names, True),
        (without_any_name, False),
        (with_a_later_dlpack, False),
        pytest.param(with_an_earlier_dlpack, False, marks=pytest.mark.slow),
        pytest.param(with_libraries_elsewhere, True, marks=pytest.mark.slow),
        (without_pytorchs_threads, True),
    ],
)
def test_another_release_is_at_worst_slower(release, kernels):
    assert run_python(f"from {__name__} import {release.__name__}; {release.__name__}()") == str(kernels)


def test_this_release_has_every_private_name():
    from nonlin.adapters.torch import internals

    assert all(pkgutil.resolve_name(name) is not None for name in private_names())
    assert internals.view_tensor() and internals.parallel_for()
