"""Writing a run folder: its lock, its plan and its summary. Trials write their own records."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec
from msgspec.structs import replace

from cbrun import files, runfolder
from cbrun.errors import InputError
from cbrun.records import SCHEMA_VERSION, TrialRecord
from cbrun.runfolder import PLAN, Plan, Run
from cbrun.trial.session import new_run_id

log = logging.getLogger(__name__)

SUMMARY = "summary.json"
PAGE = "report.html"

Attempt = tuple[str, str, str, int]


def attempt_of(record: TrialRecord) -> Attempt:
    return record.case_id, record.case_hash, record.config_hash, record.attempt


def existing_run(folder: Path) -> Run:
    """The run in a folder, or an empty one."""
    if not (folder / PLAN).is_file():
        for name in (SUMMARY, PAGE):
            if (folder / name).exists():
                raise InputError(f"{folder} holds a {name} that is not of a cbrun run. Give another --out.")
        return Run(folder=folder, plan=Plan(run_id=new_run_id()), trials=[], earlier_tries=[])
    run = runfolder.read_run(folder)
    if run.plan.public:
        raise InputError(f"{folder} is a public export, which cannot be run again. Give another --out.")
    return run


@contextmanager
def owning(folder: Path) -> Iterator[None]:
    """Be the only process that writes to a run folder."""
    with ExitStack() as stack:
        try:
            stack.enter_context(files.locked(folder / ".lock", wait=False))
        except BlockingIOError:
            raise InputError(f"another cbrun is writing to {folder}. Wait for it, or give another --out.") from None
        except OSError as error:
            raise InputError(f"--out {folder} cannot be written: {error.strerror}.") from None
        yield


class Ledger:
    """The run as it stands, kept in step with the folder."""

    def __init__(self, run: Run, plan: Plan) -> None:
        self.folder, self.plan = run.folder, plan
        self._last = {attempt_of(trial): trial for trial in run.trials if trial.dir}
        self._earlier = list(run.earlier_tries)
        self._solves: set[object] = set()
        self.spent_usd = 0.0
        for trial in (*self._last.values(), *self._earlier):
            self._count_cost(trial)
        self._due, self._changed = 0.0, True
        # A command with work to do writes the plan first and the page last, so a page that is newer shows everything.
        as_saved = msgspec.json.decode(msgspec.json.encode(plan), type=Plan)
        same = as_saved == run.plan and all(trial.is_done for trial in run.trials)
        self._page_is_current = same and _written_at(self.folder / PAGE) > _written_at(self.folder / PLAN)
        try:
            if not self._page_is_current:
                files.write_json(self.folder / PLAN, plan)
        except OSError as error:
            raise InputError(f"--out {self.folder} cannot be written: {error.strerror}.") from None

    def last_try(self, blank: TrialRecord) -> TrialRecord | None:
        return self._last.get(attempt_of(blank))

    def add(self, record: TrialRecord) -> None:
        before = self.last_try(record)
        if before and before.started_at and before.dir != record.dir:
            self._earlier.append(before)
        self._last[attempt_of(record)], self._changed = record, True
        self._count_cost(record)

    def _count_cost(self, record: TrialRecord) -> None:
        """A try that only judged again carries the usage of the solve that it took over."""
        solve = attempt_of(record), record.solve_seconds, record.token_usage
        if record.token_usage.cost_usd and solve not in self._solves:
            self._solves.add(solve)
            self.spent_usd += record.token_usage.cost_usd

    def explain(self, reasons: dict[str, str]) -> None:
        """Say why the attempts that were never started, by their cell's folder, did not run."""
        cells = [
            replace(cell, blank=replace(cell.blank, reason=reasons.get(cell.blank.dir, cell.blank.reason)))
            for cell in self.plan.cells
        ]
        self.plan, self._changed = replace(self.plan, cells=tuple(cells)), True
        _optional(PLAN, lambda: files.write_json(self.folder / PLAN, self.plan))

    def forget_cap(self) -> None:
        """A cap holds for `--resume` until it has stopped the run. To resume after that is to ask for more."""
        request = {name: value for name, value in self.plan.request.items() if name != "max_cost_usd"}
        self.plan = replace(self.plan, request=request)
        _optional(PLAN, lambda: files.write_json(self.folder / PLAN, self.plan))

    def run(self) -> Run:
        trials = [
            self._last.get((*attempt_of(cell.blank)[:3], attempt)) or replace(cell.blank, attempt=attempt, dir="")
            for cell in self.plan.cells
            for attempt in range(1, cell.attempts + 1)
        ]
        return Run(folder=self.folder, plan=self.plan, trials=trials, earlier_tries=self._earlier)

    def keep_up(self) -> None:
        """Rewrite the summary if it is out of date, but spend only a small share of the time on that."""
        if self._changed and (began := time.monotonic()) >= self._due:
            self.write_summary()
            self._due = time.monotonic() + min(5, 1 + 10 * (time.monotonic() - began))

    def write_summary(self) -> None:
        run, self._changed = self.run(), False
        summary = {"schema_version": SCHEMA_VERSION, "trials": run.trials, "aggregate": {}}

        def aggregate() -> None:
            from cbrun.report.summary import aggregate

            summary["aggregate"] = aggregate(run.trials, run.earlier_tries)

        _optional("The aggregate", aggregate)
        _optional(SUMMARY, lambda: files.write_json(self.folder / SUMMARY, summary))

    def publish(self, trials: list[TrialRecord]) -> None:
        """The end of a command: the summary, the page, and the short form of its own trials."""

        def page() -> None:
            from cbrun.report.page import write_page

            write_page([self.run()], self.folder / PAGE)

        def matrix() -> None:
            from cbrun.report.tables import short_form

            print(short_form(self.run(), trials), flush=True)

        self.write_summary()
        if not self._page_is_current:
            _optional(PAGE, page)
        _optional("The matrix", matrix)


def _written_at(path: Path) -> int:
    return path.stat().st_mtime_ns if path.exists() else 0


def _optional(what: str, write: Callable[[], object]) -> None:
    """The records are the results. What is derived from them never changes a verdict or an exit status."""
    try:
        write()
    except Exception as error:
        log.warning("%s could not be written: %s. The trials' records are whole; try `cbrun report`.", what, error)
