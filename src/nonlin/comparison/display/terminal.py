"""The table for a terminal."""

import io

from rich import box
from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from nonlin.comparison.display import wording
from nonlin.comparison.findings import Findings


def literal(text: str, style: str = "") -> Text:
    """Text that neither Rich nor the terminal takes for an instruction."""
    return Text("".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text), style)


def plain_table() -> Table:
    return Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 0), show_edge=False)


def renderable(comparison: Findings) -> Group:
    columns = wording.table(comparison)
    table = plain_table()
    for heading in columns:
        is_words = heading in ("activation", "standing", "setting")
        table.add_column(heading, justify="left" if is_words else "right", overflow="fold")
    for position, row in enumerate(zip(*columns.values(), strict=True)):
        is_other = position >= len(comparison.results)
        style = "dim" if is_other else "bold" if row[0] == comparison.recommended else ""
        table.add_row(*map(literal, row), style=style)
    return Group(
        literal(wording.headline(comparison)),
        *(literal(remark, "dim") for remark in wording.remarks(comparison)),
        "",
        table,
        "",
        literal(comparison.verdict, "bold"),
        *[literal(comparison.reason)] * bool(comparison.reason),
    )


def as_text(content: Group) -> str:
    output = io.StringIO()
    Console(file=output, width=110, color_system=None, force_jupyter=False).print(content)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())
