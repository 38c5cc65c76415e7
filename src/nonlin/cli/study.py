"""`nonlin study`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from nonlin.cli import output
from nonlin.cli.formulas import Formulas, Imports
from nonlin.startup import end_startup


def study(
    context: typer.Context,
    files: Annotated[
        list[Path], Argument(metavar="RESULTS", help="From `nonlin compare --json`: one for each data set.")
    ],
    plot: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Also draw the critical-difference plot: .png, .svg or .pdf.",
            callback=output.with_home,
        ),
    ] = None,
    latex: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a LaTeX table.", callback=output.with_home)
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object in place of the table.")] = False,
    imports: Imports = None,
) -> None:
    """Rank activations across several data sets, and test whether they differ."""
    with output.plain_errors():
        from nonlin import comparison
        from nonlin.comparison.display import ranks
        from nonlin.comparison.files import replacing

        end_startup()
        Formulas(context, imports)  # The results need no formula, but a wrong option is still an error.
        for path in filter(None, (plot, latex)):
            output.check_destination(path, keep=files)
        result = comparison.study(files)
        if as_json:
            print(result.to_json())
        else:
            output.show(ranks.renderable(result))
        if plot is not None:
            result.plot(plot)
            output.say(f"Wrote {plot}")
        if latex is not None:
            with replacing(latex) as file:
                file.write(result.to_latex().encode())
            output.say(f"Wrote {latex}")
