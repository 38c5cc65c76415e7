"""A built-in function that checks its operands, allocates the results and runs a job on PyTorch's threads.

It is generated because Python would take longer over these steps than a small kernel does. It reads
tensors through DLPack's exchange interface, and reaches the threads through PyTorch's stable C interface.
"""

import array
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from nonlin.backends.cpu import builtin, jit
from nonlin.backends.cpu.driver import MOST_OPERANDS, Job, tile_runner
from nonlin.backends.cpu.ir import Value
from nonlin.backends.cpu.planning import Plan
from nonlin.backends.cpu.python_calls import BuiltinBuilder
from nonlin.backends.cpu.targets import Target
from nonlin.graph.precision import Precision
from nonlin.torch import internals
from nonlin.torch.internals import BYTE_OFFSET, CPU_DEVICE, DATA, DEVICE, RANK_AND_DTYPE, SHAPE, STRIDES
from nonlin.torch.launch import Launch
from nonlin.torch.operands import Operand, span

_NUMBER = 0  # No tensor has this word for its rank and dtype.
_METHODS = {name: getattr(Tensor, name) for name in ("is_neg", "storage_offset", "untyped_storage")}
_METHODS["nbytes"] = torch.UntypedStorage.nbytes


def _expected(a: Operand) -> list[int]:
    """The words that `_Builder.checked_address` reads."""
    if not isinstance(a, Tensor):
        return [_NUMBER]
    kind = internals.rank_and_dtype(a)
    return [kind, a.itemsize, span(a), *(n for axis in zip(a.shape, a.stride(), strict=True) for n in axis)]


class _Builder(BuiltinBuilder):
    """Generates the built-in function. `launcher` makes its self."""

    def __init__(self, precision: Precision, target: Target) -> None:
        super().__init__("tensors")
        code = self.code
        own, arguments, count = code.arguments
        job, notes, allocators = self.items(own, 3)
        self.notes = code.variable(self.python("ptr", "PyBytes_AsString", notes))
        self.view, self.failed = code.allocate("[6 x i64]"), code.label()
        self.addresses, numbers = (code.allocate(f"[{MOST_OPERANDS} x i64]") for _ in range(2))

        with code.loop(0, count) as index:
            argument, kind = arguments.word(index).load("ptr"), self.next_note()
            with code.when(kind.equals(_NUMBER)):
                self.require(self.has_type(argument, float))
                self.store_float(argument, numbers.word(index), precision)
                self.addresses.word(index).store(numbers.word(index))
            with code.when(~kind.equals(_NUMBER)):
                self.addresses.word(index).store(self.checked_address(argument, kind))
        results = self.allocate(allocators, count)
        self.run(self.copy_of(job), target)
        code.give(results)

        code.place(self.declined)
        self.python("void", "PyErr_Clear")
        self.give_none()
        code.place(self.failed)
        code.give(code.address(0))

    def next_note(self) -> Value:
        note = self.notes.get()
        self.notes.set(note.word(1))
        return note.load()

    def ask(self, name: str, value: Value) -> Value:
        """A new reference to what a method returns."""
        answer = self.python("ptr", "PyObject_CallOneArg", self.code.address(id(_METHODS[name])), value)
        self.code.jump_if(answer.equals(self.code.address(0)), self.failed)
        return answer

    def ask_integer(self, name: str, value: Value) -> Value:
        answer = self.ask(name, value)
        number = self.python("i64", "PyLong_AsLongLong", answer)
        self.python("void", "Py_DecRef", answer)
        return number

    def look_at(self, tensor: Value) -> Value:
        """Fill the view, and say whether that worked. It does not for a sparse, nested or batched tensor."""
        return self.code.call("i32", self.code.address(internals.view_tensor()), tensor, self.view).equals(0)

    def address_in_view(self) -> Value:
        return self.view.word(DATA).load() + self.view.word(BYTE_OFFSET).load()

    def checked_address(self, tensor: Value, kind: Value) -> Value:
        """The job reads whatever is there, so nothing about the tensor is taken on trust."""
        view = self.view
        self.require(self.has_type(tensor, Tensor) | self.has_type(tensor, torch.nn.Parameter))
        self.require(self.look_at(tensor))
        self.require(view.word(DEVICE).load("i32").equals(CPU_DEVICE))
        self.require(view.word(RANK_AND_DTYPE).load().equals(kind))
        item, reach = self.next_note(), self.next_note()
        with self.code.loop(0, view.word(RANK_AND_DTYPE).load("i32").cast("sext", "i64")) as axis:
            for field in SHAPE, STRIDES:
                self.require(view.word(field).load("ptr").word(axis).load().equals(self.next_note()))
        self.require(self.ask_integer("is_neg", tensor).equals(0))

        start = self.ask_integer("storage_offset", tensor) * item
        storage = self.ask("untyped_storage", tensor)
        size = self.ask_integer("nbytes", storage)
        self.python("void", "Py_DecRef", storage)
        self.require(start + reach <= size)
        address = self.address_in_view()
        self.require(~address.equals(start))  # Autograd's zeros have a storage with no memory.
        return address

    def allocate(self, allocators: Value, operands: Value) -> Value:
        code, null = self.code, self.code.address(0)
        count = self.python("i64", "PyTuple_Size", allocators)
        results = self.python("ptr", "PyTuple_New", count)
        code.jump_if(results.equals(null), self.failed)

        def fail_if(condition: Value) -> None:
            with code.when(condition):
                self.python("void", "Py_DecRef", results)
                code.give(null)

        with code.loop(0, count) as index:
            allocator = self.python("ptr", "PyTuple_GetItem", allocators, index)
            result = self.python("ptr", "PyObject_CallNoArgs", allocator)
            fail_if(result.equals(null))
            self.python("i32", "PyTuple_SetItem", results, index, result)
            fail_if(~self.look_at(result))
            self.addresses.word(operands + index).store(self.address_in_view())
        return results

    def run(self, words: Value, target: Target) -> None:
        code, job = self.code, Job(words)
        with code.loop(0, job.operands) as index:
            pointer = job.pointers.word(index)
            pointer.store(pointer.load() + self.addresses.word(self.next_note()).load())

        tiles, runner, shared = job.tiles(), code.address(tile_runner(target)), self.next_note() > 0
        with code.when(~shared):
            code.call("void", runner, 0, tiles, words)
        with code.when(shared):
            thread = self.python("ptr", "PyEval_SaveThread")
            # A pool of nonlin's own would fight with PyTorch's, so without that there is one thread.
            if parallel_for := internals.parallel_for():
                # It reports only exceptions, and the runner throws none.
                code.call("i32", code.address(parallel_for), 0, tiles, 1, runner, words)
            else:
                code.call("void", runner, 0, tiles, words)
            self.python("void", "PyEval_RestoreThread", thread)


@jit.once
def _definition(precision: Precision, target: Target) -> builtin.Definition:
    return builtin.define(b"launch", _Builder(precision, target).code, target)


def launcher(
    plan: Plan,
    job: bytes,
    operands: Sequence[Operand],
    allocators: Sequence[Callable[[], Tensor]],
    sources: Sequence[int],
    shared: bool,
    precision: Precision,
    target: Target,
) -> Launch:
    """The job has offsets for pointers. Unless it is `shared`, it runs on one thread and keeps the GIL."""
    notes = array.array("q", [*(word for a in operands for word in _expected(a)), *sources, shared])
    # The job holds only the kernel's address. The plan keeps the kernel itself alive.
    return builtin.bound(_definition(precision, target), (job, notes.tobytes(), tuple(allocators), plan))
