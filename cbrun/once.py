"""Doing a thing once, however many threads ask for it."""

import logging
import threading
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar, cast

from cbrun.errors import CbrunError

T = TypeVar("T")

_locks: dict[Hashable, threading.Lock] = {}
_results: dict[Hashable, tuple[float, Any]] = {}


def once(key: Hashable, make: Callable[[], T]) -> T:
    """The first caller makes the value while the others wait. An expected failure is remembered too."""
    with _locks.setdefault(key, threading.Lock()):
        if (known := _results.get(key)) is None:
            try:
                value = make()
            except CbrunError as error:
                value = error
            known = _results[key] = time.monotonic(), value
    if isinstance(known[1], CbrunError):
        raise known[1].with_traceback(None)
    return cast(T, known[1])


@cache
def warn_once(message: str) -> None:
    """However many cases or trials give cause for it."""
    logging.getLogger(__name__).warning("%s", message)


def ahead(work: Callable[[], object]) -> None:
    """Begin in the background what is done only once. Whoever needs it meets the same failure, and reports it."""

    def quietly() -> None:
        with suppress(Exception):
            work()

    threading.Thread(target=quietly, daemon=True).start()


def forget(older_than_sec: float = 0) -> None:
    """Before a retry: what failed may work now, and what was made may be gone from the engine."""
    for key, (made, _) in list(_results.items()):
        if time.monotonic() - made >= older_than_sec:
            _results.pop(key, None)
