"""Looks in a function's bytecode for what a stand-in cannot notice, and so cannot refuse.

Python answers `is`, `match` and `__class__` without asking the object, and an `except` would hide a refusal.
"""

import dis
import inspect
import itertools
from collections.abc import Sequence
from types import CodeType, FunctionType


class Unreadable(Exception):
    """The forward does something that a graph cannot repeat."""


def compared_with_none(code: CodeType) -> set[str]:
    """The parameters in tests such as `mask is None` and `self.scale is None`.

    Raises Unreadable for any other test of identity, and for all else that stand-ins would get wrong.
    """
    if code.co_exceptiontable or any(name.startswith("__") for name in code.co_names):
        raise Unreadable
    if any(compared_with_none(inner) for inner in code.co_consts if isinstance(inner, CodeType)):
        raise Unreadable
    steps, compared, assigned = list(dis.get_instructions(code)), set[str](), set[str]()
    for index, step in enumerate(steps):
        if step.opname.startswith(("IS_OP", "MATCH_")):
            raise Unreadable
        if step.opname.endswith(("IF_NONE", "IF_NOT_NONE")):
            compared.add(_subject(steps[: index + 1]))
        elif step.opname.startswith("STORE_FAST"):  # From Python 3.13, one step may store two variables.
            assigned.update(step.argval if isinstance(step.argval, tuple) else [step.argval])
    if compared & assigned:
        raise Unreadable
    return compared


def _subject(steps: Sequence[dis.Instruction]) -> str:
    """The variable that the last step tests, itself or by one of its attributes."""
    load, *rest = steps[-3:] if steps[-2].opname == "LOAD_ATTR" else steps[-2:]
    # A jump into these steps would bring another value with it.
    if load.opname not in ("LOAD_FAST", "LOAD_FAST_BORROW") or any(step.is_jump_target for step in rest):
        raise Unreadable
    return str(load.argval)


def checks_identity_of(kind: type, attribute: str) -> bool:
    """Whether a method of the class may have a test such as `self.attribute is F.gelu`."""
    methods = [
        inspect.unwrap(method)
        for base in kind.__mro__
        for name, method in vars(base).items()
        if type(method) is FunctionType and name not in ("__init__", "__setstate__")
    ]
    return any(
        step.opname == "IS_OP" and before.opname != "LOAD_CONST"
        for method in methods
        if type(method) is FunctionType and attribute in method.__code__.co_names
        for before, step in itertools.pairwise(dis.get_instructions(method))
    )
