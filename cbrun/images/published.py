"""A `:deliverable` that cbrun did not build is the user's published image: used if it matches, never overwritten."""

import tarfile

from cbrun import docker, files
from cbrun.case import Layers
from cbrun.errors import InputError
from cbrun.images.build import find
from cbrun.once import once

NOTES = (".md", ".txt", ".log", ".pid")
"""Publishing leaves the authors' notes out of /tests/final."""


def find_matching(layers: Layers) -> str | None:
    name = f"{layers.repository}:deliverable"

    def look() -> str | None:
        image = find(name)
        if image is None or image.ours:
            return None
        checked = files.cache_root() / "published" / files.digest(image.id, layers.public, layers.hidden)
        if not checked.exists():
            if difference := _difference(image.id, layers):
                raise InputError(
                    f"The image {name} is not one that cbrun built, and does not match the case folder: {difference}. "
                    "It is left as it is. Set CBRUN_IMAGE_NAMESPACE to build this case under another name."
                )
            files.write_bytes(checked, b"")
        return name

    return once(("published", name, layers.public.digest, layers.hidden.digest), look)


def _difference(image: str, layers: Layers) -> str | None:
    wanted = {e.path: e for e in (layers.public + layers.hidden).entries if e.content is not None}
    container = docker.run("create", f"--label={docker.CACHE_LABEL}=probe", image, "true").decode().strip()
    try:
        for top in {path.split("/")[0] for path in wanted}:
            with docker.start("cp", f"{container}:/{top}", "-") as client:
                if not client.stdout or not client.stdout.peek(1):  # pyright: ignore[reportAttributeAccessIssue]
                    continue
                with tarfile.open(fileobj=client.stdout, mode="r|") as archive:
                    for member in archive:
                        entry = wanted.pop(member.name, None)
                        body = archive.extractfile(member) if member.isreg() else None
                        if entry and body and _plain(body.read()) != _plain(entry.read()):
                            return f"/{member.name} differs"
    finally:
        docker.attempt("rm", "--volumes", container)
    missing = [path for path in wanted if not (path.startswith("tests/") and path.endswith(NOTES))]
    return f"/{missing[0]} is missing" if missing else None


def _plain(content: bytes) -> bytes:
    return content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
