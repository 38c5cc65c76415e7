import re

import numpy as np
import pytest

from tests.support.docs import ROOT, run_page


@pytest.mark.parametrize(
    "page", ["README.md", "functions.md", "formulas.md", "layers.md", "derivatives.md", "diagnose.md"]
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # An example may save a picture.
    assert "nonlin" in run_page(page)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_tutorial_runs_and_draws_the_pictures_that_it_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_page("tutorial.md")
    assert names["model"].predict(np.ones((2, 13))).shape == (2,)
    assert {path.name for path in tmp_path.glob("*.png")} == {p.name for p in ROOT.glob("docs/tutorial/*")}

    text = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
    printed = next(line for line in str(names["result"]).splitlines() if line.startswith("activation "))
    assert " ".join(re.findall(r"^\| `(.*?)` \|", text, re.MULTILINE)).split() == printed.split()
