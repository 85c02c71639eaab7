"""One step's solve: the agent's runs, the waits for its provider, and the checks that send it back to work."""

import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

from cbrun.agents.events import Fault
from cbrun.case import Step
from cbrun.errors import InfraError
from cbrun.images import shims
from cbrun.records import Finding
from cbrun.render import render
from cbrun.runfolder import WORKSPACE
from cbrun.text import duration, one_line
from cbrun.trial import denylist, faults, logs, solved, submission
from cbrun.trial.container import ContainerLost, Ended, Scope
from cbrun.trial.instruction import Instruction, instruction
from cbrun.trial.stages import host_values
from cbrun.trial.watchdog import Watchdog
from cbrun.trial.workbench import Workbench

SLEEP_SEC = 30
FEEDBACK_BYTES = 32 << 10


class Solve:
    def __init__(self, bench: Workbench, step: Step, folder: Path) -> None:
        self.bench, self.step, self.folder = bench, step, folder
        self.trial, self.agent, self.stage, self.box = bench.trial, bench.agent, bench.stage, bench.box
        self._scope: Scope = "command" if step.submission.kind == "live" else "all"
        self._limit_sec, self._used_sec = self.trial.rules.solve_sec(step), 0.0
        self._findings: list[Finding] = []
        self._rounds = count(2)

    def run(self, text: Instruction) -> list[Finding]:
        """However it ends, the workspace and the submission are then on disk. Returns the denylist's findings."""
        self.trial.note(prompt_by_reference=self.trial.record.prompt_by_reference or text.by_reference)
        try:
            with self.trial.during("setup"):
                ready = self.bench.prepare(self.step, text)
            if ready:
                self._work(resume=False)
            self._save()
            while ready and (feedback := self._feedback()):
                self._follow_up(feedback)
                self._work(resume=True)
                self._save()
        except ContainerLost:
            if not self.bench.used:
                raise
            # An agent can wreck its own container, and that must not earn it another try.
            self.bench.look_for_trouble()
            self.trial.note(terminal_status="error", error=self.trial.record.error or "The agent broke its container.")
            self._save()
        submission.collect(self.bench, self.step.submission, self.folder)
        return self._findings

    @property
    def _time_left(self) -> float:
        return self._limit_sec - self._used_sec

    @property
    def _may_go_on(self) -> bool:
        return not self.trial.record.fault and self._time_left > 0 and self.agent.can_follow_up

    @property
    def _may_fix(self) -> bool:
        """A banned import would send the agent back to work."""
        return self._may_go_on and self.trial.record.denylist_fix_attempts < self.trial.rules.denylist_fix_retries

    def _work(self, *, resume: bool) -> None:
        """Run the agent. If its provider cuts it short, wait off the clock and let it go on."""
        waits = faults.Patience(self.trial, self.agent)
        while fault := self._run_agent(resume):
            if self._time_left <= 0 or not waits.wait_out(fault, self._used_sec):
                self.trial.blame(fault.kind, faults.explain(fault, self.stage.wiring))
                return
            if resume := bool(self.agent.spec.resume_command):
                self.box.put(Instruction(render("prompts/continue.md.j2")).files())

    def _run_agent(self, resume: bool) -> Fault | None:
        trial, command = self.trial, self.stage.solve(self.step, resume=resume)
        forwarded = self.bench.forwarded | self.stage.wiring.forwarded | host_values(command.forward)
        watchdog = Watchdog(self.box, self.stage.workdir, trial.rules.stall_window_sec, trial.saw)
        self.bench.unsaved = self.bench.used = True
        began, began_by_wall = time.monotonic(), time.time()
        with (
            trial.during("solve", self._limit_sec, self._used_sec),
            trial.log("agent.log") as out,
            trial.log("agent_stderr.log") as err,
        ):
            # An event stream must start on a line of its own, even if the last run was cut in mid-line.
            out.write(b"\n" if out.start and logs.tail(trial.folder / "agent.log", 1) != "\n" else b"")
            apart = err.write if self.agent.spec.transcript else None
            ended = self.box.execute(
                command, forwarded, out.write, apart, timeout_sec=self._time_left, scope=self._scope, stalled=watchdog
            )
        self._used_sec += (elapsed := time.monotonic() - began)
        if not (trial.folder / "agent_stderr.log").stat().st_size:
            (trial.folder / "agent_stderr.log").unlink()
        if self._scope == "all":
            self.box.halt()
        # The monotonic clock stands still while the machine sleeps.
        if (slept := time.time() - began_by_wall - elapsed) > SLEEP_SEC:
            trial.blame("sleep", f"This machine slept for {slept:.0f} s during the solve. Keep it awake.")
        self.bench.look_for_trouble()
        status = "timeout" if ended.why == "timeout" else "completed" if ended.exit_code == 0 else "error"
        trial.note(terminal_status=status, agent_exit_code=ended.exit_code)
        if trial.record.fault:
            return None
        trial.note(error=self._complaint(ended))
        return faults.of_provider(trial, self.agent, self.stage.wiring, ended, out.start)

    def _complaint(self, ended: Ended) -> str | None:
        """How the solve ended, if not well."""
        trial, parts = self.trial, []
        if ended.why == "timeout":
            parts.append(f"The agent was stopped at its limit of {duration(self._limit_sec)}.")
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
        if proxied and not self._reached_model() and self.box.counters().get("Ip:OutNoRoutes"):
            parts.append(
                "It tried to reach the network without the proxy variables (HTTPS_PROXY), which is the only way out; "
                "if it cannot use a proxy, run it with --network open."
            )
        return " ".join(parts) or None

    def _reached_model(self) -> bool:
        """Where no endpoint is known, any request through the gateway counts."""
        hosts = {urlsplit(url).hostname for url in self.stage.wiring.endpoints}
        return any(visit.host in hosts or not hosts for visit in self.bench.slot.visits())

    def _save(self) -> None:
        with self.trial.during("save"):
            try:
                self.bench.save(trim=self._scope == "all")
            except (OSError, InfraError):
                with suppress(OSError):
                    solved.mark_unsaved(self.trial, self.step, self.trial.case.denylist if self._may_fix else None)
                raise
            if banned := self.trial.case.denylist:
                self._findings = denylist.scan(self.trial.folder / WORKSPACE, banned)
                with suppress(ContainerLost):
                    refused = self.box.ask("tail", 1 << 16, path=shims.LOG)[1]
                    self.trial.note(denylist_warnings=denylist.install_warnings(refused))

    def _feedback(self) -> str | None:
        """What the agent must still mend, if it has a chance and time left."""
        trial, record, said = self.trial, self.trial.record, self.folder / "checks.log"
        if not self._may_go_on:
            return None
        banned = [finding for finding in self._findings if finding.proof]
        if banned and self._may_fix:
            trial.note(denylist_fix_attempts=record.denylist_fix_attempts + 1)
            return denylist.fix_request(banned)
        for check in self.step.checks:
            rounds = record.check_rounds.get(check.name, 0)
            if rounds < check.retries:
                with trial.during("check"), trial.log(said) as output:
                    ended = self.bench.command(check.command, output.write)
                if ended.exit_code == 2:
                    trial.note(check_rounds={**record.check_rounds, check.name: rounds + 1})
                    return logs.tail(said, min(said.stat().st_size - output.start, FEEDBACK_BYTES))
        return None

    def _follow_up(self, feedback: str) -> None:
        trial, whole = self.trial, not self.agent.spec.resume_command
        text = instruction(trial.case, self.step, self.agent, trial.rules, feedback) if whole else Instruction(feedback)
        trial.write(self.folder / f"instruction-{next(self._rounds)}.md", text.text.encode())
        self.box.put(text.files())
