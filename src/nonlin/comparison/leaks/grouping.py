"""Groups the rows that belong together, where the user has not said how to split them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from nonlin.comparison.dataset import Dataset
from nonlin.comparison.leaks.codes import Codes, codes_of, firsts, joint
from nonlin.comparison.leaks.identifiers import Identifier
from nonlin.comparison.phrases import listed
from nonlin.comparison.tables.cells import quoted

_FEWEST_GROUPS = 3  # Training, validation and test need one each.


class Grouping(NamedTuple):
    groups: Codes | None = None
    notes: tuple[str, ...] = ()  # What was done.
    cautions: tuple[str, ...] = ()  # What was not, and may have raised the scores.


def automatic(data: Dataset, folds: int) -> Grouping:
    """By the one identifier that can group the rows, and by copies, as far as that leaves enough groups."""
    identifiers, copies = data.identifiers, data.copies
    if copies is not None and len(identifiers) > 1:  # A row's own id repeats just because the row does.
        identifiers = [one for one in identifiers if joint([one.codes, copies]).max() > one.codes.max()]
    able = [one for one in identifiers if not one.is_used and _can_split(data, one.codes, folds)]
    groups, notes, cautions = None, [], []
    if len(able) == 1:
        name, groups = quoted(able[0].name), able[0].codes
        identifiers = [one for one in identifiers if one is not able[0]]
        notes.append(
            f"Rows with the same {name} stay on one side of every split, in {groups.max() + 1:,} groups. "
            "If they are unrelated, leave that column out with --drop, or kinds in Python."
        )
    if identifiers:
        cautions.append(_on_ungrouped(identifiers, len(able) > 1))
    if copies is not None:
        count = data.rows - copies.max() - 1
        found = f"{count:,} row{'s repeat' if count > 1 else ' repeats'} an earlier one"
        linked = copies if groups is None else _linked(groups, copies)
        if _can_split(data, linked, folds):
            groups = linked
            notes.append(f"{found}, so copies stay on one side of every split.")
        else:
            cautions.append(
                f"The scores may be too high: {found}, and copies were not kept together, since that would "
                "leave too few groups for the folds."
            )
    return Grouping(groups, tuple(notes), tuple(cautions))


def _on_ungrouped(identifiers: Sequence[Identifier], must_choose: bool) -> str:
    names = listed([quoted(one.name) for one in identifiers])
    if must_choose:
        why = "since several columns could group them"
    elif all(one.is_used for one in identifiers):
        why = f"since {'those are features' if identifiers[1:] else 'that is a feature'}"
    else:
        why = "since that would leave too few groups for the folds"
    return (
        f"The scores may be too high: rows with the same {names} were not kept together, {why}. "
        "To test on unseen ones, name a column with --group, or groups in Python."
    )


def _can_split(data: Dataset, groups: Codes, folds: int) -> bool:
    sizes = np.bincount(groups)
    if len(sizes) < max(folds, _FEWEST_GROUPS) or 2 * sizes.max() > len(groups):
        return False
    if not data.classes:
        return True
    # A class that lies within one group is never in training when it is tested, as with a `species_id`.
    y = data.y[: data.rows]
    groups_by_class = np.bincount(y[firsts(joint([groups, y]))])
    return bool(np.mean(groups_by_class[y] > 1) > 0.5)


def _linked(first: Codes, second: Codes) -> Codes:
    """The smallest groups that keep both kinds whole."""
    size = 2 * len(first)
    links = sparse.coo_array((np.ones(len(first)), (first, len(first) + second)), (size, size))
    return codes_of(connected_components(links, directed=False)[1][first])


def obeyed(data: Dataset, splits: Sequence[tuple[Codes, Codes]]) -> Grouping:
    """The user's split is left as it is, but a note says what it divides."""
    kinds = {
        f"rows with the same {quoted(one.name)}": one.codes for one in data.identifiers if not one.is_used
    }
    kinds |= {} if data.copies is None else {"copies of a row": data.copies}
    divided = [
        kind
        for kind, codes in kinds.items()
        if any(np.isin(codes[test], codes[train]).any() for train, test in splits)
    ]
    note = f"The split that was asked for puts {' and '.join(divided)} in both training and test."
    return Grouping(notes=(note,) * bool(divided))


def dealt(groups: Codes, classes: Codes, count: int, random: np.random.RandomState) -> Codes:
    """A fold for each row. Groups stay whole, and each goes where its classes are scarcest so far.

    scikit-learn's StratifiedGroupKFold takes minutes where most of a large table's rows are groups of one.
    """
    members = sparse.csr_array((np.ones(len(groups)), (groups, classes)))
    starts, present, amounts = members.indptr.tolist(), members.indices, members.data
    shares, sizes = amounts / np.bincount(classes)[present], np.bincount(groups)
    held, totals = np.zeros((members.shape[1], count)), np.zeros(count)
    folds = np.empty(len(sizes), np.intp)
    # Large groups go first, so that small ones can even out the folds. The noise varies them with the seed.
    for group in np.argsort(-sizes * random.uniform(0.5, 1, len(sizes))).tolist():
        part = slice(starts[group], starts[group + 1])
        fold = folds[group] = (shares[part] @ held[present[part]] + totals).argmin()
        held[present[part], fold] += amounts[part]
        totals[fold] += 1e-6 * sizes[group] / len(groups)  # So little that it only breaks ties.
    return folds[groups]
