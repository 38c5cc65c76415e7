"""Generates the built-in function that reads a call's arrays, allocates its results and runs its job.

It is generated because Python and ctypes would take longer over these steps than a small kernel does.
An adapter subclasses the builder to say how its library's arrays are read and which threads run the job.
"""

import array
from collections.abc import Callable, Sequence
from typing import Any

from nonlin.backends.cpu import builtin, jit
from nonlin.backends.cpu.driver import Job
from nonlin.backends.cpu.ir import Value
from nonlin.backends.cpu.python_calls import BuiltinBuilder
from nonlin.backends.cpu.scheduling import Schedule
from nonlin.backends.cpu.targets import Target
from nonlin.backends.launches import Launch
from nonlin.backends.planner import NO_ARRAY, Plan
from nonlin.graph.precision import Precision


class LaunchBuilder(BuiltinBuilder):
    """The function is bound to (job, notes, allocators, plan).

    One compiled function serves every plan, so notes tell it what is particular to this one: what to check in
    each argument, which array each of the job's pointers is in, and how to run the job. They are a list of
    integers, which the code reads in that order with `next_note`.
    """

    def __init__(self, precision: Precision, target: Target) -> None:
        super().__init__("launch")
        self.precision, self.target, code = precision, target, self.code
        own, arguments, count = code.arguments
        job, notes, allocators = self.items(own, 3)
        self.notes, self.failed = code.variable(self.python("ptr", "PyBytes_AsString", notes)), code.label()
        slots = count + self.python("i64", "PyTuple_Size", allocators) + 1
        addresses, numbers = (code.emit("ptr", f"alloca i64, {slots}") for _ in range(2))
        self.addresses = addresses.word(1)
        self.addresses.word(NO_ARRAY).store(0)

        with code.loop(0, count) as index:
            argument = arguments.word(index).load("ptr")
            for is_number in code.either(self.is_number(argument)):
                if is_number:
                    self.store_float(argument, numbers.word(index), precision)
                self.addresses.word(index).store(
                    numbers.word(index) if is_number else self.checked_address(argument)
                )
        results, words = self._allocate(allocators, count), self.copy_of(job)
        with code.loop(0, Job(words).operands) as index:
            pointer = Job(words).pointers.word(index)
            pointer.store(pointer.load() + self.addresses.word(self.next_note()).load())
        self.run(words)
        code.ret(results)

        code.place(self.declined)
        self.python("void", "PyErr_Clear")
        self.return_none()
        code.place(self.failed)
        code.ret(code.address(0))

    def is_number(self, argument: Value) -> Value:
        return self.has_type(argument, float)

    def checked_address(self, argument: Value) -> Value:
        """Of an argument's first element. It may decline the call."""
        return self.address(argument)

    def address(self, new: Value) -> Value:
        """Of an array's first element, or null with an exception set."""
        raise NotImplementedError

    def run(self, job: Value) -> None:
        raise NotImplementedError

    def next_note(self) -> Value:
        note = self.notes.get()
        self.notes.set(note.word(1))
        return note.load()

    def _allocate(self, allocators: Value, arguments: Value) -> Value:
        code, null = self.code, self.code.address(0)
        count = self.python("i64", "PyTuple_Size", allocators)
        results = self.python("ptr", "PyTuple_New", count)
        code.jump_if(results.equals(null), self.failed)

        def fail_if_null(pointer: Value) -> Value:
            with code.when(pointer.equals(null)):
                self.python("void", "Py_DecRef", results)
                code.ret(null)
            return pointer

        with code.loop(0, count) as index:
            allocator = self.python("ptr", "PyTuple_GetItem", allocators, index)
            result = fail_if_null(self.python("ptr", "PyObject_CallNoArgs", allocator))
            self.python("i32", "PyTuple_SetItem", results, index, result)
            self.addresses.word(arguments + index).store(fail_if_null(self.address(result)))
        return results


@jit.once
def _definition(builder: type[LaunchBuilder], precision: Precision, target: Target) -> builtin.Definition:
    return builtin.define(b"launch", builder(precision, target).code, target)


def launcher(
    builder: type[LaunchBuilder],
    plan: Plan[Schedule],
    target: Target,
    allocators: Sequence[Callable[[], Any]],
    notes_for_reading: Sequence[int] = (),
    notes_for_running: Sequence[int] = (),
) -> Launch:
    notes = array.array("q", [*notes_for_reading, *(s.array for s in plan.sources), *notes_for_running])
    own = plan.schedule.job, notes.tobytes(), tuple(allocators), plan  # The plan keeps the kernel alive.
    return builtin.bound(_definition(builder, plan.precision, target), own)
