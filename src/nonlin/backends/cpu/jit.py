"""Compiles generated functions, in engines of nonlin's own, since Numba may share the process."""

import contextlib
import functools
import itertools
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar, TypeVarTuple

import llvmlite.binding as llvm

from nonlin.backends.cpu import mappings
from nonlin.backends.cpu.ir import Function
from nonlin.backends.cpu.targets import Target

_Arguments = TypeVarTuple("_Arguments")
_T = TypeVar("_T")

compiling = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compiling.acquire, after_in_parent=compiling.release, after_in_child=compiling.release
    )
_serial_numbers = itertools.count()
_compiled = 0


class Forbidden(PermissionError):
    """The system does not let this process make memory executable."""


def check_permission() -> None:
    """LLVM would not report it, and the first call would crash."""
    with compiling:
        try:
            llvm.check_jit_execution()
        except OSError as error:
            raise Forbidden("this process may not run generated code") from error


class Code:
    """A compiled function. Its address is valid for as long as this object lives."""

    def __init__(self, address: int) -> None:
        self.address = address


# Each function has an engine of its own, since an engine frees all of its code or none.
_engines: dict["weakref.ref[Code]", Any] = {}
# The next compilation frees these. A finaliser could not wait for the lock, as it may run inside any other.
_unowned: list["weakref.ref[Code]"] = []
_permanent: list[Code] = []
# Ctrl-C leaves LLVM's objects here for good, because Python would free them in the wrong order, or twice.
_in_hand: list[Any] = []


def once(function: Callable[[*_Arguments], _T]) -> Callable[[*_Arguments], _T]:
    """Like `functools.cache`, but threads that race for a result share one computation.

    Results are kept for good, so the arguments must not depend on a formula.
    """
    results: dict[Hashable, _T] = {}

    @functools.wraps(function)
    def wrapper(*args: *_Arguments) -> _T:
        if args not in results:
            with compiling:
                if args not in results:
                    results[args] = function(*args)
        return results[args]

    return wrapper


def new_function(purpose: str, returns: str, *arguments: str) -> Function:
    return Function(f"nonlin_{purpose}_{next(_serial_numbers)}", returns, *arguments)


def target_machine(target: Target) -> Any:
    features = ",".join(f"+{feature}" for feature in target.features)
    # The small code model reaches constants from the program counter, and so frees registers. On Windows
    # it would give COFF objects, which LLVM cannot load reliably, and could not reach the stack probe.
    reloc, model = ("default", "jitdefault") if "windows" in target.triple else ("pic", "small")
    return llvm.Target.from_triple(target.triple).create_target_machine(
        features=features, opt=2, reloc=reloc, codemodel=model, jit=True
    )


def to_module(code: Function, target: Target, machine: Any, context: Any = None) -> Any:
    """The code is written as it should run, so it goes through no optimiser."""
    width = target.vector_bits
    text = code.text(f'"tune-cpu"="{target.tuning}" "min-legal-vector-width"="{width}"')
    return llvm.parse_assembly(f'target triple = "{machine.triple}"\n{text}', context)


@once
def _code_generator(target: Target) -> Any:
    """One machine generates all code, because it takes a while to set itself up the first time."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return target_machine(target)


@contextlib.contextmanager
def _in_written_order() -> Iterator[None]:
    """LLVM's scheduler would undo the interleaving of vectors, at a cost of up to a third in speed.

    The switch is for the whole process, so it is put back at once. Code that another library
    compiles meanwhile is still right.
    """
    llvm.set_option("nonlin", "-enable-misched=false")
    try:
        yield
    finally:
        llvm.set_option("nonlin", "-enable-misched=true")


def _load(code: Function, target: Target) -> Any:
    """An engine that holds the function's machine code, and nothing else."""
    machine = _code_generator(target)
    _in_hand.append(context := llvm.create_context())  # A shared one would keep every constant.
    _in_hand.append(module := to_module(code, target, machine, context))
    with _in_written_order():
        _in_hand.append(compiled := llvm.ObjectFileRef.from_data(machine.emit_object(module)))
    # llvmlite's memory manager keeps code and constants together, as the small code model needs.
    _in_hand.append(engine := llvm.create_mcjit_compiler(module, target_machine(target), use_lmm=True))
    engine.remove_module(module)
    engine.add_object_file(compiled)
    engine.finalize_object()
    for used in compiled, module, context:
        used.close()
    del _in_hand[-4:]
    return engine


def _free_unowned() -> None:
    while _unowned:
        reference = _unowned.pop()
        _engines[reference].close()
        del _engines[reference]


def compile_owned(code: Function, target: Target) -> Code:
    """Whoever hands the address to a job or to other code must keep the result until that has run."""
    global _compiled
    with compiling:
        _free_unowned()
        check_permission()
        if (_compiled + 1) % mappings.CHECK_EVERY == 0:
            mappings.check_room()
        _compiled += 1
        engine = _load(code, target)
        result = Code(engine.get_function_address(code.name))
        _engines[weakref.ref(result, _unowned.append)] = engine
        return result


def compile_function(code: Function, target: Target) -> int:
    """The address of the compiled function, which stays valid for the life of the process."""
    _permanent.append(result := compile_owned(code, target))
    return result.address
