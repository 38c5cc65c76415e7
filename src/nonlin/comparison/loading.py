"""From a file's name to a Dataset."""

from collections.abc import Mapping

from nonlin.comparison.dataset import Dataset, from_table
from nonlin.comparison.tables import readers


def load(
    source: str,
    target: str | None = None,
    *,
    group: str | None = None,
    task: str | None = None,
    kinds: Mapping[str, str] | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
) -> Dataset:
    """Columns are given by name, or by position from 1."""
    if target is None and readers.is_bundled(source):
        target = readers.BUNDLED[source]
    table = readers.read(source, target or "1", header=header, sheet=sheet)
    if target is None:
        raise ValueError(f"name the column to predict with --target; the columns are {table.listing()}")
    return from_table(
        table,
        table.find(target, "target"),
        group=None if group is None else table.find(group, "group"),
        task=task,
        kinds={table.find(name, f"{kind} option"): kind for name, kind in (kinds or {}).items()},
        decimal=decimal,
    )
