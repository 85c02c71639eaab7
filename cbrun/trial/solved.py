"""Marking a solve as over, so that it is never paid for twice."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from cbrun import files
from cbrun.case import Denylist, Step, Submission
from cbrun.records import TrialRecord
from cbrun.runfolder import SOLVED, WORKSPACE, read_record
from cbrun.trial import denylist, verdict
from cbrun.trial.job import Trial

UNSAVED = "unsaved.json"


class Unsaved(Struct, frozen=True):
    """A solve that is over, and whose workspace is still in its container."""

    record: TrialRecord
    must_pass: Denylist | None
    """A violation would have sent the agent back to work, and then the solve is not over."""


def mark(trial: Trial) -> None:
    """The last step's submission is on disk."""
    if _only_judging_is_left(trial):
        verdict.note_spending(trial)
        files.write_bytes(trial.folder / SOLVED, verdict.encoded(trial, trial.record))


def mark_unsaved(trial: Trial, step: Step, must_pass: Denylist | None) -> None:
    """Saving failed. The solve counts once its workspace is rescued, if nothing else needs its container."""
    plain = step.submission == Submission() and not step.checks and step.grading.where != "live"
    if plain and step is trial.case.steps[-1] and _only_judging_is_left(trial):
        verdict.note_spending(trial)
        files.write_bytes(trial.folder / UNSAVED, verdict.encoded(trial, Unsaved(trial.record, must_pass)))


def mark_rescued(folder: Path, masked_files: Sequence[str]) -> None:
    """A try's workspace is on disk after all."""
    if (folder / UNSAVED).exists():
        unsaved = read_record(folder / UNSAVED, Unsaved)
        if not (unsaved.must_pass and verdict.violation(denylist.scan(folder / WORKSPACE, unsaved.must_pass))):
            names = tuple(name.encode(errors="replace").decode() for name in masked_files)
            files.write_json(folder / SOLVED, replace(unsaved.record, masked_files=names))
        (folder / UNSAVED).unlink()


def _only_judging_is_left(trial: Trial) -> bool:
    return not trial.record.fault and (len(trial.case.steps) == 1 or trial.case.reward_rule == "final")
