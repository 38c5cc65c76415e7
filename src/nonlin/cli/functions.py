"""`nonlin list`, `nonlin show` and `nonlin plot`."""

import re
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

import nonlin
from nonlin.cli import output
from nonlin.cli.formulas import Formulas, Imports
from nonlin.facts.sheet import GAIN_MEANING, Facts, describe, outline
from nonlin.startup import end_startup

Names = Annotated[list[str], typer.Argument(help="Such as mish swish:beta=2.")]


def list_functions(context: typer.Context, imports: Imports = None) -> None:
    """List the built-in functions, and then any that are imported."""
    own = Formulas(context, imports).own
    headings = (Column("name", no_wrap=True), Column("kind", no_wrap=True))
    table = Table(*headings, Column("definition", overflow="fold"), box=None, pad_edge=False)
    for name, function in ({name: name for name in nonlin.names()} | own).items():
        facts = outline(function)
        table.add_row(Text(name, "bold"), facts.kind, Text(facts.summary))
    output.show(table)


def show(context: typer.Context, names: Names, imports: Imports = None) -> None:
    """Show each function's formula, derivative, parameters, range, minimum, kinks and gain."""
    with output.plain_errors():
        described = [describe(function) for function in Formulas(context, imports).listed(",".join(names))]
    parts: list[Group | Text] = [*map(_sheet, described)]
    if any("gain" in facts.rows() for facts in described):
        parts.append(Text(GAIN_MEANING))
    output.show(Group(*[line for part in parts for line in ("", part)][1:]))


def _sheet(facts: Facts) -> Group:
    table = Table(
        Column(style="bold", no_wrap=True),
        Column(overflow="fold"),
        box=None,
        show_header=False,
        pad_edge=False,
    )
    for heading, text in facts.rows().items():
        table.add_row(heading, Text(text))
    return Group(Text(facts.name, "bold"), Text(f"{facts.summary} {facts.remarks}"), "", table)


def plot(
    context: typer.Context,
    names: Names,
    xlim: Annotated[tuple[float, float], typer.Option(metavar="LOW HIGH", help="The range of x.")] = (-5, 5),
    order: Annotated[int, typer.Option(help="The highest derivative to draw, up to 3.")] = 1,
    path: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "--out",
            "-o",
            help="A .png, .svg or .pdf file. By default, a PNG named after the functions.",
            callback=output.with_home,
        ),
    ] = None,
    imports: Imports = None,
) -> None:
    """Draw values and derivatives, and zoom in on where the two most alike differ."""
    import matplotlib

    from nonlin import plotting

    matplotlib.use("agg")
    end_startup()
    with output.plain_errors():
        path = path or _unused(re.sub(r"[^\w.]+", "-", "-".join(names))[:80])
        output.check_destination(path)
        plotting.plot(Formulas(context, imports).listed(",".join(names)), xlim=xlim, order=order, path=path)
    output.say(f"Wrote {path}")


def _unused(stem: str) -> Path:
    """A path that is not taken, so that a default name never replaces a user's file."""
    path, copy = Path(f"{stem}.png"), 1
    while path.exists():
        copy += 1
        path = Path(f"{stem}-{copy}.png")
    return path
