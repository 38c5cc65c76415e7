"""Imports point one way, as docs/architecture.md lists them."""

import ast
import re

from tests.support.docs import ROOT

SOURCE = ROOT / "src" / "nonlin"


def layers():
    """Each top-level module's row in the table."""
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    table = page.split("| In `src/nonlin/` |")[1].split("\n\n")[0]
    cells = [line.split("|")[1] for line in table.splitlines()[2:]]
    return {name: row for row, cell in enumerate(cells) for name in re.findall(r"`(\w+)", cell)}


def imported_at_top_level(path):
    for statement in ast.parse(path.read_text(encoding="utf-8")).body:
        if isinstance(statement, ast.ImportFrom):
            yield from (f"{statement.module}.{alias.name}" for alias in statement.names)
        elif isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)


def test_no_module_imports_from_a_later_row():
    row_of, backwards = layers(), []
    for path in SOURCE.rglob("*.py"):
        owner = path.relative_to(SOURCE).parts[0].removesuffix(".py")
        if not owner.startswith("__"):
            used = {name.split(".")[1] for name in imported_at_top_level(path) if name.startswith("nonlin.")}
            backwards += [(path.name, name) for name in used if row_of.get(name, 0) > row_of[owner]]
    assert backwards == []
