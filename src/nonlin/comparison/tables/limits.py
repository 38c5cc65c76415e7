"""How large a table may be."""

import math

MOST_BYTES = 100_000_000
MOST_DECODED_BYTES = 500_000_000
MOST_DECODING_MEMORY = 1_500_000_000
MOST_ROWS = 500_000
MOST_COLUMNS = 2_000
MOST_CELLS = 10_000_000
MOST_LEVELS = 100  # The categories that one column may have. Any rarer ones share one input.
MOST_INPUTS = 5_000
MOST_ENCODED_CELLS = 100_000_000
MOST_IMAGE_VALUES = 2_000_000_000


def check_bytes(size: int, what: str = "the file") -> None:
    if size > MOST_BYTES:
        raise ValueError(
            f"{what} is {size / 1e6:,.0f} MB, over the limit of {MOST_BYTES / 1e6:.0f} MB: use a sample of it"
        )


def check_decoded(size: int) -> None:
    if size > MOST_DECODED_BYTES:
        raise ValueError(
            f"once decoded, the table is over the limit of {MOST_DECODED_BYTES / 1e6:,.0f} MB: "
            "use a sample of it, or leave out long texts"
        )


def check_decoding_memory(size: int) -> None:
    if size > MOST_DECODING_MEMORY:
        raise ValueError(
            f"decoding the file goes over the limit of {MOST_DECODING_MEMORY / 1e6:,.0f} MB of memory: "
            "use a sample of it, or delete long texts and cells far outside the table"
        )


def check_encoded(rows: int, inputs: int) -> None:
    if inputs > (most := min(MOST_INPUTS, MOST_ENCODED_CELLS // rows)):
        raise ValueError(
            f"the categories make {inputs:,} inputs, over the limit of {most:,} for {rows:,} rows: "
            "drop some columns that have many"
        )


def check_images(shape: tuple[int, ...]) -> None:
    check_shape(math.prod(shape[:1]), 0)
    if math.prod(shape) > MOST_IMAGE_VALUES:
        raise ValueError(
            f"images of shape {shape} are over the limit of {MOST_IMAGE_VALUES:,} values: "
            "use a sample of them, or smaller ones"
        )


def check_shape(rows: int, columns: int) -> None:
    for count, most, unit in (
        (rows, MOST_ROWS, "rows"),
        (columns, MOST_COLUMNS, "columns"),
        (rows * columns, MOST_CELLS, "cells"),
    ):
        if count > most:
            raise ValueError(f"the table is over the limit of {most:,} {unit}: use a sample of it")
