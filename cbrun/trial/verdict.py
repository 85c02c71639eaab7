"""From a trial's reports and faults to its outcome, its reason and its record."""

import errno
import logging
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from cbrun import files
from cbrun.agents import transcripts
from cbrun.agents.prices import priced
from cbrun.errors import CannotRun, InfraError, InputError, Interrupted
from cbrun.records import FinalReport, Finding, TrialRecord
from cbrun.runfolder import RECORD, REPORT
from cbrun.text import count, one_line
from cbrun.trial.job import Trial, now

log = logging.getLogger(__name__)

MAX_LISTED = 50
"""Of findings and masked files in a record. The report has every finding."""


def encoded(trial: Trial, value: Any) -> bytes:
    """As JSON, with each text masked. Masking the JSON itself could break it."""

    def masked(item: Any) -> Any:
        if isinstance(item, dict):
            return {masked(key): masked(inner) for key, inner in item.items()}
        if isinstance(item, list | tuple):
            return [masked(inner) for inner in item]
        return trial.masker.text(item).encode(errors="replace").decode() if isinstance(item, str) else item

    return msgspec.json.format(msgspec.json.encode(masked(msgspec.to_builtins(value))), indent=2) + b"\n"


@contextmanager
def recording(trial: Trial, pending: Path) -> Iterator[None]:
    """Turn whatever ends the block into an outcome, and write the record. `pending` exists once the solve is over."""
    interrupted = False
    try:
        try:
            yield
        finally:
            trial.await_turn()
    except Interrupted:
        interrupted = True
        trial.note(outcome="not_run", reason="The run was interrupted. Resume it to run this trial.")
    except (CannotRun, InputError) as error:
        fault = "input" if isinstance(error, InputError) else None
        trial.note(outcome="not_run", reason=str(error), error=str(error), fault=fault)
    except InfraError as error:
        name = "build.log" if error.fault == "build" else "error.log"
        disk = b"no space left on device" in error.log.lower() + str(error).lower().encode()
        _fail(trial, "disk" if disk else error.fault, f"{error}{f' See {name}.' if error.log else ''}", name, error.log)
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            _fail(trial, "disk", "This machine's disk is full. Free some room, and resume the run.")
        else:
            message = f"cbrun itself failed ({one_line(repr(error))}). See error.log, and please report it."
            _fail(trial, "cbrun", message, "error.log", traceback.format_exc().encode())
    note_spending(trial)
    names = {path.stem: path.name for path in sorted(trial.folder.glob("*.log"))}
    names |= {"final_report": REPORT} if (trial.folder / REPORT).exists() else {}
    spent, record = trial.record.phase_seconds, trial.record
    trial.note(finished_at=now(), solve_seconds=spent.get("solve"), logs=names)
    trial.note(judge_seconds=None if interrupted else spent.get("judge"))
    trial.note(findings=record.findings[:MAX_LISTED], masked_files=record.masked_files[: MAX_LISTED * 20])
    data = encoded(trial, trial.record)
    trial.record = msgspec.json.decode(data, type=TrialRecord)
    if not (interrupted and pending.exists()):
        try:
            files.write_bytes(trial.folder / RECORD, data)
        except OSError as error:
            trial.note(
                outcome="infra_error", fault="disk", reason=f"The record could not be written: {error.strerror}."
            )


def _fail(trial: Trial, fault: str, message: str, name: str = "", details: bytes = b"") -> None:
    trial.blame(fault, message)
    judge_error = message if trial.phase == "judge" else None
    trial.note(outcome="infra_error", reason=trial.record.error or message, judge_error=judge_error)
    if details:
        with suppress(OSError):
            trial.write(name, details)


def note_spending(trial: Trial) -> None:
    """Reading usage is reporting, so a fault in it must not touch the verdict."""
    record, said = trial.record, trial.folder / "agent.log"
    if record.transcript and not record.rescored_from and said.exists():
        try:
            usage = transcripts.read_usage(record.transcript, said)
            trial.note(token_usage=priced(usage, record.model, trial.rules.prices))
        except Exception as error:
            log.warning("%s: the token usage could not be read: %r", said, error)


def violation(findings: Sequence[Finding]) -> str | None:
    if not (findings := [finding for finding in findings if finding.proof]):
        return None
    first, more = findings[0], f" (and {count(len(findings) - 1, 'more finding')})" if len(findings) > 1 else ""
    return f"The denylist is violated at {first.file}:{first.line}{more}: {first.message}"


def conclude(trial: Trial, reports: Sequence[FinalReport]) -> None:
    """A pass stays a pass. Anything less is the agent's failure only if nothing else went wrong."""
    last, record = reports[-1], trial.record
    rewards = [report.reward for report in reports if report.reward is not None]
    reward, reason = last.reward, last.reason
    judge_error = next((report.judge_error for report in reports if report.judge_error), None)
    if trial.case.reward_rule == "mean" and len(reports) > 1 and not judge_error and rewards:
        reward = sum(rewards) / len(rewards)
        reason = f"The mean reward of {count(len(rewards), 'step')} is {reward:g}. The last step: {last.reason}"
    if not (trial.folder / REPORT).exists():
        files.write_bytes(trial.folder / REPORT, encoded(trial, last))
    if reward is not None and reward >= 1:
        outcome = "passed"
        trial.note(fault=None)
    elif record.fault or judge_error:
        trial.blame("judge", f"The judge failed: {judge_error}")
        outcome, reason = "infra_error", trial.record.error or reason
    elif reward is None:
        outcome = "not_run"
    else:
        outcome, reason = "failed", f"{record.error} {reason}" if record.error else reason
    solved = [step for step in record.steps if step.terminal_status]
    short = [number for number, step in enumerate(solved, 1) if (step.reward or 0) < 1]
    counted = last.final.total_count or (last.judge_mode == "final_tests" and reward is not None)
    findings = dict.fromkeys([*record.findings, *(finding for report in reports for finding in report.findings)])
    trial.note(
        reward=reward,
        outcome=outcome,
        reason=reason,
        judge_error=judge_error,
        needs_review=record.needs_review or any(report.needs_review for report in reports),
        judge_timed_out=any(report.judge_timed_out for report in reports),
        tests_passed=last.final.passed_count if counted else None,
        test_count=last.final.total_count if counted else None,
        findings=tuple(findings),
        passed_steps=len(solved) - len(short) if solved else int(outcome == "passed"),
        failed_step=short[0] if short else 1 if outcome == "failed" and not solved else None,
    )


def reopened(solved: TrialRecord, asked: TrialRecord) -> TrialRecord:
    """What a solve found out, under the identity of the try that now judges it, and without any earlier verdict."""
    identity = (
        "dir",
        "attempt",
        "tries",
        "case_hash",
        "cbrun_version",
        "judge_timeout_sec",
        "denylist_enforced",
        "rescored_from",
    )
    blank = TrialRecord(case_id="", backend="", label="", config_hash="", case_hash="", cbrun_version="")
    verdict = ("reward", "outcome", "reason", "judge_error", "judge_exit_code", "judge_timed_out", "denylist_violation")
    own = tuple(finding for finding in solved.findings if finding.kind == "workspace")
    cleared = {"fault": None, "error": None} if solved.fault == "judge" or solved.judge_error else {}
    return replace(
        solved,
        **{name: getattr(asked, name) for name in identity},
        **{name: getattr(blank, name) for name in verdict},
        **cleared,
        findings=own,
        needs_review=bool(own),
        phase_seconds={phase: seconds for phase, seconds in solved.phase_seconds.items() if phase != "judge"},
    )


def note_other_image(trial: Trial, solved: TrialRecord) -> None:
    if solved.judge_image_id and solved.judge_image_id != trial.record.judge_image_id:
        message = "The recorded image is gone from this engine, so the case's current image was used."
        log.warning("%s × %s: %s", solved.case_id, solved.label, message)
        trial.note(findings=(*trial.record.findings, Finding(kind="image", message=message)))
