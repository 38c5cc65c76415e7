"""Pieces of the sentences in notes, verdicts and errors."""

from collections.abc import Sequence


def listed(names: Sequence[str], conjunction: str = "and") -> str:
    """As in "a, b and c"."""
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} {conjunction} {names[-1]}"


def counted(count: int, noun: str) -> str:
    """As in "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def rows_have(count: int) -> str:
    return f"{counted(count, 'row')} {'has' if count == 1 else 'have'}"


def printable(text: str) -> str:
    """With a space for each character that could act on a terminal, or end a line."""
    return "".join(character if character.isprintable() else " " for character in text)
