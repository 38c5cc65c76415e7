"""A built-in function that runs a job on tensors and floats, on PyTorch's threads.

It is generated because ctypes would take longer over a call than a small kernel does.
"""

import ctypes
from collections.abc import Callable
from pathlib import Path

import torch

from nonlin.backends.cpu import builtin, jit
from nonlin.backends.cpu.driver import MOST_OPERANDS, Job, tile_runner
from nonlin.backends.cpu.ir import WORD, Integer, Value
from nonlin.backends.cpu.pool import TILES_PER_THREAD, python_function
from nonlin.backends.cpu.targets import Target
from nonlin.graph.precision import Precision

_MOST_WORDS = 3 + MOST_OPERANDS + 64 * (MOST_OPERANDS + 2)  # No tensor has more than 64 axes that move.
_DATA_POINTER = torch.Tensor.data_ptr


def _parallel_for() -> int:
    """From PyTorch's stable C interface. A pool of nonlin's own would fight with PyTorch's."""
    files = Path(torch.__file__).with_name("lib").glob("*torch_cpu.*")
    (library,) = (file for file in files if file.suffix in (".so", ".dylib", ".dll"))
    return ctypes.cast(ctypes.CDLL(str(library)).torch_parallel_for, ctypes.c_void_p).value or 0


@jit.once
def _definition(precision: Precision, target: Target) -> builtin.Definition:
    code = jit.new_function("tensors", "ptr", "ptr", "ptr", "i64")
    template, arguments, count = code.arguments
    null = code.address(0)

    def python(returns: str, name: str, *values: Integer) -> Value:
        return code.call(returns, python_function(code, name), *values)

    words, numbers = (code.allocate(f"[{n} x i64]") for n in (_MOST_WORDS, MOST_OPERANDS))
    source = python("ptr", "PyBytes_AsString", template)
    with code.loop(0, python("i64", "PyBytes_Size", template) // WORD) as index:
        words.word(index).store(source.word(index).load())
    job = Job(words)
    with code.loop(0, count) as index:
        argument, pointer = arguments.word(index).load("ptr"), job.pointers.word(index)
        is_float = (argument + (object.__basicsize__ - WORD)).load().equals(id(float))
        with code.when(is_float):
            value = python("double", "PyFloat_AsDouble", argument)
            numbers.word(index).store(value.cast("fptrunc", "double" if precision.bits == 64 else "float"))
            pointer.store(numbers.word(index))
        with code.when(~is_float):
            method = code.address(id(_DATA_POINTER))
            address = python("ptr", "PyObject_CallOneArg", method, argument)
            with code.when(address.equals(null)):
                code.give(null)
            pointer.store(pointer.load() + python("i64", "PyLong_AsLongLong", address))
            python("void", "Py_DecRef", address)

    tiles, runner = job.tiles(), code.address(tile_runner(target))
    with code.when(tiles <= 1):  # Too short to let go of the GIL for.
        code.call("void", runner, 0, tiles, words)
    with code.when(tiles > 1):
        thread = python("ptr", "PyEval_SaveThread")
        grain = code.select(tiles < 2 * TILES_PER_THREAD, tiles, TILES_PER_THREAD)
        code.call("i32", code.address(_parallel_for()), 0, tiles, grain, runner, words)
        python("void", "PyEval_RestoreThread", thread)
    python("void", "Py_IncRef", code.address(id(None)))
    code.give(code.address(id(None)))
    return builtin.define(b"run", code, target)


def runner(job: bytes, precision: Precision, target: Target) -> Callable[..., None]:
    """What runs the job, given its operands and then its results. The job has offsets for pointers."""
    return builtin.bound(_definition(precision, target), job)
