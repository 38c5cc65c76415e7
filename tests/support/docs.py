"""Runs the examples in the documentation."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run_page(name):
    """Execute a page's Python blocks in order, and return the names that they define."""
    page = ROOT / name if name == "README.md" else ROOT / "docs" / name
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    assert blocks, f"{name} has no examples"
    namespace = {"__name__": "__main__"}
    for block in blocks:
        exec(compile(block, name, "exec"), namespace)
    return namespace
