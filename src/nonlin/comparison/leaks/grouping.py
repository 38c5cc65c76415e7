"""Groups the rows that belong together, where the user has not said how to split them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from nonlin.comparison.dataset import Dataset
from nonlin.comparison.leaks import dates, dependence
from nonlin.comparison.leaks.codes import Codes, codes_of, firsts, joint, linked
from nonlin.comparison.leaks.identifiers import Identifier
from nonlin.comparison.leaks.near_copies import find_near_copies
from nonlin.comparison.phrases import listed
from nonlin.comparison.tables.cells import quoted
from nonlin.comparison.tables.columns import FEW_LEVELS

_LARGEST_GROUP = 0.9  # A group with more of the rows than this leaves too few to train on.
_TOO_FEW = "since that would leave too few groups for the folds"
_STRETCH = 10  # So many successive rows count as one time, when the dates are weighed against the ids.


class Grouping(NamedTuple):
    groups: Codes | None = None
    notes: tuple[str, ...] = ()  # What was done.
    cautions: tuple[str, ...] = ()  # What was not, and may have raised the scores.


def automatic(data: Dataset, folds: int) -> Grouping:
    """By ids, by copies and by time, as far as the rows can still be split."""
    identifiers, copies = data.identifiers, data.copies
    if copies is not None and len(identifiers) > 1:  # A row's own id repeats just because the row does.
        identifiers = [one for one in identifiers if joint([one.codes, copies]).max() > one.codes.max()]
    found = _by_identifiers(data, identifiers)
    if found.groups is None and (near := find_near_copies(data)) is not None and _can_split(data, near):
        note = (
            f"The rows fall into {near.max() + 1:,} sets of near copies, and each stays on one side of every "
            "split. If they are unrelated, give a splitter as cv in Python."
        )
        found = Grouping(near, (note,), found.cautions)
    if copies is not None:
        count = data.rows - copies.max() - 1
        repeats = f"{count:,} row{'s repeat' if count > 1 else ' repeats'} an earlier one"
        if (groups := _joined(data, found.groups, copies)) is None:
            found = _with_caution(found, f"{repeats}, and copies were not kept together, {_TOO_FEW}.")
        else:
            note = f"{repeats}, so copies stay on one side of every split."
            found = Grouping(groups, (*found.notes, note), found.cautions)
    for name, times in dates.timelines(data.dates, data.kept_rows):
        if (timed := _by_time(data, found, quoted(name), times, folds)) is not None:
            return timed
    return found


def _with_caution(found: Grouping, problem: str) -> Grouping:
    return found._replace(cautions=(*found.cautions, f"The scores may be too high: {problem}"))


def _by_identifiers(data: Dataset, identifiers: Sequence[Identifier]) -> Grouping:
    """No id is split, unless ids cross so that they tie most rows together. Then the target decides."""
    unused = [one for one in identifiers if not one.is_used]
    for one in unused:
        if one.codes.max() < FEW_LEVELS and not data.test_rows and _hides_classes(data, one.codes):
            raise ValueError(
                f"most rows are in a class that has a single {quoted(one.name)}, so no test can tell the "
                f"class from the individual: add rows of others, or if the aim is to recognise these "
                f"{one.codes.max() + 1}, leave that column out with --drop, or kinds in Python"
            )
    able = [one for one in unused if _can_split(data, one.codes)]
    kept: list[str] = []
    groups, crossing = None, []
    for one in sorted(able, key=lambda one: -dependence.explained(data, one.codes)):
        if (joined := _joined(data, groups, one.codes)) is None:
            crossing.append(one.name)
        else:
            groups, kept = joined, [*kept, one.name]
    found, names = Grouping(), listed(list(map(quoted, kept)), "or") if kept else ""
    if groups is not None:
        note = (
            f"Rows with the same {names} stay on one side of every split, in {groups.max() + 1:,} groups. If "
            f"they are unrelated, leave {'such a' if kept[1:] else 'that'} column out with --drop, or kinds "
            "in Python."
        )
        found = Grouping(groups, (note,))
    features = [one.name for one in identifiers if one.is_used]
    for why, others in {
        f"since they cut across {names}, which the target follows more closely": crossing,
        f"since {'those are features' if features[1:] else 'that is a feature'}": features,
        _TOO_FEW: [one.name for one in unused if one.name not in kept + crossing],
    }.items():
        if others:
            found = _with_caution(
                found,
                f"rows with the same {listed(list(map(quoted, others)))} were not kept together, {why}. "
                "To test on unseen ones, name a column with --group, or groups in Python.",
            )
    return found


def _by_time(data: Dataset, found: Grouping, name: str, times: Codes, folds: int) -> Grouping | None:
    """A block of time for each fold. None if the target does not follow its neighbours in time."""
    groups = np.arange(data.rows) if found.groups is None else found.groups
    blocks = times * folds // data.rows
    starts = pd.Series(times).groupby(groups).transform("min").to_numpy()
    # A group goes whole into the block in which it starts, unless groups last so long that this blurs them.
    are_brief = np.mean(starts * folds // data.rows == blocks) > 0.8
    if not dependence.follows_neighbours(data, starts if are_brief else times, groups):
        return None
    reason = f"the target follows its neighbours in {name}"
    note = (
        f"Each fold is a block of time, since {reason}. To test only on later rows, give --ordered. To "
        "shuffle the rows, leave that column out with --drop, or kinds in Python."
    )
    blocks = codes_of(starts * folds // data.rows if are_brief else blocks)
    if not _can_split(data, blocks):
        why = _TOO_FEW
    elif are_brief:
        return Grouping(blocks, (*found.notes, note), found.cautions)
    elif dependence.explained(data, times // _STRETCH) > dependence.explained(data, groups):
        return _with_caution(
            Grouping(blocks, (note,), found.cautions),
            "copies and rows with the same id were not kept together, since they cut across time, which the "
            "target follows more closely. To test on unseen ones, give --group, or groups in Python.",
        )
    else:
        why = "since they cut across the groups, which the target follows more closely"
    return _with_caution(
        found, f"{reason}, and those were not kept together, {why}. To test on later rows, give --ordered."
    )


def _can_split(data: Dataset, groups: Codes) -> bool:
    return np.bincount(groups).max() <= _LARGEST_GROUP * len(groups) and not _hides_classes(data, groups)


def _hides_classes(data: Dataset, groups: Codes) -> bool:
    """A class that lies within one group is never in training when it is tested, as with a `species_id`."""
    if not data.classes:
        return False
    y = data.y[: data.rows]
    groups_by_class = np.bincount(y[firsts(joint([groups, y]))])
    return bool(np.mean(groups_by_class[y] > 1) <= 0.5)


def _joined(data: Dataset, groups: Codes | None, more: Codes) -> Codes | None:
    """The smallest groups that keep both kinds whole. None if only their union makes one hold most rows."""
    if groups is None:
        return more if _can_split(data, more) else None
    both = linked(groups, more)
    largest = max(data.rows / 2, np.bincount(groups).max(), np.bincount(more).max())
    return both if np.bincount(both).max() <= largest and _can_split(data, both) else None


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
