"""From a file's name to a Dataset."""

from collections.abc import Mapping

from nonlin.comparison.dataset import Dataset, from_table
from nonlin.comparison.fixed_test import with_test_set
from nonlin.comparison.schema import Schema
from nonlin.comparison.tables import readers
from nonlin.comparison.tables.layout import Request
from nonlin.comparison.tables.table import Table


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
    table = readers.read(source, Request(target or "1", header), sheet)
    advice = ""
    if header is None and not table.named:
        advice = "It was read as with --no-header: if its first row does name the columns, give --header"
        table.notes.append(f"{advice}.")
    try:
        if target is None:
            raise ValueError(f"name the column to predict with --target; the columns are {table.listing()}")
        target = table.find(target, "target")
    except ValueError as error:
        raise ValueError(f"{error}. {advice}" if advice else str(error)) from None
    return from_table(
        table,
        target,
        group=None if group is None else table.find(group, "group"),
        task=task,
        kinds={table.find(name, f"{kind} option"): kind for name, kind in (kinds or {}).items()},
        decimal=decimal,
    )


def read_new_rows(
    source: str, schema: Schema, *, header: bool | None = None, sheet: str | None = None
) -> Table:
    """A table that a trained model is to read. It may be of any length, and all its rows are kept."""
    if schema.image_shape is not None:
        raise ValueError("the model takes images, and not a table: call nonlin.load(...).predict in Python")
    names = tuple(feature.name for feature in schema.features) if schema.named else ()
    return readers.read(
        source, Request(names[0] if names else "1", header, new_rows=True, names=names), sheet
    )


def load_test_set(data: Dataset, source: str, *, header: bool | None, decimal: str | None) -> Dataset:
    try:
        table = read_new_rows(source, data.schema, header=header)
        by_name = table.named and data.schema.named
        return with_test_set(
            data, table, data.target if by_name else str(data.schema.header.index(data.target) + 1), decimal
        )
    except ValueError as error:
        raise ValueError(f"in the test set, {error}") from None
