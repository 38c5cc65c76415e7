"""A small writer of LLVM assembly, with loops, branches and variables as Python blocks.

It writes text directly, because llvmlite's object model takes longer to build and print a kernel
than LLVM takes to compile it.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

from nonlin.backends.cpu import ssa

Integer: TypeAlias = "Value | int"

WORD = 8  # Bytes in an index or a pointer.


class Value:
    """An SSA value. Python's operators do signed integer arithmetic, and offset pointers in bytes."""

    __slots__ = ("code", "name", "type")

    def __init__(self, code: Function, type: str, name: str) -> None:
        self.code, self.type, self.name = code, type, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __add__(self, other: Integer) -> Value:
        if self.type == "ptr":
            return self.code.emit("ptr", f"getelementptr i8, {self}, {self.code.integer(other)}")
        return self.code.binary("add", self, other)

    def __sub__(self, other: Integer) -> Value:
        return self.code.binary("sub", self, other)

    def __mul__(self, other: Integer) -> Value:
        return self.code.binary("mul", self, other)

    def __floordiv__(self, other: Integer) -> Value:
        return self.code.binary("udiv", self, other)

    def __mod__(self, other: Integer) -> Value:
        return self.code.binary("urem", self, other)

    def __and__(self, other: Integer) -> Value:
        return self.code.binary("and", self, other)

    def __or__(self, other: Integer) -> Value:
        return self.code.binary("or", self, other)

    def __invert__(self) -> Value:
        return self.code.binary("xor", self, -1)

    def __lt__(self, other: Integer) -> Value:
        return self.code.compare("icmp slt", self, other)

    def __le__(self, other: Integer) -> Value:
        return self.code.compare("icmp sle", self, other)

    def __gt__(self, other: Integer) -> Value:
        return self.code.compare("icmp sgt", self, other)

    def __ge__(self, other: Integer) -> Value:
        return self.code.compare("icmp sge", self, other)

    def equals(self, other: Integer) -> Value:
        return self.code.compare("icmp eq", self, other)

    def cast(self, op: str, type: str) -> Value:
        return self if type == self.type else self.code.emit(type, f"{op} {self} to {type}")

    def load(self, type: str = "i64") -> Value:
        return self.code.emit(type, f"load {type}, {self}, align 1")

    def store(self, value: Integer) -> None:
        self.code.do(f"store {self.code.integer(value)}, {self}, align 1")

    def word(self, index: Integer) -> Value:
        """The address of one word of the array that this points to."""
        return self + index * WORD


class Variable:
    """A value that changes. LLVM keeps it in a register."""

    def __init__(self, code: Function, slot: ssa.Slot) -> None:
        self.code, self.slot = code, slot

    def get(self) -> Value:
        return Value(self.code, self.slot.type, self.code.block.read(self.slot))

    def set(self, value: Integer) -> None:
        self.code.block.values[self.slot] = self.code.integer(value).name

    # With these two, a variable can be used in place of an address.

    def load(self, type: str) -> Value:
        return self.get().cast("bitcast", type)

    store = set


def vector(lanes: int, element: str) -> str:
    return f"<{lanes} x {element}>"


def with_element(type: str, element: str) -> str:
    """The type of the same shape, scalar or vector, with another element."""
    return f"{type.split(' x ')[0]} x {element}>" if type.startswith("<") else element


def mangled(type: str) -> str:
    """A type as it appears in an intrinsic's name."""
    lanes, _, element = type.strip("<>").rpartition(" x ")
    return (f"v{lanes}" if lanes else "") + {"half": "f16", "float": "f32", "double": "f64"}.get(
        element, element
    )


def _odds(taken: int, not_taken: int) -> str:
    return f', !prof !{{!"branch_weights", i32 {taken}, i32 {not_taken}}}'


class Function:
    def __init__(self, name: str, returns: str, *arguments: str) -> None:
        self.name, self.returns = name, returns
        self.arguments = [Value(self, type, f"%a{i}") for i, type in enumerate(arguments)]
        self._numbers = itertools.count()
        self._preamble: dict[str, None] = {}
        self._tables: dict[str, str] = {}
        self._phis: list[ssa.Phi] = []
        self._labelled: dict[str, ssa.Block] = {}
        self._placed: list[ssa.Block] = []
        self._begin(self.label())
        self._allocations = self.block.lines  # The first block has nothing else.
        self.place(self.label())

    def text(self, attributes: str) -> str:
        arguments = ", ".join(map(str, self.arguments))
        head = f"define {self.returns} @{self.name}({arguments}) nounwind {attributes} {{"
        tables = [f"{name} = private constant {content}" for content, name in self._tables.items()]
        end = "ret void" if self.returns == "void" else "unreachable"
        return "\n".join([*self._preamble, *tables, head, ssa.body(self._placed, self._phis), end, "}"])

    # Instructions

    def do(self, instruction: str) -> None:
        self.block.lines.append(instruction)

    def emit(self, type: str, instruction: str) -> Value:
        name = f"%v{next(self._numbers)}"
        self.block.lines.append(f"{name} = {instruction}")
        return Value(self, type, name)

    def literal(self, type: str, text: object) -> Value:
        """A constant, in every lane if the type is a vector."""
        if type.startswith("<"):
            return Value(self, type, f"splat ({type[:-1].split(' x ')[1]} {text})")
        return Value(self, type, str(text))

    def integer(self, value: Integer, type: str = "i64") -> Value:
        return value if isinstance(value, Value) else self.literal(type, value)

    def address(self, address: int) -> Value:
        return Value(self, "ptr", f"inttoptr (i64 {address} to ptr)" if address else "null")

    def table(self, element: str, entries: list[str]) -> Value:
        content = f"[{len(entries)} x {element}] [{', '.join(f'{element} {e}' for e in entries)}]"
        return Value(self, "ptr", self._tables.setdefault(content, f"@{self.name}.{len(self._tables)}"))

    def static(self, type: str) -> Value:
        """The address of a value that starts as 0, and lasts from call to call."""
        name = f"@{self.name}.static.{next(self._numbers)}"
        self._preamble[f"{name} = private global {type} 0, align 64"] = None
        return Value(self, "ptr", name)

    def binary(self, op: str, a: Value, b: Integer) -> Value:
        return self.emit(a.type, f"{op} {a}, {self.integer(b, a.type).name}")

    def compare(self, test: str, a: Value, b: Integer) -> Value:
        return self.emit(with_element(a.type, "i1"), f"{test} {a}, {self.integer(b, a.type).name}")

    def select(self, condition: Value, chosen: Value, otherwise: Integer) -> Value:
        return self.emit(chosen.type, f"select {condition}, {chosen}, {self.integer(otherwise, chosen.type)}")

    def smaller(self, a: Value, b: Integer) -> Value:
        return self.select(a < b, a, b)

    def larger(self, a: Value, b: Integer) -> Value:
        return self.select(a > b, a, b)

    def call(self, returns: str, callee: Value, *arguments: Integer) -> Value:
        instruction = f"call {returns} {callee.name}({', '.join(str(self.integer(a)) for a in arguments)})"
        if returns == "void":
            self.do(instruction)
            return Value(self, "void", "")
        return self.emit(returns, instruction)

    def intrinsic(self, returns: str, name: str, *arguments: Value) -> Value:
        self._preamble[f"declare {returns} @llvm.{name}({', '.join(a.type for a in arguments)})"] = None
        return self.call(returns, Value(self, "ptr", f"@llvm.{name}"), *arguments)

    def lanewise(self, name: str, *arguments: Value) -> Value:
        """An intrinsic whose result has its first argument's type."""
        return self.intrinsic(arguments[0].type, f"{name}.{mangled(arguments[0].type)}", *arguments)

    def allocate(self, type: str) -> Value:
        name = f"%v{next(self._numbers)}"
        self._allocations.insert(-1, f"{name} = alloca {type}, align 64")
        return Value(self, "ptr", name)

    def variable(self, initial: Integer) -> Variable:
        variable = Variable(self, ssa.Slot(next(self._numbers), self.integer(initial).type))
        variable.set(initial)
        return variable

    # Control flow

    def label(self) -> str:
        label = f"b{next(self._numbers)}"
        self._labelled[label] = ssa.Block(label, self._phis)
        return label

    def _begin(self, label: str) -> None:
        self.block = self._labelled[label]
        self._placed.append(self.block)

    def _jump(self, label: str) -> None:
        self.do(f"br label %{label}")
        self._labelled[label].predecessors.append(self.block)

    def _branch(self, condition: Value, then: str, otherwise: str, odds: str = "") -> None:
        self.do(f"br {condition}, label %{then}, label %{otherwise}{odds}")
        for label in then, otherwise:
            self._labelled[label].predecessors.append(self.block)

    def place(self, label: str) -> None:
        self._jump(label)
        self._begin(label)

    def jump(self, label: str, then: str) -> None:
        """Jump to `label`. The code that follows is placed at `then`."""
        self._jump(label)
        self._begin(then)

    def jump_if(self, condition: Value, label: str) -> None:
        """Jumps are taken to be rare."""
        following = self.label()
        self._branch(condition, label, following, _odds(1, 1000))
        self._begin(following)

    def ret(self, value: Value) -> None:
        self.do(f"ret {value}")
        self._begin(self.label())

    @contextmanager
    def when(self, condition: Value, rarely: bool = False) -> Iterator[None]:
        body, after = self.label(), self.label()
        self._branch(condition, body, after, _odds(1, 1000) if rarely else "")
        self._begin(body)
        yield
        self.place(after)

    def either(self, condition: Value) -> Iterator[bool]:
        """An if and an else: the body of a for loop over this is written once for each outcome."""
        then, otherwise, after = self.label(), self.label(), self.label()
        self._branch(condition, then, otherwise, _odds(8, 1))
        self._begin(then)
        yield True
        self._jump(after)
        self._begin(otherwise)
        yield False
        self.place(after)

    @contextmanager
    def repeat(self, condition: Callable[[], Value] | None = None, turns: int = 30) -> Iterator[str]:
        """A while loop. Yields the label that leaves it. Loops with more `turns` get the registers."""
        body, after = self.label(), self.label()

        def go_on(following: str) -> None:
            test = condition() if condition else self.literal("i1", "true")
            self._branch(test, body, after, _odds(turns, 1))
            self._begin(following)

        go_on(body)  # Testing before the loop and at its end saves a jump in each turn.
        yield after
        go_on(after)

    @contextmanager
    def loop(self, start: Integer, stop: Integer, step: Integer = 1, turns: int = 30) -> Iterator[Value]:
        counter = self.variable(start)
        with self.repeat(lambda: counter.get() < stop, turns):
            index = counter.get()
            yield index
            counter.set(index + step)
