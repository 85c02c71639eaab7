"""The part of a cluster run that happens in a Dask worker, on that machine's engine and with that machine's keys."""

import shutil
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from cbrun import __version__, files
from cbrun.bundle import Bundle
from cbrun.runfolder import RECORD
from cbrun.trial.job import Job, Trial
from cbrun.trial.session import Session
from cbrun.trial.trial import SOLVED, run_trial

PATIENCE_SEC = 40
"""Without a word from the run's own process for so long, its agents are stopped."""
BATCH_BYTES = 8 << 20

Piece = tuple[str, int, bytes]
"""A file's path in the trial, its mode, and the next part of its content."""
Status = tuple[str, float, float | None, str, float]
"""Phase, its seconds so far, its limit, the last activity and the seconds since."""

_lock = threading.Lock()
_guests: "dict[str, Guest]" = {}
_transfers: dict[str, Iterator[list[Piece]]] = {}


class Guest:
    """What one command has on this worker."""

    def __init__(self, token: str, slots: int) -> None:
        self.session = Session(jobs=slots, stop=threading.Event()).__enter__()
        self.trials: set[Trial] = set()
        self.heard = time.monotonic()
        threading.Thread(target=self._watch, args=[token], daemon=True).start()

    def _watch(self, token: str) -> None:
        while not self.session.stop.wait(1) and time.monotonic() - self.heard < PATIENCE_SEC:
            pass
        self.session.stop.set()
        while self.trials:
            time.sleep(0.2)
        self.session.__exit__()
        _guests.pop(token, None)


def _home(run_id: str) -> Path:
    return files.cache_root() / "cluster" / run_id


def work(token: str, run_id: str, job: Job, solved: Bundle) -> tuple[str, str]:
    """Run one try. Returns this worker's address, and the folder here that holds the result."""
    from distributed import get_worker

    worker = get_worker()
    with _lock:
        guest = _guests.get(token)
        if guest is None or guest.session.stop.is_set():
            guest = _guests[token] = Guest(token, worker.state.nthreads)
        trial = Trial(job, _home(run_id) / guest.session.run_id / job.record.dir, guest.session)
        guest.trials.add(trial)
    try:
        solved.write_to(trial.folder)
        run_trial(trial)
    finally:
        guest.trials.discard(trial)
    return worker.address, str(trial.folder)


def heartbeat(token: str, stop: bool) -> dict[str, Status]:
    """The state of the command's trials here, by their folder in the run."""
    if (guest := _guests.get(token)) is None:
        return {}
    now = guest.heard = time.monotonic()
    if stop:
        guest.session.stop.set()
    return {t.record.dir: (t.phase, now - t.since, t.limit_sec, t.activity, now - t.active) for t in list(guest.trials)}


def is_busy(token: str) -> bool:
    return token in _guests


def greet(run_id: str) -> tuple[str, list[str]]:
    """This worker's cbrun version, and the results that an earlier process of the run did not fetch."""
    ended = {path.parent for name in (RECORD, SOLVED) for path in _home(run_id).glob(f"*/*/*/*/{name}")}
    return __version__, [str(folder) for folder in sorted(ended)]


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
