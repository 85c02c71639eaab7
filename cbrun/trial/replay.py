"""A trial's `scripts/`: everything that ran, and `replay.sh`, which runs it again with only bash and docker."""

import math
import os
import shutil
from pathlib import Path
from typing import Any

from cbrun.bundle import NOTHING, Bundle
from cbrun.case import Command, Step
from cbrun.images import runtime
from cbrun.images.agent import Images
from cbrun.images.build import dockerfiles
from cbrun.render import render
from cbrun.runfolder import RECORD, REPORT, SOLVED
from cbrun.trial.gateway.control import replay_files
from cbrun.trial.instruction import Instruction
from cbrun.trial.job import Job
from cbrun.trial.secrets import Masker
from cbrun.trial.stages import JudgeStage, SolveStage, Stage, grading_commands, grading_policy

_placed: dict[str, Path] = {}


def link_or_copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)


def take_over(old: Path, new: Path, last: str | None = None) -> None:
    """Give a new try what an old one's solve left, but not its verdict. `last` is the file that marks it whole."""
    judged = {RECORD, REPORT, SOLVED, "judge.log", "error.log", "scripts"}
    for path in [
        *(path for path in old.rglob("*") if path.relative_to(old).parts[0] not in judged),
        *old.glob(last or "-"),
    ]:
        # What a grading adds to may not be shared with the old try.
        shared = path.name.endswith(".tar.gz") or path.name in ("agent.log", last)
        if path.is_file() and not path.is_symlink():
            (target := new / path.relative_to(old)).parent.mkdir(parents=True, exist_ok=True)
            (link_or_copy if shared else shutil.copy)(path, target)


def _place(bundle: Bundle, target: Path) -> None:
    """Trials share one copy of their data, even where the cache is on another disk."""
    earlier = _placed.get(bundle.digest)
    if earlier != target:
        link_or_copy(earlier if earlier and earlier.exists() else bundle.cached_tar(), target)
    _placed[bundle.digest] = target


def _named(*commands: Command | None) -> Bundle:
    return Bundle.of({command.name: command.script for command in commands if command})


class Scripts:
    """Collects what each part of a step runs, and writes it. The hidden files are written only for the judge's part."""

    def __init__(self, job: Job, step: Step, images: Images, folder: Path, masker: Masker) -> None:
        self._job, self._step, self._folder, self._masker = job, step, folder / "scripts", masker
        self.step_folder = folder
        self._values: dict[str, Any] = {"solve": None, "judge": None, "overruled": None}
        tools = runtime.runtime_image()
        lifeline = Bundle(lambda: [entry for entry in tools.context.entries if entry.path == "lifeline.sh"])
        self._write(images.recipes + Bundle.of(dockerfiles(tools)) + lifeline)

    def add_solve(self, stage: SolveStage, text: Instruction, earlier_workspace: str | None) -> None:
        step, policy = self._step, stage.policies[self._step.name]
        (self.step_folder / "instruction.md").write_bytes(self._masker.mask((text.whole or text.text).encode()))
        solve, submission = stage.solve(step), step.submission
        commands = [stage.prepare, *step.before, stage.setup(step), stage.hand_over(step)]
        others = [stage.version(step), stage.solve(step, resume=True), submission.collect, *submission.hooks]
        self._write(_named(*commands, *others, *(check.command for check in step.checks), solve))
        self._write(replay_files(policy) if stage.access.needs_gateway else NOTHING)
        reference = step.reference.files if stage.agent.is_oracle and step.reference else NOTHING
        secret = {**stage.wiring.forwarded, **stage.access.forwarded, **self._job.case.forward}
        self._values["solve"] = {
            **self._container(stage, {"task": step.files + stage.files, "reference": reference}),
            "commands": [self._call(stage, command, secret) for command in filter(None, commands)],
            "agent": self._call(stage, solve, secret),
            "limit_sec": math.ceil(self._job.rules.solve_sec(step)),
            "variables": list(secret),
            "earlier_workspace": earlier_workspace,
            "saved_folder": stage.saved_folder,
            "pointer": text.text if text.whole else None,
        }
        self._finish()

    def add_judge(self, stage: Stage | None, reference: Bundle, overruled: str | None = None) -> None:
        """`stage` is the fresh container's, or the solve's for a live grading, or None for one on the host."""
        grading = self._step.grading
        if stage:
            commands = grading_commands(self._job, grading)
            helpers = grading.scripts + _named(*commands, grading.shell) + reference
            self._write(helpers)
            fresh = isinstance(stage, JudgeStage)
            if fresh and stage.access.needs_gateway:
                self._write(replay_files(grading_policy(self._job.rules, grading)).under("judge"))
            self._values["judge"] = {
                **self._container(stage, {"judge": stage.files if fresh else NOTHING, "hidden": grading.files}),
                "fresh": fresh,
                "helpers": [(f"{entry.mode:o}", entry.path) for entry in helpers.entries if entry.content is not None],
                "commands": [self._call(stage, command, stage.access.forwarded) for command in commands],
                "shell": grading.shell and self._call(stage, grading.shell, {}),
                "limit_sec": math.ceil(self._job.rules.judge_sec(grading) + grading.grace_sec),
                "submission": self._step.submission.file_name,
                "submission_dir": grading.submission_dir,
            }
        self._values["overruled"] = overruled
        self._finish()

    def _container(self, stage: Stage, inputs: dict[str, Bundle]) -> dict[str, Any]:
        names = {f"inputs/{name}.tar": bundle for name, bundle in inputs.items() if bundle}
        for name, bundle in names.items():
            _place(bundle, self._folder / name)
        self._write(_named(entrypoint := stage.entrypoint))
        arguments = stage.shape.run_args()
        # The slot's volume is the one argument that a replay has a name of its own for.
        sockets = next((at for at, word in enumerate(arguments) if ",dst=/run/cbrun-gateway," in word), None)
        return {
            "image": stage.image,
            "arguments": arguments if sockets is None else arguments[: sockets - 1] + arguments[sockets + 1 :],
            "gateway": sockets is not None,
            "inputs": list(names),
            "entrypoint": entrypoint and self._call(stage, entrypoint, {}),
        }

    def _call(self, stage: Stage, command: Command, forwarded: dict[str, str]) -> dict[str, Any]:
        return {"name": command.name, "arguments": stage.shape.exec_args(command, forwarded | command.forward)}

    def _finish(self) -> None:
        tools = runtime.runtime_image()
        volume = {"name": runtime.volume_name(tools), "image": tools.alias, "label": runtime.VOLUME_LABEL}
        self._write(Bundle.of({"replay.sh": render("replay.sh.j2", **self._values, tools=volume)}))

    def _write(self, bundle: Bundle) -> None:
        masked = [e._replace(content=self._masker.mask(e.read())) for e in bundle.entries if e.content is not None]
        Bundle(masked.copy).write_to(self._folder)
