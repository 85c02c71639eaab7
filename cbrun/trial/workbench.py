"""The solve container: making it ready, running a case's commands in it, and keeping its work safe."""

import logging
import re
from contextlib import suppress
from typing import Self

from cbrun import docker
from cbrun.agents.config import Agent, Wiring
from cbrun.bundle import NOTHING
from cbrun.case import Command, Step
from cbrun.errors import InfraError
from cbrun.images.agent import Images
from cbrun.runfolder import WORKSPACE
from cbrun.text import one_line
from cbrun.trial import solved, workspace
from cbrun.trial.container import ContainerLost, Ended, Sink, scripts
from cbrun.trial.gateway.control import Slot
from cbrun.trial.instruction import Instruction
from cbrun.trial.job import Trial
from cbrun.trial.session import SAVE_LABEL
from cbrun.trial.stages import SolveStage, host_values

log = logging.getLogger(__name__)

COMMAND_TIMEOUT_SEC = 600


class Workbench:
    """It is not removed while it holds work that has not been saved."""

    def __init__(
        self, trial: Trial, agent: Agent, images: Images, wiring: Wiring, slot: Slot, *, keep: bool = True
    ) -> None:
        """Without `keep` the work is not worth rescuing, and the trial's folder need not be in a run."""
        self.trial, self.agent, self.slot = trial, agent, slot
        self._keep = keep
        self.stage = SolveStage(trial.job, agent, images, wiring, slot.volume, trial.session.label, docker.engine())
        self.forwarded = self.stage.access.forwarded | host_values(trial.case.forward)
        if self.stage.access.needs_gateway:
            trial.session.gateway.warm()
        saved = {SAVE_LABEL: str(trial.folder.resolve())} if keep and self.stage.saved_folder else {}
        self.box = trial.session.start(self.stage.shape, saved)
        self.unsaved = self.used = False
        """An agent has run: since the last saving, and at all."""
        self._closed = self._set_up = False
        run_as = "root" if self.stage.user(trial.case.steps[0]) == "root" else "nonroot"
        trial.note(limits=self.stage.limits, run_as=run_as)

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
            if self.unsaved:
                self.save(trim=True)
                solved.mark_rescued(self.trial.folder, self.trial.record.masked_files)
        finally:
            if self.unsaved and self._keep:
                self.trial.session.left_work = True
                self.box.release()
                log.warning("The workspace is still in the container %s. `cbrun clean` saves it.", self.box.name)
            else:
                self.trial.session.discard(self.box)

    def prepare(self, step: Step, text: Instruction) -> bool:
        """All that comes before the agent, off its clock. Returns False if the agent's own setup failed."""
        stage, box, first = self.stage, self.box, not self._set_up
        self._set_up = True
        # One archive, since each costs the container several processes.
        given = step.files + text.files() + scripts(stage.solve(step))
        box.put((stage.files + scripts(stage.prepare) if first else NOTHING) + given)
        if first:
            stage.start_entrypoint(box, self.forwarded)
            box.run(stage.prepare)
        if self.agent.is_oracle and step.reference and step.reference.files:
            box.put(step.reference.files.cached_tar())
        if stage.access.needs_gateway:
            self.slot.apply(stage.policies[step.name])
        for command in step.before:
            with self.trial.log("environment.log") as output:
                ended = self.command(command, output.write)
            if ended.exit_code != 0:
                raise InfraError(f"The task's {command.name} {ended.how}. See environment.log.", fault="setup")
        if first and (setup := stage.setup(step)) and not self._run_setup(setup):
            return False
        if hand_over := stage.hand_over(step):
            box.run(hand_over)
        if first and (version := stage.version(step)):
            said = bytearray()
            if self.command(version, lambda chunk: said.extend(chunk[: 4096 - len(said)])).exit_code == 0:
                self.trial.note(cli_version=one_line(self.trial.masker.text(said.decode(errors="replace")), 200))
        return True

    def _run_setup(self, setup: Command) -> bool:
        forwarded = self.forwarded | self.stage.wiring.forwarded
        with self.trial.log("agent_setup.log") as output:
            ended = self.box.execute(setup, forwarded, output.write, timeout_sec=setup.timeout_sec or 0)
        self.trial.note(setup_ok=ended.exit_code == 0)
        if ended.exit_code != 0:
            self.trial.note(terminal_status="error")
            self.trial.blame("setup", f"The agent's setup_script {ended.how}. See agent_setup.log.")
        return ended.exit_code == 0

    def command(self, command: Command, out: Sink, err: Sink | None = None, *, finish: bool = False) -> Ended:
        """Run one of the case's commands, and leave the container's other processes alone."""
        forwarded = self.forwarded | host_values(command.forward)
        timeout_sec = (command.timeout_sec or COMMAND_TIMEOUT_SEC) * max(1, self.trial.rules.timeout_multiplier)
        return self.box.execute(command, forwarded, out, err, timeout_sec=timeout_sec, scope="command", finish=finish)

    def look_for_trouble(self) -> None:
        trouble = self.box.trouble()
        self.trial.note(oom_killed=self.trial.record.oom_killed or trouble.oom_killed)
        if trouble.fault:
            self.trial.blame(trouble.fault, trouble.message)
        elif self.slot.broken:
            self.trial.blame("engine", "cbrun's network gateway was stopped during the solve.")

    def save(self, *, trim: bool) -> None:
        """Write `workspace.tar.gz`. With `trim`, one that is over the limit loses its largest files."""
        folder, limit_mb = self.stage.saved_folder, self.trial.rules.max_workspace_mb
        over = f"The workspace was over the limit of {limit_mb} MB (--max-workspace-mb)"
        # A patch is taken afterwards, and would delete whatever had been trimmed.
        trim = trim and all(step.submission.kind != "patch" for step in self.trial.case.steps)
        with suppress(ContainerLost):
            said = self.box.ask("trim", limit_mb, path=folder)[1] if trim and folder else b""
            # The reply may also hold the shell's notice of a process that was killed, or du's complaints.
            if dropped := re.findall(r"(?m)^dropped (.*)", said.decode(errors="replace")):
                self.trial.remark(f"{over}, so its largest files were left out: {one_line(', '.join(dropped))}")
        if not self.archive(folder, WORKSPACE):
            self.trial.remark(f"{over}, and was not saved.")
        self.unsaved = False

    def archive(self, folder: str | None, name: str) -> bool:
        """False if the folder is too large. The archive is then empty."""
        # Headers and padding make a tar of many small files larger than the files.
        trial, limit_bytes = self.trial, (self.trial.rules.max_workspace_mb << 20) * 5 // 4 + (1 << 20)
        try:
            changed = workspace.save(self.box.name, folder, trial.folder / name, trial.masker, limit_bytes)
        except workspace.TooLarge:
            self.archive(None, name)
            return False
        trial.note(masked_files=tuple(dict.fromkeys([*trial.record.masked_files, *changed])))
        return True
