"""Shapes while a call is staged, when a length may not be known yet."""

from typing import Any, Self


class _Unknown:
    """A length that passes every check. The framework makes its own when it runs."""

    def __eq__(self, other: object) -> bool:
        return True

    def __mod__(self, divisor: int) -> int:
        return 0

    def __floordiv__(self, divisor: int) -> Self:
        return self

    def __repr__(self) -> str:
        return "None"


def shape_of(array: Any) -> tuple[Any, ...]:
    return tuple(_Unknown() if length is None else length for length in array.shape)
