"""What a case of several steps adds to a trial. Most cases have one, whose folder is the trial's own."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from cbrun.case import Step
from cbrun.records import FinalReport, StepRecord
from cbrun.runfolder import WORKSPACE
from cbrun.trial.job import Trial
from cbrun.trial.replay import link_or_copy


def due(trial: Trial, reports: Sequence[FinalReport]) -> Iterator[Step]:
    """The caller adds each step's report to `reports`. After one that falls short, only gates are still graded."""
    going = True
    for step in trial.case.steps:
        if going or not step.prompt:
            yield step
            going = going and _may_go_on(trial, step, reports[-1])


def _may_go_on(trial: Trial, step: Step, report: FinalReport) -> bool:
    rewards = {**report.details.get("rewards", {}), "reward": report.reward}
    enough = all((rewards.get(key) or 0) >= least for key, least in step.min_reward.items())
    return enough and not report.judge_error and not trial.record.fault


def earlier_workspace(trial: Trial, folder: Path) -> str | None:
    """What the step before left, relative to this step's folder."""
    done = trial.record.steps
    return os.path.relpath(trial.folder / done[-1].dir / WORKSPACE, folder) if done else None


def keep_submission(trial: Trial, step: Step, folder: Path) -> None:
    """The next step replaces the trial's own copy."""
    for name in {WORKSPACE, step.submission.file_name}:
        link_or_copy(trial.folder / name, folder / name)


def note(trial: Trial, step: Step, report: FinalReport, folder: Path) -> None:
    if len(trial.case.steps) > 1:
        status = trial.record.terminal_status if step.prompt else None
        place = folder.relative_to(trial.folder).as_posix()
        record = StepRecord(
            name=step.name, reward=report.reward, reason=report.reason, terminal_status=status, dir=place
        )
        trial.note(steps=(*(kept for kept in trial.record.steps if kept.name != step.name), record))
