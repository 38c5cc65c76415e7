"""`nonlin predict`."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from nonlin.cli import output
from nonlin.cli.formulas import Formulas, Imports
from nonlin.startup import end_startup


def predict(
    context: typer.Context,
    model: Annotated[Path, Argument(metavar="MODEL", help="A file from `nonlin compare --save`.")],
    source: Annotated[str, Argument(metavar="TABLE", help="New rows, in any format that compare reads.")],
    path: Annotated[
        Path | None,
        Option(
            "--output",
            "--out",
            "-o",
            metavar="FILE",
            help="A .csv or .tsv file, in place of printing.",
            callback=output.with_home,
        ),
    ] = None,
    header: Annotated[
        bool | None, Option(help="Whether there is a header, if that is unclear.", show_default=False)
    ] = None,
    decimal: Annotated[
        str | None, Option(metavar=".|,", help="The decimal mark, if that is unclear.")
    ] = None,
    sheet: Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")] = None,
    imports: Imports = None,
) -> None:
    """Write a table's rows as CSV, each with its prediction and its classes' probabilities."""
    with output.plain_errors():
        from nonlin.comparison import load
        from nonlin.comparison.files import replacing
        from nonlin.comparison.loading import read_new_rows
        from nonlin.comparison.models import predictions
        from nonlin.comparison.phrases import counted

        end_startup()
        Formulas(context, imports)  # The model holds its own formula, but a wrong option is still an error.
        if path is not None:
            output.check_destination(path, keep=[model, source])
            if path.suffix.lower() not in ("", ".csv", ".tsv", ".txt"):
                output.fail(f"predictions are written as text: name a .csv or .tsv file, not {path}")
        trained = load(model)
        table = read_new_rows(source, trained.encoding.schema, header=header, sheet=sheet)
        rows, notes = predictions.annotated(trained, table, decimal)
        if path is None:
            predictions.write(rows, sys.stdout.buffer, for_terminal=sys.stdout.isatty())
        else:
            with replacing(path) as file:
                predictions.write(rows, file, "\t" if path.suffix.lower() == ".tsv" else ",")
        for note in notes:
            output.say(note)
        if path is not None:
            output.say(f"Wrote {counted(len(rows), 'row')} to {path}")
