"""Writes docs/gallery.md and its pictures from the catalogue, and the tutorial's pictures: `make gallery`."""

import contextlib
import io
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure
from PIL import Image

import nonlin
from nonlin import plotting
from nonlin.facts.sheet import GAIN_MEANING, describe
from tests.support.docs import run_page

DOCS = Path(__file__).parents[1] / "docs"
XLIM = (-4, 4)
OWN_XLIM = {"sine": (-0.4, 0.4)}  # Wider, its waves would run together.
INTRODUCTION = f"""# Gallery

`make gallery` writes this page from the data behind `nonlin show`. Figures are for the default
parameters. Each picture has the value on the left and the derivative on the right. `Phi` is the
standard normal CDF.

{GAIN_MEANING}
"""
_AS_CODE = ("formula", "derivative")


def write_picture(name, path):
    xlim = OWN_XLIM.get(name, XLIM)
    (curve,) = plotting.make_curves(name, xlim)
    buffer = io.BytesIO()
    with mpl.rc_context(plotting.STYLE | {"font.size": 8}):
        figure = Figure((5, 1.6), layout="constrained")
        for order, axes in enumerate(figure.subplots(1, 2)):
            plotting.draw(axes, curve, xlim, order)
        figure.savefig(buffer, dpi=100)
    Image.open(buffer).convert("RGB").quantize(32).save(path, optimize=True)  # 32 colours shrink the file.


def section(facts):
    lines = [f"## {facts.name}", ""]
    if facts.minimum:
        lines += [f"![{facts.name} and its derivative](gallery/{facts.name}.png)", ""]
    lines += [facts.remarks.replace("*", r"\*"), ""]
    lines += [
        f"- **{heading}:** {f'`{text}`' if heading in _AS_CODE else text}"
        for heading, text in facts.rows().items()
    ]
    return "\n".join(lines) + "\n"


def page(catalogue):
    contents = ", ".join(f"[{facts.name}](#{facts.name})" for facts in catalogue) + "\n"
    return "\n".join([INTRODUCTION, contents, *map(section, catalogue)])


def write_gallery(names, folder):
    catalogue = [describe(name) for name in names]
    (folder / "gallery").mkdir(parents=True, exist_ok=True)
    for facts in catalogue:
        if facts.minimum:
            write_picture(facts.name, folder / "gallery" / f"{facts.name}.png")
    (folder / "gallery.md").write_text(page(catalogue), encoding="utf-8")


def write_tutorial_pictures(folder):
    """The page's own code draws them."""
    folder.mkdir(exist_ok=True)
    with contextlib.chdir(folder):
        run_page("tutorial.md")
    for path in folder.glob("*.png"):
        Image.open(path).convert("RGB").quantize(64).save(path, optimize=True)


if __name__ == "__main__":
    write_tutorial_pictures(DOCS / "tutorial")
    write_gallery(nonlin.names(), DOCS)
