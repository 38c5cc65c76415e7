from tests.support.docs import run_page


def test_the_manual_page_runs():
    assert run_page("pytorch.md")["hessian"].shape == (16, 16)
