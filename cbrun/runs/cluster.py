"""Running trials on Dask workers. Cases travel with their jobs and results come back as bytes: no shared disk."""

import logging
import secrets
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from msgspec.structs import replace

from cbrun import __version__, files
from cbrun.bundle import NOTHING, Bundle
from cbrun.errors import InputError, missing_extra
from cbrun.interrupts import STOP
from cbrun.records import TrialRecord
from cbrun.runfolder import RECORD, read_record
from cbrun.runs import worker
from cbrun.text import one_line
from cbrun.trial import verdict
from cbrun.trial.job import Trial
from cbrun.trial.trial import SOLVED

log = logging.getLogger(__name__)

CONNECT_SEC = 15
BEAT_SEC = 2


class Cluster:
    def __init__(self, address: str, run_id: str, folder: Path) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise missing_extra("cluster", "--scheduler") from None
        self._run_id, self._folder, self._token = run_id, folder, secrets.token_hex(8)
        self._trials: dict[str, Trial] = {}
        self._heard: dict[str, float] = {}
        self._over = threading.Event()
        try:
            self._client: Any = Client(address, timeout=CONNECT_SEC, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"no Dask scheduler answers at {address}: {one_line(str(error))}") from None
        try:
            self._client.wait_for_workers(1, timeout=CONNECT_SEC)
        except TimeoutError:
            self._client.close()
            raise InputError(f"the scheduler at {address} has no worker. Start one with `dask worker`.") from None
        self.slots = sum(self._client.nthreads().values())

    def __enter__(self) -> Self:
        for address, answer in self._client.run(worker.greet, self._run_id, on_error="return").items():
            if isinstance(answer, BaseException) or answer[0] != __version__:
                self._client.close()
                raise InputError(f"the worker {address} needs cbrun {__version__} installed, as here.")
            for remote in answer[1]:
                local = self._folder.joinpath(*Path(remote).parts[-3:])
                if local.is_dir() and not (local / RECORD).exists():
                    self._fetch(address, remote, local)
        threading.Thread(target=self._keep_in_touch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        deadline = time.monotonic() + 30
        self._everywhere(worker.heartbeat, self._token, True)
        while any(self._everywhere(worker.is_busy, self._token)) and time.monotonic() < deadline:
            time.sleep(0.05)
        self._client.close()

    def run_trial(self, trial: Trial) -> TrialRecord:
        """Dask runs a lost worker's trial again elsewhere. Only the result that is fetched is recorded."""
        trial.folder.mkdir(parents=True, exist_ok=True)
        solved = Bundle.copy(trial.folder, "", exact=True) if (trial.folder / SOLVED).exists() else NOTHING
        self._trials[trial.record.dir], began = trial, verdict.now()
        try:
            future = self._client.submit(worker.work, self._token, self._run_id, trial.job, solved, pure=False)
            try:
                place = self._wait(future, trial)
            finally:
                # While the result is still wanted, the loss of its worker would have it computed again.
                future.release()
            if place:
                self._fetch(*place, trial.folder)
        except Exception as error:
            reason = f"The cluster lost this trial: {one_line(repr(error))}"
            record = replace(trial.record, outcome="infra_error", fault="cluster", reason=reason, error=reason)
            record = replace(record, started_at=began, finished_at=verdict.now())
            with suppress(OSError):
                files.write_json(trial.folder / RECORD, record)
            return record
        finally:
            del self._trials[trial.record.dir]
            self._heard.pop(trial.record.dir, None)
        if (trial.folder / RECORD).exists():
            return read_record(trial.folder / RECORD, TrialRecord)
        return replace(trial.record, reason="The run was interrupted. Resume it to run this trial.")

    def _wait(self, future: Any, trial: Trial) -> tuple[str, str] | None:
        """None if the run was stopped while no worker had the trial."""
        unseen_since = time.monotonic()
        while True:
            with suppress(TimeoutError):
                return future.result(timeout=1)
            if not STOP.is_set():
                unseen_since = time.monotonic()
            elif time.monotonic() - max(unseen_since, self._heard.get(trial.record.dir, 0)) > 3 * BEAT_SEC:
                return None

    def _fetch(self, address: str, remote: str, local: Path) -> None:
        def ask(question: Callable[[str], Any]) -> Any:
            return self._client.run(question, remote, workers=[address])[address]

        arriving = local.with_name(f".{local.name}.arriving")
        shutil.rmtree(arriving, ignore_errors=True)
        ask(worker.restart_transfer)
        while batch := ask(worker.next_batch):
            for name, mode, part in batch:
                if not (path := (arriving / name).resolve()).is_relative_to(arriving.resolve()):
                    raise OSError(f"the worker sent a file outside the trial's folder: {name}")
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("ab") as file:
                    file.write(part)
                path.chmod(mode | 0o600)
        # The record goes last, since it marks the folder as whole.
        for path in sorted(arriving.iterdir(), key=lambda path: (path.name == RECORD, path.name == SOLVED)):
            shutil.rmtree(local / path.name, ignore_errors=True)
            path.replace(local / path.name)
        arriving.rmdir()
        with suppress(Exception):
            ask(worker.forget)

    def _keep_in_touch(self) -> None:
        while not self._over.wait(BEAT_SEC):
            for statuses in self._everywhere(worker.heartbeat, self._token, STOP.is_set()):
                for name, (phase, used_sec, limit_sec, activity, idle_sec) in statuses.items():
                    if trial := self._trials.get(name):
                        now = self._heard[name] = time.monotonic()
                        trial.phase, trial.limit_sec, trial.activity = phase, limit_sec, activity
                        trial.since, trial.active = now - used_sec, now - idle_sec
                        if phase == "wait":
                            trial.session.pause(trial.record.config_hash, (limit_sec or 0) - used_sec)

    def _everywhere(self, question: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Each worker's answer. One that is lost must not keep the others from hearing."""
        try:
            return list(self._client.run(question, *arguments, on_error="ignore").values())
        except Exception as error:
            log.debug("The cluster did not answer: %r", error)
            return []
