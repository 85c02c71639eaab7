"""Showing a run as it goes: live rows on a terminal, plain lines anywhere else."""

import logging
import os
import shutil
import sys
import time
from collections import Counter
from contextlib import ExitStack
from typing import Any, Self

from cbrun.records import TrialRecord
from cbrun.text import one_line
from cbrun.trial.job import Trial

log = logging.getLogger(__name__)


def clock(seconds: float) -> str:
    minutes, rest = divmod(max(0, int(seconds)), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


def _name(record: TrialRecord) -> str:
    again = f" (try {record.tries})" if record.tries > 1 else ""
    return one_line(f"{record.case_id} × {record.label} #{record.attempt}{again}")


class Progress:
    def __init__(self, total: int, jobs: int) -> None:
        self._total, self._jobs, self._began = total, jobs, time.monotonic()
        self._running: dict[Trial, float] = {}
        self._outcomes: Counter[str] = Counter()
        self._busy_sec, self._stack = 0.0, ExitStack()
        self._live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb" and total > 0

    def __enter__(self) -> Self:
        if self._live:
            from rich.console import Console
            from rich.live import Live

            console = Console(stderr=True, highlight=False, markup=False, emoji=False)
            live = Live(console=console, get_renderable=self._table, refresh_per_second=1, transient=True)
            self._stack.enter_context(live)
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._stack.close()
        except OSError:
            log.debug("The terminal has hung up.")

    def started(self, trial: Trial) -> None:
        self._running[trial] = time.monotonic()
        if not self._live:
            log.info("started  %s", _name(trial.record))

    def ended(self, trial: Trial, record: TrialRecord, *, final: bool) -> None:
        seconds = time.monotonic() - self._running.pop(trial)
        self._busy_sec += seconds
        outcome = "unscored" if record.is_done and not record.has_verdict else record.outcome
        self._outcomes[outcome] += final
        position = f"[{self._outcomes.total()}/{self._total}]" if final else "[will retry]"
        why = "" if record.outcome == "passed" else f": {one_line(record.reason, 600)}"
        log.info("%s %s %s in %s%s", position, outcome, _name(record), clock(seconds), why)

    def _table(self) -> Any:
        from rich.console import Group
        from rich.table import Table
        from rich.text import Text

        now, running = time.monotonic(), dict(self._running)
        table = Table(box=None, pad_edge=False, expand=True, header_style="bold")
        table.add_column("trial", no_wrap=True, overflow="ellipsis", ratio=1)
        for heading in ("phase", "time", "last activity"):
            table.add_column(heading, no_wrap=True)
        # The totals must stay on the screen, however many jobs there are.
        shown = list(running)[: max(1, shutil.get_terminal_size().lines - 5)]
        for trial in shown:
            used = clock(now - trial.since) + (f" of {clock(trial.limit_sec)}" if trial.limit_sec else "")
            activity = f"{trial.activity}, {clock(now - trial.active)} ago" if trial.activity else ""
            table.add_row(*map(Text, (_name(trial.record), trial.phase, used, activity)))
        if more := len(running) - len(shown):
            table.add_row(f"and {more} more")
        done = self._outcomes.total()
        totals = [f"{done}/{self._total} done", *(f"{n} {outcome}" for outcome, n in self._outcomes.items() if n)]
        totals.append(f"{clock(now - self._began)} so far")
        usual_sec, rest = self._busy_sec / done if done else 0, self._total - done
        # A trial that runs longer than usual takes nothing off the others, and of its own end nothing is known.
        to_do_sec = usual_sec * rest - sum(min(usual_sec, now - began) for began in running.values())
        if (left_sec := to_do_sec / max(1, min(self._jobs, rest))) >= 0.5:
            totals.append(f"about {clock(left_sec + 0.5)} left")
        return Group(table, Text(" · ".join(totals), style="bold"))
