"""Making what the grading gets, where that is not simply the saved workspace."""

import os
from pathlib import Path

from cbrun.agents import transcripts
from cbrun.case import Submission
from cbrun.runfolder import WORKSPACE
from cbrun.trial import logs, workspace
from cbrun.trial.container import ContainerLost
from cbrun.trial.workbench import Workbench


def collect(bench: Workbench, submission: Submission, folder: Path) -> None:
    """The agent can break whatever this needs, so a failure leaves the submission empty, with a remark."""
    trial, target = bench.trial, bench.trial.folder / submission.file_name
    if target.name != WORKSPACE:
        target.unlink(missing_ok=True)
    if submission.kind == "answer":
        trial.write(target, _answer(trial.folder / "agent.log", bench.agent.spec.transcript).encode(errors="replace"))
    if not (submission.collect or submission.hooks or submission.staged):
        return
    with trial.during("save"):
        try:
            failure = _run_commands(bench, submission, folder)
        except ContainerLost:
            bench.look_for_trouble()
            failure = "could not run"
        if submission.staged and not bench.archive(submission.staged, submission.file_name):
            failure = "made more than --max-workspace-mb"
    if failure:
        trial.remark(f"The submission may be incomplete: the script that collects it {failure}. See collect.log.")


def _answer(log: Path, form: str | None) -> str:
    if not log.exists():
        return ""
    return transcripts.last_message(form, log) if form else logs.tail(log, 1 << 16)


def _run_commands(bench: Workbench, submission: Submission, folder: Path) -> str | None:
    """Returns how `collect` failed, if it did. An interrupt waits for this, or the finished solve would be lost."""
    trial, is_patch = bench.trial, submission.kind == "patch"
    with trial.log(folder / "collect.log") as err, trial.log(submission.file_name if is_patch else os.devnull) as out:
        if is_patch and trial.record.masked_files:
            # A patch holds a binary file compressed, where masking cannot see a secret.
            with workspace.some_files(trial.folder / WORKSPACE, trial.record.masked_files) as masked:
                bench.box.put(masked, bench.stage.workdir)
        for hook in submission.hooks:
            bench.command(hook, err.write, finish=True)
        ended = submission.collect and bench.command(submission.collect, out.write, err.write, finish=True)
    return ended.how if ended and ended.exit_code != 0 else None
