"""What a killed run left on the engine: its workspaces are saved, and then its containers and volumes removed."""

import json
import logging
from pathlib import Path

from cbrun import docker, files
from cbrun.runfolder import RECORD, read_record
from cbrun.trial import workspace
from cbrun.trial.secrets import Masker
from cbrun.trial.session import SAVE_LABEL, Claim, claims
from cbrun.trial.trial import SOLVED

log = logging.getLogger(__name__)


def recover(run_id: str, run_folder: Path | None = None) -> int:
    """The caller holds the run's lock. Returns how many containers and volumes were removed.

    `run_folder` is where the run is now, if it has been moved.
    """
    mine = f"--filter=label={docker.RUN_LABEL}={run_id}"
    claim = claims() / f"{run_id}.json"
    fingerprints = read_record(claim, Claim).fingerprints if claim.exists() else None
    names = docker.run("ps", "--all", "--quiet", "--no-trunc", mine).decode().split()
    if names:
        docker.attempt("kill", *names)
    # The gateway removes itself, so it may be gone by now.
    for found in json.loads(docker.attempt("container", "inspect", *names).out or b"[]") if names else ():
        if label := found["Config"]["Labels"].get(SAVE_LABEL):
            folder = run_folder.joinpath(*Path(label).parts[-3:]) if run_folder else Path(label)
            _save(found["Id"], found["Config"]["WorkingDir"], folder, fingerprints)
    if names:
        docker.attempt("rm", "--force", "--volumes", *names)
    if volumes := docker.run("volume", "ls", "--quiet", mine).decode().split():
        docker.attempt("volume", "rm", "--force", *volumes)
    return len(names) + len(volumes)


def _save(container: str, workdir: str, folder: Path, fingerprints: list | None) -> None:
    target = folder / "workspace.tar.gz"
    over = target.exists() and ((folder / RECORD).exists() or (folder / SOLVED).exists())
    if over or (folder.is_dir() and not (folder / "agent.log").exists()):
        return
    if not folder.is_dir() or fingerprints is None:
        # Without its folder, or the means to mask it, the work is still kept: where only this user can read it.
        target = files.cache_root() / "rescued" / f"{'-'.join(folder.parts[-3:])}-{container[:8]}.tar.gz"
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    masker = Masker.recognise(fingerprints or [], workspace.stream(container, workdir))
    try:
        workspace.save(container, workdir, target, masker, workspace.MAX_RESCUED_BYTES)
        log.info("Saved the workspace of an unfinished trial as %s", target)
    except workspace.TooLarge:
        log.warning("The workspace of the unfinished trial %s is too large to save.", folder)
