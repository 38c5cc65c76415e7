"""`nonlin export`."""

import os
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from nonlin.adapters.c import names
from nonlin.adapters.c.header import is_own_header
from nonlin.cli import output
from nonlin.cli.formulas import Formulas, Imports
from nonlin.startup import end_startup


def export(
    context: typer.Context,
    source: Annotated[
        str,
        Argument(
            metavar="FUNCTION|MODEL", help="Such as swish:beta=2, or a file from `nonlin compare --save`."
        ),
    ],
    path: Annotated[
        Path,
        Option(
            "--output",
            "--out",
            "-o",
            metavar="FILE",
            help="A .h file for a function, or .onnx for a model.",
            callback=output.with_home,
        ),
    ],
    name: Annotated[str | None, Option(help="The C function's name, if not the activation's.")] = None,
    dtype: Annotated[
        str | None, Option(metavar="float32|float64", help="The C function's type, if not float32.")
    ] = None,
    imports: Imports = None,
) -> None:
    """Write a function as a C header, or a saved model as ONNX."""
    with output.plain_errors():
        from nonlin.comparison.files import replacing

        end_startup()
        formulas = Formulas(context, imports)
        if path.suffix.lower() in (".h", ".hpp"):
            content, kind, is_kind = _header(formulas, source, name, dtype), "a header", is_own_header
        elif path.suffix.lower() != ".onnx":
            output.fail(f"name a .h file for a function, or an .onnx file for a model, not {path}")
        elif name is not None or dtype is not None:
            output.fail("--name and --dtype are for a header, and not for ONNX")
        else:
            from nonlin.adapters.onnx.writer import is_own_model

            content, kind, is_kind = _onnx(Path(source)), "an ONNX model", is_own_model
        output.check_destination(path, keep=[source])
        if path.is_file() and path.stat().st_size and not is_kind(path.read_bytes()):
            output.fail(f"{path} exists and is not {kind} that nonlin wrote, so it will not be replaced")
        with replacing(path) as file:
            file.write(content)
    output.say(f"Wrote {path}")


def _header(formulas: Formulas, source: str, name: str | None, dtype: str | None) -> bytes:
    try:
        function = formulas.get(source)
    except ValueError:
        if Path(source).is_file():
            output.fail(f"{source} is a file: a model goes to an .onnx file, and a formula needs --import")
        raise
    if name is None and (title := source.partition(":")[0].strip()) in formulas.own:
        name = names.usable(title)  # A lambda has no name but its variable's.
    return function.to_c(name, dtype="float32" if dtype is None else dtype).encode()


def _onnx(source: Path) -> bytes:
    from nonlin.comparison import load

    if not os.path.exists(os.path.expanduser(source)):
        output.fail(
            f"there is no model file {str(source)!r}: ONNX is for a saved model, and .h for a function"
        )
    return bytes(load(source).to_onnx().SerializeToString())
