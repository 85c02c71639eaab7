"""The solve container's life: setup, the agent's runs, the checks that send it back, and saving its work."""

import logging
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from cbrun import docker
from cbrun.agents import transcripts
from cbrun.agents.config import Agent, Wiring
from cbrun.agents.events import Fault
from cbrun.bundle import Bundle
from cbrun.case import SCRIPTS, Command, Step
from cbrun.errors import InfraError
from cbrun.images import shims
from cbrun.images.agent import Images
from cbrun.records import Finding
from cbrun.render import render
from cbrun.text import duration, one_line
from cbrun.trial import denylist, faults, logs, workspace
from cbrun.trial.container import Container, ContainerLost, Ended, Scope, Sink, scripts
from cbrun.trial.gateway.control import Slot
from cbrun.trial.instruction import WHOLE_TASK, Instruction, instruction
from cbrun.trial.job import Trial
from cbrun.trial.session import SAVE_LABEL
from cbrun.trial.stages import INSTRUCTION, SolveStage, Stage, entrypoint_command, host_values
from cbrun.trial.watchdog import Watchdog

log = logging.getLogger(__name__)

COMMAND_TIMEOUT_SEC = 600
SLEEP_SEC = 30
FEEDBACK_BYTES = 32 << 10


def open_container(box: Container, stage: Stage, forwarded: Mapping[str, str] | None = None) -> None:
    """What every container gets first."""
    box.put(stage.files)
    if command := entrypoint_command(stage):
        box.put(scripts(command), SCRIPTS)
        box.execute(command, forwarded or {}, lambda _: None, timeout_sec=60, scope="command")


class Workbench:
    """The solve container. It is not removed while it holds work that has not been saved."""

    def __init__(self, trial: Trial, agent: Agent, images: Images, wiring: Wiring, slot: Slot) -> None:
        self.trial, self.agent, self.slot = trial, agent, slot
        self.stage = SolveStage(trial.job, agent, images, wiring, slot.volume, trial.session.label, docker.engine())
        self.forwarded = self.stage.access.forwarded | host_values(trial.case.forward)
        self.findings: list[Finding] = []
        """The denylist's, on the workspace as it was last saved."""
        if self.stage.access.needs_gateway:
            trial.session.gateway.warm()
        saved = {SAVE_LABEL: str(trial.folder.resolve())} if self.stage.saved_folder else {}
        self.box = trial.session.start(self.stage.shape, saved)
        self._unsaved = self._closed = self._set_up = self._agent_ran = False
        self._used_sec, self._follow_ups = 0.0, 0
        trial.note(limits=self.stage.limits)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        try:
            self.box.halt()
            self.trial.note(hosts=self.slot.visits())
            if self._unsaved:
                self._save_workspace(trim=True)
        finally:
            if self._unsaved:
                self.trial.session.left_work = True
                self.box.release()
                log.warning("The workspace is still in the container %s. `cbrun clean` saves it.", self.box.name)
            else:
                self.trial.session.discard(self.box)

    def solve(self, step: Step, text: Instruction, folder: Path) -> None:
        """One step's work, however it ends. Afterwards the workspace and the submission are on disk."""
        self._used_sec = 0
        try:
            with self.trial.during("setup"):
                ready = self._prepare(step, text)
            if ready:
                self._work(step, resume=False)
            self._save(step)
            while ready and (feedback := self._feedback(step, folder)):
                self._follow_up(step, feedback, folder)
                self._work(step, resume=True)
                self._save(step)
        except ContainerLost:
            if not self._agent_ran:
                raise
            # An agent can wreck its own container, and that must not earn it another try.
            self._look_for_trouble()
            self.trial.note(terminal_status="error", error=self.trial.record.error or "The agent broke its container.")
            self._save(step)
        self._collect(step, folder)

    def command(self, command: Command, out: Sink, err: Sink | None = None) -> Ended:
        """Run one of the case's commands, and leave the container's other processes alone."""
        self.box.put(scripts(command), SCRIPTS)
        forwarded = self.forwarded | host_values(command.forward)
        timeout_sec = (command.timeout_sec or COMMAND_TIMEOUT_SEC) * max(1, self.trial.rules.timeout_multiplier)
        return self.box.execute(command, forwarded, out, err, timeout_sec=timeout_sec, scope="command")

    def _prepare(self, step: Step, text: Instruction) -> bool:
        """Returns False if the agent's setup failed."""
        stage, box, first = self.stage, self.box, not self._set_up
        self._set_up = True
        if first:
            open_container(box, stage, self.forwarded)
            box.put(scripts(stage.prepare), SCRIPTS)
            box.run(stage.prepare)
        box.put(step.files + _instruction_files(text))
        if self.agent.is_oracle and step.reference and step.reference.files:
            box.put(step.reference.files.cached_tar())
        if stage.access.needs_gateway:
            self.slot.apply(stage.policies[step.name])
        for command in step.before:
            with self.trial.log("environment.log") as output:
                ended = self.command(command, output.write)
            if ended.exit_code != 0:
                raise InfraError(f"The task's {command.name} {_how(ended)}. See environment.log.", fault="setup")
        if first and (setup := stage.setup(step)) and not self._run_setup(setup):
            return False
        if hand_over := stage.hand_over(step):
            box.put(scripts(hand_over), SCRIPTS)
            box.run(hand_over)
        if first and (version := stage.version(step)):
            said = bytearray()
            if self.command(version, lambda chunk: said.extend(chunk[: 4096 - len(said)])).exit_code == 0:
                self.trial.note(cli_version=one_line(self.trial.masker.mask(said).decode(errors="replace"), 200))
        return True

    def _run_setup(self, setup: Command) -> bool:
        self.box.put(scripts(setup), SCRIPTS)
        forwarded = self.forwarded | self.stage.wiring.forwarded
        with self.trial.log("agent_setup.log") as output:
            ended = self.box.execute(setup, forwarded, output.write, timeout_sec=setup.timeout_sec or 0)
        self.trial.note(setup_ok=ended.exit_code == 0)
        if ended.exit_code != 0:
            self.trial.note(terminal_status="error")
            self.trial.blame("setup", f"The agent's setup_script {_how(ended)}. See agent_setup.log.")
        return ended.exit_code == 0

    def _work(self, step: Step, *, resume: bool) -> None:
        """Run the agent. If its provider cuts it short, wait off the clock and let it go on."""
        trial, waits = self.trial, faults.Patience(self.trial, self.agent)
        while fault := self._run_agent(step, resume):
            if self._time_left(step) <= 0 or not waits.wait_out(fault, self._used_sec):
                trial.blame(fault.kind, faults.explain(fault, self.stage.wiring))
                return
            if resume := bool(self.agent.spec.resume_command):
                self.box.put(Bundle.of({INSTRUCTION: render("prompts/continue.md.j2")}))

    def _run_agent(self, step: Step, resume: bool) -> Fault | None:
        trial, command = self.trial, self.stage.solve(step, resume=resume)
        limit_sec, scope = trial.rules.solve_sec(step), _scope(step)
        self.box.put(scripts(command), SCRIPTS)
        forwarded = self.forwarded | self.stage.wiring.forwarded | host_values(command.forward)
        watchdog = Watchdog(self.box, self.stage.workdir, trial.rules.stall_window_sec, trial.saw)
        self._unsaved = self._agent_ran = True
        began, began_by_wall = time.monotonic(), time.time()
        with (
            trial.during("solve", limit_sec, self._used_sec),
            trial.log("agent.log") as out,
            trial.log("agent_stderr.log") as err,
        ):
            # An event stream must start on a line of its own, even if the last run was cut in mid-line.
            out.write(b"\n" if out.start and logs.tail(trial.folder / "agent.log", 1) != "\n" else b"")
            apart = err.write if self.agent.spec.transcript else None
            time_left = self._time_left(step)
            ended = self.box.execute(
                command, forwarded, out.write, apart, timeout_sec=time_left, scope=scope, stalled=watchdog
            )
        self._used_sec += (elapsed := time.monotonic() - began)
        if not (trial.folder / "agent_stderr.log").stat().st_size:
            (trial.folder / "agent_stderr.log").unlink()
        if scope == "all":
            self.box.halt()
        # The monotonic clock stands still while the machine sleeps.
        if (slept := time.time() - began_by_wall - elapsed) > SLEEP_SEC:
            trial.blame("sleep", f"This machine slept for {slept:.0f} s during the solve. Keep it awake.")
        self._look_for_trouble()
        if not trial.record.fault:
            trial.note(error=self._complaint(ended, limit_sec))
        status = "timeout" if ended.why == "timeout" else "completed" if ended.exit_code == 0 else "error"
        trial.note(terminal_status=status, agent_exit_code=ended.exit_code)
        return (
            None if trial.record.fault else faults.of_provider(trial, self.agent, self.stage.wiring, ended, out.start)
        )

    def _time_left(self, step: Step) -> float:
        return self.trial.rules.solve_sec(step) - self._used_sec

    def _look_for_trouble(self) -> None:
        trouble = self.box.trouble()
        self.trial.note(oom_killed=self.trial.record.oom_killed or trouble.oom_killed)
        if trouble.fault:
            self.trial.blame(trouble.fault, trouble.message)
        elif self.slot.broken:
            self.trial.blame("engine", "cbrun's network gateway was stopped during the solve.")

    def _complaint(self, ended: Ended, limit_sec: float) -> str | None:
        """How the solve ended, if not well."""
        trial, parts = self.trial, []
        if ended.why == "timeout":
            parts.append(f"The agent was stopped at its limit of {duration(limit_sec)}.")
        elif ended.why == "stalled":
            window = duration(trial.rules.stall_window_sec)
            parts.append(f"The agent was stopped as stalled: nothing moved for {window} (--stall-window-sec).")
        elif ended.exit_code:
            said = next(path for name in ("agent_stderr.log", "agent.log") if (path := trial.folder / name).exists())
            last = logs.tail(said, 2000).strip().rpartition("\n")[2]
            parts.append(f"The agent exited with status {ended.exit_code}{f': {one_line(last, 160)}' if last else '.'}")
        if trial.record.oom_killed:
            parts.append(f"A process was killed at the memory limit of {self.stage.limits.memory_mb} MB.")
        proxied = self.stage.access.needs_gateway and trial.record.network in ("guarded", "sealed")
        if proxied and self.box.counters().get("Ip:OutNoRoutes") and not self._reached_model():
            parts.append(
                "It tried to reach the network without the proxy variables (HTTPS_PROXY), which is the only way out; "
                "if it cannot use a proxy, run it with --network open."
            )
        return " ".join(parts) or None

    def _reached_model(self) -> bool:
        """Where no endpoint is known, any request through the gateway counts."""
        hosts = {urlsplit(url).hostname for url in self.stage.wiring.endpoints}
        return any(visit.host in hosts or not hosts for visit in self.slot.visits())

    def _save(self, step: Step) -> None:
        with self.trial.during("save"):
            self._save_workspace(trim=_scope(step) == "all")
            if banned := self.trial.case.denylist:
                self.findings = denylist.scan(self.trial.folder / "workspace.tar.gz", banned)
                with suppress(ContainerLost):
                    refused = self.box.ask("tail", 1 << 16, path=shims.LOG)[1]
                    self.trial.note(denylist_warnings=denylist.install_warnings(refused))

    def _save_workspace(self, *, trim: bool) -> None:
        folder, limit_mb = self.stage.saved_folder, self.trial.rules.max_workspace_mb
        over = f"The workspace was over the limit of {limit_mb} MB (--max-workspace-mb)"
        # A patch is taken afterwards, and would delete whatever had been trimmed.
        trim = trim and all(step.submission.kind != "patch" for step in self.trial.case.steps)
        with suppress(ContainerLost):
            if trim and folder and (dropped := self.box.ask("trim", limit_mb, path=folder)[1].strip()):
                names = one_line(dropped.decode(errors="replace").replace("dropped ", "").replace("\n", ", "))
                self._remark(f"{over}, so its largest files were left out: {names}")
        try:
            self._archive(folder, "workspace.tar.gz")
        except workspace.TooLarge:
            self._archive(None, "workspace.tar.gz")
            self._remark(f"{over}, and was not saved.")
        self._unsaved = False

    def _archive(self, folder: str | None, name: str) -> None:
        # Headers and padding make a tar of many small files larger than the files.
        trial, limit_bytes = self.trial, (self.trial.rules.max_workspace_mb << 20) * 5 // 4 + (1 << 20)
        changed = workspace.save(self.box.name, folder, trial.folder / name, trial.masker, limit_bytes)
        trial.note(masked_files=tuple(dict.fromkeys([*trial.record.masked_files, *changed])))

    def _remark(self, message: str) -> None:
        finding = Finding(kind="workspace", message=message)
        self.trial.note(findings=(*self.trial.record.findings, finding), needs_review=True)

    def _feedback(self, step: Step, folder: Path) -> str | None:
        """What the agent must still mend, if it has a chance and time left."""
        trial, record = self.trial, self.trial.record
        if record.fault or self._time_left(step) <= 0 or not self.agent.can_follow_up:
            return None
        banned = [finding for finding in self.findings if finding.proof]
        if banned and record.denylist_fix_attempts < trial.rules.denylist_fix_retries:
            trial.note(denylist_fix_attempts=record.denylist_fix_attempts + 1)
            return denylist.fix_request(banned)
        for check in step.checks:
            rounds = record.check_rounds.get(check.name, 0)
            if rounds < check.retries:
                with trial.during("check"), trial.log(folder / "checks.log") as output:
                    ended = self.command(check.command, output.write)
                if ended.exit_code == 2:
                    trial.note(check_rounds={**record.check_rounds, check.name: rounds + 1})
                    size = (folder / "checks.log").stat().st_size - output.start
                    return logs.tail(folder / "checks.log", min(size, FEEDBACK_BYTES))
        return None

    def _follow_up(self, step: Step, feedback: str, folder: Path) -> None:
        trial = self.trial
        whole = not self.agent.spec.resume_command
        text = instruction(trial.case, step, self.agent, trial.rules, feedback) if whole else Instruction(feedback)
        self._follow_ups += 1
        trial.write(folder / f"instruction-{self._follow_ups + 1}.md", text.text.encode())
        self.box.put(_instruction_files(text))

    def _collect(self, step: Step, folder: Path) -> None:
        """Make the submission. The agent can break whatever this needs, so a failure leaves it empty."""
        trial, submission = self.trial, step.submission
        target, failure = trial.folder / submission.file_name, None
        if submission.kind == "answer":
            said, form = trial.folder / "agent.log", self.agent.spec.transcript
            answer = (
                "" if not said.exists() else transcripts.last_message(form, said) if form else logs.tail(said, 1 << 16)
            )
            target.unlink(missing_ok=True)
            trial.write(target, answer.encode(errors="replace"))
        if not (submission.collect or submission.hooks or submission.staged):
            return
        with trial.during("save"):
            if target.name != "workspace.tar.gz":
                target.unlink(missing_ok=True)
            with (
                trial.log(folder / "collect.log") as err,
                trial.log(target if submission.kind == "patch" else os.devnull) as out,
            ):
                try:
                    for hook in submission.hooks:
                        self.command(hook, err.write)
                    if (
                        submission.collect
                        and (ended := self.command(submission.collect, out.write, err.write)).exit_code != 0
                    ):
                        failure = _how(ended)
                except ContainerLost:
                    self._look_for_trouble()
                    failure = "could not run"
            try:
                if submission.staged:
                    self._archive(submission.staged, submission.file_name)
            except workspace.TooLarge:
                self._archive(None, submission.file_name)
                failure = "made more than --max-workspace-mb"
        if failure:
            self._remark(f"The submission may be incomplete: the script that collects it {failure}. See collect.log.")


def _instruction_files(text: Instruction) -> Bundle:
    return Bundle.of({INSTRUCTION: text.text} | ({WHOLE_TASK: text.whole} if text.whole else {}))


def _scope(step: Step) -> Scope:
    return "command" if step.submission.kind == "live" else "all"


def _how(ended: Ended) -> str:
    return f"exited with status {ended.exit_code}" if ended.why == "exit" else "ran out of time"
