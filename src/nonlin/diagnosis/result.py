"""What `diagnose` found, and the ways to show it."""

from __future__ import annotations

import html
import importlib.util
import math
import os
import textwrap
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nonlin.diagnosis.measures import Call
from nonlin.diagnosis.problems import TITLES, problems_of, relative_gradients
from nonlin.facts.naming import label

_ROWS_SHOWN = 9
_FORMATS = {"size": ".3g", "dead": ".0%", "saturated": ".0%", "gradient": ".2g", "similarity": ".4f"}
_CURE = "This draws new weights, so train from the start afterwards:"


class Row(NamedTuple):
    place: str
    activation: str
    size: float  # The root mean square of the inputs.
    dead: float
    saturated: float
    gradient: float  # Its norm at the inputs, beside the last layer's.
    similarity: float  # The mean cosine between two rows' inputs.


class Diagnosis:
    """`rows` has one for each call of an activation. `advice` is the code that cures the `problems`."""

    def __init__(self, calls: list[Call], cure: Callable[[], list[str]]) -> None:
        self._calls, self.rows = calls, []
        repeats, seen = Counter((c.place, c.activation.name) for c in calls), Counter[tuple[str, str]]()
        for call, gradient in zip(calls, relative_gradients(calls), strict=True):
            seen[key := (call.place, call.activation.name)] += 1
            place = (call.place or "forward") + f" (call {seen[key]})" * (repeats[key] > 1)
            name = label(call.activation)
            self.rows.append(
                Row(place, name, call.size, call.dead, call.saturated, gradient, call.similarity)
            )
        evidence = problems_of(calls)
        self.problems = set(evidence)
        self.advice = "\n".join(cure()) if evidence else ""
        found = [f"{TITLES[name].capitalize()}: {words}." for name, words in evidence.items()]
        self.verdict = " ".join(
            ["This network is unlikely to learn as it is.", *found]
            if found
            else ["No problem found: the signal reaches the last layer, and the gradient comes back."]
        )

    def _table(self) -> list[list[str]]:
        """The headings, and rows at even steps from the first to the last."""
        shown = np.unique(np.linspace(0, len(self.rows) - 1, _ROWS_SHOWN).round().astype(int))
        rows = (self.rows[index]._asdict().items() for index in shown)
        return [list(Row._fields), *([_cell(name, value) for name, value in row] for row in rows)]

    def _omitted(self) -> list[str]:
        count = len(self.rows)
        return [f"These are {_ROWS_SHOWN} of {count} calls. to_frame() has all."] * (count > _ROWS_SHOWN)

    def __repr__(self) -> str:
        table = self._table()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        sides = ["<"] * 2 + [">"] * len(_FORMATS)
        lines = ["  ".join(map("{:{}{}}".format, row, sides, widths)) for row in table]
        cure = ["", _CURE, "", textwrap.indent(self.advice, "    ")] if self.advice else []
        return "\n".join([*lines, *self._omitted(), "", textwrap.fill(self.verdict, 100), *cure])

    def _repr_html_(self) -> str:
        def tagged(tag: str, texts: list[str]) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        headings, *rows = self._table()
        body = "".join(f"<tr>{tagged('td', row)}</tr>" for row in rows)
        parts = [
            f"<p>{tagged('strong', [self.verdict])}</p>",
            tagged("p", [_CURE]) + tagged("pre", [self.advice]) if self.advice else "",
            f"<table><thead><tr>{tagged('th', headings)}</tr></thead><tbody>{body}</tbody></table>",
            tagged("p", self._omitted()),
        ]
        if importlib.util.find_spec("matplotlib"):
            from nonlin.diagnosis import picture

            parts.append(picture.as_html(self._calls, self.rows))
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    def to_frame(self) -> Any:
        """The rows, as a pandas DataFrame."""
        import pandas as pd

        return pd.DataFrame(self.rows)

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """A figure of the measures by depth, and of three layers' inputs. `path` also saves it."""
        from nonlin.diagnosis import picture

        return picture.plot(self._calls, self.rows, path)


def _cell(name: str, value: Any) -> str:
    if isinstance(value, str):
        return value if value.isprintable() else repr(value)
    return "-" if math.isnan(value) else format(value, _FORMATS[name])
