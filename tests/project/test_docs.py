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


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_tutorial_runs_and_draws_the_pictures_that_it_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_page("tutorial.md")["model"].predict(np.ones((2, 13))).shape == (2,)
    assert {path.name for path in tmp_path.glob("*.png")} == {p.name for p in ROOT.glob("docs/tutorial/*")}
