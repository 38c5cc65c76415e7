"""`--import`: a user's own activations, by name."""

import os
import runpy
import sys
import traceback
from pathlib import Path
from typing import Annotated

import typer

from nonlin.catalogue import get, names
from nonlin.catalogue.registry import with_settings
from nonlin.cli import output
from nonlin.function import Activation
from nonlin.function.parameters import nearest

Imports = Annotated[
    list[Path] | None,
    typer.Option(
        "--import", metavar="FILE", help="Run a Python file, and use its activations by name. Repeatable."
    ),
]


class Formulas:
    """The activations of the files that were given before the command's name or after it."""

    def __init__(self, context: typer.Context, paths: list[Path] | None) -> None:
        self.own: dict[str, Activation] = {}
        for path in [*(context.obj or ()), *(paths or ())]:
            self.own |= _defined_in(Path(os.path.expanduser(path)))
        for name in self.own.keys() & names():
            output.say(f"nonlin: {name} is your own function here, and not the built-in one")

    def get(self, name: str) -> Activation:
        title = name.partition(":")[0].strip()
        if title in self.own:
            return with_settings(self.own[title], name)
        try:
            get(title)
        except ValueError:
            if self.own:
                hint = nearest(title, [*self.own, *names()]) or f"; your own are {', '.join(self.own)}"
                raise ValueError(f"no activation is named {title!r}{hint}") from None
        return get(name)  # type: ignore[no-any-return]

    def listed(self, listing: str) -> list[Activation]:
        return [self.get(name) for name in listing.split(",") if name.strip()]


def _defined_in(path: Path) -> dict[str, Activation]:
    """Each is known by its variable's name, and also by its own if no other function has that."""
    if not path.is_file():
        output.fail(f"there is no file {str(path)!r} to import")
    folder = str(path.resolve().parent)
    sys.path.insert(0, folder)  # As for a script, its neighbours can be imported.
    try:
        with output.printing_aside():
            variables = runpy.run_path(str(path), run_name=path.stem)
    except Exception as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
        ]
        output.fail(f"{path}{f', line {lines[-1]}' if lines else ''}: {type(error).__name__}: {error}")
    finally:
        sys.path.remove(folder)
    found = {
        name: value
        for name, value in variables.items()
        if isinstance(value, Activation) and not name.startswith("_") and not _is_plain_built_in(value)
    }
    if not found:
        output.fail(f"{path} defines no activation: put @nonlin.activation above each formula")
    return {one.name: one for one in reversed(found.values()) if not one._formula.built_in} | found


def _is_plain_built_in(activation: Activation) -> bool:
    return activation.name in names() and activation is get(activation.name)
