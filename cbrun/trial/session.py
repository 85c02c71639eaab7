"""What the trials of one process share: the gateway, the stop signal, and the claim on their containers."""

import logging
import os
import secrets
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cbrun import docker, files, interrupts, text
from cbrun.errors import InputError
from cbrun.runfolder import read_record
from cbrun.trial.container import Container, Shape
from cbrun.trial.gateway.control import Gateway
from cbrun.trial.secrets import Fingerprint, Masker

log = logging.getLogger(__name__)

SAVE_LABEL = "cbrun.save"
"""On a solve container: the trial's folder, where its workspace belongs."""
MAX_CONTAINERS = 16
MAX_SPARES = 4


class Claim(Struct, frozen=True, kw_only=True):
    """Left in the host's cache while a run has containers. If its lock is free, the run is dead.

    Its file is RUN.json, or RUN.ENGINE.json for an engine that the run has moved away from.
    """

    engine: str
    fingerprints: list[Fingerprint] = []


def claims() -> Path:
    return files.cache_root() / "live"


def new_run_id() -> str:
    return secrets.token_hex(6)


def backoff_sec(round_number: int) -> float:
    return min(600.0, float(os.environ.get("CBRUN_BACKOFF_SEC", "5")) * 2 ** min(round_number, 20))


class Session:
    def __init__(
        self,
        run_id: str | None = None,
        jobs: int = 1,
        stop: threading.Event = interrupts.STOP,
        *,
        stand_by: bool = False,
    ) -> None:
        self.run_id = run_id or new_run_id()
        self.label = f"{docker.RUN_LABEL}={self.run_id}"
        self.stop = stop
        self.can_stand_by = stand_by and jobs + MAX_SPARES + 2 <= MAX_CONTAINERS
        """The next trial may start its container ahead of its turn."""
        self.gateway = Gateway(self.run_id, jobs + self.can_stand_by)
        self.paused_until: dict[str, float] = {}
        """By agent configuration: no trial of it starts before then."""
        self.inherited = False
        """An earlier process of this run was killed, and may have left containers."""
        self.left_work = False
        """A container is left: its workspace could not be saved, or the engine was lost. So the claim stays."""
        # Containers beyond one a job: a judge's that starts early, or one that is removed while the job goes on.
        self.spares = threading.Semaphore(max(0, min(MAX_SPARES, MAX_CONTAINERS - 1 - jobs)))
        self._removals: set[threading.Thread] = set()
        self._masker, self._lock, self._held = Masker(), threading.Lock(), ExitStack()
        self.claim = claims() / f"{self.run_id}.json"

    def __enter__(self) -> Self:
        try:
            self._held.enter_context(files.locked(self.claim.with_suffix(".lock"), wait=False))
        except BlockingIOError:
            raise InputError("this run, or a copy of its folder, is going on in another process.") from None
        self._held.enter_context(interrupts.deferred())
        self.inherited = self.claim.exists()
        if self.inherited:
            self._keep_other_engines_claim()
        else:
            self._write_claim()
        return self

    def _keep_other_engines_claim(self) -> None:
        """The containers may be on an engine that this process cannot see, or on this one under another address."""
        if (old := read_record(self.claim, Claim)).engine != docker.address():
            self._write_claim(old, self.claim.with_suffix(f".{files.digest(old.engine)}.json"))
            self._write_claim(replace(old, engine=docker.address()))
            where = old.engine or "the default engine"
            log.warning("This run last used %s. `cbrun clean` there saves and removes what it may have left.", where)

    def __exit__(self, *_: object) -> None:
        with self._held:
            self.finish()
            for path in () if self.left_work else (self.claim, self.claim.with_suffix(".lock")):
                path.unlink(missing_ok=True)

    def finish(self) -> None:
        """Wait until every container that was discarded, and the gateway, is gone."""
        while self._removals:
            with suppress(KeyError):
                self._removals.pop().join()
        self.gateway.close()

    def protect(self, masker: Masker) -> None:
        """Keep secrets off the terminal, and let a later process mask them should this one be killed."""
        with self._lock:
            if not set(masker.needles) <= set(self._masker.needles):
                self._masker = Masker([*self._masker.needles, *masker.needles])
                text.hide(self._masker.text)
                self._write_claim()

    def _write_claim(self, claim: Claim | None = None, path: Path | None = None) -> None:
        claim = claim or Claim(engine=docker.address(), fingerprints=self._masker.fingerprints())
        with files.replacing(path or self.claim) as scratch:
            scratch.touch(0o600)
            scratch.write_bytes(msgspec.json.encode(claim))

    def start(self, shape: Shape, labels: Mapping[str, str] | None = None) -> Container:
        return Container(shape, {docker.RUN_LABEL: self.run_id, **(labels or {})}, self.stop)

    def discard(self, box: Container) -> None:
        if not self.spares.acquire(blocking=False):
            self._remove(box)
            return

        def remove() -> None:
            try:
                self._remove(box)
            finally:
                self.spares.release()
                self._removals.discard(thread)

        thread = threading.Thread(target=remove)
        self._removals.add(thread)
        thread.start()

    def _remove(self, box: Container) -> None:
        if not box.remove():
            self.left_work = True

    def pause(self, config_hash: str, seconds: float) -> None:
        self.paused_until[config_hash] = max(self.paused_until.get(config_hash, 0), time.monotonic() + seconds)
