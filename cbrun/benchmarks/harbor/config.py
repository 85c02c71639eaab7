"""`task.toml`. Unknown keys are ignored, as in Harbor."""

import ipaddress
import re
import tomllib
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from cbrun import files
from cbrun.case import OFFLINE, Reach
from cbrun.errors import InputError
from cbrun.records import Limits

Positive = Annotated[float, Meta(gt=0, le=1e9)]
Pause = Annotated[float, Meta(ge=0, le=1e9)]
Variables = dict[Annotated[str, Meta(pattern=r"^[^=\x00]+$")], Annotated[str, Meta(pattern=r"^[^\x00]*$")]]
User = str | int | None


def unsupported(where: Path, feature: str) -> InputError:
    return InputError(f"{where}: cbrun does not support {feature}.")


class Phase(Struct, kw_only=True):
    network_mode: Literal["public", "no-network", "allowlist"] | None = None
    allowed_hosts: list[str] | None = None

    def __post_init__(self) -> None:
        if self.allowed_hosts and self.network_mode != "allowlist":
            raise ValueError('allowed_hosts needs network_mode = "allowlist"')
        self.reach()

    def reach(self) -> Reach | None:
        """None where the table leaves the network to the one above it."""
        if self.network_mode == "allowlist":
            return Reach(only=tuple(_host_rule(host) for host in self.allowed_hosts or ()))
        return {"public": Reach(), "no-network": OFFLINE, None: None}[self.network_mode]


def _host_rule(entry: str) -> str:
    host = entry.strip().lower().rstrip(".")
    try:
        ipaddress.ip_network(host)
    except ValueError:
        if not re.fullmatch(r"(\*\.)?[a-z0-9-]+(\.[a-z0-9-]+)*", host):
            raise ValueError(f"allowed_hosts: {entry!r} is no host name, *.name, address or range") from None
        # In Harbor a name does not cover its subdomains.
        return host if host.startswith("*.") else f"={host}"
    return host


class Healthcheck(Struct, kw_only=True):
    command: str
    interval_sec: Pause = 5
    timeout_sec: Positive = 30
    start_period_sec: Pause = 0
    start_interval_sec: Pause = 5
    retries: Annotated[int, Meta(ge=0, le=1_000_000)] = 3


class Environment(Phase, kw_only=True):
    build_timeout_sec: Positive = 600
    docker_image: str | None = None
    os: str = "linux"
    cpus: Positive | None = None
    memory_mb: Annotated[int, Meta(gt=0)] | None = None
    memory: str | None = None
    gpus: Annotated[int, Meta(ge=0)] | None = None
    workdir: str | None = None
    env: Variables = {}
    allow_internet: bool | None = None
    healthcheck: Healthcheck | None = None
    tpu: Any = None
    mcp_servers: list[Any] = []
    skills_dir: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.workdir and not self.workdir.startswith("/"):
            raise ValueError(f"workdir {self.workdir!r} must be an absolute path")
        if self.memory is not None:
            if not (size := re.fullmatch(r"\s*(\d{1,9}(?:\.\d*)?)\s*([GMK])\s*", self.memory.upper())):
                raise ValueError(f'memory {self.memory!r} is no size such as "2G" or "512M"')
            megabytes = int(float(size[1]) * {"G": 1024, "M": 1, "K": 1 / 1024}[size[2]])
            if self.memory_mb not in (None, megabytes):
                raise ValueError("memory and memory_mb differ. Keep one")
            self.memory_mb = megabytes

    def baseline(self) -> Reach:
        return self.reach() or (OFFLINE if self.allow_internet is False else Reach())

    def limits(self) -> Limits:
        return Limits(cpus=self.cpus, memory_mb=self.memory_mb, gpus=str(self.gpus) if self.gpus else None)


class Agent(Phase, kw_only=True):
    timeout_sec: Positive | None = None
    user: User = None


class Hook(Struct, kw_only=True):
    command: str
    service: str = "main"
    timeout_sec: Positive = 60
    user: User = None


class Verifier(Phase, kw_only=True):
    timeout_sec: Positive = 600
    env: Variables = {}
    user: User = None
    environment_mode: Literal["shared", "separate"] | None = None
    environment: Environment | None = None
    collect: list[Hook] = []

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.environment and self.environment_mode == "shared":
            raise ValueError('a verifier with an environment of its own cannot be "shared"')
        self.environment_mode = "separate" if self.environment else self.environment_mode


class Artifact(Struct, kw_only=True):
    source: str
    destination: str | None = None
    exclude: list[str] = []
    service: str | None = None

    @property
    def path(self) -> PurePosixPath:
        return PurePosixPath("/", self.source.lstrip("/"))

    @property
    def kept_as(self) -> str:
        return (self.destination or self.source).strip("/")


class StepConfig(Struct, kw_only=True):
    name: Annotated[str, Meta(pattern=r"^[^/\\\x00-\x1f]*[^/\\\x00-\x1f. ]\Z", max_length=200)]
    agent: Agent = field(default_factory=Agent)
    verifier: Verifier = field(default_factory=Verifier)
    min_reward: float | dict[str, float] | None = None
    healthcheck: Healthcheck | None = None
    artifacts: list[str | Artifact] = []


class Solution(Struct):
    env: Variables = {}


class Config(Struct, kw_only=True):
    task: dict[str, Any] = {}
    metadata: dict[str, Any] = {}
    environment: Environment = field(default_factory=Environment)
    agent: Agent = field(default_factory=Agent)
    verifier: Verifier = field(default_factory=Verifier)
    solution: Solution = field(default_factory=Solution)
    artifacts: list[str | Artifact] = []
    steps: list[StepConfig] = []
    multi_step_reward_strategy: Literal["mean", "final"] = "mean"

    def __post_init__(self) -> None:
        if len({step.name.casefold() for step in self.steps}) < len(self.steps):
            raise ValueError("two steps have the same name")


def read_config(path: Path) -> Config:
    try:
        data = tomllib.loads(files.read_text(path, 1 << 20))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}.") from None
    return files.convert(data, Config, path)


def check_supported(environment: Environment, where: Path) -> None:
    asked = {
        f'os = "{environment.os}"; it runs Linux containers': environment.os.lower() != "linux",
        "TPUs (tpu)": environment.tpu,
        "MCP servers (mcp_servers)": environment.mcp_servers,
        "agent skills (skills_dir)": environment.skills_dir,
    }
    for feature in [feature for feature, value in asked.items() if value]:
        raise unsupported(where, feature)
