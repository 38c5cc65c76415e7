"""The `nonlin` command. This module imports nothing from the cli extra, so that it can ask for it."""

import sys


def main() -> None:
    try:
        from nonlin.cli.commands import app

        app(prog_name="nonlin")
    except ModuleNotFoundError as error:
        sys.exit(
            f"nonlin: the command line needs the cli extra ({error.name} is missing): "
            'run pip install ".[cli]" in nonlin\'s folder'
        )
