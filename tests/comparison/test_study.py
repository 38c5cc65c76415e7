import dataclasses
import json
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import nonlin
from nonlin.comparison.display import ranks
from tests.comparison.samples import checkerboard, command, quick

OLD = Path(__file__).parents[1] / "compatibility" / "format1" / "comparison.json"


@pytest.fixture(scope="module")
def made_up():
    """Results with the given scores, which have a row for each data set."""
    real = quick(*checkerboard(), "relu")

    def make(scores, names="abcdefg", **changes):
        return {
            f"set {index}": dataclasses.replace(
                real,
                results=[
                    dataclasses.replace(real.results[0], activation=name, score=float(score))
                    for name, score in zip(names, row, strict=False)
                ],
                **changes,
            )
            for index, row in enumerate(scores)
        }

    return make


def test_the_tests_are_scipys(made_up):
    scores = np.random.default_rng(0).normal([0.8, 0.7, 0.79], 0.03, (12, 3))
    scores[0, 0] = scores[0, 2]
    study = nonlin.study(made_up(scores))
    expected = dict(zip("abc", stats.rankdata(-scores, axis=1).mean(axis=0), strict=True))
    assert study.mean_ranks == expected and list(study.mean_ranks.values()) == sorted(expected.values())
    assert (study.friedman_statistic, study.friedman_p_value) == pytest.approx(
        stats.friedmanchisquare(*scores.T)
    )
    by_pair = {"".join(sorted((pair.better, pair.worse))): pair.p_value for pair in study.pairs}
    assert by_pair["ab"] == pytest.approx(3 * stats.wilcoxon(scores[:, 0], scores[:, 1]).pvalue)
    assert by_pair["ac"] == pytest.approx(stats.wilcoxon(scores[1:, 0], scores[1:, 2]).pvalue)
    assert (set(study.best), study.winner, ranks.groups(study)) == ({"a", "c"}, None, [(0, 1)])
    frame = study.to_frame().set_index("activation")
    assert frame.loc["b", ["mean_rank", "best", "set 3"]].tolist() == [
        expected["b"],
        False,
        pytest.approx(scores[3, 1]),
    ]


def test_equal_activations_seldom_differ(made_up):
    random = np.random.default_rng(0)
    assert np.mean([len(nonlin.study(made_up(random.random((9, 3)))).best) < 3 for _ in range(100)]) <= 0.05


def test_too_few_data_sets_cannot_show_a_difference(made_up):
    five, six = (nonlin.study(made_up([[0.9, 0.1]] * count)) for count in (5, 6))
    assert (five.best, six.winner, six.notes) == (["a", "b"], "a", [])
    assert "fewer than 6 data sets" in five.notes[0]
    assert nonlin.study(made_up([[0.5, 0.5]] * 3)).friedman_p_value == 1


def test_losses_in_different_units_are_compared_by_sign_and_shown_as_they_are(made_up):
    study = nonlin.study(made_up([[-1.5, -2]] * 7 + [[-9000, -5000]], metric="rmse", is_loss=True))
    assert (study.test, study.pairs[0].p_value) == ("sign", pytest.approx(stats.binomtest(7, 8).pvalue))
    assert r"set 0 & RMSE $\downarrow$ & \textbf{1.500} & 2.000 \\" in study.to_latex()
    assert re.search(r"set 7 +RMSE +9000 +5000", repr(study))


def test_names_stay_text(made_up, tmp_path):
    name = "[a_b] 50% $\\input{x}$ #&~^\n"
    results = made_up([[0.9, 0.8]] * 2, [name, "relu"])
    study = nonlin.study({name: results["set 0"], "other": results["set 1"]})
    escaped = r"{[}a\_b] 50\% \$\textbackslash{}input\{x\}\$ \#\&\textasciitilde{}\textasciicircum{}"
    assert study.to_latex().count(escaped) == 2 and r"\input" not in study.to_latex()
    assert study.plot(tmp_path / "ranks.png").axes[0].texts[0].get_text().startswith(name)


def test_the_command_reads_new_and_old_json(made_up, tmp_path):
    (result,) = made_up([[0.5, 0.6, 0.7]], ["relu", "mish", "elu"]).values()
    (tmp_path / "new.json").write_text(result.to_json(), encoding="utf-16")  # As PowerShell redirects it.
    outputs = ["--plot", tmp_path / "ranks.svg", "--latex", tmp_path / "ranks.tex"]
    found = json.loads(command("study", tmp_path / "new.json", OLD, "--json", *outputs).stdout)
    assert found["scores"]["new"] == {"mish": 0.6, "relu": 0.5} and "comparison" in found["scores"]
    assert "elu" in found["notes"][0]
    assert (
        "<svg" in (tmp_path / "ranks.svg").read_text() and "toprule" in (tmp_path / "ranks.tex").read_text()
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "not JSON"),
        ("[1]", "not a result of compare"),
        ('{"format": 2}', "upgrade"),
        (OLD.read_text().replace('"score": ', '"score": "high", "other": '), "results.0.score"),
        (OLD.read_text().replace("mish", "elu"), "2 activations that every result has"),
    ],
    ids=range(5),
)
def test_a_bad_file_gets_one_line(tmp_path, content, message):
    (tmp_path / "bad.json").write_text(content)
    run = command("study", OLD, tmp_path / "bad.json")
    assert run.exit_code == 1 and message in run.stderr and run.stderr.count("\n") == 1


def test_a_data_set_counts_once_and_is_not_overwritten():
    assert "listed twice" in command("study", OLD, OLD).stderr
    assert "at least 2 data sets" in command("study", OLD).stderr
    assert "will not be replaced" in command("study", OLD, "--latex", OLD).stderr
