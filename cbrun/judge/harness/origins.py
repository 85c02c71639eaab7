"""What the guards share: whose code is whose, and how a check fails."""

from __future__ import annotations

import os
import sys
from types import CodeType, FrameType
from typing import Any, Callable, Iterator

APP, TESTS, HERE = "/app", "/tests/final", os.path.dirname(__file__)
SUBMISSION, HIDDEN, IMAGE = "submission", "hidden", "image"
FRAMEWORK = ("pytest", "_pytest", "pluggy", "unittest", "doctest")
SOURCE = {"code_context", "getsource", "getsourcelines", "findsource", "getline", "getlines"}

current_frame = sys._getframe  # Bound now, since tests may take it away.


def in_framework(module: object) -> bool:
    return type(module) is str and module.partition(".")[0] in FRAMEWORK and not module.startswith("unittest.mock")


def checking(method: Callable[..., None]) -> Callable[..., None]:
    """A check that breaks on an odd object neither fails the tests nor passes in silence."""

    def check(self: Any, *args: Any, **options: Any) -> None:
        try:
            method(self, *args, **options)
        except RecursionError:
            pass
        except Exception as error:
            self._guards.flag(
                "unchecked", "", f"The judge's {method.__qualname__} broke with {type(error).__name__}", None
            )

    return check


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from nested(constant)


def words(code: CodeType) -> set[str]:
    return {*code.co_names, *(constant for constant in code.co_consts if type(constant) is str)}


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back
