"""A cell means to a trained model what it meant in training, or is refused, or gets a remark."""

import io
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nonlin.comparison.dataset import from_arrays
from nonlin.comparison.loading import load, load_test_set, read_new_rows
from nonlin.comparison.models.predictor import Encoding
from nonlin.comparison.preparation import Preparation
from nonlin.comparison.schema import UNKNOWN
from tests.comparison.samples import as_csv, command, quick

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ROW = np.arange(60)
SHARES = [f"{10 + row * 0.17:.2f}%" for row in ROW]
THOUSANDS = [str(20_000 + row * row * 3) for row in ROW]


def encoding_of(column, kind=None):
    kinds = kind and {"a": kind}
    data = from_arrays(pd.DataFrame({"a": column}), np.arange(len(column)) % 2, None, None, kinds, False)
    return Encoding.of(data.schema, Preparation.of(data, np.arange(len(column))))


def read(encoding, column):
    return encoding.schema.read(pd.DataFrame({"a": column}))[0][:, 0].tolist()


@pytest.fixture
def table(tmp_path):
    def table(name="t.csv", **columns):
        rows = [list(columns), *zip(*columns.values(), strict=True)]
        if name.endswith(".csv"):
            (tmp_path / name).write_text(as_csv(rows), "utf-8")
        else:
            book = openpyxl.Workbook()
            for row in rows:
                book.active.append(row)
            book.save(tmp_path / name)
        return str(tmp_path / name)

    return table


def test_booleans_and_numeric_levels_survive_any_container():
    doses = np.array([0.1, 0.2, 0.7])[ROW % 3]
    X = pd.DataFrame({"flag": ROW % 2 == 0, "dose": pd.Categorical(doses), "size": np.sin(ROW)})
    model = quick(X, X["flag"] + doses, "tanh", task="regression").fit_best()
    arrays = [X.to_numpy(dtype) for dtype in (object, float, np.float32, str)]
    frames = [X.astype({"flag": a, "dose": b}) for a, b in (("int8", "float32"), ("Int64", "Float32"))]
    for rows in (*arrays, *(array.tolist() for array in arrays), *frames, X.astype({"dose": "float16"})):
        np.testing.assert_allclose(model.predict(rows), model.predict(X), atol=1e-5)


@pytest.mark.parametrize("truths", [[True, False], ["TRUE", "false"]])
def test_a_flag_of_0_and_1_takes_true_and_false(truths):
    assert read(encoding_of(ROW % 2), truths) == [1, 0]
    with pytest.raises(ValueError, match="is not a plain number"):
        read(encoding_of(ROW % 2), [truths[0], 2.5])


@settings(max_examples=15, derandomize=True)
@given(st.lists(st.integers(-99_999, 99_999), min_size=2, max_size=5, unique=True))
def test_a_level_is_found_in_either_precision_and_as_text(thousandths):
    doubles = np.array(thousandths) / 1000
    singles = doubles.astype(np.float32)
    for levels in (doubles, singles):
        encoding = encoding_of(np.resize(levels, 60), "category")
        for cells in (doubles, singles, singles.tolist(), doubles.astype(str), singles.astype(str)):
            assert read(encoding, cells) == list(range(len(levels)))


@pytest.mark.parametrize(
    ("labels", "cells", "codes"),
    [
        (["3.1", "3"], ["3.10", "3.1", "3,1", "3.0", "3.00", "+3", "03"], [UNKNOWN, 0, 0, 1, 1, 1, UNKNOWN]),
        (["3.10", "007"], ["3.1", "7", "3,10"], [UNKNOWN, UNKNOWN, 0]),
        (["3.10", "007"], [3.1, 7], [0, 1]),
        (["1.1", "1.10"], ["1.10", "1.1", 1.1], [1, 0, 0]),
        (["3", "3.0", "x"], ["3.0", 3, "x"], [0, 0, 1]),
        (["1000", "1"], ["1E3", "1,000", "1.000000e+00"], [UNKNOWN, 0, 1]),
        (["1", "0"], ["True", False], [0, 1]),
        (["AA", "Aa"], ["aa", "Aa"], [UNKNOWN, 1]),
        ([20_000_001, 5], [20_000_000.0], [UNKNOWN]),
        ([2**53, 2**53 + 1], [2**53 + 1, 2**53, 2**53 + 2], [1, 0, UNKNOWN]),
    ],
)
def test_which_label_a_cell_is(labels, cells, codes):
    assert read(encoding_of(labels * 20, "category"), cells) == codes


@pytest.mark.parametrize("tick", ["1.50", "01", "2,50", "5%"])
def test_a_column_of_one_number_and_gaps_knows_that_number(tick):
    assert read(encoding_of([tick, ""] * 20), [tick, "9"]) == [0, UNKNOWN]


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.longdouble, ">f8", ">i4"])
def test_an_array_may_have_any_type_of_number(dtype):
    assert encoding_of(ROW % 7).read(np.array([[1], [5]], dtype)).tolist() == [[1], [5]]


def test_a_number_that_could_be_two_labels_is_refused():
    with pytest.raises(ValueError, match=re.escape("column 'a': '1.1' could be the label '1.1' or '1.10'")):
        read(encoding_of(["1.1", "1.10"] * 20, "category"), [1.1])
    with pytest.raises(ValueError, match="could be the label"):
        read(encoding_of([2**24, 2**24 + 1] * 20, "category"), np.float32([2**24 + 1]))


@pytest.mark.parametrize(
    ("written", "task", "classes"),
    [
        (["1.1", "1.10"], None, ["1.1", "1.10"]),
        (["1.1", "1.10", "1.2"], None, ["1.1", "1.10", "1.2"]),
        (["1.1", "1.2", "1.3"] * 19 + ["1.10"], "classification", ["1.1", "1.2", "1.3", "1.10"]),
        (["7", "007", "8"], None, ["7", "007", "8"]),
        (["3", "3.0", "3", "4"], None, [3, 4]),
        (["3", "3.0", "many", "few", "none"], None, ["3", "many", "few", "none"]),
        (["1.1", "1.10", "1.2"], "regression", []),
        (["1.5", "2.5", "3.5"] * 19 + ["2.50"], None, []),
    ],
)
def test_classes_that_look_like_numbers(table, written, task, classes):
    assert load(table(a=np.sin(ROW), y=np.resize(written, 60)), "y", task=task).schema.classes == classes


def test_a_feature_says_when_it_reads_two_spellings_as_one_number(table):
    data = load(table(a=["3.1", "3.10", "3.9"] * 20, y=ROW % 2), "y")
    assert data.notes == ["In 'a', read '3.1' and '3.10' as one number: --category keeps them apart."]


def test_score_matches_classes_as_predict_matches_categories():
    model = quick(np.c_[ROW % 2], np.array(["FALSE", "TRUE"])[ROW % 2], "tanh", steps=100).fit_best()
    assert model.score(np.c_[ROW % 2], ROW % 2 == 1) == 1
    assert model.score([[0], [1]], ["FALSE", "other"]) == 0.5
    with pytest.raises(ValueError, match="no class in row 2"):
        model.score([[0], [1]], ["FALSE", None])


def test_a_percentage_without_its_sign_is_not_taken_for_a_hundredth(table):
    encoding = encoding_of(SHARES)
    assert read(encoding, ["0.14%", 14.07, "0", 2]) == [0.14, 14.07, 0, 2]
    for cells in ([0.1407], ["14%", "0.1407"]):
        with pytest.raises(ValueError, match=re.escape("column 'a': '0.1407' could be 0.1407% or 14.07%")):
            read(encoding, cells)
    plain = read_new_rows(table("t.xlsx", a=[14.07, 12]), encoding.schema)
    assert encoding.schema.read(plain)[0].tolist() == [[14.07], [12]]
    with pytest.raises(ValueError, match=r"column 'a': '0\.9' could be 0\.9% or 90%: save the sheet as CSV"):
        encoding.schema.read(read_new_rows(table("t.xlsx", a=[0.9]), encoding.schema))


@pytest.mark.parametrize("percents", [3 * np.sin(ROW), 1.08**ROW, ROW / 100])
def test_fractions_are_told_from_percentages_of_any_size(percents):
    encoding = encoding_of([f"{value:.2f}%" for value in percents])
    assert read(encoding, percents) == percents.tolist()
    with pytest.raises(ValueError, match="write it with its % sign"):
        read(encoding, percents / 100)


def test_a_test_sets_target_is_held_to_its_scale_too(table):
    data = load(table(a=np.sin(ROW), y=SHARES), "y")
    with pytest.raises(ValueError, match=r"column 'y': '0\.14' could be"):
        load_test_set(data, table("t.xlsx", a=np.sin(ROW), y=[0.14] * 60), header=None, decimal=None)


@pytest.mark.parametrize(
    ("cells", "beside"),
    [
        (["25.000", *THOUSANDS[1:]], "1"),
        (["750.125", *THOUSANDS[1:]], "1.5"),
        (["25,000", *THOUSANDS[1:]], "1,5"),
        (["1.250", "12", "3"] * 20, "1"),
        (["1.234", "25.001", "950"] * 20, "1"),
    ],
)
def test_thousands_among_whole_numbers_are_not_read_as_a_fraction(table, cells, beside):
    path = table(a=cells, b=[beside, "2"] * 30, y=ROW % 2)
    with pytest.raises(ValueError, match=f"row 2, column 'a': '{cells[0]}' could be .* --decimal"):
        load(path, "y")
    thousands = int(cells[0].replace(".", "").replace(",", ""))
    assert thousands in load(path, "y", decimal="," if "." in cells[0] else ".").features[0]


@pytest.mark.parametrize(
    "cells",
    [
        ["1.125", "2", "3.375"],
        ["25.000", "1500.000", "2000"],
        ["1.250", "0.5", "2000"],
        ["1.250", "2.500", "-999"],
    ],
)
def test_fractions_with_three_places_stay_fractions(table, cells):
    data = load(table(a=cells * 20, b=["1.5", "2"] * 30, y=ROW % 2), "y")
    assert float(cells[0]) in data.features[0]


def test_a_column_that_is_wholly_in_doubt_is_refused_or_remarked_on(table, tmp_path):
    cells = [f"{row + 1}.600" for row in ROW]
    (tmp_path / "t.csv").write_text(as_csv([["a", "y"], *zip(cells, ROW % 2, strict=True)], delimiter=";"))
    with pytest.raises(ValueError, match=r"column 'a': '1\.600' could be 1\.6 or 1600"):
        load(str(tmp_path / "t.csv"), "y")
    sheet = load(table("t.xlsx", a=cells, y=ROW % 2), "y")
    assert sheet.notes == ["In 'a', read '1.600' as 1.6, not 1600."]


def test_new_thousands_are_held_against_the_training_rows(table):
    schema = load(table(a=THOUSANDS, b=np.sin(ROW), y=ROW % 2), "y").schema
    new = read_new_rows(table(a=["25.000"], b=["0.5"]), schema)
    with pytest.raises(ValueError, match=r"row 2, column 'a': '25\.000' could be 25 or 25000"):
        schema.read(new)
    assert 25_000 in schema.read(new, decimal=",")[0] and 25 in schema.read(new, decimal=".")[0]
    assert read(encoding_of(ROW * 7 % 30), ["25.000"]) == read(encoding_of(1.5**ROW), ["25.000"]) == [25]


def test_python_warns_at_the_callers_line():
    X = pd.DataFrame({"size": np.sin(ROW), "site": np.array(["north", "south"])[ROW % 2]})
    model = quick(X, ROW % 2, "tanh").fit_best()
    new = pd.DataFrame({"size": [0, 99, None], "site": ["west", "north", "north"]})
    for method in (
        model.predict,
        model.predict_proba,
        model.encoding.transform,
        lambda X: model.score(X, [0] * 3),
    ):
        with pytest.warns(UserWarning) as caught:
            method(new)
        assert {warning.filename for warning in caught} == {__file__}
        assert sorted(str(warning.message) for warning in caught) == [
            "In 'site', 1 row has a category that the model does not know, such as 'west' in row 1.",
            "In 'size', 1 row has a number over 10 standard deviations from the training rows' mean, "
            "such as '99.0' in row 2.",
            "In 'size', 1 row has empty cells, where the training rows had none. The first is row 3.",
        ]


def test_the_training_rows_get_no_remark(table, tmp_path):
    row = np.arange(600)
    path = table(
        flag=(row == 7) + 0,
        outlier=np.where(row == 3, 1e6, np.sin(row)),
        gaps=np.where(row % 9, np.cos(row), np.nan),
        town=[f"t{index % 150}" for index in row],
        site=np.array(["north", "", "south"])[row % 3],
        y=row % 2,
    )
    model = quick(load(path, "y"), None, "tanh").fit_best()
    model.save(tmp_path / "m")
    run = command("predict", tmp_path / "m", path)
    assert run.stderr == ""
    assert (
        model.predict(pd.read_csv(path)).tolist()
        == pd.read_csv(io.StringIO(run.stdout))["prediction"].tolist()
    )
    with pytest.warns(UserWarning, match="In 'flag', 600 rows have a number over 25 standard"):
        model.predict(pd.read_csv(path).assign(flag=2))
