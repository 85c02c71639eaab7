"""What a trial is asked to do, and what it has found out so far."""

import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from cbrun.agents.config import Agent
from cbrun.agents.prices import Price
from cbrun.case import Case, Grading, Step
from cbrun.images.agent import Pinned
from cbrun.records import Finding, NetworkMode, TrialRecord
from cbrun.trial.logs import Log
from cbrun.trial.secrets import Masker
from cbrun.trial.session import Session

AGENT_TIMEOUT_SEC = 7200
JUDGE_TIMEOUT_SEC = 600


class Rules(Struct, frozen=True, kw_only=True):
    """The flags that hold for every trial of a command. None leaves the choice to the case."""

    agent_timeout_sec: float | None = None
    test_timeout_sec: float | None = None
    timeout_multiplier: float = 1
    stall_window_sec: float = 1800
    max_wait_sec: float = 1800
    max_workspace_mb: int = 10_240
    network: NetworkMode | None = None
    block_host: tuple[str, ...] = ()
    allow_host: tuple[str, ...] = ()
    block_github: bool = True
    denylist_fix_retries: int = 1
    allow_emulated: bool = False
    force_image: bool = False
    prices: dict[str, Price] = {}

    def solve_sec(self, step: Step) -> float:
        return (self.agent_timeout_sec or step.timeout_sec or AGENT_TIMEOUT_SEC) * self.timeout_multiplier

    def judge_sec(self, grading: Grading) -> float:
        floor = grading.timeout_sec if grading.timeout_rule == "at_least" else 0
        default = grading.timeout_sec if grading.timeout_rule == "default" else JUDGE_TIMEOUT_SEC
        return max(floor, self.test_timeout_sec or default) * self.timeout_multiplier

    def mode(self, case: Case) -> NetworkMode:
        return self.network or case.network or "guarded"


class Job(Struct, frozen=True, kw_only=True):
    """One try. It holds no secret and no host path, so another machine can run it."""

    case: Case
    agent: Agent | None
    """None when a saved submission is judged."""
    rules: Rules = Rules()
    record: TrialRecord
    """Who this is, before anything has happened."""
    clis: tuple[Pinned, ...] = ()


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


class Withdrawn(BaseException):
    """A trial that was standing by is not to run after all. It leaves no folder and no record."""


class Trial:
    """A try under way. The progress display reads its phase from another thread."""

    def __init__(self, job: Job, folder: Path, session: Session) -> None:
        self.job, self.case, self.rules, self.folder, self.session = job, job.case, job.rules, folder, session
        self.record, self.masker = job.record, Masker()
        self.phase, self.limit_sec, self.activity = "starting", None, ""
        self.since = self.active = time.monotonic()
        self.turn: Future[bool] | None = None
        """Given to a trial that stands by: its containers start, and it waits to hear whether it may go on."""
        self._begun = False

    def await_turn(self) -> None:
        """Before this, nothing is spent and nothing is written."""
        if self.turn and not self.turn.result():
            raise Withdrawn
        if not self._begun:
            self._begun = True
            self.note(started_at=now())
            self.folder.mkdir(parents=True, exist_ok=True)

    def note(self, **facts: Any) -> None:
        self.record = replace(self.record, **facts)

    def blame(self, fault: str, message: str) -> None:
        """Record what went wrong that was not the agent's doing. The first cause stands."""
        if not self.record.fault:
            self.note(fault=fault, error=message)

    def remark(self, message: str) -> None:
        """Record that the submission is not all that the agent made."""
        self.note(findings=(*self.record.findings, Finding(kind="workspace", message=message)), needs_review=True)

    def saw(self, activity: str) -> None:
        self.activity, self.active = activity, time.monotonic()

    @contextmanager
    def during(self, phase: str, limit_sec: float | None = None, used_sec: float = 0) -> Iterator[None]:
        began = time.monotonic()
        self.phase, self.since, self.limit_sec, self.activity = phase, began - used_sec, limit_sec, ""
        try:
            yield
        finally:
            spent = self.record.phase_seconds
            self.note(phase_seconds={**spent, phase: round(spent.get(phase, 0) + time.monotonic() - began, 3)})

    def log(self, path: Path | str) -> Log:
        return Log(self.folder / path, self.masker)

    def write(self, path: Path | str, content: bytes) -> None:
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / path).write_bytes(self.masker.mask(content))
