"""A whole header: its comment, its constants and its functions."""

import re
import textwrap
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nonlin.adapters.c.expressions import DIALECT, Code
from nonlin.adapters.c.rows import Row
from nonlin.graph.expansion import expand
from nonlin.graph.extent import Extent
from nonlin.graph.nodes import Node, walk
from nonlin.graph.precision import Precision
from nonlin.graph.program import Program

_SIGNATURE = "/* Written by nonlin."
_WIDTH = 100
_SHORT_SUM = 256  # terms. A layer with more inputs sums in double, so that its width costs it no digits.


def is_own_header(content: bytes) -> bool:
    return content.startswith(_SIGNATURE.encode())


def _as_comment(text: str) -> str:
    """One line of it, with nothing that could open or close a comment, or form a trigraph."""
    printable = "".join(c if c.isprintable() else " " for c in text)
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", " ".join(printable.split()))


class Header(Code):
    def __init__(self, name: str, precision: Precision) -> None:
        super().__init__(precision)
        self.name = name
        self._layers: list[str] = []  # The name of each one's function.

    def text(self, paragraphs: Iterable[str]) -> str:
        comment = [f"{_SIGNATURE} Do not compile it with -ffast-math, which would undo its guards."]
        for paragraph in filter(None, map(_as_comment, paragraphs)):
            comment += [" *", *(f" * {line}" for line in textwrap.wrap(paragraph, _WIDTH))]
        body = "\n".join(self.lines)
        # With the checksum, two different headers for one name clash, and neither hides the other.
        guard = f"NONLIN_{self.name}_{zlib.crc32(body.encode()):08X}"
        opening = [f"#ifndef {guard}", f"#define {guard}", "", "#include <math.h>"]
        return "\n".join([*comment, " */", *opening, body, "", "#endif", ""])

    def elementwise(self, name: str, program: Program, values: Sequence[Any]) -> None:
        """A function of one number. Its parameters are single numbers."""
        root = self._expanded(program, values)
        with self.function(f"{self.float} {name}({self.float} x)"):
            if not root.varies:
                self.line("(void)x;")
            self.line(f"return {self.evaluate(root, {program.x: 'x'})};")

    def layer(self, title: str, weight: Any, bias: Any, program: Program, values: Sequence[Any]) -> None:
        """A function from one row to another. It reads all of x before it writes, so y may be the same."""
        outputs, inputs = weight.shape
        self._layers.append(name := f"{self.name}_layer{len(self._layers)}")
        root = self._expanded(program, values)
        self.line()
        self.line(f"/* {inputs} -> {outputs}, {textwrap.shorten(_as_comment(title), _WIDTH)} */")
        # With a row for each input, the inner loop has no sum to reorder, so a compiler can vectorise it.
        self._array(f"{name}_weight", weight.T)
        if bias is not None:
            self._array(f"{name}_bias", bias)
        entries, used = {program.x: "z[i]"}, walk([root])
        for number, (leaf, value) in enumerate(zip(program.leaves[1:], values, strict=True)):
            if leaf in used:
                self._array(
                    f"{name}_parameter{number}", np.broadcast_to(np.ravel(value), outputs), leaf.is_condition
                )
                entries[leaf] = f"{name}_parameter{number}[i]"
        with self.function(f"void {name}(const {self.float} *x, {self.float} *y)"):
            self._sums(name, inputs, outputs, bias is not None)
            if program.x not in used:
                self.line("(void)z;")
            Row(self, outputs, entries).write(root, "y", program.results[0].extent == Extent.ROW)

    def network(self, widths: Sequence[int]) -> None:
        """The function that calls each layer's. `widths` has that of x, and then of each layer's result."""
        self.line()
        self.line(f"enum {{ {self.name}_inputs = {widths[0]}, {self.name}_outputs = {widths[-1]} }};")
        with self.function(f"void {self.name}(const {self.float} *x, {self.float} *y)"):
            if len(self._layers) > 1:
                self.line(f"{self.float} hidden[{max(widths[1:-1])}];")
            rows = ["x", *["hidden"] * (len(self._layers) - 1), "y"]
            for number, layer in enumerate(self._layers):
                self.line(f"{layer}({rows[number]}, {rows[number + 1]});")

    def _expanded(self, program: Program, values: Sequence[Any]) -> Node:
        roots = program.roots_with(values, self.precision)
        return expand(roots, self.precision, DIALECT).outputs[0]

    def _sums(self, name: str, inputs: int, outputs: int, has_bias: bool) -> None:
        """z = weight @ x + bias. The bias comes last, since a large one would round every term."""
        is_wide = inputs > _SHORT_SUM and self.float != "double"
        sums = "sums" if is_wide else "z"
        self.line(f"{'double' if is_wide else self.float} {sums}[{outputs}] = {{0}};")
        with self.loop(inputs, "j"), self.loop(outputs):
            self.line(f"{sums}[i] += {name}_weight[j][i] * x[j];")
        if is_wide:
            self.line(f"float z[{outputs}];")
            with self.loop(outputs):
                self.line("z[i] = (float)sums[i];")
        if has_bias:
            with self.loop(outputs):
                self.line(f"z[i] += {name}_bias[i];")

    def _array(self, name: str, array: Any, is_mask: bool = False) -> None:
        sizes = "".join(f"[{size}]" for size in array.shape)
        with self.block(f"static const {'int' if is_mask else self.float} {name}{sizes} =", end="};"):
            for row in np.atleast_2d(array):
                numbers = ", ".join(str(int(bool(a))) if is_mask else self.literal(a) for a in row)
                text = f"{{{numbers}}}," if array.ndim == 2 else numbers
                for line in textwrap.wrap(text, _WIDTH, subsequent_indent=" ", break_on_hyphens=False):
                    self.line(line)
