"""A container, held by its lifeline (templates/lifeline.sh.j2). Files go in and out as tar streams."""

import io
import math
import os
import re
import secrets
import select
import shutil
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from subprocess import PIPE, STDOUT, TimeoutExpired
from typing import IO, Literal

from msgspec import Struct

from cbrun import docker
from cbrun.bundle import Bundle, Entry
from cbrun.case import SCRIPTS, TOOLS, Command
from cbrun.errors import InfraError, Interrupted
from cbrun.images.runtime import RUNTIME_DIR

Scope = Literal["all", "command"]
"""Which processes a halt kills: every one, or the last command's group."""
Sink = Callable[[bytes], object]

ALARM_MARGIN_SEC = 3
CHUNK_BYTES = 1 << 20
NEARLY_FULL_BYTES = 32 << 20
REPLY = re.compile(rb"(.*?)\ndone (\d+)\n", re.DOTALL)


class ContainerLost(InfraError):
    """The lifeline does not answer. A root agent can cause this too: `Container.trouble` tells whose doing it was."""


class Shape(Struct, frozen=True, kw_only=True):
    """What a container is started from, by cbrun and by `replay.sh` alike."""

    image: str
    options: tuple[str, ...]
    forwards: tuple[str, ...] = ()
    user: str = "0"
    """The image's own."""
    env: dict[str, str] = {}
    """For every command."""

    def run_args(self) -> list[str]:
        # No --init, whose process a root agent can kill, and no --rm: a stopped container keeps its workspace.
        held = ["--interactive", "--sig-proxy=false", "--log-driver=none", "--no-healthcheck", "--user=0:0"]
        lifeline = [f"--entrypoint={TOOLS}/bash", self.image, "-p", f"{RUNTIME_DIR}/lifeline.sh", *self.forwards]
        return [*held, *self.options, *lifeline]

    def exec_args(self, command: Command, forwarded: Mapping[str, object]) -> list[str]:
        user = {None: self.user, "root": "0"}.get(command.user, command.user)
        plain = [f"--env={name}={value}" for name, value in (self.env | command.env).items()]
        return [f"--user={user}", *plain, *(f"--env={name}" for name in forwarded if name not in command.env)]


class Ended(Struct, frozen=True):
    why: Literal["exit", "timeout", "stalled"]
    exit_code: int | None = None

    @property
    def how(self) -> str:
        return f"exited with status {self.exit_code}" if self.why == "exit" else "ran out of time"


class Trouble(Struct, frozen=True, kw_only=True):
    oom_killed: bool = False
    fault: Literal["engine", "disk"] | None = None
    message: str = ""


def scripts(*commands: Command) -> Bundle:
    return Bundle.of({f"{SCRIPTS}/{command.name}": command.script for command in commands})


class Container:
    """Starts at once, and blocks only when first asked for something."""

    def __init__(self, shape: Shape, labels: Mapping[str, str], stop: threading.Event) -> None:
        self.shape, self._stop = shape, stop
        self.name = f"cbrun-{secrets.token_hex(6)}"
        marks = [f"--label={name}={value}" for name, value in labels.items()]
        self._client = docker.start("run", f"--name={self.name}", *marks, *shape.run_args(), stdin=PIPE, stderr=STDOUT)
        assert self._client.stdin and self._client.stdout
        self._orders, self._replies = self._client.stdin, self._client.stdout.fileno()
        self._heard, self._answered, self._killed = b"", False, False
        self._untouched: set[Entry] = set()
        """The files that were put in since a command last ran."""

    @property
    def alive(self) -> bool:
        return self._client.poll() is None

    def ask(
        self, order: str, number: int = 0, mode: str = "-", path: str = "-", body: IO[bytes] | None = None
    ) -> tuple[int, bytes]:
        """Give the lifeline one order, and return its status and output."""
        with suppress(BrokenPipeError):
            self._orders.write(f"{order} {number} {mode} {path}\n".encode())
            if body:
                shutil.copyfileobj(body, self._orders, CHUNK_BYTES)
            self._orders.flush()
        return self._reply(60 if order in ("halt", "probe", "health", "tail") and self._answered else 1800)

    def _reply(self, patience_sec: float) -> tuple[int, bytes]:
        deadline = time.monotonic() + patience_sec
        while not (reply := REPLY.match(self._heard)):
            ready = select.select([self._replies], [], [], max(0, deadline - time.monotonic()))[0]
            if not ready or not (chunk := os.read(self._replies, CHUNK_BYTES)):
                said = docker.Result(1, self._heard, b"").complaint if self._heard.strip() else "it gave no reason"
                verb = "stopped answering" if self._answered else "did not start"
                raise ContainerLost(f"The container {verb}: {said}", self._heard)
            self._heard = (self._heard + chunk)[-CHUNK_BYTES:]
        self._heard, self._answered = self._heard[reply.end() :], True
        return int(reply[2]), reply[1]

    def unpack(self, archive: Path | Bundle, folder: str = "/") -> str | None:
        """Unpack a tar file or a bundle, owned by root. Returns tar's complaint if it failed."""
        if isinstance(archive, Bundle):
            body = io.BytesIO()
            archive.write_tar(body)
        else:
            body = archive.open("rb")
        mode = "gzip" if isinstance(archive, Path) and archive.suffix == ".gz" else "no-auto-compress"
        with body:
            size = body.seek(0, os.SEEK_END)
            body.seek(0)
            status, said = self.ask("unpack", size, mode, folder, body)
        return " ".join(said.decode(errors="replace").split())[:400] or "tar failed" if status else None

    def put(self, archive: Path | Bundle, folder: str = "/") -> None:
        if archive and (complaint := self.unpack(archive, folder)):
            raise ContainerLost(f"cbrun's files could not be copied into the container: {complaint}")
        self._untouched.update(archive.entries if isinstance(archive, Bundle) else ())

    def _place(self, command: Command) -> str:
        """An earlier command may have changed a script, so it is put in anew unless it has only just come."""
        if not self._untouched.issuperset((script := scripts(command)).entries):
            self.put(script)
        return f"{SCRIPTS}/{command.name}"

    def run(self, command: Command) -> None:
        """Have the lifeline run one of cbrun's own scripts, which saves a `docker exec`."""
        status, said = self.ask("run", path=self._place(command))
        if status:
            raise InfraError(f"{command.name} failed in the container: {docker.Result(status, said, b'').complaint}")

    def execute(
        self,
        command: Command,
        forwarded: Mapping[str, str],
        out: Sink,
        err: Sink | None = None,
        *,
        timeout_sec: float,
        scope: Scope = "all",
        stalled: Callable[[int], bool] = lambda _: False,
        finish: bool = False,
    ) -> Ended:
        """`stalled` is asked twice a second, with the output's size so far. With `finish`, an interrupt waits."""
        stop = threading.Event() if finish else self._stop
        if stop.is_set():
            raise Interrupted
        script, self._untouched = self._place(command), set()
        self.ask("alarm", math.ceil(timeout_sec) + ALARM_MARGIN_SEC, scope)
        deadline, size = time.monotonic() + timeout_sec, 0
        argv = [*self.shape.exec_args(command, forwarded), self.name, f"{TOOLS}/bash", script]
        with docker.start("exec", *argv, stderr=PIPE if err else STDOUT, env=forwarded) as client:
            sinks = {
                pipe.fileno(): sink for pipe, sink in ((client.stdout, out), (client.stderr, err)) if pipe and sink
            }
            why = "exit"
            try:
                while sinks and why == "exit" and not stop.is_set():
                    size += _pump(sinks, min(0.5, deadline - time.monotonic()))
                    if sinks and time.monotonic() >= deadline:
                        why = "timeout"
                    elif sinks and stalled(size):
                        why = "stalled"
                if not sinks:
                    return self._exited(command, client.wait(), scope)
                # Killing the client would leave the command running.
                self.halt(scope)
                deadline = time.monotonic() + 5
                while sinks and time.monotonic() < deadline:
                    _pump(sinks, 0.5)
            finally:
                client.kill()
        if why == "exit":
            raise Interrupted
        return Ended(why)

    def _exited(self, command: Command, status: int, scope: Scope) -> Ended:
        """A client that is cut off exits with 0, and one that cannot connect with 1. Neither is the command's own."""
        try:
            seen = self.ask("disarm")[1].split()
        except ContainerLost:
            seen = []
        if b"running" in seen:
            self.halt(scope)
            raise InfraError(f"The connection to the Docker engine broke while {command.name} was running.")
        if b"unstarted" in seen and status == 1:
            raise InfraError(f"The Docker engine did not start {command.name}.")
        return Ended("exit", status)

    def halt(self, scope: Scope = "all") -> None:
        """When this returns, those processes are gone, even if the container had to go with them."""
        try:
            self.ask("halt", mode=scope)
        except ContainerLost:
            with suppress(TimeoutExpired):
                self._client.wait(2)
            if self.alive:
                self._killed = True
                docker.attempt("kill", self.name)

    def counters(self) -> dict[str, int]:
        """CPU ticks and the kernel's network counters, as in "Ip:OutNoRoutes". Empty if the container is lost."""
        try:
            lines = [line.split() for line in self.ask("probe")[1].decode(errors="replace").splitlines()]
        except ContainerLost:
            return {}
        pairs = [(names, values) for names, values in pairwise(lines) if names[:1] == values[:1]]
        return {
            names[0] + name: int(value)
            for names, values in pairs
            for name, value in zip(names, values, strict=False)
            if value.isdecimal()
        }

    def trouble(self) -> Trouble:
        """What the kernel and the engine know of this container. An exit status of 137 alone would not tell."""
        with suppress(ContainerLost):
            health = self.ask("health")[1]
            free = re.search(rb"^free (\d+) (\d+)", health)
            if free and int(free[1]) * int(free[2]) < NEARLY_FULL_BYTES and self._written_bytes() < 4 << 30:
                return Trouble(fault="disk", message="The Docker engine's disk is full. Free some with `cbrun clean`.")
            return Trouble(oom_killed=bool(re.search(rb"oom_kill [1-9]", health)))
        try:
            state = (docker.inspect("container", self.name) or {}).get("State")
        except InfraError as error:
            return Trouble(fault="engine", message=f"The Docker engine was lost: {error}")
        # Nothing inside a container can send its first process SIGKILL, or close its input.
        inside = state and not state["Running"] and state["ExitCode"] not in (0, 137, 255)
        if state and (inside or state["OOMKilled"] or self._killed):
            return Trouble(oom_killed=state["OOMKilled"])
        return Trouble(fault="engine", message="The container was stopped from outside, or the engine restarted.")

    def _written_bytes(self) -> int:
        """Work that fills the disk by itself must not earn an `infra_error`."""
        return int(docker.run("container", "inspect", "--size", "--format={{.SizeRw}}", self.name))

    def remove(self) -> bool:
        """False if the engine may still have it."""
        if not self._answered:
            # Until the engine has created it there is nothing to remove, and it would appear afterwards.
            with suppress(ContainerLost):
                self.ask("disarm")
        # A container that has stopped by itself costs the engine less than one that it must kill.
        self.release()
        with suppress(InfraError):
            result = docker.attempt("rm", "--force", "--volumes", self.name)
            return result.status == 0 or b"no such container" in result.err.lower()
        return False

    def release(self) -> None:
        """Let go of the lifeline. The container stops, and keeps its files."""
        with suppress(OSError):
            self._orders.close()
        with suppress(TimeoutExpired):
            self._client.wait(10)
        with self._client:
            self._client.kill()


def _pump(sinks: dict[int, Sink], wait_sec: float) -> int:
    size = 0
    for pipe in select.select(list(sinks), [], [], max(0, wait_sec))[0]:
        if chunk := os.read(pipe, CHUNK_BYTES):
            sinks[pipe](chunk)
            size += len(chunk)
        else:
            del sinks[pipe]
    return size
