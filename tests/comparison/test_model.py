"""`fit_best`, the model's file, and `nonlin predict`."""

import csv
import dataclasses
import io
import json
import multiprocessing
import pickle
import re
import subprocess
import sys
import zipfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline

import nonlin
from nonlin.comparison.models import predictions
from nonlin.comparison.models.stored_activation import StoredActivation
from tests.comparison.samples import HEADER, QUICK, as_csv, checkerboard, command, quick, rows

SHARED = Path(__file__).parents[3] / "shared" / "data"
X, Y = checkerboard()
ROWS = rows()
FRAME = pd.DataFrame(ROWS, columns=HEADER).astype({"length": float, "mass": int})


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    (folder / "plants.csv").write_text(as_csv([HEADER, *ROWS]), encoding="utf-8")
    run = command("compare", folder / "plants.csv", "--target", "kind", *QUICK, "--save", folder / "m.nonlin")
    assert "trained on all 40 rows" in run.stderr
    return folder / "m.nonlin"


@pytest.fixture
def predict(saved, tmp_path):
    def predict(content, *options, model=saved):
        (tmp_path / "new.csv").write_text(content if isinstance(content, str) else as_csv(content), "utf-8")
        run = command("predict", model, tmp_path / "new.csv", *options)
        run.rows = list(csv.DictReader(io.StringIO(run.stdout_bytes.decode(), newline="")))
        run.moss = [float(row.get("probability_moss", "nan")) for row in run.rows]
        return run

    return predict


@pytest.mark.parametrize(
    "y", [np.array(["yes", "no"])[Y], Y.astype(bool), 10 * Y - 3, np.digitize(X[:, 0], [-0.5, 0.5]) + 0.0]
)
def test_the_model_answers_in_the_classes_that_it_was_given(y, tmp_path):
    model = quick(X, y, "tanh", steps=200, hidden_layer_sizes=16, cv=2).fit_best()
    model.save(tmp_path / "m")
    for one in (model, nonlin.load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        assert one.classes_.tolist() == np.unique(y).tolist() and one.predict(X).dtype.kind == y.dtype.kind
        assert np.mean(one.predict(X) == y) > 0.9
        np.testing.assert_array_equal(one.classes_[one.predict_proba(X).argmax(axis=1)], one.predict(X))
        np.testing.assert_array_equal(one.predict_proba(X), model.predict_proba(X))
    assert model.predict(X[:0]).shape == (0,)
    with pytest.raises(ValueError, match="have 3 columns"):
        model.predict(np.ones((1, 3)))


def test_a_regression_model_has_the_targets_scale_and_the_scored_setting():
    y = 1e6 + 1e3 * X[:, 0]
    result = quick(X, y, ["tanh", "relu"], steps=100, param_grid={"learning_rate_init": [1e-9, 0.03]})
    assert result.fit_best().score(X.tolist(), y) > 0.95
    assert result.fit_best("tanh").network.layers[0].activation is nonlin.tanh
    with pytest.raises(TypeError, match="use predict"):
        result.fit_best().predict_proba(X)
    with pytest.raises(ValueError, match="not among"):
        result.fit_best("mish")


def test_training_stops_where_the_folds_began_to_overfit():
    noise = np.random.default_rng(0).normal(size=(120, 21))
    result = quick(
        noise[:, 1:],
        noise[:, 0],
        "relu",
        steps=1000,
        hidden_layer_sizes=32,
        param_grid={"learning_rate_init": [0.001]},
    )
    assert result.results[0].steps <= 300
    assert result.fit_best().score(noise[:, 1:], noise[:, 0]) < 0.8  # After all the steps it is nearly 1.


def test_a_users_estimator_comes_back_in_a_pipeline():
    model = quick(
        FRAME, "kind", "relu", model=lambda f: LogisticRegression(), param_grid={"C": [0.1, 10]}
    ).fit_best()
    assert isinstance(model, Pipeline) and isinstance(model[-1], LogisticRegression)
    copy = pickle.loads(pickle.dumps(model))
    assert set(copy.predict(FRAME)) <= {"fern", "moss"} and copy.classes_.tolist() == ["fern", "moss"]
    np.testing.assert_array_equal(
        copy.classes_[copy.predict_proba(FRAME).argmax(axis=1)], model.predict(FRAME)
    )


def test_a_model_of_images_is_saved_too(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(60, 2, 3, 3), dtype=np.uint8)
    (model := quick(images, Y[:60], "relu").fit_best()).save(tmp_path / "m")
    np.testing.assert_array_equal(
        nonlin.load(tmp_path / "m").predict_proba(images), model.predict_proba(images)
    )


def test_nothing_stored_holds_training_rows(tmp_path):
    def sizes(count):
        x, y = checkerboard(count)
        result = quick(
            pd.DataFrame({"a": x[:, 0], "who": [f"p{i // 3}" for i in range(count)]}),
            y,
            "relu",
            kinds={"who": "category"},
        )
        (model := result.fit_best()).save(tmp_path / "m")
        with pytest.raises(ValueError, match="holds no rows"):
            pickle.loads(pickle.dumps(result)).fit_best()
        return [len(pickle.dumps(result)), len(pickle.dumps(model)), (tmp_path / "m").stat().st_size]

    assert sizes(6000) == pytest.approx(sizes(600), rel=0.05)


@nonlin.activation
def cubic(x, a=(0.0, 1.0, 0.1), shift=0.5, halve=False):
    return np.tanh(a[0] + a[1] * x + a[2] * x**3 + shift) * (0.5 if halve else 1)


def test_a_users_activation_is_saved_as_a_graph_with_what_it_learned(tmp_path):
    result = quick(X, Y, [cubic.with_params(halve=True).learning("a")], steps=30)
    assert result.results[0].fixed == {"shift": 0.5}
    assert np.shape(result.results[0].learned["a"]) == (1, 3) and result.results[0].learned["a"][0][0] != 0
    (model := result.fit_best()).save(tmp_path / "m")
    script = "import sys, nonlin; print(nonlin.load(sys.argv[1]).predict_proba([[0.3, -2.0]]).tolist())"
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "m"])
    assert json.loads(printed) == model.predict_proba([[0.3, -2.0]]).tolist()
    assert [Path(name).suffix for name in zipfile.ZipFile(tmp_path / "m").namelist()] == [
        ".json",
        *[".npy"] * 4,
    ]


def test_a_bare_prelu_learns_and_a_given_weight_is_fixed():
    result = quick(X, Y, ["prelu", "prelu:weight=0.25"], steps=50)
    found = {one.activation: one for one in result.results}
    assert (found["prelu:weight=0.25"].fixed, found["prelu:weight=0.25"].learned) == ({"weight": 0.25}, {})
    assert found["prelu"].fixed == {} and abs(found["prelu"].learned["weight"][0] - 0.25) > 0.01
    assert "prelu learned weight" in repr(result) and "not learned: weight=0.25 in prelu" in repr(result)


def test_the_graph_of_every_built_in_function_survives_storing():
    from nonlin.comparison.files import as_record
    from nonlin.facts.naming import missing_params

    x = np.linspace(-6, 6, 25)
    for f in map(nonlin.get, nonlin.names()):
        if f.kind == "elementwise":
            f = f.with_params(**dict.fromkeys(missing_params(f), 0.5))
            text = json.dumps(dataclasses.asdict(StoredActivation.of(nonlin.activation(lambda x: f(x)))))  # noqa: B023
            np.testing.assert_allclose(
                as_record(StoredActivation, json.loads(text)).restored()(x), f(x), rtol=1e-13
            )


def test_any_damage_to_the_file_is_noticed_or_harmless(saved, tmp_path):
    content, expected = saved.read_bytes(), nonlin.load(saved).predict_proba(FRAME)
    for position in range(0, len(content), 23):
        for damaged in (
            content[:position],
            content[:position] + bytes([content[position] ^ 4]) + content[position + 1 :],
        ):
            (tmp_path / "m").write_bytes(damaged)
            try:
                np.testing.assert_array_equal(nonlin.load(tmp_path / "m").predict_proba(FRAME), expected)
            except ValueError as error:
                assert "is damaged" in str(error)


def test_a_file_of_format_1_gives_the_answers_that_it_gave_when_it_was_saved():
    model = nonlin.load(Path(__file__).parents[1] / "compatibility" / "format1" / "model.nonlin")
    assert model.predict_proba(FRAME[:3])[:, 1] == pytest.approx([0.601075, 0.283218, 0.702703], abs=1e-5)


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def with_graph(*graph):
    return {"model.json": lambda d: d["activations"][0].update(built_in=None, graph=graph)}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.json": lambda d: d.update(format=2)}, "upgrade nonlin"),
        ({"model.json": lambda d: d["encoding"]["schema"].pop("target")}, "encoding.schema.target"),
        ({"model.json": lambda d: d["encoding"]["schema"]["classes"].append("x")}, "do not fit"),
        (with_graph(["input", [], "x"], ["bit_shift_left", [0], "1; ret"]), "unknown step"),
        (with_graph(["input", [], "x"], ["add", [0, 1], None]), "unknown step"),
        (with_graph(["limit", [], "__class__"]), "unknown step"),
        (with_graph(["input", [], "x"], ["and", [0], None]), "is damaged"),
        ({"layer0/bias.npy": npy(np.array([print], object))}, "allow_pickle"),
        ({"layer0/bias.npy": npy(np.zeros(9, np.float32))}, "is damaged"),
    ],
)
def test_an_edited_file_is_refused(saved, tmp_path, changes, message):
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(tmp_path / "m", "w") as new:
        for name in old.namelist():
            if callable(content := changes.get(name, old.read(name))):
                content(document := json.loads(old.read(name)))
                content = json.dumps(document)
            new.writestr(name, content)
    with pytest.raises(ValueError, match=re.escape(message)):
        nonlin.load(tmp_path / "m")


def test_threads_that_save_to_one_path_never_show_a_reader_half_a_file(saved, tmp_path):
    model, path = nonlin.load(saved), tmp_path / "shared.nonlin"
    model.save(path)
    wanted = model.predict_proba(FRAME)

    def save_or_read(turn):
        if turn % 2:
            model.save(path)
        return np.array_equal((model if turn % 2 else nonlin.load(path)).predict_proba(FRAME), wanted)

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(save_or_read, range(40)))
    assert list(tmp_path.iterdir()) == [path]


def test_a_loaded_model_works_in_another_process_and_on_a_large_table(saved):
    model = nonlin.load(saved)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        found = pool.submit(model.predict_proba, pd.concat([FRAME] * 2500)).result()
    np.testing.assert_allclose(found, np.tile(model.predict_proba(FRAME), (2500, 1)), atol=1e-6)


def test_a_failed_save_leaves_the_old_file(saved, tmp_path, monkeypatch):
    def full(*arguments, **options):
        raise OSError(28, "No space left on device")

    (tmp_path / "m").write_text("old")
    monkeypatch.setattr(np, "save", full)
    with pytest.raises(OSError, match="No space"):
        nonlin.load(saved).save(tmp_path / "m")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("m", "old")]


def test_the_command_predicts_as_the_model_does_whatever_the_columns_order(saved, predict):
    expected = nonlin.load(saved).predict_proba(FRAME)[:, 1]
    run = predict(
        [["SITE", "note", "Mass", "length"], *([r[2].upper(), i, r[1], r[0]] for i, r in enumerate(ROWS))]
    )
    assert run.moss == pytest.approx(expected) and run.stderr == ""
    assert [row["note"] for row in run.rows] == list(map(str, range(40)))
    assert [row["prediction"] for row in run.rows] == ["moss" if p > 0.5 else "fern" for p in expected]
    european = as_csv([HEADER, *ROWS[:1]], delimiter=";").replace(".", ",")
    assert predict(european).moss == pytest.approx(expected[:1])
    assert predict([row[:3] for row in ROWS], "--no-header").moss == pytest.approx(expected)


def test_new_categories_and_empty_cells_get_a_prediction_and_a_remark(saved, predict):
    mean = FRAME[["length", "mass"]].mean().tolist()
    run = predict(
        [HEADER[:3], ["", "", ""], [*mean, "west"], ["NA", "?", "north"], [*mean, "north"], ["", "", "south"]]
    )
    assert (
        len(run.rows) == 5
        and run.moss[0] == pytest.approx(run.moss[1])
        and run.moss[2] == pytest.approx(run.moss[3])
    )
    assert "such as 'west' in row 3" in run.stderr and "3 rows have empty cells" in run.stderr
    assert "standard deviations" in predict([HEADER[:3], ["1", "2000000", "north"]]).stderr


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(*map(st.sampled_from, (["", "1.5", "-"], ["", "900", "NA"], ["", "north", "#1", "a b c"]))),
        min_size=1,
        max_size=6,
    )
)
def test_every_row_comes_out_in_its_order(saved, table):
    (path := saved.with_name("any.csv")).write_text(as_csv([HEADER[:3], *table]), "utf-8")
    written = list(csv.reader(io.StringIO(command("predict", saved, path).stdout)))
    assert [tuple(row[:3]) for row in written[1:]] == table


def test_a_line_that_is_not_a_row_is_reported(predict):
    run = predict(
        "Plants\nlength,mass,site\n1,900,north\n# checked\nlength,mass,site\n2,800,south\nTotal,1700,\n"
    )
    assert [row["mass"] for row in run.rows] == ["900", "800"]
    assert all(part in run.stderr for part in ("above row 2", "rows 4, 5", "row 7"))


def test_a_workbook_keeps_its_empty_row(saved, tmp_path):
    FRAME[:3].reindex([0, 9, 2]).to_excel(tmp_path / "new.xlsx", index=False)
    assert command("predict", saved, tmp_path / "new.xlsx", "-o", tmp_path / "out.tsv").exit_code == 0
    written = pd.read_csv(tmp_path / "out.tsv", sep="\t")
    with pytest.warns(UserWarning, match="empty cells"):
        expected = nonlin.load(saved).predict_proba(FRAME.reindex([0, 99, 2]))[:, 1]
    assert written["probability_moss"].tolist() == pytest.approx(expected)


def test_one_column_with_a_unit_and_a_doubtful_mark_is_read_as_in_training(predict, tmp_path):
    (tmp_path / "t.csv").write_text("w;y\n" + "".join(f"{i % 7},{i}5 kg;{i % 7}\n" for i in range(40)))
    command(
        "compare",
        tmp_path / "t.csv",
        "--target",
        "y",
        "--task",
        "regression",
        *QUICK,
        "--save",
        model := tmp_path / "m",
    )
    found = [float(row["prediction"]) for row in predict("w;z\n1,250 kg;\n2,500;\n", model=model).rows]
    assert found == pytest.approx(nonlin.load(model).predict([[1.25], [2.5]]), abs=1e-5)
    assert len(predict("w\n1\n\n3\n", model=model).rows) == 3
    assert "is not a number in 'kg'" in predict("w\n2 lb\n", model=model).stderr


def test_a_formula_stays_text_and_a_number_a_number():
    texts = ["=1+1", "+A1", "-2+3", "@SUM(1)", "\t=1", " =1", "\N{FULLWIDTH EQUALS SIGN}1"]
    plain = ["-2.5", "+1e-3", "-1,5", "-", "a=b", "a\r=b"]
    predictions.write(pd.DataFrame({"=name": texts + plain}), file := io.BytesIO())
    written = [row[0] for row in csv.reader(io.StringIO(file.getvalue().decode(), newline=""))]
    assert written == [*(f"'{text}" for text in ["=name", *texts]), *plain]


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ([["length", "site"], ["1", "north"]], [], "lacks the column 'mass'"),
        ([["length", "mas", "site"], ["1", "2", "north"]], [], "is it 'mas'"),
        (ROWS, [], "lacks the columns"),
        ([[*HEADER, "mass"], [*ROWS[0], "1"]], [], "several columns are named 'mass'"),
        ([HEADER, ["long", *ROWS[0][1:]]], [], "row 2, column 'length': 'long'"),
        ([HEADER, ROWS[0], ["1", "2"]], [], "row 3 has 2 cells"),
        ([HEADER], [], "no rows"),
        ([HEADER, *ROWS], ["-o", "new.csv"], "will not be replaced"),
        ([HEADER, *ROWS], ["-o", "out.xlsx"], ".csv or .tsv"),
    ],
)
def test_a_mistake_gets_one_line(predict, table, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = predict(table, *options)
    assert (run.exit_code, run.stdout) == (1, "") and message in run.stderr and run.stderr.count("\n") == 1


def test_save_replaces_only_a_model(saved, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for path in (saved.with_name("plants.csv"), tmp_path / "notes.txt"):
        run = command("compare", saved.with_name("plants.csv"), "--target", "kind", "--save", path)
        assert run.exit_code == 1 and "will not be replaced" in run.stderr


@pytest.mark.slow
@pytest.mark.skipif(not SHARED.exists(), reason="needs the sample tables")
@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("penguins", "species"),
        ("penguins_raw", "Species"),
        ("mpg", "mpg"),
        ("phoneme", "6"),
        ("diamonds", "price"),
    ],
)
def test_on_held_back_rows_the_saved_model_scores_as_reported(name, target, tmp_path):
    from sklearn.metrics import accuracy_score, r2_score

    from nonlin.comparison import loading

    lines = (SHARED / f"{name}.csv").read_text(encoding="utf-8").splitlines()
    header = [] if name == "phoneme" else [lines.pop(0)]
    held = np.random.default_rng(0).random(len(lines)) < 0.25
    for file, mask in (("train.csv", ~held), ("new.csv", held)):
        (tmp_path / file).write_text("\n".join([*header, *np.array(lines)[mask]]), encoding="utf-8")
    result = nonlin.compare(
        loading.load(str(tmp_path / "train.csv"), target), activations="relu,mish", n_jobs=1
    )
    (model := result.fit_best()).save(tmp_path / "m")
    written = pd.read_csv(io.StringIO(command("predict", tmp_path / "m", tmp_path / "new.csv").stdout))
    in_memory = model.predict(pd.read_csv(tmp_path / "new.csv", header=0 if header else None).values)
    truth, predicted = written[result.target].to_numpy(), written["prediction"].to_numpy()
    assert predicted.tolist() == (
        pytest.approx(in_memory, abs=1e-2) if result.metric == "r2" else in_memory.tolist()
    )

    score = r2_score if result.metric == "r2" else accuracy_score
    samples = np.random.default_rng(0).integers(len(truth), size=(100, len(truth)))
    doubt = 2 * np.std([score(truth[rows], predicted[rows]) for rows in samples])
    reported = next(one for one in result.results if one.activation == result.recommended)
    print(name, np.round([reported.score, reported.low, reported.high, score(truth, predicted), doubt], 3))
    assert reported.low - doubt <= score(truth, predicted) <= reported.high + doubt
