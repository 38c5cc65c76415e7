"""Printing, and ending with one line where the user can put something right."""

import contextlib
import io
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NoReturn

import typer
from rich.console import Console, RenderableType


def show(content: RenderableType) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The locale may lack a letter of a name.
    # In a file or a pipe, nothing needs wrapping.
    Console(width=None if sys.stdout.isatty() else 240, highlight=False).print(content)


def say(message: str) -> None:
    """One line on standard error, which leaves standard output to the result."""
    print("".join(c if c.isprintable() else " " for c in message), file=sys.stderr)


def fail(message: str, status: int = 1) -> NoReturn:
    say(f"nonlin: {message}")
    raise typer.Exit(status)


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError:
        raise  # `main` says what to install.
    except MemoryError as error:
        fail(f"out of memory: {error}".removesuffix(": "))
    except BrokenPipeError:
        raise  # A reader such as `head` has had enough, and Typer ends quietly.
    except OSError as error:
        fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except (ValueError, TypeError, ImportError) as error:
        fail(str(error))


def printing_aside() -> contextlib.AbstractContextManager[object]:
    """What a user's code prints goes to standard error, which leaves standard output to the result."""
    return contextlib.redirect_stdout(sys.stderr)


def with_home(path: Path | None) -> Path | None:
    """The callback of each option that names a file to write. A shell leaves the ~ in --output=~/file."""
    return None if path is None else Path(os.path.expanduser(path))


def check_destination(path: Path, keep: Iterable[str | Path] = ()) -> None:
    """Check that the path can take a file, before the long work that produces it. `keep` has the inputs."""
    inputs = filter(os.path.exists, map(os.path.expanduser, keep))
    if path.exists() and any(map(path.samefile, inputs)):
        fail(f"{path} is one of this command's inputs, so it will not be replaced")
    if path.is_dir():
        fail(f"{path} is a folder: give a file's name")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not (os.access(path, os.W_OK) if path.exists() else os.access(path.parent, os.W_OK)):
        fail(f"{path} cannot be written: permission is denied")
