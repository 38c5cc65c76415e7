"""What leaves nonlin: a model's network, its file, and the table of predictions."""

import csv
import dataclasses
import io
import os
import pickle
import stat

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nonlin
from nonlin.comparison.files import replacing
from nonlin.comparison.models import predictions
from tests.comparison.samples import checkerboard, quick

X, Y = checkerboard()
ROW = np.arange(len(X))


@pytest.fixture(scope="module")
def stored():
    targets = {"classes": np.array(["yes", "no"])[ROW % 2], "values": 50 + 10 * X[:, 0]}
    return {name: pickle.dumps(quick(X, y, "tanh").fit_best()) for name, y in targets.items()}


@pytest.fixture(params=["classes", "values"])
def model(request, stored):
    return pickle.loads(stored[request.param])


def with_layer(model, index, **changes):
    layers = list(model.network.layers)
    layers[index] = layers[index]._replace(**changes)
    return dataclasses.replace(model, network=nonlin.Network(layers))


@pytest.mark.parametrize("classes", ["ab", "ba", "bca", "cab", "dbac"])
def test_the_networks_outputs_follow_the_classes(classes, tmp_path):
    model = quick(X, np.resize(list(classes), len(X)), "tanh").fit_best()
    model.save(tmp_path / "m")
    expected = model.predict_proba(X)[:, len(classes) == 2 :]
    for one in (model, nonlin.load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(one.network(one.encoding.transform(X)), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("centre", "spread", "dtype"),
    [(50, 10, np.float32), (1e6, 100, np.float32), (1.7e9, 100, np.float64), (0, 1e60, np.float64)],
)
def test_the_network_answers_in_the_targets_units_and_predict_keeps_its_digits(
    centre, spread, dtype, tmp_path
):
    import onnxruntime

    standard, model = (quick(X, y, "tanh").fit_best() for y in (X[:, 0], centre + spread * X[:, 0]))
    model.save(tmp_path / "m")
    for one in (model, nonlin.load(tmp_path / "m")):
        np.testing.assert_allclose((one.predict(X) - centre) / spread, standard.predict(X), atol=1e-5)
    inputs = model.encoding.transform(X)
    session = onnxruntime.InferenceSession(model.network.to_onnx().SerializeToString())
    for outputs in (model.network(inputs), session.run(None, {"x": inputs.astype(dtype)})[0]):
        assert outputs.dtype == dtype
        np.testing.assert_allclose(outputs[:, 0], model.predict(X), rtol=0, atol=0.01 * spread)


def test_predict_and_save_follow_a_change_to_the_network(model, tmp_path):
    for layer in model.network.layers:
        layer.bias[:] += 0.5
    model.save(tmp_path / "m")
    expected = model.network(model.encoding.transform(X))[:, 0]
    for one in (model, nonlin.load(tmp_path / "m")):
        found = one.predict_proba(X)[:, 1] if hasattr(one, "classes_") else one.predict(X)
        np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("index", "changes", "message"),
    [
        (0, {"weight": np.full((4, 2), np.nan)}, "layer0/weight.npy does not hold finite"),
        (1, {"weight": np.full((1, 4), 1e200)}, "layer1/weight.npy does not hold finite"),
        (0, {"bias": None}, "layer 0 has no bias"),
        (0, {"weight": np.ones((4, 3))}, "cannot be saved"),
        (0, {"activation": nonlin.swish.with_params(beta=np.nan)}, "'beta' of swish is NaN"),
        (1, {"activation": "relu"}, "last layer and the target do not fit"),
    ],
)
def test_a_model_that_would_not_load_leaves_the_old_file(model, index, changes, message, tmp_path):
    (tmp_path / "m").write_text("old")
    with pytest.raises(ValueError, match=message):
        with_layer(model, index, **changes).save(tmp_path / "m")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_parameters_keep_their_own_values_whatever_their_names(model, tmp_path):
    @nonlin.activation
    def bent(x, β=2.0, _0=0.3, _1=-0.7, λ=(0.1, 0.5)):
        return np.tanh(β * x + _0) * _1 + λ[0] * x + λ[1]

    with_layer(model, 0, activation=bent).save(tmp_path / "m")
    np.testing.assert_allclose(nonlin.load(tmp_path / "m").network.layers[0].activation(X), bent(X))


def test_a_read_only_file_is_kept(model, tmp_path):
    (path := tmp_path / "m").write_text("old")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        model.save(path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions")
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_the_temporary_file_has_the_old_ones_permissions_before_it_has_content(mode, tmp_path):
    (path := tmp_path / "m").write_text("old")
    path.chmod(mode)
    with replacing(path) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == mode
    assert stat.S_IMODE(path.stat().st_mode) == mode


def written(row, separator=","):
    predictions.write(pd.DataFrame([row]).add_prefix("c"), file := io.BytesIO(), separator)
    return file.getvalue().decode()


def test_a_cell_with_any_separator_is_quoted():
    assert written(["x;=1+1;", "x;=1+1;", "1;-2", "a\tb"]).endswith(
        '\n"x;=1+1;","x;\'=1+1;","1;-2","a\tb"\r\n'
    )


@settings(max_examples=150, derandomize=True)
@given(st.lists(st.text('x=,;\t\r\n" ', max_size=6), min_size=2, max_size=3), st.sampled_from(",\t"))
def test_no_separator_brings_out_a_formula(row, separator):
    text = written(row, separator)
    for split_at in ",;\t":
        cells = [
            cell for line in csv.reader(io.StringIO(text, newline=""), delimiter=split_at) for cell in line
        ]
        assert not [cell for cell in cells if cell.lstrip().startswith("=")]
    _, back = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
    assert [cell.replace("'", "") for cell in back] == row
