"""Running trials on Dask workers. Cases travel with their jobs and results come back as bytes: no shared disk."""

import logging
import re
import secrets
import shlex
import shutil
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from msgspec.structs import replace

from cbrun import __version__, files
from cbrun.bundle import NOTHING, Bundle
from cbrun.errors import CbrunError, InfraError, InputError, missing_extra
from cbrun.interrupts import STOP
from cbrun.records import TrialRecord
from cbrun.runfolder import RECORD, SOLVED, read_record
from cbrun.runs import worker
from cbrun.runs.worker import BEAT_SEC
from cbrun.text import one_line
from cbrun.trial.job import Job, Trial, now

log = logging.getLogger(__name__)

TLS = "DASK_DISTRIBUTED__COMM__TLS__"
CONNECT_SEC = 15
ANSWER_SEC = 120
"""A machine that has lost its power closes no connection, so every question to a worker needs a limit."""


class Cluster:
    def __init__(self, address: str, run_id: str, folder: Path, jobs: Sequence[Job]) -> None:
        self._address, self._run_id, self._folder, self._token = address, run_id, folder, secrets.token_hex(8)
        self._jobs = jobs
        self._trials: dict[str, Trial] = {}
        self._heard: dict[str, float] = {}
        self._over, self._lost = threading.Event(), False

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._client = _connect(self._address)
            stack.callback(self._client.close)
            self._check_installations()
            self._check_workers()
            self._fetch_unclaimed()
            self.slots: int = sum(self._client.nthreads().values())
            stack.pop_all()
        threading.Thread(target=self._keep_in_touch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        if not self._lost:
            self._everywhere(worker.settle, self._token, self._run_id, timeout_sec=ANSWER_SEC)
        self._client.close()
        if self._lost:
            raise InfraError(
                f"the scheduler at {self._address} was lost. The workers keep what they had finished. "
                f"When it is back, run: cbrun --resume --out {shlex.quote(str(self._folder))}"
            )

    def _check_installations(self) -> None:
        """The scheduler unpickles each job, so it needs cbrun too."""
        found = {f"the worker {at}": said for at, said in self._client.run(worker.version, on_error="return").items()}
        found["the scheduler"] = None
        with suppress(ImportError, AttributeError):
            found["the scheduler"] = self._client.run_on_scheduler(worker.version)
        for who in (who for who, said in found.items() if said != __version__):
            raise InputError(f"{who} needs cbrun {__version__} installed, as here.")

    def _check_workers(self) -> None:
        """A worker without an engine or a key would fail its trials at once, and so be given most of them."""
        jobs = list({job.record.config_hash: job for job in self._jobs if job.agent}.values())
        answers = self._require(worker.examine, [job.agent for job in jobs])
        for job, *used in zip(jobs, *answers.values(), strict=True):
            if len(set(used)) > 1:
                listed = "".join(f"\n  {at}: {url or 'none'}" for at, url in zip(answers, used, strict=True))
                raise InputError(f"the workers have different endpoints for {job.record.label}. Give all one:{listed}")
            if job.record.endpoint and used[0] != job.record.endpoint:
                message = "%s: the workers' environment gives the endpoint %s, which is used in place of %s."
                log.warning(message, job.record.label, used[0] or "none", job.record.endpoint)

    def _fetch_unclaimed(self) -> None:
        """What the workers finished after an earlier process of this run was gone is not paid for again."""
        for address, folders in self._require(worker.settle, self._token, self._run_id).items():
            for remote in folders:
                local = self._folder.joinpath(*Path(remote).parts[-3:])
                if (local / RECORD).exists() and read_record(local / RECORD, TrialRecord).fault == "cluster":
                    (local / RECORD).unlink()
                if local.is_dir() and not (local / RECORD).exists():
                    self._fetch(address, remote, local)

    def run_trial(self, trial: Trial) -> TrialRecord:
        """Dask runs a lost worker's trial again elsewhere. Only the result that is fetched is recorded."""
        trial.folder.mkdir(parents=True, exist_ok=True)
        solved = Bundle.copy(trial.folder, "", exact=True) if (trial.folder / SOLVED).exists() else NOTHING
        self._trials[trial.record.dir], began = trial, now()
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
            if not isinstance(error, CancelledError) and self._scheduler_answers():
                return _record_loss(trial, error, began)
            # Every further try would fail too, and hide the one that a worker may yet finish.
            self._lost = True
            trial.session.stop.set()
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
            return self._client.run(question, remote, workers=[address], callback_timeout=ANSWER_SEC)[address]

        arriving = local.with_name(f".{local.name}.arriving")
        shutil.rmtree(arriving, ignore_errors=True)
        arriving.mkdir()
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
        known: set[str] = set()
        while not self._over.wait(BEAT_SEC):
            answers = self._everywhere(worker.heartbeat, self._token, STOP.is_set(), timeout_sec=2 * BEAT_SEC)
            if answers is None:
                continue
            for address in known - answers.keys():
                where = "on the others" if answers else "when a worker joins"
                log.warning("The worker %s was lost. Its trials run again %s.", address, where)
            known = set(answers)
            for statuses in answers.values():
                for name, status in statuses.items():
                    self._show(name, status)

    def _show(self, name: str, status: worker.Status) -> None:
        if trial := self._trials.get(name):
            trial.phase, used_sec, trial.limit_sec, trial.activity, idle_sec = status
            now = self._heard[name] = time.monotonic()
            trial.since, trial.active = now - used_sec, now - idle_sec
            if trial.phase == "wait":
                trial.session.pause(trial.record.config_hash, (trial.limit_sec or 0) - used_sec)

    def _require(self, question: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """Every worker's answer, by its address."""
        try:
            answers = self._client.run(question, *arguments, on_error="return", callback_timeout=ANSWER_SEC)
        except TimeoutError:
            raise InputError(f"a worker of {self._address} has not answered in {ANSWER_SEC} s.") from None
        for address, answer in answers.items():
            if isinstance(answer, BaseException):
                said = str(answer) if isinstance(answer, CbrunError) else one_line(repr(answer))
                raise InputError(
                    f"the worker {address} is not ready: {said}\n"
                    "  A worker has only the environment that it was started in. No variable is sent to it."
                )
        return answers

    def _everywhere(self, question: Callable[..., Any], *arguments: Any, timeout_sec: float) -> dict[str, Any] | None:
        """The answers of the workers that are there, or None if one is late. The others have heard all the same."""
        try:
            return self._client.run(question, *arguments, on_error="ignore", callback_timeout=timeout_sec)
        except Exception as error:
            log.debug("The cluster did not answer: %r", error)
            return None

    def _scheduler_answers(self) -> bool:
        with suppress(Exception):
            return bool(self._client.run_on_scheduler(worker.version, callback_timeout=CONNECT_SEC))
        return False


def _connect(address: str) -> Any:
    # A client that fails for another reason than its connection hangs for 30 s as Python exits.
    if not (parts := re.fullmatch(r"(?:tcp://|tls://)?[^/\s]+:([0-9]{1,5})", address)) or int(parts[1]) > 65535:
        raise InputError(f'--scheduler "{address}" is no address. Give tls://HOST:PORT or tcp://HOST:PORT.')
    try:
        from distributed import Client, Security
    except ImportError:
        raise missing_extra("cluster", "--scheduler") from None
    # Dask's client logs a traceback for a lost connection, which `Cluster` reports itself.
    logging.getLogger("distributed.client").disabled = not log.isEnabledFor(logging.DEBUG)
    # A saved workspace that goes to be judged is large by nature.
    warnings.filterwarnings("ignore", "Sending large graph")
    try:
        if address.startswith("tls://") and not Security().get_connection_args("client")["ssl_context"]:
            names = ", ".join(TLS + name for name in ("CA_FILE", "CLIENT__CERT", "CLIENT__KEY"))
            raise InputError(f"{address} needs a certificate. Name its files in {names}.")
    except OSError as error:
        raise InputError(f"the files that {TLS}* name cannot be loaded: {error.strerror}.") from None
    try:
        client = Client(address, timeout=CONNECT_SEC, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        said = f"Check the address, tls:// or tcp://, and the certificate.\n  Dask said: {one_line(str(error))}"
        raise InputError(f"no Dask scheduler answers at {address}. {said}") from None
    try:
        client.wait_for_workers(1, timeout=CONNECT_SEC)
    except TimeoutError:
        client.close()
        raise InputError(f"the scheduler at {address} has no worker. Start one with `dask worker`.") from None
    return client


def _record_loss(trial: Trial, error: Exception, began: str) -> TrialRecord:
    reason = f"The cluster lost this trial: {one_line(repr(error))}"
    record = replace(trial.record, outcome="infra_error", fault="cluster", reason=reason, error=reason)
    record = replace(record, started_at=began, finished_at=now())
    with suppress(OSError):
        files.write_json(trial.folder / RECORD, record)
    return record
