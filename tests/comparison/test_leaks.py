"""On pure noise a score is 0.5, however the table is laid out, and an ordinary table is left alone."""

import datetime
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets, model_selection
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.tree import DecisionTreeClassifier

from nonlin.comparison import dataset, folds, loading
from nonlin.comparison.fixed_test import with_test_set
from nonlin.comparison.leaks import dates, grouping
from nonlin.comparison.leaks.copies import find_copies
from nonlin.comparison.leaks.near_copies import find_near_copies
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
    frame = noise().assign(colour_id=PATIENTS % 7, session_no=PATIENTS % 6, PID=PATIENTS % 5)
    assert not data_of(frame).left_out and design_of(frame).grouping.groups is None
    assert not design_of(frame, colour_id="category").grouping.cautions


@pytest.mark.parametrize("hospitals", [PATIENTS // 4, PATIENTS // 25, np.maximum(PATIENTS // 4, 14)])
def test_nested_ids_are_grouped_by_the_outer_one(hospitals):
    frame = VISITS.assign(patient_id=PATIENTS, household_id=hospitals)
    design = design_of(frame)
    assert keeps_together(design.folds, hospitals) and not design.grouping.cautions
    assert "'patient_id' or 'household_id'" in design.grouping.notes[0]
    assert is_chance(memorised(frame))


def test_ids_that_overlap_a_little_are_both_kept_whole():
    sessions = (PATIENTS + (np.arange(ROWS) < 100) * (PATIENTS % 4 < 3)) + 1000
    made = design_of(VISITS.assign(patient_id=PATIENTS, session_id=sessions)).folds
    assert keeps_together(made, PATIENTS) and keeps_together(made, sessions)


@pytest.mark.parametrize("names", [("patient_id", "doctor_id"), ("doctor_id", "patient_id")])
def test_of_crossed_ids_the_one_that_the_target_follows_groups_the_rows(names):
    ids = dict(sorted(zip(names, (PATIENTS, np.arange(ROWS) % 17), strict=True)))
    result = memorised(VISITS.assign(**ids))
    assert is_chance(result) and f"same {names[0]!r} stay on one side" in result.notes[0]
    assert f"same {names[1]!r} were not kept together, since they cut across {names[0]!r}" in result.verdict


@pytest.mark.parametrize(("count", "cv"), [(2, None), (4, None), (4, 5), (12, 13)])
def test_each_of_a_few_subjects_is_a_fold(count, cv):
    result = memorised(VISITS.assign(subject_id=PATIENTS % count), cv=cv)
    assert is_chance(result) and f"{count} folds, one for each group" in result.method[0]
    assert "too high" not in result.verdict


def test_a_subject_with_most_of_the_rows_is_kept_whole():
    subjects = np.maximum(PATIENTS, 70)
    assert keeps_together(design_of(VISITS.assign(patient_id=subjects)).folds, subjects)


def test_one_subject_for_each_class_is_refused():
    frame = VISITS.assign(subject_id=VISITS["y"] + 1)
    with pytest.raises(ValueError, match=r"a single 'subject_id'.*--drop"):
        design_of(frame)
    assert not design_of(frame, subject_id="drop").grouping.cautions
    assert memorised(frame, test=frame[:30]).test_rows == 30


@pytest.mark.parametrize("ids", [{"patient_id": np.maximum(PATIENTS, 95)}, {"site_id": PATIENTS % 2}])
def test_ids_that_cannot_group_the_rows_are_named_in_the_verdict(ids):
    result = memorised(noise().assign(**ids))
    assert all(word in result.verdict for word in (*ids, "--group"))
    assert "3 stratified folds" in result.method[0]


@pytest.mark.parametrize("extra", [{}, {"tree": PATIENTS}, {"site": list("xyz") * 100, "gaps": np.nan}])
def test_near_copies_stay_on_one_side(extra):
    frame = COPIES.assign(**extra)
    frame[list("abcd")] += noise(seed=1)[list("abcd")] / 50
    design = design_of(frame)
    assert keeps_together(design.folds, PATIENTS) and "near copies" in design.grouping.notes[0]
    assert is_chance(memorised(frame))


CLUSTERED = {
    "a few tight clusters": lambda r: r.normal(size=(8, 5))[r.integers(8, size=400)],
    "small clusters, but few": lambda r: np.repeat(r.normal(size=(12, 5)), 8, axis=0),
    "many large clusters": lambda r: np.repeat(r.normal(size=(30, 5)), 25, axis=0),
    "loose clusters": lambda r: np.repeat(r.normal(size=(80, 5)), 5, axis=0) + r.normal(size=(400, 5)) / 2,
    "measured settings": lambda r: np.tile(np.indices((5, 5, 5)).reshape(3, -1).T, (3, 1)),
    "a curve": lambda r: 1e4 * r.random((400, 1)) ** [1, 2, 3],
    "heavy tails": lambda r: r.standard_cauchy((400, 3)),
    "a walk": lambda r: r.normal(size=(400, 3)).cumsum(axis=0),
}


@pytest.mark.parametrize("kind", CLUSTERED)
def test_clusters_are_no_near_copies(kind):
    for random in map(np.random.default_rng, range(4)):
        x = CLUSTERED[kind](random)
        assert find_near_copies(data_of(x + random.normal(size=x.shape) / 100, np.arange(len(x)) % 2)) is None


def test_an_id_of_the_class_does_not_hide_each_class_from_training():
    design = design_of(noise().assign(y=PATIENTS % 12, species_id=PATIENTS % 12))
    assert design.grouping.groups is None and "species_id" in design.grouping.cautions[0]


def test_a_few_sets_of_copies_make_fewer_folds():
    assert "12 folds, one for each group" in memorised(COPIES[PATIENTS < 12], cv=13).method[0]


def test_drop_stops_a_column_from_grouping(run):
    frame = VISITS.assign(patient_id=PATIENTS, doctor_id=np.arange(ROWS) % 17)
    assert "same 'patient_id' stay on one side" in notes(ran := run(frame, "--drop", "doctor_id"))
    assert "doctor_id" not in json.loads(ran.stdout)["verdict"]
    assert design_of(noise().assign(patient_id=PATIENTS), patient_id="drop").grouping == grouping.Grouping()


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
    assert memorised(frame, cv=model_selection.KFold(3), cache=tmp_path).results[0].score > 0.85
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


@pytest.mark.parametrize("options", [{}, {"model": lambda f: DecisionTreeClassifier(random_state=0)}])
@pytest.mark.parametrize("order", [np.arange(ROWS), np.random.default_rng(0).permutation(ROWS)])
def test_an_arrays_counter_is_left_out_and_the_model_takes_the_whole_array(options, order):
    X, y = (
        np.insert(SORTED[list("abcd")].to_numpy(), 1, 1 + np.arange(ROWS), axis=1)[order],
        SORTED["y"][order],
    )
    result = quick(X, y, "relu", **options)
    assert is_chance(result) and result.left_out == {"column 2": "identifier"} and len(result.columns) == 4
    model, renumbered = result.fit_best(), X.copy()
    renumbered[:, 1] = X[::-1, 1]
    np.testing.assert_array_equal(model.predict_proba(X), model.predict_proba(renumbered))
    assert model.encoding.transform(X).shape[1] == (5 if options else 4)


def test_an_array_keeps_a_counter_that_is_asked_for_or_alone_and_a_grids_coordinates():
    X, y = np.column_stack([np.arange(ROWS), SORTED["a"]]), SORTED["y"]
    assert not data_of(X, y, **{"column 1": "number"}).left_out and not data_of(X[:, :1], y).left_out
    assert not data_of(np.indices((10, 30)).reshape(2, -1).T, y).left_out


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


def walks(seed=0):
    """Unrelated random walks, of which one is the target."""
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(ROWS, 5)).cumsum(0), columns=list("abcdy"))


def blocks_of(design, days):
    """How many stretches of time the test rows make up, over all the folds."""
    fold_of = np.empty(ROWS, int)
    for number, fold in enumerate(design.folds):
        fold_of[fold.test] = number
    return 1 + np.count_nonzero(np.diff(fold_of[np.argsort(np.asarray(days), kind="stable")]))


def test_unrelated_dated_walks_show_no_skill():
    frame, nearest = walks().assign(date=DAYS), lambda f: KNeighborsRegressor(1)
    result = memorised(frame, model=nearest, cv=5)
    assert result.results[0].score < 0 and "block of time" in result.notes[0]
    assert memorised(frame, model=nearest, kinds={"date": "drop"}).results[0].score > 0.7
    np.testing.assert_equal(design_of(frame, date="drop").folds, design_of(walks()).folds)


@pytest.mark.parametrize(
    ("days", "layout"),
    [
        (DAYS, lambda frame: frame.assign(date=DAYS.dt.strftime("%d/%m/%Y").mask(DAYS.index % 9 == 4))),
        (DAYS[::-1], lambda frame: frame.assign(date=DAYS[::-1].to_numpy())),
        (DAYS, lambda frame: frame.set_index(pd.DatetimeIndex(DAYS))),
        (DAYS, lambda frame: frame.set_index(pd.period_range("2000", periods=ROWS, freq="M"))),
        (DAYS, lambda frame: frame.assign(born=SHUFFLED, date=DAYS, y=frame["y"] > frame["y"].median())),
        (DAYS, lambda frame: frame.assign(date=DAYS[DAYS.index // 30].to_numpy())),
        (DAYS, lambda frame: frame.assign(date=DAYS, order_id=DAYS.index // 3)),
        (DAYS[DAYS.index % 100], lambda frame: frame.assign(date=DAYS[DAYS.index % 100].to_numpy())),
    ],
    ids=["text", "newest first", "index", "periods", "classes", "few dates", "brief ids", "three series"],
)
def test_a_series_is_cut_into_blocks_of_time(days, layout):
    design = design_of(layout(walks()))
    assert blocks_of(design, days) == len(design.folds) == 5 and not design.grouping.cautions


@pytest.mark.parametrize("by_time", [True, False])
def test_where_ids_cut_across_time_the_target_decides(by_time):
    shops, day = np.arange(ROWS) % 3, np.arange(ROWS) // 3
    y = walks()["y"].to_numpy()[day] + noise()["a"] / 10 + (0 if by_time else 9 * shops)
    design = design_of(noise().assign(date=DAYS[day].to_numpy(), account_id=shops, y=y))
    assert keeps_together(design.folds, day // 20 if by_time else shops)
    assert "cut across" in design.grouping.cautions[0]


def test_dates_change_no_fold_unless_the_target_follows_their_order():
    for seed in range(5):
        frame = noise(seed=seed)
        for y in (frame["y"], frame["a"] ** 3, frame["a"] > 2.2):
            assert design_of(frame.assign(y=y, date=DAYS)).grouping == grouping.Grouping()
    assert design_of(SORTED.assign(date=SHUFFLED, saved=DAYS[0])).grouping == grouping.Grouping()
    visits = VISITS.assign(patient_id=PATIENTS).sort_values("patient_id")
    np.testing.assert_equal(design_of(visits.assign(date=DAYS.to_numpy())).folds, design_of(visits).folds)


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
