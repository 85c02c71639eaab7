"""Ctrl-C, SIGTERM and SIGHUP ask everything to stop, so that work is saved before anything is removed."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

STOP = threading.Event()
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def deferred() -> Iterator[None]:
    """Inside, a signal only sets STOP. Outside, it raises KeyboardInterrupt. Only the main thread gets signals."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    # Under nohup a hang-up is ignored, and must stay so.
    wanted = [number for number in SIGNALS if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, lambda *_: STOP.set()) for number in wanted}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
