"""The containers and commands of a trial, worked out without Docker. The trial and its `replay.sh` both follow them."""

import math
import os
from collections.abc import Mapping
from functools import cached_property

from msgspec.structs import replace

from cbrun import trust
from cbrun.agents import spec as specs
from cbrun.agents.config import Agent, Wiring
from cbrun.bundle import NOTHING, Bundle
from cbrun.case import AGENT_USER, OFFLINE, Case, Command, Grading, Reach, Step
from cbrun.docker import Engine
from cbrun.errors import InputError
from cbrun.images import runtime
from cbrun.images.agent import Images
from cbrun.images.build import Built
from cbrun.images.toolkit import toolkit_dir
from cbrun.records import Limits
from cbrun.render import render
from cbrun.trial import logfile, network
from cbrun.trial.container import Container, Shape
from cbrun.trial.instruction import INSTRUCTION
from cbrun.trial.job import Job, Rules
from cbrun.trial.network import Access, Policy

CA_FILE = "/cbrun/ca.crt"
DEFAULT_LIMITS = Limits(cpus=4, memory_mb=8192, pids=8192)


def enforced(wanted: Limits, engine: Engine | None) -> Limits:
    """The case's limits, else the defaults, as far as the engine has that much and can enforce it."""
    cpus, memory_mb = wanted.cpus or DEFAULT_LIMITS.cpus, wanted.memory_mb or DEFAULT_LIMITS.memory_mb
    limits = replace(wanted, cpus=cpus, memory_mb=memory_mb, pids=wanted.pids or DEFAULT_LIMITS.pids)
    if engine is None:
        return limits
    return replace(
        limits,
        cpus=min(cpus or 0, engine.cpus) if "cpus" in engine.enforces else None,
        memory_mb=min(memory_mb or 0, engine.memory_mb) if "memory" in engine.enforces else None,
        pids=limits.pids if "pids" in engine.enforces else None,
    )


def host_values(names: Mapping[str, str]) -> dict[str, str]:
    """The values of a case's `forward`."""
    for name in set(names.values()) - os.environ.keys():
        raise InputError(f"The task needs the variable {name}, which is not set.")
    return {inside: os.environ[name] for inside, name in names.items()}


def solve_policy(case: Case, rules: Rules, step: Step, wiring: Wiring) -> Policy:
    mode, only = rules.mode(case), step.reach.only
    github = network.GITHUB_HOSTS if case.block_github and rules.block_github else ()
    if only is not None or mode == "sealed":
        only = (*(only or ()), *rules.allow_host)
    reach = Reach(only=only, blocked=(*step.reach.blocked, *github, *rules.block_host))
    return Policy(mode=mode, reach=reach, endpoints=wiring.endpoints)


def grading_policy(rules: Rules, grading: Grading) -> Policy:
    """A grading that is given the internet gets it without a proxy, as in its own harness, unless the user says so."""
    if grading.where == "fresh" and grading.reach == Reach() and rules.network in (None, "open", "host"):
        return Policy(mode=rules.network or "open", reach=grading.reach)
    return Policy(mode="guarded", reach=grading.reach)


class Stage:
    """A container's shape, and the files that it starts with."""

    def __init__(
        self,
        case: Case,
        image: Built,
        *,
        workdir: str | None,
        limits: Limits,
        access: Access,
        engine: Engine | None,
        options: tuple[str, ...] = (),
    ) -> None:
        self.image, self.access, self.limits = image, access, enforced(limits, engine)
        self.workdir = workdir or image.workdir or "/"
        self.entrypoint: Command | None = None
        if case.start_entrypoint and image.entrypoint:
            script = render("entrypoint.sh.j2", entrypoint=image.entrypoint)
            self.entrypoint = Command(name="entrypoint.sh", script=script, user=None)
        online = access.needs_gateway or "--network=none" not in access.docker_args
        self.ca = trust.ca_bundle() if online else b""
        self.files = access.files + (Bundle.of({CA_FILE: self.ca}) if self.ca else NOTHING)
        # An image that names its own bundle may have a CA of the task's in it.
        ca_variables = [name for name in trust.CA_VARIABLES if self.ca and name not in image.variables]
        memory = self.limits.memory_mb and f"{self.limits.memory_mb}m"
        flags = {
            "workdir": self.workdir,
            "cpus": self.limits.cpus,
            "memory": memory,
            "memory-swap": memory if engine is None or "swap" in engine.enforces else None,
            "pids-limit": self.limits.pids,
            "gpus": self.limits.gpus,
            "platform": image.platform if engine and image.arch != engine.arch else None,
        }
        addresses = {port: access.addresses.get(port, "127.0.0.1").replace("::1", "[::1]") for port in access.forwards}
        self.shape = Shape(
            image=image.id,
            options=(
                *(f"--{flag}={value}" for flag, value in flags.items() if value),
                *runtime.volume_mount(runtime.runtime_image(), runtime.RUNTIME_DIR),
                *access.docker_args,
                *options,
            ),
            forwards=tuple(f"{addresses[port]}:{port}={socket}" for port, socket in access.forwards.items()),
            user=image.user or "0",
            env=dict.fromkeys(ca_variables, CA_FILE) | access.env,
        )

    def start_entrypoint(self, box: Container, forwarded: Mapping[str, str]) -> None:
        if self.entrypoint:
            box.execute(self.entrypoint, forwarded, lambda _: None, timeout_sec=60, scope="command")


class JudgeStage(Stage):
    """A fresh container for one grading."""

    def __init__(
        self, job: Job, grading: Grading, image: Built, volume: str, label: str, engine: Engine | None
    ) -> None:
        self.policy, case = grading_policy(job.rules, grading), job.case
        super().__init__(
            case,
            image,
            workdir=grading.workdir or (None if grading.image else case.workdir),
            limits=grading.limits or case.limits,
            access=network.access(self.policy, volume, label),
            engine=engine,
            options=grading.docker_args,
        )


def grading_commands(job: Job, grading: Grading, *, calibrating: bool = False) -> list[Command]:
    env = {"CBRUN_JUDGE_TIMEOUT_SEC": str(math.ceil(job.rules.judge_sec(grading)))}
    env |= {"CBRUN_CALIBRATING": "1"} if calibrating else {}
    return [replace(command, env=command.env | env) for command in grading.commands]


class SolveStage(Stage):
    """The container that the agent works in, and the agent's commands."""

    def __init__(
        self, job: Job, agent: Agent, images: Images, wiring: Wiring, volume: str, label: str, engine: Engine | None
    ) -> None:
        self.job, self.agent, self.wiring, case = job, agent, wiring, job.case
        self.policies = {step.name: solve_policy(case, job.rules, step, wiring) for step in case.steps}
        live = [step.grading.reach for step in case.steps if step.grading.where == "live"]
        first = self.policies[case.steps[0].name]
        # The way out is fixed when the container starts, so it must serve whichever phase needs most.
        offline = all(reach.only == () for reach in (*live, *(policy.reach for policy in self.policies.values())))
        widest = replace(first, reach=OFFLINE if offline else replace(first.reach, only=None))
        super().__init__(
            case,
            images.solve,
            workdir=case.workdir,
            limits=case.limits,
            access=network.access(widest, volume, label),
            engine=engine,
            options=images.mounts,
        )
        self.shape = replace(self.shape, user=images.judge.user or "0", env=self.shape.env | case.env)
        self.saved_folder = None if self.workdir == "/" else self.workdir

    def user(self, step: Step) -> str:
        user = step.user or self.shape.user
        if user.partition(":")[0] in ("root", "0"):
            return AGENT_USER if self.agent.gives_up_root(self.job.case) else "root"
        return user

    def home(self, step: Step) -> str | None:
        """None leaves a task's own user the HOME that the image gives it."""
        return self.agent.spec.home or {"root": "/root", AGENT_USER: f"/home/{AGENT_USER}"}.get(self.user(step))

    @cached_property
    def prepare(self) -> Command:
        step = self.job.case.steps[0]
        wants_user = any(self.user(step) == AGENT_USER for step in self.job.case.steps)
        script = render("prepare.sh.j2", add_user=wants_user, home=self.home(step), log=logfile.PATH)
        return Command(name="prepare.sh", script=script)

    def hand_over(self, step: Step) -> Command | None:
        user, home = self.user(step), self.home(step)
        ours = user == AGENT_USER and step.user != AGENT_USER and self.job.case.hand_over
        folders = [folder for folder in (home, self.saved_folder if ours else None) if folder]
        if user == "root" or not folders:
            return None
        return Command(name="hand_over.sh", script=render("hand_over.sh.j2", user=user, folders=folders))

    def setup(self, step: Step) -> Command | None:
        spec = self.agent.spec
        if not spec.setup_script:
            return None
        command = self._spec_command("setup.sh", spec.setup_script, step, "the spec's setup_script")
        return replace(command, user="root" if self.home(step) else command.user, timeout_sec=spec.setup_timeout_sec)

    def version(self, step: Step) -> Command | None:
        script = self.agent.spec.version_command
        return self._spec_command("version.sh", script, step, "the spec's version_command") if script else None

    def solve(self, step: Step, *, resume: bool = False) -> Command:
        spec = self.agent.spec
        if self.agent.is_oracle and step.reference:
            return replace(step.reference.command, name="solve.sh")
        if resume and spec.resume_command:
            return self._spec_command("resume.sh", spec.resume_command, step, "the spec's resume_command", solving=True)
        return self._spec_command("solve.sh", spec.command, step, "the spec's command", solving=True)

    def _spec_command(self, name: str, text: str, step: Step, what: str, *, solving: bool = False) -> Command:
        agent, home = self.agent, self.home(step)
        routing = logfile.route(text)
        body = specs.fill(
            routing.script,
            model=agent.resolved_model or "",
            instruction=INSTRUCTION,
            log=logfile.PATH,
            workdir=self.workdir,
            home=home or "${HOME}",
            effort=agent.reasoning_effort or "",
        )
        toolkit = agent.spec.toolkit and toolkit_dir(agent.spec.toolkit, agent.cli_version or "latest")
        script = render(
            "agent.sh.j2",
            what=what,
            body=body.strip("\n"),
            env={**({"HOME": home} if home else {}), **agent.spec.env, **self.wiring.settings},
            toolkit=toolkit,
            forwarded=list(self.wiring.forwarded),
            stdin=INSTRUCTION if solving and agent.spec.prompt_via == "stdin" else None,
            merge=not (solving and agent.spec.transcript),
            log=logfile.PATH,
            routing=routing,
        )
        return Command(name=name, script=script, user=self.user(step))
