import numpy as np
import pytest
from matplotlib import pyplot

import nonlin
from tests.comparison.samples import command


@pytest.fixture(autouse=True)
def no_windows():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def test_values_and_derivatives_are_side_by_side():
    values, slopes, zoom, difference = nonlin.plot(["mish", "swish"], xlim=(-5, 1)).axes
    x, y = values.lines[1].get_data()
    gate = 1 / (1 + np.exp(-x))
    np.testing.assert_allclose(y, x * gate)
    np.testing.assert_allclose(slopes.lines[1].get_ydata(), gate * (1 + x * (1 - gate)), atol=1e-12)
    assert values.get_xlim() == difference.get_xlim() == (-5, 1)
    assert zoom.get_xlim()[0] < -1.19 < zoom.get_xlim()[1] < 0.5  # The dip.


def test_the_zoom_separates_the_nearest_twins():
    zoom = nonlin.plot(["relu", "gelu", "gelu_tanh", "silu", "swish"]).axes[2]
    assert [line.get_label() for line in zoom.lines] == ["gelu", "gelu_tanh"]
    gap = np.abs(zoom.lines[0].get_ydata() - zoom.lines[1].get_ydata()).max()
    assert gap > np.ptp(zoom.get_ylim()) / 20


@pytest.mark.parametrize(
    ("function", "panel", "pieces"),
    [
        ("step:threshold=0.3", 0, 2),
        ("hard_shrink", 0, 3),
        ("relu", 0, 1),
        ("relu", 1, 2),
        ("elu", 1, 1),
        (nonlin.step.with_surrogate(nonlin.sigmoid), 0, 2),
        (nonlin.activation(lambda x: np.floor(x + 0.25), name="stairs"), 0, 11),
    ],
)
def test_no_line_crosses_a_jump(function, panel, pieces):
    y = nonlin.plot(function).axes[panel].lines[0].get_ydata()
    assert np.isnan(y).sum() == pieces - 1
    assert np.nanmax(np.abs(np.diff(y))) < 0.01


def test_values_that_overflow_are_left_out(tmp_path):
    values = nonlin.plot(["exponential", "relu"], xlim=(-1000, 1000), path=tmp_path / "a.png").axes[0]
    assert 1e299 < values.get_ylim()[1] < np.inf


def test_a_name_is_text(tmp_path):
    figure = nonlin.plot([nonlin.activation(np.sin, name="_$\\oops$"), "tanh"], path=tmp_path / "a.png")
    assert figure.axes[0].get_legend().get_texts()[0].get_text() == "_$\\oops$"


def test_the_command_writes_png_and_svg_and_replaces_nothing_unasked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mish-swish.png").write_text("mine")
    assert command("plot", "mish", "swish", "--xlim", "-5", "1").stderr == "Wrote mish-swish-2.png\n"
    assert (tmp_path / "mish-swish-2.png").read_bytes()[1:4] == b"PNG"
    command("plot", "relu", "-o", "relu.svg")
    assert "<svg" in (tmp_path / "relu.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("softmax", "whole rows"), ("relu --xlim 1 -1", "lower first"), ("relu -o a.txt", ".png, .svg")],
)
def test_a_mistake_gets_one_line(arguments, message):
    run = command("plot", *arguments.split())
    assert run.exit_code == 1 and message in run.stderr and run.stderr.count("\n") == 1


def test_functions_come_in_a_list_or_one_by_one_and_xlim_may_follow_them():
    for figure in nonlin.plot("mish", "relu", (-2, 1)), nonlin.plot(["mish", "relu"], (-2, 1)):
        values = figure.axes[0]
        assert [text.get_text() for text in values.get_legend().texts] == ["mish", "relu"]
        assert values.get_xlim() == (-2, 1)


def test_a_second_derivative_is_drawn_and_not_joined_across_its_jump():
    x, y = nonlin.plot("elu", order=2).axes[2].lines[0].get_data()
    drawn = ~np.isnan(y)
    np.testing.assert_allclose(y[drawn & (x != 0)], np.where(x < 0, np.exp(x), 0)[drawn & (x != 0)])
    assert 1 <= (~drawn).sum() <= 2 and np.abs(x[~drawn]).max() < 1e-6
    with pytest.raises(ValueError, match="order must be from 1 to 3"):
        nonlin.plot("elu", order=0)
