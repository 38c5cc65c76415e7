"""How many different values a quantity has, among rows that lie along one axis of an array."""

import enum


class Extent(enum.Flag):
    """The extent of a sum or product is the union of its operands' extents."""

    SINGLE = 0
    ROW = 1  # One value for each row, such as the row's mean.
    COLUMN = 2  # One value for each position in a row, such as a layer norm's weight.
    ELEMENT = ROW | COLUMN
