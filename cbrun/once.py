"""Doing a thing once, however many threads ask for it."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")

_locks: dict[Hashable, threading.Lock] = {}
_results: dict[Hashable, Any] = {}


def once(key: Hashable, make: Callable[[], T]) -> T:
    """The first caller makes the value while the others wait. A failure is not remembered."""
    with _locks.setdefault(key, threading.Lock()):
        if key not in _results:
            _results[key] = make()
        return _results[key]


def forget() -> None:
    """After a fault, when what was made may be gone from the engine."""
    _results.clear()
