"""Starts the gateway's container, and leases its slots to trials."""

import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import LifoQueue
from subprocess import PIPE, Popen, TimeoutExpired
from tempfile import TemporaryFile
from threading import RLock, Thread
from typing import Any, Self

import msgspec

from cbrun import docker
from cbrun.bundle import Bundle
from cbrun.errors import CbrunError, InfraError
from cbrun.images.build import ensure
from cbrun.images.runtime import runtime_image
from cbrun.records import HostVisit
from cbrun.trial.network import Policy, host_proxies, orders

log = logging.getLogger(__name__)

MODULES = ("rules", "wire", "proxy")
RUN_ARGS = (
    *("--rm", "--interactive", "--sig-proxy=false", "--network=host", "--log-driver=none", "--read-only"),
    *("--cap-drop=ALL", "--security-opt=no-new-privileges", "--entrypoint=python3"),
)


def source(module: str) -> bytes:
    return Path(__file__).with_name(f"{module}.py").read_bytes()


def replay_files(policy: Policy) -> Bundle:
    """What `start_gateway` of templates/gateway_replay.sh.j2 needs in the trial's `scripts/`."""
    files = {f"gateway/{module}.py": source(module) for module in ("boot", *MODULES)}
    return Bundle.of({**files, "gateway/orders.json": msgspec.json.encode({"slot": "0", **orders(policy)}) + b"\n"})


class Slot:
    """One trial's way out. Whoever can open the sockets in `volume` is that trial."""

    def __init__(self, gateway: "Gateway", number: int) -> None:
        self.volume = gateway.volumes[number]
        self._gateway, self._name = gateway, str(number)
        self._first: Popen[bytes] | None = None
        self._visits: tuple[HostVisit, ...] = ()

    @property
    def broken(self) -> bool:
        """The gateway died while this slot used it, so connections were lost, even if it has been restarted."""
        return self._first is not None and self._first.poll() is not None

    def apply(self, policy: Policy) -> None:
        """Returns when the policy is in force. Connections that it does not allow are cut."""
        process = self._gateway.apply(self._name, orders(policy))
        self._first = self._first or process

    def visits(self) -> tuple[HostVisit, ...]:
        with suppress(InfraError):
            self._visits = self._gateway.ask(self._name) if self._first else ()
        return self._visits


class Gateway:
    """One container for the whole run, started when it is first needed. It ends when its input does."""

    def __init__(self, run_id: str, slots: int = 1) -> None:
        self.name = f"cbrun-gateway-{secrets.token_hex(6)}"
        self.label = f"{docker.RUN_LABEL}={run_id}"
        self.volumes = [f"{self.name}-{number}" for number in range(slots)]
        self._free: LifoQueue[int] = LifoQueue()
        for number in reversed(range(slots)):
            self._free.put(number)
        self._lock = RLock()
        self._process: Popen[bytes] | None = None
        self._in_force: dict[str, dict[str, Any]] = {}
        self._used = self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def warm(self) -> None:
        """Begin to start, in the background. A failure shows when a slot needs the gateway."""
        self._used = True
        Thread(target=self._try_start, daemon=True).start()

    @contextmanager
    def slot(self) -> Iterator[Slot]:
        """Waits if all are leased. Stop the container that has the volume before the block ends."""
        number = self._free.get()
        try:
            yield Slot(self, number)
        finally:
            with self._lock, suppress(InfraError):
                if self._in_force.pop(str(number), None):
                    self.ask(str(number), release=True)
            self._free.put(number)

    def apply(self, slot: str, order: dict[str, Any]) -> "Popen[bytes]":
        with self._lock:
            process = self._start()
            self.ask(slot, **order)
            self._in_force[slot] = order
            return process

    def ask(self, slot: str, **order: Any) -> tuple[HostVisit, ...]:
        with self._lock:
            process = self._process
            with suppress(OSError, ValueError):
                if process and process.stdin and process.stdout:
                    process.stdin.write(msgspec.json.encode({"slot": slot, **order}) + b"\n")
                    process.stdin.flush()
                    return msgspec.json.decode(process.stdout.readline(), type=tuple[HostVisit, ...])
            raise InfraError("cbrun's network gateway has stopped.")

    def close(self) -> None:
        with self._lock:
            process, self._process, self._closed = self._process, None, True
        if process:
            _end(process)
        if self._used:
            self._used = False
            docker.attempt("volume", "rm", "--force", *self.volumes)

    def _try_start(self) -> None:
        try:
            self._start()
        except CbrunError as error:
            log.debug("%s", error)

    def _start(self) -> "Popen[bytes]":
        with self._lock:
            if self._closed:
                raise InfraError("cbrun's network gateway has been closed.")
            if self._process and self._process.poll() is None:
                return self._process
            self._used = True
            sources = {module: source(module) for module in MODULES}
            arguments = [*RUN_ARGS, "--name", f"{self.name}-{secrets.token_hex(2)}", "--label", self.label]
            for number, volume in enumerate(self.volumes):
                arguments += docker.volume_mount(volume, f"/slots/{number}", self.label, readonly=False)
            arguments += [ensure(runtime_image()).id, "-ISc", source("boot").decode(), "/slots"]
            arguments += ["desktop" if docker.engine().desktop else "native"]
            arguments += [f"{module}:{len(text)}" for module, text in sources.items()]
            with TemporaryFile() as errors:
                process = self._process = docker.start("run", *arguments, stdin=PIPE, stderr=errors)
                try:
                    assert process.stdin
                    process.stdin.write(b"".join(sources.values()))
                    # A proxy's password travels here, where `docker inspect` does not show it.
                    self.ask("", environ=host_proxies(os.environ), release=True)
                    for slot, order in self._in_force.items():
                        self.ask(slot, **order)
                except (OSError, InfraError):
                    _end(process)
                    errors.seek(0)
                    said = docker.Result(process.returncode, b"", errors.read())
                    raise InfraError(f"cbrun's network gateway did not start: {said.complaint}", said.err) from None
            Thread(target=self._watch, args=[process], daemon=True).start()
            return process

    def _watch(self, process: "Popen[bytes]") -> None:
        """Bring a dead gateway back, so that the agents at work can go on."""
        process.wait()
        with self._lock:
            _end(process)
            if self._in_force and not self._closed:
                log.warning("The network gateway stopped. Starting it again.")
                self._try_start()


def _end(process: "Popen[bytes]") -> None:
    for pipe in (process.stdin, process.stdout):
        with suppress(OSError):
            assert pipe
            pipe.close()
    try:
        process.wait(30)
    except TimeoutExpired:
        process.kill()
        process.wait()
