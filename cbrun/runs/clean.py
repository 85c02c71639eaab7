"""Freeing what this user's cbrun left on the engine and in its cache. It never touches a run folder or a live run."""

import json
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from cbrun import docker, files
from cbrun.images import runtime
from cbrun.images.build import TAG_LABEL, short_name, usage_stamp
from cbrun.runfolder import read_record
from cbrun.runs.recovery import recover
from cbrun.trial.session import Claim, claims

STALE_SEC = 30 * 86400
CACHES = ("bundles", "references", "published")
OURS = f"--filter=label={docker.CACHE_LABEL}"


class Freed(NamedTuple):
    what: str
    number: int
    size_bytes: int | None


def clear_dead_runs() -> tuple[Freed, int]:
    """Also returns how many runs are live. A run with no claim in this cache is someone else's, and is left alone."""
    removed = live = 0
    for claim in sorted(claims().glob("*.json")):
        run_id = claim.name.partition(".")[0]
        lock = claims() / f"{run_id}.lock"
        with ExitStack() as stack:
            try:
                stack.enter_context(files.locked(lock, wait=False))
            except BlockingIOError:
                live += 1
                continue
            if claim.exists() and read_record(claim, Claim).engine == docker.address():
                removed += recover(run_id, claim)
                claim.unlink()
                lock.unlink()
    return Freed("containers and volumes of dead runs", removed, None), live


def clear_images(*, everything: bool) -> Freed:
    """Stale is superseded (its readable tag has moved on) or unused for a month."""
    listed = set(docker.run("image", "ls", "--quiet", "--no-trunc", OURS).decode().split())
    images = json.loads(docker.attempt("image", "inspect", *listed).out) if listed else []
    names = {short_name(name): image["Id"] for image in images for name in image["RepoTags"] or ()}
    before, removed = _bytes_of("Images"), 0
    for image in sorted(images, key=lambda image: image["Created"], reverse=True):
        tag, own = _tag_of(image), [short_name(name) for name in image["RepoTags"] or ()]
        if tag not in own or not (stamp := usage_stamp(tag)).exists():
            continue
        readable = [tag.rpartition("-")[0], f"{tag.rpartition(':')[0]}:latest"]
        superseded = any(names.get(name, image["Id"]) != image["Id"] for name in readable)
        if everything or superseded or _is_old(stamp):
            # Any other name on it is the user's.
            removed += _remove("image", [name for name in own if name in (tag, *readable)], stamp)
    return Freed("images", removed, max(0, before - _bytes_of("Images")) if removed else 0)


def clear_volumes(*, everything: bool) -> Freed:
    current, removed = runtime.volume_name(runtime.runtime_image()), 0
    listed = docker.run("volume", "ls", "--quiet", f"--filter=label={runtime.VOLUME_LABEL}").decode().split()
    before = _bytes_of("Local Volumes") if listed else 0
    for name in listed:
        stamp = runtime.volume_stamp(name)
        superseded = name.startswith("cbrun-runtime-") and name != current
        if stamp.exists() and (everything or superseded or _is_old(stamp)):
            removed += _remove("volume", [name], stamp)
    return Freed("tool volumes", removed, max(0, before - _bytes_of("Local Volumes")) if removed else 0)


def clear_files(*, everything: bool) -> Freed:
    stale = [path for name in CACHES for path in (files.cache_root() / name).glob("*") if everything or _is_old(path)]
    # A file that a run folder shares frees nothing.
    size = sum(status.st_size for path in stale if (status := path.stat()).st_nlink == 1)
    for path in stale:
        path.unlink()
    return Freed("cached files", len(stale), size)


def _remove(kind: str, names: list[str], stamp: Path) -> bool:
    """The engine refuses to remove what a container uses."""
    if gone := docker.attempt(kind, "rm", *names).status == 0:
        stamp.unlink()
    return gone


def _tag_of(image: dict[str, Any]) -> str:
    return (image["Config"].get("Labels") or {}).get(TAG_LABEL, "")


def _is_old(path: Path) -> bool:
    return time.time() - path.stat().st_mtime > STALE_SEC


def _bytes_of(kind: str) -> int:
    """Images share layers, so only the engine's own total tells what removing some has freed."""
    for row in map(json.loads, docker.attempt("system", "df", "--format={{json .}}").out.splitlines()):
        if row["Type"] == kind:
            number = row["Size"].rstrip("kMGTB")
            return int(float(number) * 1000 ** "BkMGT".index(row["Size"][len(number)]))
    return 0
