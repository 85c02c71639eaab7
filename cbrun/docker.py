"""The only module that starts `docker`. It uses Popen itself: importing plumbum takes as long as three calls."""

import json
import logging
import math
import os
import shlex
import shutil
import time
from collections.abc import Mapping
from functools import cache
from subprocess import DEVNULL, PIPE, STDOUT, Popen, TimeoutExpired
from typing import IO, Any, NamedTuple

from cbrun.errors import InfraError, InputError, Interrupted
from cbrun.interrupts import STOP
from cbrun.once import once

log = logging.getLogger(__name__)

RUN_LABEL = "cbrun.run"
CACHE_LABEL = "cbrun.cache"
SLOW = ("build", "pull")
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}

Stream = int | IO[bytes] | None


class Result(NamedTuple):
    status: int
    out: bytes
    err: bytes

    @property
    def complaint(self) -> str:
        """The client's last words."""
        lines = (self.err or self.out).decode(errors="replace").strip().splitlines()
        said = [line for line in lines if line and "--help" not in line]
        return said[-1][:400] if said else f"exit status {self.status}"


class Engine(NamedTuple):
    id: str
    version: str
    arch: str
    """As images name it: amd64, arm64."""
    cpus: int
    memory_mb: int
    rootless: bool
    desktop: bool
    remote: bool
    """Its kernel is not this machine's, or it runs under another host name."""
    enforces: frozenset[str]
    """Which of "memory", "swap", "cpus" and "pids" it can limit."""
    root_dir: str


@cache
def _client() -> str:
    if path := shutil.which("docker"):
        return path
    raise InputError("docker is not on PATH. Install Docker: https://docs.docker.com/get-docker/")


def start(
    *args: str,
    stdin: Stream = DEVNULL,
    stdout: Stream = PIPE,
    stderr: Stream = PIPE,
    env: Mapping[str, str] | None = None,
) -> "Popen[bytes]":
    """Start the client. Values that `--env NAME` forwards go in `env`, never in `args`.

    It gets a session of its own, so Ctrl-C reaches only cbrun, which saves the work before it stops anything.
    """
    log.debug("docker %s", shlex.join(args).replace("\n", "\\n"))
    variables = {**os.environ, **env} if env else None
    return Popen([_client(), *args], stdin=stdin, stdout=stdout, stderr=stderr, env=variables, start_new_session=True)


def attempt(*args: str, stdin: Stream = DEVNULL, merge: bool = False, timeout_sec: float | None = 300) -> Result:
    """Run the client to its end, whatever its exit status. `merge` puts stderr into stdout, in order."""
    with start(*args, stdin=stdin, stderr=STDOUT if merge else PIPE) as process:
        try:
            out, err = _finish(process, timeout_sec) if args[0] in SLOW else process.communicate(timeout=timeout_sec)
        except TimeoutExpired as error:
            process.kill()
            message = f"`docker {args[0]}` did not end within {timeout_sec:g} s."
            raise InfraError(message, error.output or b"") from None
        return Result(process.returncode, out, err or b"")


def _finish(process: "Popen[bytes]", timeout_sec: float | None) -> tuple[bytes, bytes]:
    """Wait for a build or a pull, which an interrupt cancels."""
    deadline = time.monotonic() + (timeout_sec or math.inf)
    try:
        while not STOP.is_set():
            try:
                return process.communicate(timeout=0.5)
            except TimeoutExpired:
                if time.monotonic() > deadline:
                    raise
        raise Interrupted
    finally:
        process.kill()


def run(*args: str, stdin: Stream = DEVNULL, timeout_sec: float | None = 300) -> bytes:
    """Run the client and return its output. A failure is an InfraError."""
    result = attempt(*args, stdin=stdin, timeout_sec=timeout_sec)
    if result.status:
        raise InfraError(f"`docker {args[0]}` failed: {result.complaint}", result.out + result.err)
    return result.out


def inspect(kind: str, name: str) -> dict[str, Any] | None:
    """The engine's record of an "image", "container" or "volume", or None if it has none."""
    result = attempt(kind, "inspect", name)
    if result.status == 0:
        return json.loads(result.out)[0]
    if f"no such {kind}".encode() in result.err.lower():
        return None
    raise InfraError(f"`docker {kind} inspect {name}` failed: {result.complaint}")


def volume_mount(name: str, target: str, label: str, *, readonly: bool = True) -> list[str]:
    """Arguments that mount a named volume. The engine creates it, with the label, if it is missing."""
    return ["--mount", f"type=volume,src={name},dst={target},volume-label={label}{',readonly' if readonly else ''}"]


def address() -> str:
    """Which engine the client is pointed at, as far as the environment says."""
    return os.environ.get("DOCKER_HOST") or os.environ.get("DOCKER_CONTEXT") or ""


def engine() -> Engine:
    return once("engine", _ask_engine)


def _ask_engine() -> Engine:
    result = attempt("info", "--format", "{{json .}}", timeout_sec=60)
    info = json.loads(result.out) if result.out.startswith(b"{") else {}
    if not info.get("ServerVersion"):
        said = " ".join(info.get("ServerErrors") or []) or result.complaint
        denied = "permission denied" in said.lower()
        fix = "Add yourself to the `docker` group and log in again." if denied else "Start Docker, or set DOCKER_HOST."
        raise InputError(f"no Docker engine answers. {fix}\n  Docker said: {said}")
    limits = {"memory": "MemoryLimit", "swap": "SwapLimit", "cpus": "CpuCfsQuota", "pids": "PidsLimit"}
    return Engine(
        id=info["ID"],
        version=info["ServerVersion"],
        arch=ARCHITECTURES.get(info["Architecture"]) or info["Architecture"],
        cpus=info["NCPU"],
        memory_mb=info["MemTotal"] >> 20,
        rootless="name=rootless" in (info.get("SecurityOptions") or []),
        desktop="Docker Desktop" in info["OperatingSystem"],
        remote=(info["Name"], info["KernelVersion"]) != (os.uname().nodename, os.uname().release),
        enforces=frozenset(name for name, key in limits.items() if info.get(key)),
        root_dir=info["DockerRootDir"],
    )
