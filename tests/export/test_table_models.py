"""Table models as ONNX, run by ONNX Runtime."""

import json
import unicodedata
import warnings
from functools import partial

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import nonlin
from tests.comparison.samples import quick
from tests.compatibility import store_table_models as stored
from tests.compatibility.test_table_models import ANSWERS, FOLDER

ROW = np.arange(120)
# Two of the names are like those that the graph has for its own values.
X = pd.DataFrame(
    {
        "site": np.array(["north", "forêt", None, "south"], object)[ROW % 4],
        "constant_0": np.where(ROW % 11, 1.7e9 + 30 * np.sin(ROW), np.nan),
        "member": np.array([True, False, None], object)[ROW * 7 % 5 % 3],
        "dose (mg)": pd.Categorical(np.array([0.1, 2, 7])[ROW % 3]),
        "unsqueeze_1": pd.Categorical(np.array(["7", "007"])[ROW // 7 % 2]),
        "unused": 1,
    }
)
CELLS = {
    "site": ["north", "forêt", "south", "unseen", None],
    "constant_0": [1.7e9 + 3, 1.7e9 - 20.5, 1e30, np.nan],
    "member": [True, False, None],
    "dose (mg)": [0.1, 2, 7, 5, np.nan],
    "unsqueeze_1": ["7", "007", "8", None],
}


def run(exported, rows):
    onnx.checker.check_model(exported, full_check=True)
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    cells = {
        one.name: rows[one.name].astype(float).to_numpy()
        if one.type == "tensor(double)"
        else rows[one.name].astype(object).fillna("").to_numpy(object)
        for one in session.get_inputs()
    }
    return dict(zip([one.name for one in session.get_outputs()], session.run(None, cells), strict=True))


def check_agrees(model, rows):
    found = run(model.to_onnx(), rows)
    with warnings.catch_warnings(action="ignore"):  # The remarks on gaps and unseen categories.
        expected = model.predict(rows)
        if hasattr(model, "classes_"):
            np.testing.assert_allclose(found.pop("probabilities"), model.predict_proba(rows), atol=1e-5)
            assert list(map(repr, found["prediction"].tolist())) == list(map(repr, expected.tolist()))
        else:
            np.testing.assert_allclose(found["prediction"], expected, rtol=0, atol=1e-4 * expected.std())
    assert list(found) == ["prediction"]


@pytest.mark.parametrize(
    "y",
    [np.array(["oak", "ash", "ülm"])[ROW % 3], ROW % 2 == 0, 7 - 5 * (ROW % 3), 1.7e9 + 100 * np.sin(ROW)],
    ids=["words", "booleans", "integers", "values"],
)
def test_it_agrees_with_predict_on_gaps_and_unseen_categories(y):
    model, random = quick(X, y, "tanh", cv=2).fit_best(), np.random.default_rng(0)
    check_agrees(
        model, pd.DataFrame({name: random.choice(cells, 200).tolist() for name, cells in CELLS.items()})
    )
    exported = model.to_onnx()
    inputs, text, double = exported.graph.input, onnx.TensorProto.STRING, onnx.TensorProto.DOUBLE
    assert [one.name for one in inputs] == list(CELLS)
    assert [one.type.tensor_type.elem_type for one in inputs] == [text, double, double, double, text]
    assert json.loads(inputs[0].doc_string) == ["north", "forêt", "south"]
    classes = [json.loads(entry.value) for entry in exported.metadata_props]
    assert classes == ([model.classes_.tolist()] if hasattr(model, "classes_") else [])
    assert run(exported, X[:0])["prediction"].shape == (0,)


def test_it_takes_the_same_spellings_for_a_label_as_predict():
    labels = [
        "Male",
        "Forêt noire",
        "Straße",
        "ΟΔΌΣ",
        "AA",
        "Aa",
        "a+b (c)",
        "etc.",
        "3",
        "1.5",
        "True",
        None,
    ]
    rows = pd.DataFrame({"label": np.array(labels, object)[ROW % 12]})
    model = quick(rows, ROW % 3, "tanh", cv=2).fit_best()
    changes = [str, str.lower, str.upper, str.swapcase, " {}\t".format, "{}.".format, "{}s".format]
    changes += [lambda text: text.replace(" ", "\N{NO-BREAK SPACE} "), partial(unicodedata.normalize, "NFD")]
    texts = [change(label) for label in labels[:-1] for change in changes]
    texts += [
        "etc",
        "3.0",
        "+3",
        "03",
        "1,5",
        "1.50",
        "1",
        "aab (c)",
        "NA",
        " null ",
        "?",
        "\\N",
        " ",
        "None",
    ]
    check_agrees(model, pd.DataFrame({"label": texts}))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_level_equals_its_float32_copy(dtype):
    levels = np.array([0.1, 2, 7.3])
    rows = pd.DataFrame({"dose": levels.astype(dtype)[ROW % 3]})
    model = quick(rows, ROW % 3, "tanh", cv=2, kinds={"dose": "category"}).fit_best()
    check_agrees(model, pd.DataFrame({"dose": [*levels, *levels.astype(np.float32).tolist(), 0.1001]}))


@pytest.mark.parametrize("name", stored.TARGETS)
def test_a_released_file_exports_with_its_rare_categories(name):
    model = nonlin.load(FOLDER / f"{name}.nonlin")
    rows = stored.X.assign(share=stored.X["share"].str.rstrip("%").astype(float))
    *_, answers = run(model.to_onnx(), rows).values()
    np.testing.assert_allclose(answers, ANSWERS[name], rtol=0, atol=1e-4 * ANSWERS[name].std())
    check_agrees(model, rows.assign(town=["t3", None, "new"] * 80))


def test_a_saved_formula_keeps_its_operators(tmp_path):
    serf = nonlin.activation(lambda x: x * nonlin.ops.erf(nonlin.softplus(x)), name="serf")
    quick(X[["site"]], ROW % 4, [serf], cv=2).fit_best().save(tmp_path / "model")
    check_agrees(model := nonlin.load(tmp_path / "model"), X)
    assert "Add Softplus Erf Mul MatMul" in " ".join(node.op_type for node in model.to_onnx().graph.node)


def test_what_cannot_be_exported_is_refused():
    images = np.random.default_rng(0).normal(size=(120, 3, 3))
    for rows, options, problem in [
        (X.rename(columns={"site": "prediction"}), {}, "the column 'prediction' has the name"),
        (X.rename(columns={"site": "probabilities"}), {}, "the column 'probabilities' has the name"),
        (images, {}, "export model.network"),
        (X, {"model": lambda f: LogisticRegression()}, "only nonlin's own MLP"),
    ]:
        model = quick(rows, ROW % 2, "tanh", cv=2, **options).fit_best()
        with pytest.raises((TypeError, ValueError), match=problem):
            model.to_onnx()
