"""What a type checker knows after `import nonlin`."""

import re

from mypy import api

import nonlin
from tests.support.docs import ROOT
from tools import stubs

PROGRAM = """
from typing import assert_type
import numpy as np
import torch
import nonlin

array, tensor = np.ones(3, np.float32), torch.ones(3)
model = nonlin.torch.accelerate(torch.nn.Sequential(nonlin.torch.Swish(beta=2, learn=True)))
assert_type(model, torch.nn.Sequential)
assert_type(nonlin.mish(tensor), torch.Tensor)
assert_type(nonlin.softmax(tensor, axis=0), torch.Tensor)
assert_type(nonlin.swish(1, beta=2), float)
nonlin.mish([1.0]).shape
nonlin.torch.GELU(approximate="tanh"), nonlin.keras.Layer, nonlin.sklearn.MLPClassifier(), nonlin.Network
nonlin.mish(array).unsqueeze(0)  # wrong
nonlin.torch.Mihs()  # wrong
nonlin.torch.LeakyReLU(slope=0.1)  # wrong
nonlin.torch.Softmax(dim="last")  # wrong
nonlin.swish(array, alpha=1)  # wrong
nonlin.mihs  # wrong
"""


def test_the_stubs_are_current():
    assert [
        path.name for path, text in stubs.stubs().items() if path.read_text(encoding="utf-8") != text
    ] == []
    assert sorted(re.findall(r" as (\w+)", stubs.functions())) == nonlin.names()


def test_mypy_passes_what_is_right_and_finds_what_is_wrong(monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT)  # For the settings, and for the cache that `make lint` has filled.
    (tmp_path / "program.py").write_text(PROGRAM, encoding="utf-8")
    report, _, _ = api.run([str(tmp_path / "program.py"), "src"])
    wrong = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert {int(number) for number in re.findall(r"program.py:(\d+): error", report)} == wrong, report
