import base64
import json
import re
import shlex
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

import nonlin
from tests.comparison.samples import HEADER, QUICK, as_csv, checkerboard, command, quick, rows
from tests.support.docs import ROOT

MARKUP = "<script>alert(1)</script> [bold]x[/oops] :smile: {{ 7 * 7 }} $\\frac$"


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "plants.csv"
    path.write_text(as_csv([HEADER, *rows()]), encoding="utf-8")
    return path


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.addresses = set(), "", []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.text += text


def test_json_is_alone_on_standard_output(table, tmp_path):
    report = tmp_path / "new" / "report.html"
    run = command("compare", table, "--target", "kind", "--json", "--report", report, *QUICK)
    result = json.loads(run.stdout)
    assert (result["format"], result["task"], result["rows"]) == (1, "classification", 40)
    assert result["columns"] == {"length": "number", "mass": "number", "site": "category"}
    assert {entry["activation"] for entry in result["results"]} == {"relu", "tanh"} >= set(result["best"])
    page = Page(report.read_text(encoding="utf-8"))
    assert all(part in page.text for part in (result["verdict"], "Learning curves", "Nadeau"))
    assert [address[:5] for address in page.addresses] == ["data:"] * 2


@pytest.mark.parametrize(
    ("options", "method", "columns"),
    [
        (["--group", "site"], "3 grouped folds", ["length", "mass"]),
        (["--ordered", "--drop", "2"], "TimeSeriesSplit", ["length", "site"]),
    ],
)
def test_groups_and_order(table, options, method, columns):
    result = json.loads(command("compare", table, "--target", "kind", "--json", *QUICK, *options).stdout)
    assert method in result["method"][0]
    assert list(result["columns"]) == columns


def test_the_digits_need_no_target():
    output = command("compare", "digits", *QUICK).stdout
    assert "on 1,797 rows" in output and "no-skill baseline" in output and "Left out (constant)" in output


@pytest.mark.parametrize(
    "line",
    [
        line
        for page in ("compare.md", "functions.md")
        for line in re.findall(r"^nonlin (.*)", (ROOT / "docs" / page).read_text("utf-8"), re.MULTILINE)
    ],
)
def test_the_commands_in_the_manual(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data.csv").write_text(as_csv([[*HEADER[:3], "species"], *rows()]), encoding="utf-8")
    name, *arguments = shlex.split(line, comments=True)
    assert command(name, *(QUICK if name == "compare" else ()), *arguments).exit_code == 0
    assert all((tmp_path / file).exists() for file in re.findall(r"\S+\.(?:html|svg)", line))


def test_names_stay_text(tmp_path):
    path, report = tmp_path / "t.csv", tmp_path / "r.html"
    path.write_text(as_csv([["\x1b[31mred", *HEADER[:3], MARKUP], *(["1", *row] for row in rows())]), "utf-8")
    output = command("compare", path, "--target", MARKUP, "--report", report, *QUICK).stdout
    assert MARKUP in output and "\\x1b[31mred" in output and "\x1b" not in output
    own = quick(*checkerboard(), [nonlin.activation(lambda x: x, name=MARKUP)])
    for html in (report.read_text(encoding="utf-8"), own._repr_html_(), own.to_html()):
        page = Page(html)
        assert MARKUP in page.text and "script" not in page.tags
    for address in page.addresses:
        picture = ElementTree.fromstring(base64.b64decode(address.partition(",")[2]))
        assert not any(element.tag.endswith("script") for element in picture.iter())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "--target"),
        (["--target", "knid"], "did you mean 'kind'"),
        (["--target", "kind", "--activations", "mush"], "did you mean 'mish'"),
        (["--target", "kind", "--activations", "relu:beta=2"], "no parameter 'beta'"),
        (["--target", "kind", "--hidden", "wide"], "--hidden"),
        (["--target", "kind", "--hidden", ",".join(["10000"] * 2000)], "GB of memory"),
        (["--target", "kind", "--task", "regression"], "row 2, column 'kind'"),
        (["--target", "kind", "--group", "kind"], "is the target"),
        (["--target", "kind", "--group", "site", "--ordered"], "choose one"),
        (["--target", "kind", "--ordered", "--folds", "40"], "below the 40 rows"),
        (["--target", "kind", "--drop", "mass", "--number", "mass"], "both --drop and --number"),
        (["--target", "kind", "--report", "TABLE"], "will not replace it"),
        (["--target", "kind", "--cache", "TABLE"], "plants.csv"),
    ],
)
def test_a_mistake_gets_one_line(table, options, message):
    before = table.read_bytes()
    run = command("compare", table, *QUICK, *(table if option == "TABLE" else option for option in options))
    assert (run.exit_code, run.stdout) == (1, "")
    assert message in run.stderr and run.stderr.count("\n") == 1
    assert table.read_bytes() == before


@pytest.mark.parametrize(("absent", "arguments"), [("typer", "list"), ("matplotlib", "plot mish")])
def test_without_the_extra_one_line_says_what_to_install(absent, arguments):
    script = (
        f"import sys, runpy; sys.modules[{absent!r}] = None; runpy.run_module('nonlin', run_name='__main__')"
    )
    run = subprocess.run([sys.executable, "-c", script, *arguments.split()], capture_output=True, text=True)
    assert run.returncode == 1
    assert 'pip install ".[cli]"' in run.stderr and run.stderr.count("\n") == 1


FORMULAS = """
import numpy as np
import nonlin
from nonlin import mish
print("loading")

@nonlin.activation
def bend(x, K=1.0):
    return x + np.sin(K * x)

soft = nonlin.swish.with_params(beta=0.5)
"""


def test_imported_activations_have_names_in_every_command(table, tmp_path):
    (formulas := tmp_path / "formulas.py").write_text(FORMULAS)
    option = ["--import", formulas]
    run = command(
        "compare", table, "--target", "kind", "--json", *QUICK, *option, "--activations", "bend:K=2,soft"
    )
    fixed = {result["activation"]: result["fixed"] for result in json.loads(run.stdout)["results"]}
    assert fixed == {"bend:K=2": {"K": 2}, "swish:beta=0.5": {"beta": 0.5}}
    assert [line.split()[0] for line in command(*option, "list").stdout.splitlines()[-2:]] == ["bend", "soft"]
    assert "sin(K" in command("show", "bend", *option).stdout
    assert command("plot", "bend", "relu", "-o", tmp_path / "p.png", *option).exit_code == 0
    assert "did you mean 'bend'" in command("show", "bent", *option).stderr
    assert command("show", "bend").exit_code == 1


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "no file"),
        ("x = 1", "defines no activation"),
        ("\n1 / 0", "line 2: ZeroDiv"),
        ("def", "SyntaxError"),
    ],
)
def test_a_bad_file_of_formulas_gets_one_line(tmp_path, source, message):
    if source:
        (tmp_path / "formulas.py").write_text(source)
    run = command("list", "--import", tmp_path / "formulas.py")
    assert run.exit_code == 1 and message in run.stderr and run.stderr.count("\n") == 1


def test_a_fixed_test_set_from_a_file(table, tmp_path):
    (tmp_path / "test.csv").write_text(as_csv(row[::-1] for row in [HEADER, *rows(15)]), encoding="utf-8")
    options = [option for option in QUICK if option not in ("--folds", "3")]
    run = command(
        "compare", table, "--target", "kind", "--test", tmp_path / "test.csv", "--seeds", 2, *options
    )
    assert "on 40 rows and 15 test rows, with 2 seeds" in run.stdout


def test_a_path_from_the_home_folder_is_checked_where_it_is_written(table, tmp_path, monkeypatch):
    """A shell leaves the ~ in --report=~/file."""
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    (tmp_path / "own.py").write_text("import nonlin\nmine = nonlin.swish.with_params(beta=2)\n")
    (tmp_path / "mine.h").write_text("int mine;")
    compare = ["compare", "~/plants.csv", "--target", "kind", *QUICK]
    (tmp_path / "a.json").write_text(command(*compare, "--json", "--save=~/models/m.nonlin").stdout)
    before = {path: path.read_bytes() for path in (table, tmp_path / "mine.h", tmp_path / "a.json")}
    for arguments in (
        [*compare, "--report=~/plants.csv"],
        [*compare, "--save=~/plants.csv"],
        ["predict", "~/models/m.nonlin", table, "--output=~/plants.csv"],
        ["predict", "~/models/m.nonlin", "~/plants.csv", "--output", table],
        ["export", "mine", "--import=~/own.py", "--output=~/mine.h"],
        ["study", "~/a.json", "~/b.json", "--latex=~/a.json"],
        ["study", "~/a.json", "~/b.json", "--plot=~/a.json"],
    ):
        assert re.search("will not (be )?replace", command(*arguments).stderr), arguments
    assert {path: path.read_bytes() for path in before} == before
    assert command("plot", "relu", "--output=~/relu.svg").exit_code == 0 and (tmp_path / "relu.svg").exists()
    assert not list(elsewhere.iterdir())


def test_a_name_may_start_with_a_tilde(table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table.rename("~plants.csv")
    command("compare", "~plants.csv", "--target", "kind", *QUICK, "--save=~model", "--cache=~cache")
    assert "Wrote 40 rows" in command("predict", "~model", "~plants.csv", "--output=~new.csv").stderr
    assert {path.name for path in tmp_path.iterdir()} == {"~plants.csv", "~model", "~cache", "~new.csv"}
