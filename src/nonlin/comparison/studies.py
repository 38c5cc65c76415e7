"""`study`: combines the comparisons of several data sets."""

from __future__ import annotations

import dataclasses
import json
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nonlin.comparison import ranking
from nonlin.comparison.files import replacing
from nonlin.comparison.findings import Findings
from nonlin.comparison.metrics import is_at_most_one
from nonlin.comparison.phrases import listed
from nonlin.comparison.result import Comparison
from nonlin.comparison.statistics import ALPHA, rounded
from nonlin.comparison.tables import limits

FORMAT = 1

Source = Findings | str | os.PathLike[str]


class Study(ranking.Ranks):
    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), allow_nan=False)

    def to_frame(self) -> pd.DataFrame:
        """A row for each activation: its mean rank, whether it is in `best`, and each data set's score."""
        names = list(self.mean_ranks)
        own = {
            "activation": names,
            "mean_rank": self.mean_ranks.values(),
            "best": [n in self.best for n in names],
        }
        return pd.concat([pd.DataFrame(own), pd.DataFrame(self.scores).reset_index(drop=True)], axis=1)

    def to_latex(self) -> str:
        """A table for the booktabs package, with a row for each data set."""
        from nonlin.comparison.display import ranks

        return ranks.latex(self)

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """The critical-difference plot, as a Matplotlib figure. `path` also saves it."""
        from nonlin.comparison.display import ranks

        figure = ranks.critical_differences(self)
        if path is not None:
            with replacing(path) as file:
                figure.savefig(file, format=Path(path).suffix[1:] or "png", dpi=200, bbox_inches="tight")
        return figure

    def __repr__(self) -> str:
        from nonlin.comparison.display import ranks, terminal

        return terminal.as_text(ranks.renderable(self))


def study(results: Mapping[str, Source] | Iterable[Source]) -> Study:
    """Rank activations across data sets, and say which are best, if any are.

    `results` has a result of `compare`, or the path of its JSON, for each data set's name. In a plain list,
    a file is named after its stem, and a result after its target. Only activations in all of them count.
    """
    found = {name: _loaded(source) for name, source in _by_name(results).items()}
    if len(found) < 2:
        raise ValueError(f"a study needs the results of at least 2 data sets, not {len(found)}")
    by_set = [{r.activation: rounded(r.score) for r in one.results} for one in found.values()]
    everything = list(dict.fromkeys(name for scores in by_set for name in scores))
    names = [name for name in everything if all(name in scores for scores in by_set)]
    if len(names) < 2:
        raise ValueError(
            f"a study needs at least 2 activations that every result has, but there are {len(names)}"
        )
    scores = np.array([[scores[name] for name in names] for scores in by_set])
    if not np.isfinite(scores).all():
        raise ValueError("a result has a score that is not finite")
    order = np.argsort(ranking.ranks_of(scores).mean(axis=0), kind="stable")
    names, scores = [names[column] for column in order], scores[:, order]
    ranks = ranking.ranks_of(scores)
    statistic, p_value = ranking.friedman(ranks)
    by_sign = not _on_one_scale([one.metric for one in found.values()])
    pairs = ranking.paired_tests(scores, names, by_sign)
    worse = {pair.worse for pair in ranking.shown_to_differ(pairs, p_value) if pair.better == names[0]}
    best = [name for name in names if name not in worse]
    return Study(
        format=FORMAT,
        metrics={name: one.metric for name, one in found.items()},
        is_loss={name: one.is_loss for name, one in found.items()},
        scores={
            name: dict(zip(names, row, strict=True)) for name, row in zip(found, scores.tolist(), strict=True)
        },
        mean_ranks=dict(zip(names, ranks.mean(axis=0).tolist(), strict=True)),
        friedman_statistic=statistic,
        friedman_p_value=p_value,
        test="sign" if by_sign else "wilcoxon",
        pairs=pairs,
        best=best,
        winner=best[0] if len(best) == 1 else None,
        verdict=_verdict(names, best, len(found)),
        notes=_notes(len(found), [name for name in everything if name not in names], len(pairs)),
    )


def _by_name(results: Any) -> dict[str, Source]:
    if isinstance(results, Mapping):
        return {str(name): source for name, source in results.items()}
    if isinstance(results, Findings | str | os.PathLike):
        raise TypeError("study takes several results: a dictionary of them by data set, or a list")
    sources = list(results)
    names = [s.target if isinstance(s, Findings) else Path(s).stem for s in sources]
    if len(set(names)) < len(names):  # Files of one name may lie in different folders.
        names = [
            f"{s.target} {position}" if isinstance(s, Findings) else os.path.normpath(s)
            for position, s in enumerate(sources, 1)
        ]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"{twice[0]} is listed twice: each data set counts once")
    return dict(zip(names, sources, strict=True))


def _loaded(source: Source) -> Findings:
    if isinstance(source, Findings):
        return source
    if not isinstance(source, str | os.PathLike):
        raise TypeError(
            f"study takes results of compare, or the paths of their JSON, not {type(source).__name__}"
        )
    path = Path(os.path.expanduser(source))
    try:
        limits.check_bytes(path.stat().st_size)
        return Comparison.from_json(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None


def _on_one_scale(names: list[str]) -> bool:
    """Whether gaps can be compared in size across the data sets, as Wilcoxon's test does."""
    return all(map(is_at_most_one, names)) or set(names) == {"log_loss"}


def _verdict(names: list[str], best: list[str], count: int) -> str:
    if len(best) == 1:
        return f"{best[0]} wins: across {count} data sets it beats every other by more than chance explains."
    if len(best) == len(names):
        return f"It is a tie: across {count} data sets, none is shown to be worse than the first, {best[0]}."
    worse = listed([name for name in names if name not in best])
    return f"Across {count} data sets it is a tie between {listed(best)}, while {worse} did worse."


def _notes(data_sets: int, partial: list[str], pairs: int) -> list[str]:
    notes = [f"Left out, since not every result has them: {', '.join(partial)}."] * bool(partial)
    # Winning on all of n data sets has a p-value of 2 / 2^n, which Holm's method multiplies by the pairs.
    if data_sets < (needed := math.ceil(math.log2(2 * pairs / ALPHA))):
        notes.append(
            f"With this many activations, no difference can be shown on fewer than {needed} data sets."
        )
    return notes
