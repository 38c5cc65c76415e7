"""What every kernel has: its arguments, and the addresses of its operands."""

from typing import NamedTuple

from nonlin.backends.gpu.expressions import Code, Names, Table
from nonlin.backends.gpu.signature import GROUP, NUMBER, Signature, integers
from nonlin.backends.work import Access
from nonlin.graph.nodes import Node, walk


class Source(NamedTuple):
    """kernel(*operands, *tables, *integers, *tile), of which only `tile` is fixed by compiling."""

    text: str
    tables: tuple[Table, ...]
    unspecialised: tuple[str, ...]  # The arguments whose values must not select a compilation.


class Kernel(Code):
    def __init__(self, signature: Signature) -> None:
        super().__init__(signature.precision)
        self.signature, self._integers = signature, integers(signature)
        self.indices: dict[int, str] = {}  # The variable that holds each axis's index.
        for integer in self._integers:
            self.line(f"{integer.name} = {integer.name}.to(tl.int64)" + f" * {GROUP}" * integer.grouped)
        self.line("program = tl.program_id(0).to(tl.int64)")

    def source(self, *tile: str) -> Source:
        # Unannotated, a float would be passed as float32, and an integer's type would follow its size.
        operands = [
            f"operand{index}" + ": tl.float64" * (argument.dtype == NUMBER)
            for index, argument in enumerate(self.signature.arguments)
        ]
        names = tuple(integer.name for integer in self._integers)
        arguments = [*operands, *self.tables.values(), *(f"{name}: tl.int64" for name in names)]
        arguments += [f"{name}: tl.constexpr" for name in tile]
        head = f"def nonlin({', '.join(arguments)}):"
        return Source("\n".join([head, *self.lines, ""]), tuple(self.tables), names)

    def count(self, axes: int) -> None:
        self.line("count = " + " * ".join(f"size{axis}" for axis in range(axes)))

    def unravel(self, expression: str, axes: int) -> str:
        """Set the indices from a position among the first so many axes. Returns its variable."""
        rest = position = self.assign(expression, "position")
        for axis in reversed(range(1, axes)):
            self.indices[axis] = self.assign(f"{rest} % size{axis}", "index")
            rest = self.assign(f"{rest} // size{axis}", "index")
        self.indices[0] = rest
        return position

    def address(self, index: int, axes: int) -> str:
        """An operand's address at the indices of the first so many axes."""
        argument = self.signature.arguments[index]
        terms = [f"start{index}"] * argument.shifted
        for axis in range(axes):
            if axis != self.signature.lane or argument.access is Access.STRIDED:
                terms.append(f"{self.indices[axis]} * stride{index}_{axis}")
            elif argument.access is Access.DENSE:
                terms.append(self.indices[axis])
        return f"operand{index} + ({' + '.join(terms)})" if terms else f"operand{index}"

    def numbers(self) -> Names:
        """The leaves that are passed by value, each rounded once to the compute type."""
        return {
            leaf: self.assign(f"tl.full((), operand{index}, {self.float})")
            for index, leaf in enumerate(self.signature.leaves)
            if self.signature.arguments[index].dtype == NUMBER
        }

    def load(self, roots: list[Node], names: Names, mask: str | None) -> None:
        """Add to `names` the leaves that these roots need."""
        needed = set(walk(roots, known=names))
        for index, leaf in enumerate(self.signature.leaves):
            if leaf in needed:
                names[leaf] = self.assign(self._loaded(index, mask), "leaf")

    def _loaded(self, index: int, mask: str | None) -> str:
        signature = self.signature
        argument = signature.arguments[index]
        single = signature.rank == 1 and argument.access is Access.UNIFORM
        options = f", mask={mask}, other=0" if mask and not single else ""
        value = f"tl.load({self.address(index, signature.rank)}{options})"
        return value if argument.dtype in ("bool", self.precision.name) else f"{value}.to({self.float})"

    def store(self, output: int, value: str, mask: str | None, address: str | None = None) -> None:
        index = len(self.signature.leaves) + output
        address = address or self.address(index, self.signature.rank)
        dtype = self.signature.arguments[index].dtype
        self.line(f"tl.store({address}, {value}.to(tl.{dtype}){f', mask={mask}' if mask else ''})")
