"""The commands. Each imports what it needs when it runs, so that the others start quickly."""

from typing import Annotated

import typer

import nonlin
from nonlin.cli import compare, export, formulas, functions, predict, study

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command("list")(functions.list_functions)
app.command()(functions.show)
app.command()(functions.plot)
app.command()(compare.compare)
app.command()(predict.predict)
app.command()(export.export)
app.command()(study.study)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"nonlin {nonlin.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    imports: formulas.Imports = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """See activation functions, and find out which is best on your data."""
    context.obj = imports
