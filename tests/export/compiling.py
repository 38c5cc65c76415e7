"""Compiles many headers as one file, and calls their functions on arrays."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest

STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
C_TYPES = {np.dtype(np.float32): "float", np.dtype(np.float64): "double"}

needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")


def check_compiles(source, folder, *options):
    """As C99, and as C++ if there is a compiler for it. The options are for C."""
    (path := folder / "source.c").write_text(source, encoding="utf-8")
    commands = [["cc", "-std=c99", *STRICT, path, *(options or ["-fsyntax-only"])]]
    commands += [["c++", "-x", "c++", *STRICT, "-fsyntax-only", path]] * bool(shutil.which("c++"))
    for command in commands:
        run = subprocess.run(command, capture_output=True, text=True)
        assert run.returncode == 0, run.stderr[:3000]


class Library:
    """Each `add_` method returns a function of arrays, which works once `build` has run."""

    def __init__(self, folder):
        self._folder, self._parts, self._loaded = folder, [], None

    def new_name(self):
        return f"f_{len(self._parts)}"

    def add_function(self, f, dtype):
        name, kind = self.new_name(), C_TYPES[np.dtype(dtype)]
        both = f"y[2 * r] = {name}(x[r]), y[2 * r + 1] = {name}_derivative(x[r])"
        call = self._add(f.to_c(name, dtype=dtype), name, kind, both, dtype, 2)
        return lambda x: call(x).T

    def add_network(self, net, dtype, outputs):
        name, kind = self.new_name(), C_TYPES[np.dtype(dtype)]
        row = f"{name}(x + r * {name}_inputs, y + r * {name}_outputs)"
        return self._add(net.to_c(name), name, kind, row, dtype, outputs)

    def _add(self, header, name, kind, statement, dtype, outputs):
        loop = f"for (int r = 0; r < rows; r++) {statement};"
        self._parts.append(f"{header}\nvoid run_{name}(const {kind} *x, {kind} *y, int rows) {{ {loop} }}\n")

        def call(x):
            x, y = np.ascontiguousarray(x, dtype), np.empty((len(x), outputs), dtype)
            getattr(self._loaded, f"run_{name}")(x.ctypes, y.ctypes, len(x))
            return y

        return call

    def build(self, *options):
        path = self._folder / "library.so"
        check_compiles("".join(self._parts), self._folder, *options, "-shared", "-fPIC", "-o", path, "-lm")
        self._loaded = ctypes.CDLL(str(path))
