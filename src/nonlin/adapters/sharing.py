"""Keeps arrays that share memory shared in a pickle or a deep copy, which would copy each on its own."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided


class View(NamedTuple):
    """An array, told by its place in another's memory. Pickles name this class and hold its fields."""

    owner: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: Any = None  # For an ndarray.
    is_detached: bool = False  # For a tensor.


def restored(stored: Any) -> Any:
    """The array for an entry of `with_views`."""
    if type(stored) is not View:
        return stored
    owner, shape, strides, offset, dtype, is_detached = stored
    if isinstance(owner, np.ndarray):
        return np.ndarray(shape, dtype, owner.ravel("K").view(np.uint8), offset, strides)
    return (owner.detach() if is_detached else owner).as_strided(shape, strides, offset)


def with_views(arrays: Sequence[Any]) -> list[Any]:
    """The arrays, with a View for each that must be rebuilt from another's memory."""
    distinct = list({id(a): a for a in arrays}.values())
    views = _of_ndarrays([a for a in distinct if type(a) is np.ndarray])
    if torch := sys.modules.get("torch"):
        views |= _of_tensors([a for a in distinct if type(a) in (torch.Tensor, torch.nn.Parameter)])
    return [views.get(id(a), a) for a in arrays]


def _of_ndarrays(arrays: list[Any]) -> dict[int, View]:
    groups: list[list[Any]] = []
    for array in arrays:
        joined = [group for group in groups if any(np.shares_memory(array, other) for other in group)]
        groups = [group for group in groups if not any(group is other for other in joined)]
        groups.append([*(other for group in joined for other in group), array])
    views: dict[int, View] = {}
    for group in groups:
        if len(group) > 1:
            owner = _spanning(group)
            start = byte_bounds(owner)[0]
            others = (a for a in group if a is not owner)
            views |= {id(a): View(owner, a.shape, a.strides, a.ctypes.data - start, a.dtype) for a in others}
    return views


def _spanning(group: list[Any]) -> Any:
    """A contiguous array over all their memory. If it can, it is one of them, since a user may hold that."""
    lows, highs = zip(*map(byte_bounds, group), strict=True)
    low, size = min(lows), max(highs) - min(lows)
    if whole := [a for a in group if a.flags.forc and a.nbytes == size]:
        return min(whole, key=lambda a: not a.flags.owndata)
    lowest = group[lows.index(low)]
    first = lowest[(*(slice(-1, None) if step < 0 else slice(1) for step in lowest.strides), np.newaxis)]
    return as_strided(first.view(np.uint8), (size,), (1,))


def _of_tensors(tensors: list[Any]) -> dict[int, View]:
    """A tensor pickles with its whole storage. One that is trained stays itself, for its optimiser."""
    owners: dict[Any, Any] = {}
    views = {}
    for a in sorted(tensors, key=lambda a: (not a.is_leaf, not a.requires_grad)):
        if a.is_meta or not a.numel():
            continue
        owner = owners.setdefault((a.untyped_storage().data_ptr(), a.device, a.dtype), a)
        if owner is not a and not (a.is_leaf and a.requires_grad):
            views[id(a)] = View(owner, tuple(a.shape), a.stride(), a.storage_offset(), None, a.is_leaf)
    return views
