"""cbrun's own tools, which every container gets from a read-only volume."""

import os
from functools import cache
from pathlib import Path

from cbrun import docker, files
from cbrun.bundle import Bundle
from cbrun.case import Image
from cbrun.images.build import ensure
from cbrun.once import once
from cbrun.render import render

TOOL_BASE = Image(name=os.environ.get("CBRUN_TOOL_BASE_IMAGE") or "debian:bookworm-slim")
RUNTIME_DIR = "/opt/cbrun"
HARNESS = Bundle.copy(files.PACKAGE / "judge" / "harness", ".", skip=lambda name: name == "__init__.py")
VOLUME_LABEL = f"{docker.CACHE_LABEL}=volume"


@cache
def runtime_image() -> Image:
    return Image(
        name="cbrun/runtime",
        stage="runtime",
        alias="cbrun/runtime:latest",
        dockerfile=render("runtime.Dockerfile.j2"),
        context=Bundle.of({name: render(f"{name}.j2") for name in ("relocate.sh", "lifeline.sh")})
        + HARNESS.under("judge"),
        parents={"BASE": TOOL_BASE},
    )


def volume_name(image: Image) -> str:
    return f"cbrun-{image.stage}-{files.digest(image)}"


def volume_stamp(name: str) -> Path:
    """Holds the time at which the volume was created, once it is filled. Its own time is that of the last use."""
    return files.cache_root() / "volumes" / f"{name}-{files.digest(docker.engine().id)}"


def volume_mount(image: Image, folder: str) -> list[str]:
    """The arguments that mount an image's folder at the same place in another container. See `fill_volume`."""
    return docker.volume_mount(volume_name(image), folder, VOLUME_LABEL)


def fill_volume(image: Image, folder: str) -> None:
    name = volume_name(image)

    def fill() -> None:
        # The engine fills an empty volume from the image when it creates a container. Checking that the volume
        # exists would not do: any `docker run` that names a missing one leaves it there, empty.
        tag = ensure(image).tag
        with files.locked(stamp := volume_stamp(name)):
            stamp.touch()
            found = docker.inspect("volume", name)
            if found and found["CreatedAt"] == stamp.read_text():
                return
            mount = docker.volume_mount(name, folder, VOLUME_LABEL, readonly=False)
            docker.run("run", "--rm", "--network=none", *mount, "--entrypoint=true", tag, timeout_sec=1800)
            stamp.write_text((docker.inspect("volume", name) or {}).get("CreatedAt", ""))

    once(("volume", name), fill)
