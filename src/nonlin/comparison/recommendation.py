"""Which activation to use, even in a tie: by the score, then by the log-loss, then by cost."""

from typing import NamedTuple

import numpy as np

from nonlin.backends.portable import DIALECT
from nonlin.comparison import statistics
from nonlin.comparison.phrases import listed
from nonlin.comparison.statistics import Ranking, Scores
from nonlin.function import Activation
from nonlin.graph.expansion import BASIC, expand
from nonlin.graph.nodes import walk
from nonlin.graph.precision import SINGLE

SCORE, DIVERGENCE, LOG_LOSS, COST = "score", "divergence", "log_loss", "cost"

_CHEAP = (BASIC - {"div", "sqrt"}) | {"min", "max"}
_DEARER = {"div": 4, "sqrt": 4}
_TRANSCENDENTAL = 12  # About the arithmetic that an exp, a log or a sine takes.


def operations(activation: Activation) -> int:
    """Roughly the arithmetic in a value and its slope. Unlike a timing, it is the same in every run."""
    results = activation._binding.variant["value_and_derivative",].results
    nodes = walk(expand([result.node for result in results], SINGLE, DIALECT).outputs)
    steps = (node.op for node in nodes if node.args and node.varies)
    return sum(1 if op in _CHEAP else _DEARER.get(op, _TRANSCENDENTAL) for op in steps)


class Choice(NamedTuple):
    row: int
    decided_by: str
    contenders: list[int]  # Those that neither the score nor the log-loss showed to be worse.


def choose(
    ranking: Ranking, log_loss_scores: Scores | None, costs: list[int], overlap: float
) -> Choice | None:
    """`log_loss_scores` has a row for each activation, as the scores do. None if every run diverged."""
    tied = ranking.best
    if len(tied) < 2:
        return Choice(tied[0], SCORE, tied) if tied else None
    if log_loss_scores is not None:
        leader = max(tied, key=lambda row: statistics.mean(log_loss_scores[row]))
        p_values = statistics.p_values_against(leader, log_loss_scores, overlap)
        tied = [row for row in tied if p_values[row] > statistics.levels(log_loss_scores)[1]]
        if len(tied) == 1:
            return Choice(leader, LOG_LOSS, tied)
    # They are in order of score, so among equal costs the highest score is taken.
    return Choice(min(tied, key=costs.__getitem__), COST, tied)


def margin(row: int, scores: Scores, overlap: float, counted_rows: int | None) -> float:
    """How much better another activation could still be: the top of the 95% interval of its lead.

    `counted_rows` says that the score is a share of that many rows.
    """
    leads = [scores[other] - scores[row] for other in range(len(scores)) if other != row]
    reaches = [statistics.reach(lead, overlap) for lead in leads]
    if counted_rows:  # Two that agree on all n rows may still differ on 3 rows in n.
        reaches = [max(reach, 3 / counted_rows) for reach in reaches]
    return float(np.max([0, *(statistics.mean(a) + reach for a, reach in zip(leads, reaches, strict=True))]))


def reason(choice: Choice, ranking: Ranking, names: list[str], metric: str, could_gain: float) -> str:
    name = names[choice.row]
    if len(names) == 1:
        why = "it is the only one tried"
    elif choice.decided_by == SCORE:
        why = f"its {metric} is clearly the best"
    elif choice.decided_by == DIVERGENCE:
        why = f"the others that tie on {metric} diverged in more folds"
    elif choice.decided_by == LOG_LOSS:
        why = f"among those that tie on {metric}, its log-loss is clearly the lowest"
    else:
        why = f"it is the cheapest to compute of those that tie on {metric}"
        if beaten := [names[row] for row in ranking.best if row not in choice.contenders]:
            why += f", once log-loss rules out {listed(beaten)}"
    words = f"Use {name}: {why}." if ranking.skilled else f"If you must have a network, use {name}: {why}."
    if could_gain > 0:
        digits = max(1 - int(np.floor(np.log10(could_gain))), 0)
        words += f" Another activation could still be better by up to {could_gain:,.{digits}f} in {metric}."
    return words
