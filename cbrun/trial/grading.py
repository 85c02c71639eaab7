"""Running a step's grading: in a fresh container, in the live one, or on the host."""

import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import msgspec
from msgspec.structs import replace

from cbrun import docker
from cbrun.bundle import NOTHING, Bundle, Entry
from cbrun.case import SCRIPTS, Evidence, Step
from cbrun.errors import InfraError
from cbrun.images.build import Built, ensure
from cbrun.records import FinalReport
from cbrun.trial.container import Container, ContainerLost, Ended, Scope, scripts
from cbrun.trial.gateway.control import Slot
from cbrun.trial.job import Trial
from cbrun.trial.stages import JudgeStage, grading_commands, grading_policy, host_values
from cbrun.trial.workbench import Workbench


def reference_file(report: FinalReport | None) -> Bundle:
    """Only root may read the names of the tests that must run."""
    return Bundle(lambda: [Entry("reference.json", msgspec.json.encode(report), 0o600)]) if report else NOTHING


class Grader:
    """One step's grading. Given a spare, a fresh container starts at once and waits, empty, while the agent works."""

    def __init__(self, trial: Trial, step: Step, image: Built, slot: Slot) -> None:
        self.trial, self.step, self.grading, self.slot = trial, step, step.grading, slot
        self.stage: JudgeStage | None = None
        self._early: Container | None = None
        if self.grading.where == "fresh":
            if self.grading.image:
                image = ensure(self.grading.image, force=trial.rules.force_image)
            self.stage = JudgeStage(trial.job, self.grading, image, slot.volume, trial.session.label, docker.engine())

    def __enter__(self) -> Self:
        if self.stage and self.stage.access.needs_gateway:
            self.trial.session.gateway.warm()
        if self.stage and self.trial.session.spares.acquire(blocking=False):
            self._early = self.trial.session.start(self.stage.shape)
        return self

    def __exit__(self, *_: object) -> None:
        if box := self._take_early():
            self.trial.session.discard(box)

    def _take_early(self) -> Container | None:
        box, self._early = self._early, None
        if box:
            self.trial.session.spares.release()
        return box

    def grade(
        self, folder: Path, bench: Workbench | None, reference: FinalReport | None, *, calibrating: bool = False
    ) -> FinalReport:
        trial, budget_sec = self.trial, self.trial.rules.judge_sec(self.grading)
        with trial.during("judge", budget_sec), tempfile.TemporaryDirectory(prefix="cbrun-") as scratch:
            evidence = Evidence(
                folder=folder,
                submission=folder / self.step.submission.file_name,
                output=Path(scratch, "output"),
                exit_code=None,
                timed_out=False,
                oom_killed=False,
                timeout_sec=budget_sec,
                stop=trial.session.stop,
                label=trial.session.label,
            )
            evidence.output.touch()
            (folder / "judge.log").touch()
            if self.stage:
                return self._in_fresh(self.stage, evidence, reference_file(reference), calibrating)
            if self.grading.where == "live" and bench:
                return self._in_live(bench, evidence)
            return self.grading.read(evidence)

    def _in_fresh(self, stage: JudgeStage, evidence: Evidence, reference: Bundle, calibrating: bool) -> FinalReport:
        session, box = self.trial.session, self._take_early()
        if box and not box.alive:
            box = session.discard(box)
        box = box or session.start(stage.shape)
        try:
            box.put(stage.files)
            stage.start_entrypoint(box, stage.access.forwarded)
            if stage.access.needs_gateway:
                self.slot.apply(stage.policy)
            submission, place = evidence.submission, self.grading.submission_dir
            if not submission.name.endswith(".tar.gz"):
                box.put(Bundle.copy(submission, submission.name, exact=True), place)
            elif complaint := box.unpack(submission, place):
                self._raise_trouble(box)
                return FinalReport(reward=0, reason=f"The submission could not be unpacked: {complaint}")
            return self._run(box, evidence, reference, stage.access.forwarded, "all", calibrating)
        finally:
            session.discard(box)

    def _in_live(self, bench: Workbench, evidence: Evidence) -> FinalReport:
        if bench.stage.access.needs_gateway and self.trial.record.network in ("guarded", "sealed"):
            self.slot.apply(grading_policy(self.trial.rules, self.grading))
        try:
            return self._run(bench.box, evidence, NOTHING, bench.forwarded, "command", False)
        except ContainerLost as error:
            self._raise_trouble(bench.box)
            return FinalReport(reward=0, reason=f"The agent left its container unfit for grading. {error}")

    def _run(
        self,
        box: Container,
        evidence: Evidence,
        reference: Bundle,
        forwarded: Mapping[str, str],
        scope: Scope,
        calibrating: bool,
    ) -> FinalReport:
        trial, grading = self.trial, self.grading
        commands = grading_commands(trial.job, grading, calibrating=calibrating)
        if grading.files:
            box.put(grading.files.cached_tar())
        box.put((grading.scripts + reference).under(SCRIPTS) + scripts(*commands))
        ended, deadline = Ended("exit"), time.monotonic() + evidence.timeout_sec + grading.grace_sec
        with trial.log(evidence.output) as out, trial.log(evidence.folder / "judge.log") as err:
            for command in commands:
                timeout_sec = command.timeout_sec or deadline - time.monotonic()
                values = {**forwarded, **host_values(command.forward)}
                ended = box.execute(command, values, out.write, err.write, timeout_sec=timeout_sec, scope=scope)
                if ended.exit_code != 0:
                    break
        trial.note(judge_exit_code=ended.exit_code)
        trouble = box.trouble()
        trial.note(oom_killed=trial.record.oom_killed or trouble.oom_killed)
        facts = {"exit_code": ended.exit_code, "timed_out": ended.why == "timeout", "oom_killed": trouble.oom_killed}
        report = grading.read(replace(evidence, **facts))
        if trouble.fault and (report.reward or 0) < 1:
            raise InfraError(trouble.message, fault=trouble.fault)
        return report

    def _raise_trouble(self, box: Container) -> None:
        if (trouble := box.trouble()).fault:
            raise InfraError(trouble.message, fault=trouble.fault)
