"""Writes the stubs from which editors and type checkers learn the names that the registry makes at run
time."""

import inspect
import subprocess
import sys
from pathlib import Path

from torch import nn

import nonlin
from nonlin import catalogue
from nonlin.torch.modules import CLASSES

SOURCE = Path(__file__).resolve().parents[1] / "src" / "nonlin"
HEADER = "# `make stubs` writes this file from the registry.\n"

_BY_NAME = {
    "dim": "int | None",
    "channels": "int | None",
    "num_parameters": "int",
    "learn": "Iterable[str] | str | bool",
    "device": "Any",
    "dtype": "Any",
    "args": "Any",
    "kwargs": "Any",
}
_BY_DEFAULT = {
    bool: "bool",
    str: "str",
    tuple: "Sequence[float] | Tensor",
    type(None): "float | Tensor | None",
}


def functions():
    families = [
        module for name, module in sorted(sys.modules.items()) if name.startswith(f"{catalogue.__name__}.")
    ]
    lines = [
        f"from {module.__name__} import {name} as {name}"
        for module in families
        for name in nonlin.names()
        if f"\ndef {name}(" in inspect.getsource(module)
    ]
    return "\n".join(lines)


def argument(parameter):
    if parameter.name == "self":
        return parameter
    kind = _BY_NAME.get(parameter.name) or _BY_DEFAULT.get(type(parameter.default), "float | Tensor")
    return parameter.replace(annotation=_Text(kind))


class _Text(str):
    """An annotation that a signature prints without quotes."""

    __repr__ = str.__str__


def classes():
    lines = [
        "from collections.abc import Iterable, Sequence",
        "from typing import Any",
        "",
        "from torch import Tensor, nn",
        "",
    ]
    lines.append("from nonlin.function import Activation")
    for title, kind in sorted(CLASSES.items()):
        own = inspect.signature(kind.__init__)
        signature = inspect.Signature([*map(argument, own.parameters.values())], return_annotation=None)
        lines += [
            f"class {title}(nn.{(kind.twin or nn.Module).__name__}):",
            f'    """{inspect.cleandoc(kind.__doc__).splitlines()[0]}"""',
            f"    def __init__{signature}: ...",
            "    def forward(self, input: Tensor) -> Tensor: ...",
        ]
        if hasattr(kind, "to_activation"):
            lines.append("    def to_activation(self, channel: int | None = None) -> Activation: ...")
    return "\n".join(lines)


def formatted(text, path):
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename", str(path)]
    return subprocess.run(
        command, input=f"{HEADER}\n{text}\n", capture_output=True, encoding="utf-8", check=True
    ).stdout


def stubs():
    texts = {
        SOURCE / "catalogue" / "exported.pyi": functions(),
        SOURCE / "torch" / "generated.pyi": classes(),
    }
    return {path: formatted(text, path) for path, text in texts.items()}


if __name__ == "__main__":
    for path, text in stubs().items():
        path.write_text(text, encoding="utf-8")
