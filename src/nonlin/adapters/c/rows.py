"""The loops that apply a graph to one row: one for each operation along the row, and one for the result."""

import math

from nonlin.adapters.c.expressions import FUNCTIONS, Code, Names
from nonlin.graph.nodes import REDUCTIONS, Node, walk

_NEED_A_LOOP = REDUCTIONS | {"row_sorted", "row_cumsum"}
_SHORT_SUM = 32  # terms. A longer sum is taken in a wider type, so that its length costs it no digits.
_WIDER = {"float": "double", "double": "long double"}


class Row:
    """`entries` has the leaves, as array entries with the index i."""

    def __init__(self, code: Code, length: int, entries: Names) -> None:
        self._code, self._length = code, length
        self._entries = dict(entries)
        self._singles: Names = {}  # What is the same all along the row.

    def write(self, root: Node, output: str, per_row: bool) -> None:
        code = self._code
        for step in walk([root]):
            if step.op in _NEED_A_LOOP:
                self._loop_for(step, root)
        if per_row:
            code.line(f"{output}[0] = {code.evaluate(root, self._singles)};")
            return
        self._evaluate_singles(root)
        with code.loop(self._length):
            code.line(f"{output}[i] = {code.evaluate(root, self._entries | self._singles)};")

    def _evaluate_singles(self, root: Node) -> None:
        """Work out before the loop whatever is the same in each of its turns."""
        varying = set(self._entries)
        nodes = walk([root], known=self._entries | self._singles)
        for node in nodes:
            if not varying.isdisjoint(node.args):
                varying.add(node)
        for part in [*(arg for node in nodes if node in varying for arg in node.args), root]:
            if part not in varying:
                self._code.evaluate(part, self._singles, keep=[part])

    def _loop_for(self, step: Node, root: Node) -> None:
        code, (argument,) = self._code, step.args
        self._evaluate_singles(argument)
        names = self._entries | self._singles
        # Storing a function's result for a later loop is quicker than calling it again.
        calls = [node for node in walk([argument], known=names) if node.op in FUNCTIONS and node.op != "abs"]
        read_later = {arg for node in walk([root], known={*names, *calls, step}) for arg in node.args}
        stored = {node: code.new_name("kept") for node in calls if node in read_later}
        name = code.new_name(step.op.removeprefix("row_"))
        for array in [*stored.values(), *[name] * (step.op not in REDUCTIONS)]:
            code.line(f"{code.float} {array}[{self._length}];")
        is_wide = self._length > _SHORT_SUM
        total = name if step.op == "row_sum" and not is_wide else f"{name}_running"
        if step.op == "row_max":
            code.line(f"{code.float} {name} = {code.literal(-math.inf)};")
        elif step.op != "row_sorted":
            code.line(f"{_WIDER[code.float] if is_wide else code.float} {total} = 0;")
        with code.loop(self._length):
            entry = code.evaluate(argument, names, keep=[*stored, argument])
            for node, array in stored.items():
                code.line(f"{array}[i] = {names[node]};")
            self._take(step.op, entry, name, total)
        if step.op == "row_sum" and is_wide:
            code.line(f"const {code.float} {name} = ({code.float}){total};")
        self._entries |= {node: f"{array}[i]" for node, array in stored.items()}
        if step.op in REDUCTIONS:
            self._singles[step] = name
        else:
            self._entries[step] = f"{name}[i]"

    def _take(self, op: str, entry: str, name: str, total: str) -> None:
        code = self._code
        if op == "row_max":
            code.line(f"{name} = {entry} > {name} ? {entry} : {name};")
        elif op == "row_sorted":
            code.line("int place = i;")
            with code.block(f"for (; place > 0 && {name}[place - 1] > {entry}; place--)"):
                code.line(f"{name}[place] = {name}[place - 1];")
            code.line(f"{name}[place] = {entry};")
        else:
            code.line(f"{total} += {entry};")
        if op == "row_cumsum":
            code.line(f"{name}[i] = ({code.float}){total};")
