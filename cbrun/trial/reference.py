"""Playing a case's reference solution, whose run says which tests must run."""

import logging
import tempfile
from pathlib import Path

from msgspec.structs import replace

from cbrun import files
from cbrun.agents.config import Wiring, from_spec
from cbrun.agents.spec import builtin_path
from cbrun.case import Case, Step
from cbrun.errors import InfraError
from cbrun.images.agent import Images
from cbrun.once import once
from cbrun.records import FinalReport
from cbrun.runfolder import read_record
from cbrun.trial.gateway.control import Slot
from cbrun.trial.grading import Grader
from cbrun.trial.instruction import Instruction
from cbrun.trial.job import Trial
from cbrun.trial.solve import Solve
from cbrun.trial.workbench import Workbench

log = logging.getLogger(__name__)


def alone(case: Case, step: Step) -> Case:
    return replace(case, steps=(step,))


def play(trial: Trial, images: Images, slot: Slot) -> None:
    """Have `oracle` solve the one step of a trial, and leave the submission in its folder."""
    oracle, plain = from_spec(builtin_path("oracle")), replace(images, solve=images.judge, mounts=())
    with Workbench(trial, oracle, plain, Wiring(), slot, keep=False) as bench:
        Solve(bench, trial.case.steps[0], trial.folder).run(Instruction(""))
    if trial.record.fault:
        raise InfraError(f"The reference solution could not be played: {trial.record.error}", fault=trial.record.fault)


def reference_report(trial: Trial, step: Step, images: Images, slot: Slot) -> FinalReport | None:
    """Cached on the host. None if there is no reference or it does not pass: then every collected test must."""
    grading = step.grading
    if not (grading.calibrated and step.reference):
        return None
    key = files.digest(step.reference, grading.files, grading.scripts, grading.commands, images.judge.id)
    path = files.cache_root() / "references" / f"{key}.json"

    def calibrate() -> FinalReport | None:
        if path.exists():
            return read_record(path, FinalReport)
        # A run's own short clocks or closed network must not decide which tests count.
        mode = trial.rules.network if trial.rules.network in ("open", "host") else None
        rules = replace(
            trial.rules,
            agent_timeout_sec=None,
            test_timeout_sec=max(trial.rules.judge_sec(grading), grading.timeout_sec, 600),
            timeout_multiplier=1,
            stall_window_sec=0,
            network=mode,
            block_host=(),
        )
        job = replace(trial.job, case=replace(alone(trial.case, step), denylist=None), rules=rules)
        with tempfile.TemporaryDirectory(prefix="cbrun-") as scratch:
            played = Trial(job, Path(scratch), trial.session)
            with Grader(played, step, images.judge, slot) as grader:
                play(played, images, slot)
                report = grader.grade(played.folder, None, None, calibrating=True)
        if report.judge_error:
            raise InfraError(f"The judge failed on the reference solution: {report.judge_error}", fault="judge")
        if report.reward != 1:
            log.warning("%s: its reference solution fails (%s) Run `cbrun check`.", trial.case.id, report.reason)
            return None
        files.write_json(path, report)
        return report

    return once(("reference", key), calibrate)
