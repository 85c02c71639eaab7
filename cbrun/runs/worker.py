"""The part of a cluster run that happens in a Dask worker, on that machine's engine and with that machine's keys.

`work` runs in one of the worker's threads. The others run on its event loop, which they must not hold up.
"""

import asyncio
import os
import shutil
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from cbrun import __version__, docker, files, once
from cbrun.agents.config import Agent
from cbrun.agents.wiring import wire
from cbrun.bundle import Bundle
from cbrun.errors import InputError
from cbrun.images import build
from cbrun.runfolder import RECORD, SOLVED
from cbrun.runs.recovery import recover
from cbrun.trial.job import Job, Trial
from cbrun.trial.secrets import plain_url
from cbrun.trial.session import Session, backoff_sec
from cbrun.trial.trial import run_trial

BEAT_SEC = 2
PATIENCE_SEC = 40
"""Without a word from the run's own process for so long, its agents are stopped."""
BATCH_BYTES = 8 << 20

Piece = tuple[str, int, bytes]
"""A file's path in the trial, its mode, and the next part of its content."""
Status = tuple[str, float, float | None, str, float]
"""Phase, its seconds so far, its limit, the last activity and the seconds since."""

_lock = threading.Lock()
_guests: "dict[str, Guest]" = {}
_stopped: set[str] = set()
"""The commands that were interrupted. Dask may still hand over trials of theirs that it had queued."""
_transfers: dict[str, Iterator[list[Piece]]] = {}


class Guest:
    """What one command has on this worker. Its token names the command."""

    def __init__(self, token: str, run_id: str, slots: int) -> None:
        self.token, self.run_id = token, run_id
        self.session = Session(jobs=slots, stop=threading.Event()).__enter__()
        self.trials: set[Trial] = set()
        self.heard = time.monotonic()
        self.watcher = threading.Thread(target=self._watch, daemon=True)
        self.watcher.start()

    def _watch(self) -> None:
        while not self.session.stop.wait(1) and time.monotonic() - self.heard < PATIENCE_SEC:
            pass
        with _lock:
            self.session.stop.set()
        while self.trials:
            time.sleep(0.1)
        self.session.__exit__()
        with _lock:
            if _guests.get(self.token) is self:
                del _guests[self.token]


def _home(run_id: str) -> Path:
    """Holds a folder for each session, and in that the trials as the run folder has them."""
    return files.cache_root() / "cluster" / run_id


def version() -> str:
    return __version__


async def examine(agents: Sequence[Agent]) -> list[str | None]:
    """Each agent's model endpoint, as this worker would reach it. Raises InputError without an engine or a key."""
    # A worker outlives many commands, and what it found out for an earlier one may no longer hold.
    once.forget()
    build.forget_forced()
    await asyncio.to_thread(docker.engine)
    return [next(map(plain_url, wire(agent, os.environ).endpoints), None) for agent in agents]


def work(token: str, run_id: str, job: Job, solved: Bundle) -> tuple[str, str] | None:
    """Run one try. Returns this worker's address, and the folder here that holds the result."""
    from distributed import get_worker

    worker = get_worker()
    with _lock:
        if token in _stopped:
            return None
        guest = _guests.get(token)
        if guest is None or guest.session.stop.is_set():
            guest = _guests[token] = Guest(token, run_id, worker.state.nthreads)
        trial = Trial(job, _home(run_id) / guest.session.run_id / job.record.dir, guest.session)
        guest.trials.add(trial)
    try:
        if job.record.tries > 1:
            once.forget(older_than_sec=backoff_sec(0))
        solved.write_to(trial.folder)
        trial.write("worker.log", f"This try ran on {socket.gethostname()}, in the worker {worker.address}.\n".encode())
        run_trial(trial)
    finally:
        guest.trials.discard(trial)
    return worker.address, str(trial.folder)


def heartbeat(token: str, stop: bool) -> dict[str, Status]:
    """The state of the command's trials here, by their folder in the run."""
    if stop:
        _stopped.add(token)
    if (guest := _guests.get(token)) is None:
        return {}
    now = guest.heard = time.monotonic()
    if stop:
        guest.session.stop.set()
    return {t.record.dir: (t.phase, now - t.since, t.limit_sec, t.activity, now - t.active) for t in list(guest.trials)}


async def settle(token: str, run_id: str) -> list[str]:
    """End all that a run has on this machine. Returns the folders of results that nobody has fetched."""
    for guest in [guest for guest in list(_guests.values()) if guest.run_id == run_id]:
        if guest.token != token:
            heard = guest.heard
            await asyncio.sleep(heard + 3 * BEAT_SEC - time.monotonic())
            if guest.heard != heard:
                raise InputError("this run, or a copy of its folder, is going on in another process.")
        heartbeat(guest.token, stop=True)
        await asyncio.to_thread(guest.watcher.join)
    for folder in list(_home(run_id).glob("*")):
        await asyncio.to_thread(_clear_session, folder)
    with suppress(OSError):
        _home(run_id).rmdir()
    ended = {path.parent for name in (RECORD, SOLVED) for path in _home(run_id).glob(f"*/*/*/*/{name}")}
    return [str(folder) for folder in sorted(ended)]


def _clear_session(folder: Path) -> None:
    """Save and remove what a killed worker left. A session that another worker here still holds is refused."""
    with suppress(InputError), Session(folder.name, stop=threading.Event()) as session:
        if session.inherited:
            session.left_work = True
            recover(session.run_id, session.claim)
            session.left_work = False
        for path in (*folder.glob("*/*"), *folder.glob("*"), folder):
            with suppress(OSError):
                path.rmdir()


def next_batch(folder: str) -> list[Piece]:
    """Empty at the end."""
    if not (batch := next(_transfers.setdefault(folder, _batches(Path(folder))), [])):
        del _transfers[folder]
    return batch


def forget(folder: str) -> None:
    _transfers.pop(folder, None)
    shutil.rmtree(folder, ignore_errors=True)


def restart_transfer(folder: str) -> None:
    _transfers.pop(folder, None)


def _batches(folder: Path) -> Iterator[list[Piece]]:
    batch, size = [], 0
    for path in (path for path in folder.rglob("*") if path.is_file()):
        with path.open("rb") as file:
            while True:
                part = file.read(BATCH_BYTES)
                batch.append((path.relative_to(folder).as_posix(), path.stat().st_mode & 0o777, part))
                if (size := size + len(part)) >= BATCH_BYTES:
                    yield batch
                    batch, size = [], 0
                if len(part) < BATCH_BYTES:
                    break
    yield batch
