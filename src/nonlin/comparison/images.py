"""Rows that are arrays, such as pictures or signals. They stay in the caller's memory, in their own dtype."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nonlin.comparison.tables import limits

_VALUES_IN_A_PIECE = 2_000_000  # Only this many are ever copied at once.


def in_pieces(rows: NDArray[Any], values_per_row: int, multiple: int = 1) -> Iterator[NDArray[Any]]:
    """Consecutive parts that are small enough to copy. Each but the last has a multiple of that many rows."""
    size = max(_VALUES_IN_A_PIECE // (values_per_row * multiple), 1) * multiple
    return (rows[start : start + size] for start in range(0, len(rows), size))


def are_images(X: Any) -> bool:
    is_list = isinstance(X, list | tuple)
    return (np.ndim(X[0]) >= 2 if X else False) if is_list else getattr(X, "ndim", 0) > 2


def checked(X: Any, role: str = "X") -> NDArray[Any]:
    """X as an array of numbers. An array or a CPU tensor is not copied."""
    array = np.asarray(X.detach().cpu() if hasattr(X, "detach") else X)
    limits.check_images(array.shape)
    if array.dtype == object:
        array = array.astype(np.float32)
    if array.dtype.kind not in "biuf" or 0 in array.shape[1:]:
        raise ValueError(f"{role} must hold images of real numbers, not {array.dtype} of shape {array.shape}")
    if array.dtype.kind == "f":
        for rows in in_pieces(np.arange(len(array)), math.prod(array.shape[1:])):
            too_large = np.abs(array[rows[0] : rows[-1] + 1]) > min(float(np.finfo(array.dtype).max), 1e30)
            if too_large.any():
                raise ValueError(
                    f"{role}[{rows[np.nonzero(too_large)[0][0]]}] has a value that is infinite or too large "
                    "to train on: correct it, or write NaN"
                )
    return array


@dataclass(frozen=True)
class Images:
    """Some rows of one or more arrays, which are indexed as if they were a single array."""

    parts: tuple[NDArray[Any], ...]
    positions: NDArray[np.intp]  # Where each row is, counting through all the parts.
    channel_axis: int | None  # From 1, since axis 0 counts the rows. None stands for a single channel.

    @classmethod
    def of(cls, X: Any, channel_axis: int | None) -> Images:
        array = checked(X)
        if channel_axis is not None:
            if not isinstance(channel_axis, numbers.Integral) or not (
                abs(channel_axis) < array.ndim and channel_axis
            ):
                raise ValueError(
                    f"channel_axis must be None or an axis of X other than the first, not {channel_axis!r}: "
                    f"X has the shape {array.shape}"
                )
            channel_axis = int(channel_axis) % array.ndim
        return cls((array,), np.arange(len(array)), channel_axis)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.positions), *self.parts[0].shape[1:])

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: NDArray[np.intp]) -> NDArray[Any]:
        wanted = self.positions[rows]
        taken = np.empty((len(wanted), *self.shape[1:]), np.result_type(*self.parts))
        for part in self.parts:
            here = (wanted >= 0) & (wanted < len(part))
            taken[here] = part[wanted[here]]
            wanted = wanted - len(part)
        return taken

    def pieces(self, rows: NDArray[np.intp] | None = None) -> Iterator[NDArray[Any]]:
        """Copies of these rows, or of all, a few at a time."""
        wanted = np.arange(len(self)) if rows is None else rows
        return (self[part] for part in in_pieces(wanted, math.prod(self.shape[1:])))

    def followed_by(self, array: NDArray[Any], rows: NDArray[np.intp]) -> Images:
        positions = np.concatenate([self.positions, sum(map(len, self.parts)) + rows])
        return Images((*self.parts, array), positions, self.channel_axis)

    def mapped(self, folder: Path) -> Images:
        """The same images in files that are mapped to memory, so that all worker processes share one copy."""
        parts = []
        for index, part in enumerate(self.parts):
            np.save(path := folder / f"{index}.npy", part)
            parts.append(np.load(path, mmap_mode="r"))
        return replace(self, parts=tuple(parts))

    def doubt(self) -> str:
        """A remark if the shape suggests that axis 1, the default, does not hold the channels."""
        shape = self.shape[1:]
        if self.channel_axis != 1 or shape[0] <= 4:
            return ""
        start = f"Each image of shape {shape} was read as {shape[0]} channels."
        if len(shape) == 2:
            return f"{start} For grey pictures, give channel_axis=None."
        return f"{start} If the channels come last, give channel_axis=-1." if shape[-1] <= 4 else ""
