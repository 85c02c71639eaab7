"""Making an Image exist. A tag carries the hash of its inputs, so a warm run builds nothing and nothing is stale."""

import logging
import os
import tempfile
import time
from pathlib import Path
from typing import Any

from msgspec import Struct

from cbrun import docker, files, trust
from cbrun.bundle import Bundle
from cbrun.case import Image
from cbrun.errors import InfraError, Interrupted
from cbrun.interrupts import STOP
from cbrun.once import once

log = logging.getLogger(__name__)

TAG_LABEL = "cbrun.tag"
CA_FILE = ".cbrun-ca.crt"
BUILD_TIMEOUT_SEC = 4 * 3600

_forced: set[str] = set()


class BuildError(InfraError):
    """An image could not be built or pulled. Its log says why."""

    fault = "build"


class Built(Struct, frozen=True, kw_only=True):
    id: str
    tag: str
    platform: str
    user: str = ""
    workdir: str = ""
    entrypoint: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    """The names of those that the image sets."""
    names: tuple[str, ...] = ()
    ours: bool = False
    """cbrun built this very image. Labels are inherited, so the label must name one of its own tags."""

    @property
    def arch(self) -> str:
        return self.platform.split("/")[1]

    @classmethod
    def named(cls, image: Image) -> "Built":
        """What a dry run calls an image."""
        return cls(id=image.alias or image.name, tag=image.alias or image.name, platform="linux/amd64")


def find(name: str) -> Built | None:
    found = docker.inspect("image", name)
    if found is None:
        return None
    config: dict[str, Any] = found.get("Config") or {}
    names = tuple(short_name(tag) for tag in found.get("RepoTags") or ())
    return Built(
        id=found["Id"],
        tag=name,
        platform=f"{found['Os']}/{found['Architecture']}",
        user=config.get("User") or "",
        workdir=config.get("WorkingDir") or "",
        entrypoint=tuple(config.get("Entrypoint") or ()),
        variables=tuple(pair.partition("=")[0] for pair in config.get("Env") or ()),
        names=names,
        ours=(config.get("Labels") or {}).get(TAG_LABEL) in names,
    )


def usage_stamp(tag: str) -> Path:
    """The lock of an image's build. Its time tells `cbrun clean` when the image was last used."""
    return files.cache_root() / "images" / files.digest(short_name(tag))


def short_name(tag: str) -> str:
    """The engine drops the default registry from the names that it lists."""
    return tag.removeprefix("docker.io/").removeprefix("library/")


def ensure(image: Image, *, force: bool = False) -> Built:
    """Find, pull or build. `force` builds it and its parents again, once a process, without Docker's cache."""
    if (name := image.prefer) and (preferred := once(("find", name), lambda: find(name))):
        return preferred
    if image.dockerfile is None:
        return once(("pull", image.name, image.platform), lambda: find(image.name) or _pull(image))
    parents = {name: ensure(parent, force=force) for name, parent in image.parents.items()}
    inputs = files.digest(image.dockerfile, image.context, image.platform, {n: p.id for n, p in parents.items()})
    tag = f"{image.name}:{image.stage}-{inputs}"

    def make() -> Built:
        with files.locked(usage_stamp(tag)):
            afresh = force and tag not in _forced
            built = (None if afresh else find(tag)) or _build(image, tag, parents, afresh)
            _forced.update([tag] if afresh else [])
            usage_stamp(tag).touch()
        if image.alias and short_name(image.alias) not in built.names:
            docker.run("tag", tag, image.alias)
        return built

    return once(("build", tag, image.alias), make)


def forget_forced() -> None:
    """For a process that serves several commands: the next one's `force` builds again."""
    _forced.clear()


def dockerfiles(image: Image) -> dict[str, str]:
    """The Dockerfiles of an image and its ancestors, by file name."""
    found = {name: text for parent in image.parents.values() for name, text in dockerfiles(parent).items()}
    if image.dockerfile is not None:
        clash = found.get(f"{image.stage}.Dockerfile", image.dockerfile) != image.dockerfile
        found[f"{image.stage}{f'-{len(found)}' if clash else ''}.Dockerfile"] = image.dockerfile
    return found


def _announce(work: str, name: str) -> None:
    """A thread that works ahead may get here after an interrupt."""
    if STOP.is_set():
        raise Interrupted
    log.info("%s %s", work, name)


def _pull(image: Image) -> Built:
    _announce("Pulling", image.name)
    platform = ["--platform", image.platform] if image.platform else []
    result = docker.attempt("pull", *platform, "--", image.name, timeout_sec=BUILD_TIMEOUT_SEC)
    if result.status or not (built := find(image.name)):
        message = f"The image {image.name} is not on this engine and could not be pulled: {result.complaint}"
        raise BuildError(message, result.out + result.err)
    return built


def _build(image: Image, tag: str, parents: dict[str, Built], force: bool) -> Built:
    _announce("Building", tag)
    began = time.monotonic()
    arguments = [f"{name}={parent.tag}" for name, parent in parents.items()]
    arguments += [name for name in trust.PROXY_VARIABLES if name in os.environ]
    options = [f"--build-arg={argument}" for argument in arguments]
    options += [f"--platform={image.platform}"] if image.platform else []
    options += ["--no-cache"] if force else []
    options += [f"--label={docker.CACHE_LABEL}=image", f"--label={TAG_LABEL}={short_name(tag)}"]
    ours = Bundle.of({".cbrun.Dockerfile": image.dockerfile or ""})
    if CA_FILE in (image.dockerfile or ""):
        ours += Bundle.of({CA_FILE: trust.ca_bundle()})
    with tempfile.TemporaryFile() as context:
        (image.context + ours).write_tar(context)
        context.seek(0)
        command = ["build", "--network=host", "--force-rm", "--file=.cbrun.Dockerfile", f"--tag={tag}", *options, "-"]
        timeout_sec = image.build_timeout_sec or BUILD_TIMEOUT_SEC
        try:
            result = docker.attempt(*command, stdin=context, merge=True, timeout_sec=timeout_sec)
        except InfraError as error:
            raise BuildError(f"The image {tag} was not built within {timeout_sec:g} s.", error.log) from None
    if result.status or not (built := find(tag)):
        raise BuildError(f"The image {tag} could not be built: {result.complaint}", result.out)
    log.info("Built %s in %.0f s", tag, time.monotonic() - began)
    return built
