"""What a killed run left on the engine: its workspaces are saved, and then its containers and volumes removed."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cbrun import docker, files
from cbrun.errors import CbrunError
from cbrun.records import TrialRecord
from cbrun.runfolder import PLAN, RECORD, SOLVED, WORKSPACE, Run, read_plan, read_record
from cbrun.trial import solved, workspace
from cbrun.trial.masked_tar import contents
from cbrun.trial.secrets import Fingerprint, Masker
from cbrun.trial.session import SAVE_LABEL, Claim, Session

log = logging.getLogger(__name__)


@contextmanager
def taking_over(session: Session, run: Run) -> Iterator[None]:
    """Clear up after a killed process of this run, before the block starts its own containers."""
    killed = session.inherited or any(trial.dir and not trial.started_at for trial in run.trials)
    if killed:
        # Should saving fail, the claim must stay: it is the only means to mask what the containers hold.
        session.left_work = session.inherited
        recover(session.run_id, session.claim if session.inherited else None, run.folder)
        session.left_work = False
    yield
    # A `docker run` outlives the process that started it, so its container can appear after the first look.
    if killed and not session.left_work:
        recover(session.run_id, session.claim, run.folder)


def recover(run_id: str, claim: Path | None, run_folder: Path | None = None) -> int:
    """The caller holds the run's lock. Returns how many containers and volumes were removed.

    `claim` is the dead process's own, which knows its secrets. `run_folder` is where the run is now, if it was moved.
    """
    mine = f"--filter=label={docker.RUN_LABEL}={run_id}"
    fingerprints = read_record(claim, Claim).fingerprints if claim else None
    names = docker.run("ps", "--all", "--quiet", "--no-trunc", mine).decode().split()
    if names:
        docker.attempt("kill", *names)
    # The gateway removes itself, so it may be gone by now.
    for found in json.loads(docker.attempt("container", "inspect", *names).out or b"[]") if names else ():
        if label := found["Config"]["Labels"].get(SAVE_LABEL):
            folder = run_folder.joinpath(*Path(label).parts[-3:]) if run_folder else Path(label)
            _save(found["Id"], found["Config"]["WorkingDir"], folder, fingerprints, run_id)
    if names:
        docker.attempt("rm", "--force", "--volumes", *names)
    if volumes := docker.run("volume", "ls", "--quiet", mine).decode().split():
        docker.attempt("volume", "rm", "--force", *volumes)
    return len(names) + len(volumes)


def _save(container: str, workdir: str, folder: Path, fingerprints: list[Fingerprint] | None, run_id: str) -> None:
    target, home = folder / WORKSPACE, folder.parents[2]
    # The run may have been moved away, and another started in its place. A worker's folder has no plan.
    at_home = read_plan(home).run_id == run_id if (home / PLAN).exists() else folder.is_dir()
    # In a try that did not get so far, the archive may be that of an earlier step or round.
    done = (folder / RECORD).exists() and read_record(folder / RECORD, TrialRecord).is_done
    over = target.exists() and (done or (folder / SOLVED).exists())
    if at_home and (over or not (folder / "agent.log").exists()):
        return
    if not at_home or fingerprints is None:
        # Without its folder, or the means to mask it, the work is still kept: where only this user can read it.
        target = files.cache_root() / "rescued" / f"{'-'.join(folder.parts[-3:])}-{container[:8]}.tar.gz"
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    for scrap in folder.glob(".*.part") if at_home else ():
        scrap.unlink()
    masker = Masker.recognise(fingerprints or [], contents(workspace.stream(container, workdir)))
    try:
        changed = workspace.save(container, workdir, target, masker, workspace.MAX_RESCUED_BYTES)
        if target.parent == folder:
            solved.mark_rescued(folder, changed)
        unmasked = ". Its secrets are not masked." if fingerprints is None else ""
        log.info("Saved the workspace of an unfinished trial as %s%s", target, unmasked)
    except workspace.TooLarge:
        log.warning("The workspace of the unfinished trial %s is too large to save.", folder)
    except OSError as error:
        advice = "Its container is kept. Make room, and run this again."
        raise CbrunError(f"{target} cannot be written: {error.strerror}. {advice}") from None
