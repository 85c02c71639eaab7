"""Keeping outside text harmless on a terminal, and putting figures into words."""

import re
from collections.abc import Callable

CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Show control codes as escapes instead of letting them act. Tabs and line feeds stay."""
    return CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str, width: int = 300) -> str:
    line = printable(" ".join(text.split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    """As in "2 hours" or "90 seconds": the largest unit that is exact."""
    for unit, size in (("hour", 3600), ("minute", 60), ("second", 1)):
        if seconds >= size and seconds % size == 0:
            return count(int(seconds // size), unit)
    return f"{seconds:.10g} seconds"


_mask: Callable[[str], str] = str


def hide(mask: Callable[[str], str]) -> None:
    """Have `for_terminal` apply a mask from now on."""
    global _mask
    _mask = mask


def for_terminal(text: str) -> str:
    return printable(_mask(text))
