from fractions import Fraction

from exactsheet import Sheet


def sheet_with(**sources):
    sheet = Sheet()
    for address, source in sources.items():
        sheet.set(address, source)
    return sheet


def same(actual, expected):
    """Equal in type too. An expected int stands for that Fraction."""
    expected = Fraction(expected) if type(expected) is int else expected
    assert type(actual) is type(expected) and actual == expected, f"{actual!r} is not {expected!r}"
