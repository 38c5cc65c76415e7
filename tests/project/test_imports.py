"""Imports point one way, as docs/architecture.md lists them."""

import ast
import graphlib
import math
import re

from tests.support.docs import ROOT

SOURCE = ROOT / "src" / "nonlin"


def layers():
    """Each top-level module's row in the table."""
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    table = page.split("| In `src/nonlin/` |")[1].split("\n\n")[0]
    cells = [line.split("|")[1] for line in table.splitlines()[2:]]
    return {name: row for row, cell in enumerate(cells) for name in re.findall(r"`(\w+)", cell)}


MODULES = {
    ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in SOURCE.rglob("*.py")
}


def imports(path):
    """The modules of nonlin's that a file imports, inside its functions too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in MODULES)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "a relative import would escape this test"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names if node.module in MODULES)


# The package itself imports everything that it offers, and so stands outside the layers.
GRAPH = {name: set(imports(path)) - {name, "nonlin"} for name, path in MODULES.items() if name != "nonlin"}


def test_no_module_imports_from_a_later_row():
    row_of = layers() | {"__main__": math.inf}
    pairs = ((name, used) for name, all_used in GRAPH.items() for used in all_used)
    assert [pair for pair in pairs if row_of[pair[1].split(".")[1]] > row_of[pair[0].split(".")[1]]] == []


def test_there_is_no_circle():
    assert len(list(graphlib.TopologicalSorter(GRAPH).static_order())) == len(GRAPH)
