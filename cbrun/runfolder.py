"""Reading a run folder, which is the database. `runs.ledger` writes it.

run.json                           the plan: one cell for each case and agent configuration
summary.json, report.html          derived from the records
<case>/<label>/attempt-1/          a try; a later one of the same attempt is attempt-1-try-2
    trial.json                     its record, written once
"""

import os
import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cbrun.errors import InputError
from cbrun.records import SCHEMA_VERSION, FinalReport, TrialRecord

T = TypeVar("T")

PLAN = "run.json"
RECORD = "trial.json"
REPORT = "final_report.json"
SOLVED = "solved.json"
"""The record so far, once only judging is left. A folder that has it is never solved again."""
WORKSPACE = "workspace.tar.gz"


class Cell(Struct, frozen=True, kw_only=True):
    """The attempts of one version of a case with one agent configuration."""

    blank: TrialRecord
    """The record of an attempt that has not run. Its `dir` is the cell's folder."""
    attempts: int
    case_hashes: dict[str, str] = {}
    source: str = ""
    """A key of the plan's `sources`."""


class Plan(Struct, frozen=True, kw_only=True):
    schema_version: int = SCHEMA_VERSION
    run_id: str
    cells: tuple[Cell, ...] = ()
    sources: dict[str, dict[str, Any]] = {}
    configs: dict[str, dict[str, Any]] = {}
    """What each `config_hash` stands for."""
    request: dict[str, Any] = {}
    """The last command, for `--resume`."""
    public: bool = False
    """Written by `cbrun export public`: it names no hidden test."""


class Run(Struct, frozen=True, kw_only=True):
    folder: Path
    plan: Plan
    trials: list[TrialRecord]
    """One for each planned attempt, from its last try."""
    earlier_tries: list[TrialRecord]
    """The recorded tries that a later one replaced. They were paid for too."""

    def final_report(self, trial: TrialRecord) -> FinalReport | None:
        path = self.folder / trial.dir / REPORT
        return read_record(path, FinalReport) if trial.dir and path.exists() else None


def try_name(attempt: int, number: int) -> str:
    return f"attempt-{attempt}" + (f"-try-{number}" if number > 1 else "")


def try_folders(cell_folder: Path) -> dict[int, list[int]]:
    """The tries that have been started, in order, by attempt."""
    found: dict[int, list[int]] = {}
    for name in os.listdir(cell_folder) if cell_folder.is_dir() else ():  # noqa: PTH208 (10,000 of them)
        if match := re.fullmatch(r"attempt-(\d+)(?:-try-(\d+))?", name):
            found.setdefault(int(match[1]), []).append(int(match[2] or 1))
    return {attempt: sorted(numbers) for attempt, numbers in found.items()}


def read_record(path: Path, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except msgspec.DecodeError as error:
        raise InputError(f"{path}: not a record that cbrun wrote: {error}") from None


def read_plan(folder: Path) -> Plan:
    if not (folder / PLAN).is_file():
        raise InputError(f"{folder} is not a run folder: it has no {PLAN}.")
    if read_record(folder / PLAN, _Versioned).schema_version > SCHEMA_VERSION:
        raise InputError(f"{folder} was written by a later cbrun. Upgrade cbrun to open it.")
    return read_record(folder / PLAN, Plan)


class _Versioned(Struct):
    schema_version: int


def read_run(folder: Path) -> Run:
    """Open a run, finished or still going."""
    plan, trials, earlier = read_plan(folder), [], []
    for cell in plan.cells:
        started = try_folders(folder / cell.blank.dir)
        for attempt in range(1, cell.attempts + 1):
            last = replace(cell.blank, attempt=attempt, dir="")
            for index, number in enumerate(started.get(attempt, ())):
                earlier += [last] if index and last.started_at else []
                name = f"{cell.blank.dir}/{try_name(attempt, number)}"
                try:
                    last = read_record(folder.joinpath(name, RECORD), TrialRecord)
                except FileNotFoundError:
                    reason = "This trial has started and not finished."
                    last = replace(cell.blank, attempt=attempt, tries=number, dir=name, reason=reason)
            trials.append(last)
    return Run(folder=folder, plan=plan, trials=trials, earlier_tries=earlier)
