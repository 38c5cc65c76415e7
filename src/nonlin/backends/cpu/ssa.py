"""Basic blocks, and turning variables that change into the single assignments that LLVM wants.

LLVM has a pass for this, but llvmlite leaks 1.5 kB for each run of any pass. The method is that of
Braun and others, "Simple and Efficient Construction of Static Single Assignment Form", 2013.
"""

from __future__ import annotations

import re
from typing import NamedTuple

_PHI_NAME = re.compile(r"%phi\.b\d+\.\d+")


class Slot(NamedTuple):
    """Identifies a variable."""

    number: int
    type: str


class Phi(NamedTuple):
    """The value that a variable has on entry to a block."""

    name: str
    block: Block
    slot: Slot


class Block:
    def __init__(self, label: str, phis: list[Phi]) -> None:
        self.label = label
        self.lines: list[str] = []
        self.predecessors: list[Block] = []
        self.values: dict[Slot, str] = {}  # What each variable holds after the last of the lines.
        self._phis = phis  # Those of the whole function.

    def read(self, slot: Slot) -> str:
        if slot not in self.values:
            self.values[slot] = f"%phi.{self.label}.{slot.number}"
            self._phis.append(Phi(self.values[slot], self, slot))
        return self.values[slot]


def body(blocks: list[Block], phis: list[Phi]) -> str:
    """The text of a function's finished blocks, with a phi only where different values meet."""
    # Reading adds to `phis`, so this walks back until it has found every assignment.
    incoming = {phi: [block.read(phi.slot) for block in phi.block.predecessors] for phi in phis}
    replaced: dict[str, str] = {}

    def resolve(name: str) -> str:
        value = name
        while value in replaced:
            value = replaced[value]
        if value is not name:
            replaced[name] = value
        return value

    before = None
    while before != len(incoming):
        before = len(incoming)
        for phi, values in list(incoming.items()):
            if len(distinct := set(map(resolve, values)) - {phi.name}) <= 1:
                replaced[phi.name] = distinct.pop() if distinct else "undef"
                del incoming[phi]

    heads = {block: [f"{block.label}:"] for block in blocks}
    for (name, block, slot), values in incoming.items():
        edges = (f"[{v}, %{b.label}]" for v, b in zip(values, block.predecessors, strict=True))
        heads[block].append(f"{name} = phi {slot.type} {', '.join(edges)}")
    text = "\n".join([line for block in blocks for line in heads[block] + block.lines])
    return _PHI_NAME.sub(lambda match: resolve(match[0]), text)
