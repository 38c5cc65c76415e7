"""On pure noise a score is 0.5, however the table is laid out, and an ordinary table is left alone."""

import datetime
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets, model_selection
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from nonlin.comparison import dataset, folds, loading
from nonlin.comparison.fixed_test import with_test_set
from nonlin.comparison.leaks import dates, grouping
from nonlin.comparison.leaks.copies import find_copies
from tests.comparison.samples import QUICK, command, quick

SHARED = Path(__file__).parents[3] / "shared" / "data"
ROWS = 300
PATIENTS = np.tile(np.arange(ROWS // 3), 3)
GAPPED = np.cumsum(np.random.default_rng(0).integers(2, 9, ROWS))


def noise(rows=ROWS, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 4)), columns=list("abcd"))
    return frame.assign(y=random.permutation(rows) % 2)


COPIES = noise().iloc[PATIENTS].reset_index(drop=True)
VISITS = COPIES.assign(a=COPIES["a"] + noise(seed=1)["a"] / 100)
SORTED = noise().sort_values("y", ignore_index=True)


def memorised(X, y="y", **options):
    """The result of a model that finds any leak."""
    return quick(X, y, "relu", **{"model": lambda f: KNeighborsClassifier(1)} | options)


def is_chance(result):
    return result.results[0].score == pytest.approx(0.5, abs=0.13)


def data_of(X, y="y", groups=None, **kinds):
    return dataset.from_arrays(X, y, groups, None, kinds, own_model=False)


def design_of(X, y="y", cv=None, groups=None, **kinds):
    made, splitting = folds.make_folds(data_of(X, y, groups, **kinds), cv, 0)
    return SimpleNamespace(folds=made, grouping=splitting.grouping)


def keeps_together(made, groups):
    parts = [[set(groups[rows]) for rows in (fold.fit, fold.validation, fold.test)] for fold in made]
    return all(all(three) and sum(map(len, three)) == len(set.union(*three)) for three in parts)


@pytest.fixture
def run(tmp_path):
    def run(frame, *options, test=None, test_header=True):
        frame.to_csv(tmp_path / "data.csv", index=False)
        usual = QUICK
        if test is not None:
            test.to_csv(tmp_path / "test.csv", index=False, header=test_header)
            usual = [*QUICK[:4], *QUICK[6:], "--seeds", "2", "--test", tmp_path / "test.csv"]
        return command("compare", tmp_path / "data.csv", "--target", "y", "--json", *usual, *options)

    return run


def notes(ran):
    return " ".join(json.loads(ran.stdout)["notes"])


@pytest.mark.parametrize(
    "X",
    [
        COPIES.iloc[:, :4],
        COPIES.iloc[:, :4].to_numpy(),
        COPIES.iloc[:, :4].assign(id=np.arange(ROWS), e=np.where(PATIENTS % 2, np.nan, 1)),
        np.tile(COPIES.iloc[:, :4].to_numpy(), 25).reshape(-1, 1, 10, 10),
        COPIES.iloc[:, :4].to_numpy().reshape(-1, 1, 2, 2),
    ],
    ids=["frame", "array", "with ids and gaps", "images", "tiny images"],
)
def test_copies_stay_on_one_side(X):
    assert keeps_together(design_of(X, COPIES["y"]).folds, PATIENTS)
    assert design_of(X, COPIES["y"]).grouping.notes[0].startswith("200 rows repeat an earlier one")


def test_copies_score_as_chance_for_the_references_too_and_count_once():
    result = memorised(COPIES, references=True, cv=2)
    assert is_chance(result) and result.references["boosted_trees"].score < 0.63
    assert result.results[0].high - result.results[0].low > 0.19
    assert "2 stratified grouped folds" in result.method[0]
    assert "200 rows repeat" in repr(result) and "200 rows repeat" in result.to_html()


def test_copies_with_different_targets_do_not_score_below_chance():
    assert is_chance(memorised(COPIES.assign(y=noise(seed=2)["y"])))


def coarse(random, columns, levels, rows=600):
    return random.integers(levels, size=(rows, columns)).astype(float)


CHANCE = {
    "few values": lambda r: coarse(r, 3, 3),
    "some twins": lambda r: coarse(r, 12, 2),
    "a twin or two": lambda r: coarse(r, 5, 10),
    "one-hot": lambda r: pd.get_dummies(pd.DataFrame(coarse(r, 3, 4)).astype(str)).to_numpy(float),
    "sparse": lambda r: (r.random((600, 30)) < 0.04).astype(float),
    "related": lambda r: np.sign(r.normal(size=(600, 1)) + r.normal(size=(600, 10))),
    "a square": lambda r: coarse(r, 1, 50) ** [1, 2],
    "a total": lambda r: coarse(r, 3, 5) @ np.column_stack([np.eye(3), np.ones(3)]),
    "many empty rows": lambda r: np.where(r.random((600, 1)) < 0.3, np.nan, r.normal(size=(600, 4))),
}


@pytest.mark.parametrize("kind", CHANCE)
def test_rows_that_are_equal_by_chance_are_no_copies(kind):
    for random in map(np.random.default_rng, range(4)):
        x = CHANCE[kind](random)
        for y in (random.integers(2, size=len(x)), random.normal(size=len(x)), np.nansum(x, axis=1)):
            assert find_copies(x, y) is None


def test_the_replicates_of_a_factorial_design_are_no_copies():
    grid = np.tile(np.indices((4, 4, 4), float).reshape(3, -1).T, (3, 1))
    assert find_copies(grid, np.random.default_rng(0).normal(size=len(grid))) is None


@pytest.mark.parametrize(("columns", "levels"), [(2, 10**6), (4, 10), (16, 2)])
def test_oversampled_rows_are_copies(columns, levels):
    for random in map(np.random.default_rng, range(4)):
        x, drawn = coarse(random, columns, levels, 200), random.integers(200, size=400)
        found = find_copies(x[drawn], drawn % 2)
        np.testing.assert_array_equal(x[drawn][np.unique(found, return_index=True)[1]][found], x[drawn])
        assert found.max() < len(set(drawn))


def test_copies_in_coarse_tables_and_a_single_one_in_a_fine_table():
    random, thrice = np.random.default_rng(0), np.tile(np.arange(200), 3)
    assert find_copies(coarse(random, 8, 2, 200)[thrice], thrice % 2) is not None
    np.testing.assert_array_equal(find_copies(coarse(random, 2, 3, 200)[thrice], thrice / 7), thrice)
    panel = np.column_stack([*np.indices((15, 20)).reshape(2, -1), noise()])
    once = np.r_[:ROWS, 7]
    np.testing.assert_array_equal(find_copies(panel[once], once % 2), once)


@pytest.mark.parametrize(
    "name", ["patient_id", "PatientID", "patientid", "id", "CustomerNo", "Subject", "PID", "plot_id"]
)
def test_an_id_that_repeats_groups_the_rows(name):
    design = design_of(VISITS.assign(**{name: PATIENTS * 7}))
    assert keeps_together(design.folds, PATIENTS)
    assert name in design.grouping.notes[0] and not design.grouping.cautions


def test_patients_score_as_chance_with_their_id_in_a_column_or_the_index():
    frame = VISITS.assign(patient_id=[f"P{number}" for number in PATIENTS])
    for X in (frame, frame.set_index("patient_id")):
        result = memorised(X)
        assert is_chance(result) and result.left_out == {"patient_id": "identifier"}
        assert len(result.fit_best().predict(VISITS)) == ROWS


def test_a_row_with_no_id_is_a_group_of_its_own_but_stays_with_its_copies():
    ids = np.where(PATIENTS < 50, PATIENTS, np.nan)
    assert design_of(VISITS.assign(patient_id=ids)).grouping.groups.max() + 1 == 50 + 150
    assert keeps_together(design_of(COPIES.assign(patient_id=ids)).folds, PATIENTS)


def test_copies_join_the_patients_that_they_share():
    made = design_of(COPIES.assign(patient_id=PATIENTS + 100 * (np.arange(ROWS) < 100))).folds
    assert keeps_together(made, PATIENTS)


def test_the_id_of_a_copied_row_is_no_second_id():
    design = design_of(COPIES.assign(row_id=PATIENTS, patient_id=PATIENTS // 2))
    assert keeps_together(design.folds, PATIENTS // 2) and not design.grouping.cautions


def test_a_few_patients_group_the_rows_but_a_few_colours_are_a_feature():
    assert keeps_together(design_of(VISITS.assign(patient_id=PATIENTS % 7)).folds, PATIENTS % 7)
    frame = VISITS.assign(colour_id=PATIENTS % 7, session_no=PATIENTS % 6, PID=PATIENTS % 5)
    assert not data_of(frame).left_out and design_of(frame).grouping.groups is None
    assert not design_of(frame, colour_id="category").grouping.cautions


@pytest.mark.parametrize(
    ("ids", "cv"),
    [
        ({"patient_id": PATIENTS, "doctor_id": np.arange(ROWS) % 17}, 3),
        ({"patient_id": PATIENTS % 2}, 3),
        ({"patient_id": PATIENTS % 12}, 13),
        ({"patient_id": np.maximum(PATIENTS, 80)}, 3),
        ({"site_id": PATIENTS % 2}, 3),
    ],
)
def test_ids_that_cannot_group_the_rows_are_named_in_the_verdict(ids, cv):
    result = memorised(VISITS.assign(**ids), cv=cv)
    assert all(word in result.verdict for word in (*ids, "--group"))
    assert f"{cv} stratified folds" in result.method[0]


def test_an_id_of_the_class_does_not_hide_each_class_from_training():
    design = design_of(VISITS.assign(y=PATIENTS % 12, species_id=PATIENTS % 12))
    assert design.grouping.groups is None and "species_id" in design.grouping.cautions[0]


def test_copies_that_are_too_few_for_the_folds_are_named_in_the_verdict():
    assert "copies were not kept together" in memorised(COPIES[PATIENTS < 12], cv=13).verdict


def test_drop_stops_a_column_from_grouping(run):
    frame = VISITS.assign(patient_id=PATIENTS, doctor_id=np.arange(ROWS) % 17)
    assert "same 'patient_id' stay on one side" in notes(ran := run(frame, "--drop", "doctor_id"))
    assert "doctor_id" not in json.loads(ran.stdout)["verdict"]
    assert design_of(frame, patient_id="drop", doctor_id="drop").grouping == grouping.Grouping()


@pytest.mark.parametrize("seed", range(6))
def test_grouped_folds_are_whole_even_and_stratified(seed):
    random = np.random.default_rng(seed)
    groups = random.permutation(np.repeat(np.arange(400), random.integers(1, 7, 400)))
    # A class belongs to a patient, or else to a visit.
    y = random.choice(3, len(groups), p=[0.8, 0.15, 0.05])[groups if seed % 2 else slice(None)]
    made = design_of(noise(len(y)).assign(patient_id=groups, y=y), cv=5).folds
    assert keeps_together(made, groups)
    assert sorted(np.concatenate([fold.test for fold in made])) == list(range(len(y)))
    assert np.ptp([np.bincount(y[fold.test], minlength=3) for fold in made], axis=0).max() <= 6
    assert all(set(y[fold.validation]) == {0, 1, 2} for fold in made)


def test_a_regression_is_grouped_too_and_a_second_drawing_differs():
    made = design_of(VISITS.assign(patient_id=PATIENTS, y=PATIENTS / 7)).folds
    assert keeps_together(made, PATIENTS) and {len(fold.test) for fold in made} == {60}
    assert len({tuple(fold.test) for fold in made}) == 10


def test_a_chosen_split_is_obeyed_and_remarked_on():
    frame, splitter = COPIES.assign(patient_id=PATIENTS), model_selection.KFold(3)
    pairs, plain = list(splitter.split(frame)), noise().assign(y=COPIES["y"])
    for options in ({"cv": splitter}, {"cv": pairs}, {"groups": np.arange(ROWS) // 10}):
        design = design_of(frame, **options)
        np.testing.assert_equal(design.folds, design_of(plain, **options).folds)
        assert "'patient_id' and copies of a row in both" in design.grouping.notes[0]
    assert not design_of(frame, groups=PATIENTS).grouping.notes


def test_a_cache_entry_is_not_reused_for_other_folds(tmp_path):
    frame = VISITS.assign(patient_id=PATIENTS)
    assert memorised(frame, kinds={"patient_id": "drop"}, cache=tmp_path).results[0].score > 0.85
    assert is_chance(memorised(frame, cache=tmp_path))


@pytest.mark.parametrize("name", ["Order", "PID", "CustomerNo", "Unnamed: 0", "", "row_num", "SNo", "idx"])
def test_a_row_number_is_left_out(name):
    frame = pd.DataFrame({name: GAPPED}).join(SORTED)
    for rows in (frame, frame.sample(frac=1, random_state=0), pd.concat([frame] * 2)):
        assert data_of(rows).left_out == {name or "column 1": "identifier"}


def test_a_blank_heading_past_the_first_is_a_row_number_only_if_it_rises():
    frame = SORTED.assign(**{"": GAPPED})
    assert data_of(frame).left_out == {"column 6": "identifier"}
    assert not data_of(frame.sample(frac=1, random_state=0)).left_out


def test_sorted_noise_scores_as_chance_unless_the_row_number_is_asked_for():
    frame, tree = SORTED.assign(Order=GAPPED), lambda f: DecisionTreeClassifier()
    assert is_chance(memorised(frame, model=tree))
    assert memorised(frame, model=tree, kinds={"Order": "number"}).results[0].score > 0.95


@pytest.mark.parametrize(
    ("name", "values"),
    [("mass", GAPPED), ("bid", -GAPPED), ("paid", GAPPED), ("Order", GAPPED / 7), ("Order", GAPPED // 20)],
)
def test_any_other_sorted_column_is_kept_and_named(name, values):
    frame = SORTED.assign(**{name: values})
    data = data_of(frame)
    assert name in data.columns and data.notes[0].startswith(f"Kept {name!r}")
    assert data_of(frame.assign(y=np.sqrt(GAPPED))).notes == data.notes
    assert data_of(frame.drop(columns="y").to_numpy(), frame["y"]).notes[0].startswith("Kept 'column 5'")
    assert not data_of(frame, **{name: "drop"}).notes
    assert not data_of(frame.assign(y=noise()["y"])).notes


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "diabetes", "digits"])
def test_an_ordinary_table_gets_scikit_learns_folds_and_no_remark(name):
    data = data_of(*getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True))
    made, splitting = folds.make_folds(data, 4, 3)
    assert not data.notes and splitting.grouping == grouping.Grouping()
    kind = model_selection.StratifiedKFold if data.classes else model_selection.KFold
    expected = kind(4, shuffle=True, random_state=3).split(data.features, data.y)
    np.testing.assert_equal([fold[:2] for fold in made], list(expected))


@pytest.mark.skipif(not SHARED.exists(), reason="needs the shared tables")
@pytest.mark.parametrize(("name", "target"), [("penguins", "species"), ("mpg", "mpg"), ("mpg", "origin")])
def test_real_tables_raise_no_alarm(name, target):
    data = loading.load(str(SHARED / f"{name}.csv"), target)
    assert not data.notes and folds.make_folds(data, None, 0)[1].grouping == grouping.Grouping()


def test_a_test_set_says_what_it_shares_with_training(run):
    fresh = noise(30, seed=5)
    shared = pd.concat([noise()[:12], fresh])
    assert "12 of its 42 rows are also training rows, so" in notes(run(noise(), test=shared))
    assert memorised(noise(), test=fresh).notes == []
    assert "chance can explain" in memorised(noise() > 0, test=fresh > 0).notes[0]
    ids = {"patient_id": PATIENTS}, {"patient_id": np.arange(95, 125)}
    result = memorised(VISITS.assign(**ids[0]), test=fresh.assign(**ids[1]))
    assert "5 rows have the same 'patient_id' as a training row" in result.notes[0]


def test_with_a_test_set_the_validation_rows_are_grouped():
    data = with_test_set(data_of(COPIES), noise(30, seed=5), "y")
    assert keeps_together(folds.over_seeds(data, 3, 0)[0], np.r_[PATIENTS, 100:130])


DAYS = pd.Series(pd.date_range("2019-11-20", periods=ROWS, freq="20h"))
SHUFFLED = DAYS.sample(frac=1, random_state=0).to_numpy()


@pytest.mark.parametrize(
    "write",
    [
        *("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y %I:%M %p", "%d.%m.%Y", "%y/%m/%d", "%d %b %Y", "%b %d, %Y"),
        "%Y-%m-%dT%H:%M:%S+02:00",
        lambda day: day,
        lambda day: day.date(),
        lambda day: (day - datetime.datetime(1899, 12, 30)).days,
    ],
)
def test_the_order_of_dates_in_any_form(write, monkeypatch):
    def disorder(days):
        data = data_of(noise(len(days)).assign(date=days.to_numpy()))
        return dates.disorder(data.dates, data.kept_rows)

    monkeypatch.setattr(dates, "_PIECE", 20)
    written = (DAYS.dt.strftime(write) if isinstance(write, str) else DAYS.map(write))[:80]
    assert disorder(written) == disorder(written.mask(written.index % 9 == 0)) == ""
    assert disorder(written[::-1]).endswith("'date' (the newest come first)")
    assert disorder(pd.concat([written[40:], written[:40]])).endswith("'date'")


def test_ordered_needs_the_order_of_one_date_column(run):
    frame = noise().assign(born=SHUFFLED, seen=SHUFFLED[::-1], hour=DAYS.dt.strftime("%H:%M"))
    refused = run(frame, "--ordered")
    assert refused.exit_code and "'born' and 'seen'" in refused.stderr
    assert run(frame.assign(seen=DAYS), "--ordered").exit_code == 0
    assert run(frame, "--ordered", "--drop", "born", "--drop", "seen").exit_code == 0
    assert "'born' and 'seen'" in memorised(frame, cv=model_selection.TimeSeriesSplit(2)).verdict


def test_a_file_with_no_header_is_told_of_the_option(run, tmp_path):
    assert "give --no-header" in run(noise(), test=noise(30, 5), test_header=False).stderr
    assert run(noise(), "--no-header", test=noise(30, 5), test_header=False).exit_code == 0
    assert "--no-header" in command("compare", tmp_path / "test.csv", "--target", "y").stderr
