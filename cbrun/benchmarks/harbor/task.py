"""One task folder becomes one Case."""

import math
import os
import re
from functools import partial
from itertools import dropwhile
from pathlib import Path, PurePosixPath
from typing import Any

from msgspec.structs import replace

from cbrun import files
from cbrun.benchmarks.harbor import compose, config, context, reward
from cbrun.benchmarks.harbor.config import Artifact, Environment, Healthcheck, StepConfig, User, unsupported
from cbrun.benchmarks.rows import image_name
from cbrun.bundle import NOTHING, Bundle, Entry
from cbrun.case import OFFLINE, Case, Command, Grading, Image, Prompt, Reach, Reference, Source, Step, Submission
from cbrun.errors import InputError
from cbrun.once import warn_once
from cbrun.render import render

LOG_FOLDERS = ("/logs/agent", "/logs/artifacts", "/logs/verifier")
LOGS = Bundle(lambda: [Entry(folder[1:], None, 0o777) for folder in LOG_FOLDERS])
FOR_WORKDIR = "/cbrun/workdir"
"""Files wait here for the working folder, which only the image may know."""
STAGED = "/cbrun/artifacts"
HOST_VARIABLE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
CANARY = re.compile(r"<!--.*canary.*-->|#.*canary.*", re.IGNORECASE)


class Task:
    def __init__(self, name: str, folder: Path, root: Path, source: Source) -> None:
        self.name, self.folder, self.root, self.source = name, folder, root.resolve(), source
        self.toml = self.path("task.toml")
        if not self.toml.exists() and (folder / "task.yaml").exists():
            raise unsupported(folder, "Terminal-Bench 1 tasks (task.yaml). Convert them with `harbor task migrate`")
        self.config = config.read_config(self.toml)
        if (folder / "trajectory.json").exists():
            raise unsupported(folder, "starting an agent from an earlier trajectory (trajectory.json)")
        # A broken script may be the very thing to mend, so files stay as they are unless Windows converted them all.
        self.exact = b"\r\n" not in self.toml.read_bytes()
        self.environment, self.image, self.workdir_files = self.container(self.config.environment, "environment")

    def path(self, *parts: str) -> Path:
        """A downloaded task could link to any file of the user's, and so hand it to an agent."""
        path = self.folder.joinpath(*parts)
        if not Path(os.path.realpath(path)).is_relative_to(self.root):
            raise InputError(f"{path} is a link that leads out of {self.root}.")
        return path

    def case(self) -> Case:
        steps: list[Step] = []
        for step in self.config.steps or [StepConfig(name="final", verifier=self.bare_verifier())]:
            steps.append(self.step(step, steps[-1] if steps else None))
        env, forward = self.variables(self.environment.env, "the agent")
        public = all(
            step.reach == Reach()
            and (step.grading.reach == Reach() or (step.grading.where, step.grading.reach) == ("fresh", OFFLINE))
            for step in steps
        )
        said = {"name": self.config.task.get("name"), **self.config.metadata}
        return Case(
            id=self.name,
            image=self.image,
            steps=tuple(steps),
            workdir=self.environment.workdir or None,
            env=env,
            forward=forward,
            limits=self.environment.limits(),
            network="open" if public else "guarded",
            start_entrypoint=True,
            reward_rule=self.config.multi_step_reward_strategy if self.config.steps else "final",
            tags={key: said[key] for key in ("name", "difficulty", "category") if isinstance(said.get(key), str)},
        )

    def bare_verifier(self) -> config.Verifier:
        """A step inherits all of the task's verifier but its timeout."""
        return config.Verifier(timeout_sec=self.config.verifier.timeout_sec)

    def container(self, environment: Environment, at: str) -> tuple[Environment, Image, Bundle]:
        """The settings, the image, and the files for the working folder, of the container that `at` defines."""
        config.check_supported(environment, self.toml)
        folder, dockerfile, tuning = self.path(at), self.path(at, "Dockerfile"), self.path(at, compose.FILE)
        if tuning.exists():
            environment = compose.with_compose(environment, tuning)
        if dockerfile.exists() and not environment.healthcheck:
            environment = replace(environment, healthcheck=compose.dockerfile_healthcheck(files.read_text(dockerfile)))
        name, main = environment.docker_image, at == "environment"
        if self.source.options.get("build", "").lower() == "true" and dockerfile.exists() and main:
            name = None
        if self.source.image and main:
            name = image_name(self.source.image, {"id": self.name, "docker_image": environment.docker_image})
        if name:
            plain = main and folder.is_dir() and not dockerfile.exists() and not tuning.exists()
            return environment, Image(name=name), self.for_workdir(folder) if plain else NOTHING
        if not dockerfile.exists():
            raise InputError(f"{self.folder}: there is no {at}/Dockerfile, and task.toml names no docker_image.")
        text = context.with_trust(files.read_text(dockerfile))
        image = Image(
            name=f"cbrun-harbor/{'-'.join(re.findall('[a-z0-9]+', self.name.lower()[:100])) or 'task'}",
            stage="environment" if main else "verifier",
            dockerfile=text,
            context=context.build_context(folder, text, exact=self.exact),
            build_timeout_sec=environment.build_timeout_sec,
        )
        return environment, image, NOTHING

    def for_workdir(self, folder: Path) -> Bundle:
        filled = folder.is_dir() and any(folder.iterdir())
        return Bundle.copy(folder, FOR_WORKDIR, exact=self.exact) if filled else NOTHING

    def variables(self, table: dict[str, str], reader: str) -> tuple[dict[str, str], dict[str, str]]:
        """The plain values, and the names that come from the host. A task reads only those that the user allows."""
        env, forward = {}, {}
        allowed = self.source.options.get("allow-env")
        for name, value in table.items():
            if not (asked := HOST_VARIABLE.fullmatch(value)):
                env[name] = value
            elif asked[1] in os.environ and asked[1] in re.split(r"[,\s]+", allowed or ""):
                forward[name] = asked[1]
                warn_once(f"The task's variable {name} gives {reader} this machine's {asked[1]}.")
            elif asked[2] is not None and (allowed is not None or asked[1] not in os.environ):
                env[name] = asked[2]
            else:
                raise InputError(
                    f"{self.toml}: the task asks for this machine's {asked[1]}, for {reader}. If you trust it, "
                    f"{'' if asked[1] in os.environ else 'set that variable and '}add: --option allow-env={asked[1]}"
                    + ("" if asked[2] is None else ". For its default, add: --option allow-env=none")
                )
        return env, forward

    def step(self, step: StepConfig, previous: Step | None) -> Step:
        at = f"steps/{step.name}" if self.config.steps else "."
        user = _user(step.agent.user, self.config.agent.user)
        text = strip_canary(files.read_text(self.path(at, "instruction.md")))
        own_files = self.for_workdir(self.path(at, "workdir")) if self.config.steps else NOTHING
        uploads = [part for part in (NOTHING if previous else self.workdir_files, own_files) if part is not NOTHING]
        # The last verifier's tests and logs must not reach this step's agent.
        stale = [*LOG_FOLDERS, *["/tests"] * (previous.grading.where == "live")] if previous else []
        before = (
            [_script("prepare", empty=stale, workdir_files=FOR_WORKDIR * bool(uploads))] if stale or uploads else []
        )
        if self.environment.healthcheck and not previous:
            before.append(_healthcheck("healthcheck.sh", self.environment.healthcheck, None))
        if own_files is not NOTHING and self.path(at, "workdir", "setup.sh").exists():
            before.append(replace(_script("step_setup"), user=user, timeout_sec=3600))
        if step.healthcheck:
            before.append(_healthcheck("step_healthcheck.sh", step.healthcheck, user))
        artifacts = self.artifacts(step)
        grading = self.grading(step, at, artifacts)
        least = step.min_reward
        return Step(
            name=step.name,
            prompt=Prompt(template="harbor/instruction.md.j2", values={"text": text}),
            files=sum(uploads, LOGS),
            before=tuple(before),
            user=user,
            timeout_sec=step.agent.timeout_sec or self.config.agent.timeout_sec,
            reach=step.agent.reach() or self.config.agent.reach() or self.environment.baseline(),
            reference=self.reference(at, user),
            submission=self.submission(step, artifacts, grading),
            grading=grading,
            min_reward=least if isinstance(least, dict) else {} if least is None else {"reward": least},
        )

    def reference(self, at: str, user: str | None) -> Reference | None:
        folder = self.path(at, "solution") if self.path(at, "solution").exists() else self.path("solution")
        if not (folder / "solve.sh").is_file():
            return None
        try:
            env, forward = self.variables(self.config.solution.env, "the reference solution")
        except InputError as error:
            # Only the oracle needs these, so other agents can still run.
            warn_once(f"The oracle cannot run: {error}")
            return None
        command = replace(
            _script("oracle"), user=user, env={"DEBIAN_FRONTEND": "noninteractive", **env}, forward=forward
        )
        return Reference(files=context.upload(folder, "/solution", exact=self.exact), command=command)

    def artifacts(self, step: StepConfig) -> list[Artifact]:
        found = [Artifact(source=a) if isinstance(a, str) else a for a in [*self.config.artifacts, *step.artifacts]]
        for item in [*found, *self.config.verifier.collect, *step.verifier.collect]:
            if item.service not in (None, "main"):
                raise unsupported(self.toml, f"compose sidecar services ({item.service})")
        for artifact in found:
            if ".." in (*artifact.path.parts, *artifact.kept_as.split("/")) or not artifact.path.name:
                raise InputError(f'{self.toml}: the artifact "{artifact.source}" may not be "/" or have ".." in it.')
        named = any(artifact.path == PurePosixPath("/logs/artifacts") for artifact in found)
        return found if named else [Artifact(source="/logs/artifacts"), *found]

    def submission(self, step: StepConfig, artifacts: list[Artifact], grading: Grading) -> Submission:
        hooks = [
            replace(
                _script("hook", command=hook.command),
                name=f"hook_{number}.sh",
                user=_user(hook.user),
                timeout_sec=hook.timeout_sec,
            )
            for number, hook in enumerate([*self.config.verifier.collect, *step.verifier.collect], 1)
        ]
        if self.config.steps and grading.where == "live":
            hooks.append(replace(_script("prepare", empty=["/tests"], workdir_files=""), name="empty_tests.sh"))
        # A live verifier brings /logs/artifacts along, which saves a command.
        if grading.where == "live" and artifacts == [Artifact(source="/logs/artifacts")]:
            return Submission(kind="live", hooks=tuple(hooks))
        collect = _script("collect", artifacts=artifacts, staged=STAGED)
        return Submission(kind="live", hooks=tuple(hooks), collect=collect, staged=STAGED)

    def grading(self, step: StepConfig, at: str, artifacts: list[Artifact]) -> Grading:
        own, general = step.verifier, self.config.verifier
        separate = (own.environment_mode or general.environment_mode) == "separate"
        environment, image, workdir_files = self.environment, None, NOTHING
        if separate:
            environment, image, workdir_files = self.verifier_container(step, at)
        tests = NOTHING if image else self.tests(at)
        env, forward = self.variables(
            {**(environment.env if separate else {}), **general.env, **own.env}, "the verifier"
        )
        kept = ["verifier", "artifacts"] if not separate and len(artifacts) == 1 else ["verifier"]
        verify = _script("verify", live=not separate, kept=kept)
        commands = [replace(verify, user=_user(own.user, general.user), env=env, forward=forward)]
        if separate:
            for artifact in artifacts:
                if artifact.path.parts[1] in ("tests", "cbrun"):
                    raise unsupported(self.toml, f"the artifact {artifact.source}, which would replace the tests")
            commands.insert(0, _script("restore", artifacts=artifacts))
            if workdir_files is not NOTHING:
                commands.insert(0, _script("prepare", empty=[], workdir_files=FOR_WORKDIR))
        key = self.source.options.get("reward")
        return Grading(
            where="fresh" if separate else "live",
            read=partial(reward.read, tests=tests, key=key),
            commands=tuple(commands),
            files=LOGS + workdir_files + tests,
            identity=files.digest(env, forward, commands[-1].user, artifacts, general.collect, own.collect, key),
            image=image,
            workdir=environment.workdir or None,
            limits=environment.limits() if separate else None,
            reach=own.reach() or general.reach() or environment.baseline(),
            timeout_sec=own.timeout_sec,
            grace_sec=60,
        )

    def verifier_container(self, step: StepConfig, at: str) -> tuple[Environment, Image | None, Bundle]:
        """An image that is named for the verifier, or built from `tests/`, has the tests in it already."""
        own, general = step.verifier.environment, self.config.verifier.environment
        environment = own or general or self.environment
        candidates = [(own, f"{at}/tests")] if self.config.steps else []
        for table, tests in [*candidates, (general, "tests")]:
            name = table.docker_image if table else None
            if name or self.path(tests, "Dockerfile").exists() or self.path(tests, compose.FILE).exists():
                return self.container(replace(environment, docker_image=name), tests)
        config.check_supported(environment, self.toml)
        return environment, None, self.workdir_files

    def tests(self, at: str) -> Bundle:
        folders = list(dict.fromkeys([self.path("tests"), self.path(at, "tests")]))
        if not any((folder / "test.sh").is_file() for folder in folders):
            raise InputError(f"{folders[-1] / 'test.sh'} is missing.")
        return sum((context.upload(folder, "/tests", exact=self.exact) for folder in folders), NOTHING)


def strip_canary(text: str) -> str:
    """Drop the leading lines that mark a task as no training data, and the blank lines after them."""
    lines = dropwhile(lambda line: CANARY.fullmatch(line.strip()), text.split("\n"))
    return "\n".join(dropwhile(lambda line: not line.strip(), lines))


def _user(*choices: User) -> str | None:
    return next((str(user) for user in choices if user is not None), None)


def _script(name: str, **values: Any) -> Command:
    return Command(name=f"{name}.sh", script=render(f"harbor/{name}.sh.j2", **values))


def _healthcheck(name: str, check: Healthcheck, user: str | None) -> Command:
    one_try = check.timeout_sec + max(check.interval_sec, check.start_interval_sec) + 1
    script = _script("healthcheck", check=check, limit=math.ceil(check.timeout_sec))
    return replace(script, name=name, user=user, timeout_sec=check.start_period_sec + (check.retries + 2) * one_try)
