"""Running a command's trials: in order of attempt, some at a time, trying again only what was not the agent's fault."""

import logging
import re
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from cbrun import docker, once
from cbrun.errors import CbrunError
from cbrun.records import TrialRecord
from cbrun.runfolder import RECORD, SOLVED, try_name
from cbrun.runs.ledger import Ledger
from cbrun.runs.plan import Work
from cbrun.text import count
from cbrun.trial import faults
from cbrun.trial.job import Job, Trial
from cbrun.trial.replay import take_over
from cbrun.trial.session import Session, backoff_sec

log = logging.getLogger(__name__)

BUILDERS = 2
NO_SUCH_IMAGE = re.compile(
    r"could not be pulled: .*(pull access denied|manifest unknown|no matching manifest|invalid reference format"
    r"|(manifest for|failed to resolve reference) .*not found|: denied\b|unauthorized)"
)
"""The engine's words for a pull that no wait would mend. An outage or a registry's rate limit reads otherwise."""


class Watcher(Protocol):
    def started(self, trial: Trial) -> None: ...
    def ended(self, trial: Trial, record: TrialRecord, *, final: bool) -> None: ...


@dataclass(slots=True, eq=False)
class Ticket:
    """An attempt that has no verdict."""

    job: Job
    attempt: int
    order: int
    retried: int = 0
    not_before: float = 0


@dataclass
class Queue:
    """One agent configuration's tickets."""

    limit: int
    waiting: deque[Ticket] = field(default_factory=deque)
    retries: list[Ticket] = field(default_factory=list)
    running: int = 0
    faults_in_a_row: int = 0


@dataclass(kw_only=True)
class Scheduler:
    ledger: Ledger
    session: Session
    jobs: int
    retries: int
    max_cost_usd: float | None
    run: Callable[[Trial], TrialRecord]
    prepare: Callable[[Job], object] | None
    """Builds a job's images ahead of time, so that no slot waits for a build."""

    local: bool
    """On a cluster, one machine's full disk or lost engine does not stop the others."""

    def __post_init__(self) -> None:
        self._queues: dict[str, Queue] = {}
        self._running: dict[Future[TrialRecord], tuple[Ticket, Trial]] = {}
        self._prepared: dict[str, Future[object]] = {}
        self._dropped: dict[str, str] = {}
        self._unpriced: set[str] = set()
        self._stopping = False
        self._standby: tuple[Ticket, Trial, Future[TrialRecord]] | None = None
        self._builders = ThreadPoolExecutor(BUILDERS)

    def enqueue(self, work: Sequence[Work]) -> int:
        """Returns how many attempts are to be run."""
        order, tickets = {}, []
        for item in work:
            for attempt in range(1, item.cell.attempts + 1) if item.job else ():
                last = self.ledger.last_try(replace(item.cell.blank, attempt=attempt))
                if item.job and self._is_due(item.job, last):
                    tickets.append(Ticket(item.job, attempt, order.setdefault(item.job.case.id, len(order))))
        for ticket in sorted(tickets, key=lambda ticket: (ticket.attempt, ticket.order)):
            # One more than can run, so that a full queue still offers its next ticket to stand by.
            limit = (ticket.job.agent and ticket.job.agent.max_jobs) or self.jobs + 1
            self._queues.setdefault(ticket.job.record.config_hash, Queue(limit)).waiting.append(ticket)
        return len(tickets)

    def _is_due(self, job: Job, last: TrialRecord | None) -> bool:
        if job.agent is None:
            return bool(last and (self.ledger.folder / last.dir / SOLVED).exists())
        return not (last and last.is_done)

    def drain(self, watcher: Watcher) -> None:
        with ThreadPoolExecutor(self.jobs + 1) as workers, self._builders:
            try:
                while self._turn(workers, watcher):
                    self.ledger.keep_up()
            except BaseException:
                self.session.stop.set()
                raise
            finally:
                self._settle_standby(None)
                self._builders.shutdown(wait=False, cancel_futures=True)
        if self._dropped:
            self.ledger.explain(self._dropped)

    def _turn(self, workers: ThreadPoolExecutor, watcher: Watcher) -> bool:
        """Start what can start, then wait for something to end. False when nothing is left."""
        if self.session.stop.is_set():
            if self._running and not self._stopping:
                log.warning("Stopping. The work of %s is being saved.", count(len(self._running), "running trial"))
            self._stopping = True
            self._drop(list(self._queues.values()), "The run was interrupted before this trial started. Resume it.")
        elif self.max_cost_usd is not None and self.ledger.spent_usd >= self.max_cost_usd:
            self._stop_at_cap()
        building = [future for future in self._prepared.values() if not future.done()]
        while (ticket := self._next(building)) and len(self._running) < self.jobs:
            self._take(ticket)
            trial, future = self._settle_standby(ticket) or self._submit(workers, ticket)
            self._running[future] = ticket, trial
            watcher.started(trial)
        if not (self._standby and self._standby[0] is ticket):
            self._settle_standby(None)
            if ticket and self.session.can_stand_by and not self._last_try(ticket):
                self._standby = ticket, *self._submit(workers, ticket, Future())
        if not self._running and not any(queue.waiting or queue.retries for queue in self._queues.values()):
            return False
        if not (pending := [*self._running, *building]):
            self.session.stop.wait(0.1)
        for future in wait(pending, timeout=0.5, return_when=FIRST_COMPLETED).done & self._running.keys():
            ticket, trial = self._running.pop(future)
            self.ledger.add(record := future.result())
            watcher.ended(trial, record, final=not self._again(ticket, record))
            self._mind_unknown_cost(ticket, record)
        return True

    def _submit(
        self, workers: ThreadPoolExecutor, ticket: Ticket, turn: Future[bool] | None = None
    ) -> tuple[Trial, Future[TrialRecord]]:
        trial, solved = self._open(ticket)
        trial.turn = turn
        return trial, workers.submit(self._try, trial, solved)

    def _settle_standby(self, starting: Ticket | None) -> tuple[Trial, Future[TrialRecord]] | None:
        """The trial that stands by goes on if it is this ticket's, and is withdrawn if not."""
        standby, self._standby = self._standby, None
        if standby and standby[1].turn:
            standby[1].turn.set_result(standby[0] is starting)
        return standby[1:] if standby and standby[0] is starting else None

    def _stop_at_cap(self) -> None:
        if any(queue.waiting or queue.retries for queue in self._queues.values()):
            spent = f"The run has spent ${self.ledger.spent_usd:.2f}, which reaches --max-cost-usd."
            self._drop(list(self._queues.values()), f"{spent} Resume it with a higher cap, or with none.")
            self.ledger.forget_cap()

    def _mind_unknown_cost(self, ticket: Ticket, record: TrialRecord) -> None:
        paid = ticket.job.agent and ticket.job.agent.can_follow_up and record.is_done
        unknown = paid and self.max_cost_usd is not None and record.token_usage.cost_usd is None
        if unknown and record.label not in self._unpriced:
            self._unpriced.add(record.label)
            cause = "Give its model's price with --prices." if record.token_usage.input_tokens else "It gave no usage."
            log.warning("--max-cost-usd cannot count a trial of %s, whose cost is unknown. %s", record.label, cause)

    def _next(self, building: list[Future[object]]) -> Ticket | None:
        """Every case and agent gets an attempt before any gets the next. Only a paused agent is not waited for."""
        now = time.monotonic()
        awake = [queue for key, queue in self._queues.items() if self.session.paused_until.get(key, 0) <= now]
        level = min((queue.waiting[0].attempt for queue in awake if queue.waiting), default=0)
        ready = []
        for queue in awake:
            ahead = [ticket for ticket in islice(queue.waiting, self.jobs + BUILDERS) if ticket.attempt == level]
            ahead = [ticket for ticket in ahead if self._is_prepared(ticket.job, building)]
            if queue.running < queue.limit:
                ready += [*(ticket for ticket in queue.retries if ticket.not_before <= now), *ahead]
        return min(ready, key=lambda ticket: (ticket.attempt, ticket.order), default=None)

    def _take(self, ticket: Ticket) -> None:
        queue = self._queues[ticket.job.record.config_hash]
        (queue.retries if ticket.retried else queue.waiting).remove(ticket)
        queue.running += 1

    def _last_try(self, ticket: Ticket) -> TrialRecord | None:
        return self.ledger.last_try(replace(ticket.job.record, attempt=ticket.attempt))

    def _is_prepared(self, job: Job, building: list[Future[object]]) -> bool:
        """A failure is the trial's to record: it meets the same one again."""
        if self.prepare and job.record.dir not in self._prepared:
            self._prepared[job.record.dir] = self._builders.submit(self.prepare, job)
            building.append(self._prepared[job.record.dir])
        return not self.prepare or self._prepared[job.record.dir].done()

    def _open(self, ticket: Ticket) -> tuple[Trial, Path | None]:
        """The next try of an attempt, and the folder of its solve if that is over: it is never paid for twice."""
        blank, last = replace(ticket.job.record, attempt=ticket.attempt), self._last_try(ticket)
        cell, made = self.ledger.folder / blank.dir, last.tries if last else 0
        tries = [cell / try_name(ticket.attempt, number) for number in range(made, 0, -1)]
        # It need not be the last try: one that was killed, or met a full disk, may not have taken the solve over.
        solved = next((folder for folder in tries if (folder / SOLVED).exists()), None)
        number = made if solved and solved == tries[0] and not (solved / RECORD).exists() else made + 1
        record = replace(blank, tries=number, dir=f"{blank.dir}/{try_name(ticket.attempt, number)}")
        if ticket.retried:
            once.forget(older_than_sec=backoff_sec(0))
        return Trial(replace(ticket.job, record=record), self.ledger.folder / record.dir, self.session), solved

    def _try(self, trial: Trial, solved: Path | None) -> TrialRecord:
        try:
            if solved and solved != trial.folder:
                take_over(solved, trial.folder, SOLVED)
            return self.run(trial)
        except OSError as error:
            reason = f"The trial's folder could not be written: {error.strerror}. Mend that, and resume the run."
            return replace(trial.record, outcome="infra_error", fault="disk", reason=reason, error=reason)

    def _again(self, ticket: Ticket, record: TrialRecord) -> bool:
        """Act on a try's end. True if its attempt will be tried again."""
        queue, everyone = self._queues[record.config_hash], list(self._queues.values())
        queue.running -= 1
        fault = record.fault if record.outcome == "infra_error" else None
        queue.faults_in_a_row = queue.faults_in_a_row + 1 if fault in faults.PASSING else 0
        if fault in faults.LASTING:
            self._drop([queue], f"Not started, because an earlier trial of this agent could not run. {record.reason}")
        elif self.local and (fault == "disk" or (fault == "engine" and not _engine_answers())):
            self._drop(everyone, f"Not started, because the run had to stop. {record.reason}")
            self.retries = 0
        elif fault == "judge" and any(step.grading.where == "live" for step in ticket.job.case.steps):
            pass  # Only a new solve could be graded again, and the agent may be what broke the verifier.
        elif fault == "build" and NO_SUCH_IMAGE.search(record.reason):
            pass
        elif fault:
            if queue.faults_in_a_row:
                self.session.pause(record.config_hash, backoff_sec(queue.faults_in_a_row - 1))
            if ticket.retried < self.retries and not self.session.stop.is_set():
                ticket.not_before = time.monotonic() + backoff_sec(ticket.retried)
                ticket.retried += 1
                queue.retries.append(ticket)
                return True
        return False

    def _drop(self, queues: list[Queue], reason: str) -> None:
        dropped = Counter(ticket.job.record.dir for queue in queues for ticket in queue.waiting)
        if dropped:
            log.warning("%d of the trials will not run. %s", dropped.total(), reason)
        self._dropped.update(dict.fromkeys(dropped, reason))
        for queue in queues:
            queue.waiting.clear()
            queue.retries.clear()


def _engine_answers() -> bool:
    try:
        return docker.attempt("version", timeout_sec=30).status == 0
    except CbrunError:
        return False
