"""A Case: all that a trial needs to know of a task, whichever benchmark it came from.

Cases are pickled for other machines, so files are Bundles and functions are module-level (or partials of such).

Every container has cbrun's own tools, read-only, in /opt/cbrun/bin: bash, GNU tar, gzip and find, the busybox
commands, and (for root) python3. They are not on PATH. A Command is saved as /cbrun/scripts/<name> and run by that
bash, in the case's working folder, with the image's variables.
"""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from cbrun.bundle import NOTHING, Bundle
from cbrun.files import digest
from cbrun.records import FinalReport, Limits, NetworkMode

TOOLS = "/opt/cbrun/bin"
SCRIPTS = "/cbrun/scripts"
AGENT_USER = "cbagent"


class Image(Struct, frozen=True, kw_only=True):
    """How to get an image. Without a `dockerfile` it is `name`, pulled if the engine lacks it.

    Otherwise it is built and tagged `name:stage-<hash of its inputs>`. Each of `parents` is made first and given to
    the build as an argument, as in `ARG BASE` and `FROM $BASE`.
    """

    name: str
    stage: str = "image"
    dockerfile: str | None = None
    context: Bundle = NOTHING
    parents: "dict[str, Image]" = {}
    alias: str | None = None
    """A readable full name that is pointed at the build too."""
    platform: str | None = None
    """Pins an architecture, as in "linux/amd64"."""
    prefer: str | None = None
    """The name of a local image that is used instead, if the engine has it."""
    build_timeout_sec: float | None = None


class Command(Struct, frozen=True, kw_only=True):
    name: str
    """Its file name, such as "judge.sh"."""
    script: str
    user: str | None = "root"
    """None is the image's own user."""
    env: dict[str, str] = {}
    forward: dict[str, str] = {}
    """Variables whose values come from the host and are masked: name inside → name on the host."""
    timeout_sec: float | None = None
    """None: the grading's whole budget, or 600 s for a command outside a grading."""


class Reach(Struct, frozen=True, kw_only=True):
    """What a phase may reach, besides the model endpoints of a solve."""

    only: tuple[str, ...] | None = None
    """None is the whole internet; () is nothing. A name covers its subdomains, `*.name` only those, `=name` only
    itself. An address or a CIDR range is allowed too."""
    blocked: tuple[str, ...] = ()


OFFLINE = Reach(only=())


class Denylist(Struct, frozen=True, kw_only=True):
    """The upstream packages and modules of the product to be built."""

    install_ban: tuple[str, ...] = ()
    import_ban: tuple[str, ...] = ()
    ecosystem: str = ""


class Prompt(Struct, frozen=True, kw_only=True):
    """A template's name and its values.

    The trial adds `time_limit` (words, or None), `network` (the mode), `blocks_github`, and `inline`, which is false
    when the text must be short enough for one argument.
    """

    template: str
    values: dict[str, Any] = {}


class Submission(Struct, frozen=True, kw_only=True):
    """What the grading gets. The working folder is saved as `workspace.tar.gz` whatever this says.

    folder  the workspace; or, with `staged`, that folder after `collect` has filled it, as `submission.tar.gz`
    patch   the output of `collect`, as `patch.diff`
    answer  the agent's last message (the end of its log, if it has no transcript), as `answer.txt`
    live    the container, its processes left running; a fresh grading gets the `staged` folder
    """

    kind: Literal["folder", "patch", "answer", "live"] = "folder"
    hooks: tuple[Command, ...] = ()
    """Run before `collect`. A failure is only logged."""
    collect: Command | None = None
    staged: str | None = None

    @property
    def file_name(self) -> str:
        folder = "submission.tar.gz" if self.staged else "workspace.tar.gz"
        return {"patch": "patch.diff", "answer": "answer.txt"}.get(self.kind, folder)


class Check(Struct, frozen=True, kw_only=True):
    """Runs in the solve container when the agent stops. Exit status 2 sends its output to the agent as more work."""

    name: str
    command: Command
    retries: int


class Evidence(Struct, frozen=True, kw_only=True):
    """What a grading left, for `Grading.read`."""

    folder: Path
    """The step's folder. `read` may add files to it."""
    submission: Path
    output: Path
    """The standard output of the grading's commands, in a scratch file. Their standard error is `judge.log`."""
    exit_code: int | None
    """Of the last command that ran; a non-zero one ends the grading. None if time ran out or none ran."""
    timed_out: bool
    oom_killed: bool
    timeout_sec: float
    stop: threading.Event | None = None
    """Set when the user interrupts the run."""
    label: str = ""
    """NAME=VALUE, for any container that `read` starts."""


class Grading(Struct, frozen=True, kw_only=True):
    """How a submission is scored.

    fresh  in a new container. The submission is unpacked (an archive) or placed (a file) in `submission_dir`
    live   in the solve container, with its processes still running
    host   by `read` alone

    Commands get the budget in CBRUN_JUDGE_TIMEOUT_SEC, and are killed `grace_sec` after it.
    """

    where: Literal["fresh", "live", "host"] = "fresh"
    read: Callable[[Evidence], FinalReport]
    commands: tuple[Command, ...] = ()
    scripts: Bundle = NOTHING
    """Readable helpers of the commands. They are placed beside them, and in the trial's `scripts/`."""
    files: Bundle = NOTHING
    """Hidden data, unpacked at / and owned by root."""
    identity: str = ""
    """A hash of what else decides the verdict, such as the expected answer that `read` holds."""
    submission_dir: str = "/cbrun/submission"
    image: Image | None = None
    """None is the image that the solve ran in, without the agent's own `install_script`."""
    workdir: str | None = None
    limits: Limits | None = None
    reach: Reach = OFFLINE
    docker_args: tuple[str, ...] = ()
    """More arguments of `docker run`. Never a host path."""
    timeout_sec: float = 600
    timeout_rule: Literal["default", "at_least"] = "default"
    """`--test-timeout-sec` replaces a default, and can only widen an `at_least`."""
    grace_sec: float = 0
    shell: Command | None = None
    """What `replay.sh shell` runs instead of the commands: it prints the test command and opens a prompt."""
    calibrated: bool = False
    """Grade the step's reference first (cached), and put that report beside the commands as `reference.json`.
    While the reference itself is graded, CBRUN_CALIBRATING is 1."""


class Reference(Struct, frozen=True, kw_only=True):
    """What the `oracle` backend does: `files` are unpacked at /, and `command` runs in the agent's place."""

    files: Bundle = NOTHING
    command: Command


class Step(Struct, frozen=True, kw_only=True):
    name: str = "final"
    prompt: Prompt | None
    """None makes the step a gate: no solve, and it is graded even after an earlier step fell short."""
    grading: Grading
    submission: Submission = Submission()
    files: Bundle = NOTHING
    """What the agent may see, unpacked at / before the step."""
    before: tuple[Command, ...] = ()
    """Run before the agent, off its clock. A failure is an infrastructure error."""
    checks: tuple[Check, ...] = ()
    reference: Reference | None = None
    timeout_sec: float | None = None
    """The solve's clock, unless `--agent-timeout-sec` is given. None is cbrun's default."""
    user: str | None = "root"
    """Who a root agent runs as; None is the image's user. A non-root agent gets `cbagent` where this is root."""
    reach: Reach = Reach()
    min_reward: dict[str, float] = {}
    """Falling short ends the trial. The key "reward" is the report's; others are in its `details["rewards"]`."""

    def commands(self) -> list[Command]:
        """All of the step's own, wherever they run."""
        submission, reference = self.submission, self.reference and self.reference.command
        solving = [*self.before, reference, *(check.command for check in self.checks)]
        return [
            command for command in (*solving, *submission.hooks, submission.collect, *self.grading.commands) if command
        ]


class Layers(Struct, frozen=True, kw_only=True):
    """A case with `:deliverable` and `:agent` images of its own. Others run in their image as it is."""

    repository: str
    """NAMESPACE/caseNNN."""
    public: Bundle
    hidden: Bundle
    """Only `:deliverable` has these. Both bundles hold paths from /."""


class Case(Struct, frozen=True, kw_only=True):
    id: str
    image: Image
    steps: tuple[Step, ...]
    workdir: str | None = "/app"
    """None is the image's own."""
    layers: Layers | None = None
    env: dict[str, str] = {}
    forward: dict[str, str] = {}
    """As in a Command, for every command in the solve container."""
    limits: Limits = Limits()
    network: NetworkMode | None = None
    """The mode that the benchmark expects, used unless `--network` is given."""
    block_github: bool = False
    start_entrypoint: bool = False
    """Start the image's ENTRYPOINT in the background, before anything else."""
    hand_over: bool = True
    """Give the working folder to `cbagent`, when a non-root agent runs as that user."""
    denylist: Denylist | None = None
    reward_rule: Literal["final", "mean"] = "final"
    starter: bool = False
    tags: dict[str, str] = {}
    preflight: Callable[[], None] | None = None
    """Runs once on the machine that has the engine. It raises CannotRun if the case cannot run there."""

    def hashes(self) -> dict[str, str]:
        """Specification, environment and tests apart, so that a change can be named."""
        steps, gradings = self.steps, [step.grading for step in self.steps]
        return {
            "specification": digest([(s.name, s.prompt, s.files, s.timeout_sec, s.checks) for s in steps]),
            "environment": digest(
                self.image, self.workdir, self.env, self.limits, [(s.before, s.reach) for s in steps]
            ),
            "tests": digest(self.denylist, self.reward_rule, [(g.files, g.identity, g.image) for g in gradings]),
        }


class BrokenCase(Struct, frozen=True, kw_only=True):
    """A case that could not be read. It is reported and recorded as `not_run`, never dropped."""

    id: str
    reason: str


class Source(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Where cases come from, and the flags that shape them. A run keeps it, to resume and rescore."""

    benchmark: str = "codingbench"
    location: str
    """The cases root or the dataset: an absolute path, a URL or a name."""
    ids: tuple[str, ...] = ()
    """From `--case` and `--select`. Empty is all."""
    n_limit: int | None = None
    split: str | None = None
    level: str | None = None
    image: str | None = None
    step_mode: bool = False
    enforce_denylist: bool = True
    enforce_reference_diffs: bool = False
    allow_leakage: bool = False
    options: dict[str, str] = {}
    """`--option NAME=VALUE`: what only one benchmark has. Its module refuses a name that it does not know."""
