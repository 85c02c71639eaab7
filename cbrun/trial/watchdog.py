"""Telling a wedged agent from a quiet one."""

import math
import time
from collections.abc import Callable
from contextlib import suppress

from cbrun.trial.container import Container, ContainerLost

TICKS_PER_SEC = 100
STILL_CPU_SHARE = 0.02
"""The CLIs idle at up to 0.5% of a core."""
DATA_COUNTERS = ("TcpExt:TCPOrigDataSent", "TcpExt:TCPHPHits", "TcpExt:DelayedACKs")
"""These count segments that carry data, so keep-alives on a dead connection are not activity."""


class Watchdog:
    """Fires only when output, CPU, network and workspace have all been still for a whole window."""

    def __init__(self, box: Container, workdir: str, window_sec: float, on_activity: Callable[[str], None]) -> None:
        self._box, self._workdir, self._window_sec, self._on_activity = box, workdir, window_sec, on_activity
        self._probed = self._active = time.monotonic()
        self._output = self._ticks = self._segments = 0

    def __call__(self, output_bytes: int) -> bool:
        now = time.monotonic()
        if output_bytes != self._output:
            self._output = output_bytes
            self._saw("output")
        if not self._window_sec or now - self._probed < min(self._window_sec / 6, 10):
            return False
        counters = self._box.counters()
        ticks, segments = counters.get("Cpu:Ticks", 0), sum(counters.get(name, 0) for name in DATA_COUNTERS)
        # One tick of slack, since each process's time is rounded. The sum falls when a parent ignores a child's end.
        if abs(ticks - self._ticks) > 1 + STILL_CPU_SHARE * TICKS_PER_SEC * (now - self._probed):
            self._saw("cpu")
        elif segments != self._segments:
            self._saw("network")
        self._probed, self._ticks, self._segments = now, ticks, segments
        if now - self._active >= self._window_sec:
            with suppress(ContainerLost):
                if b"changed" in self._box.ask("changed", math.ceil(self._window_sec), path=self._workdir)[1]:
                    self._saw("files")
        return now - self._active >= self._window_sec

    def _saw(self, activity: str) -> None:
        self._active = time.monotonic()
        self._on_activity(activity)
