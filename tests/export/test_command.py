"""`nonlin export`."""

import shutil
from pathlib import Path

import onnx
import pytest

import nonlin
from tests.comparison.samples import command
from tests.compatibility.test_table_models import FOLDER


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(FOLDER / "regression.nonlin", "model.nonlin")
    Path("mine.py").write_text("import nonlin\nbump = nonlin.activation(lambda x, a=1.0: a / (1 + x * x))")
    Path("notes.h").write_text("int written_by_hand;")
    Path("notes.onnx").write_text("a,b\n1,2\n")
    shutil.copy("model.nonlin", "model.onnx")


def test_it_writes_a_header_and_replaces_its_own():
    command("export", "mish", "-o", "new/f.h")
    assert Path("new/f.h").read_text() == nonlin.mish.to_c()
    command("export", "swish:beta=2", "-o", "new/f.h", "--name", "f", "--dtype", "float64")
    assert Path("new/f.h").read_text() == nonlin.swish.with_params(beta=2).to_c("f", dtype="float64")
    command("export", "bump:a=3", "--import", "mine.py", "-o", "new/f.h")
    assert "float bump(float x) {\n    return 3.0f / " in Path("new/f.h").read_text()


def test_it_writes_a_model_and_replaces_its_own():
    for _ in range(2):
        assert command("export", "model.nonlin", "-o", "new.onnx").exit_code == 0
    assert onnx.load("new.onnx") == nonlin.load("model.nonlin").to_onnx()


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ("mish -o notes.h", "is not a header that nonlin wrote"),
        ("model.nonlin -o notes.onnx", "is not an ONNX model that nonlin wrote"),
        ("model.nonlin -o model.onnx", "is not an ONNX model that nonlin wrote"),
        ("model.onnx -o model.onnx", "one of this command's inputs"),
        ("mish -o mine.py", "name a .h file"),
        ("mish -o f.onnx", "no model file 'mish'"),
        ("model.nonlin -o f.h", "a model goes to an .onnx file"),
        ("model.nonlin -o f.onnx --name f", "are for a header"),
        ("mihs -o f.h", "did you mean 'mish'"),
        ("mish -o f.h --name int", "reserved"),
        ("softmax -o f.h", "not elementwise"),
    ],
)
def test_a_mistake_is_named_and_changes_no_file(arguments, problem):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    run = command("export", *arguments.split())
    assert run.exit_code == 1 and problem in run.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
