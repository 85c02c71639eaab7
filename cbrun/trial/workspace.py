"""Workspaces as archives. They are never unpacked on the host, so their links and names can reach nothing here."""

import os
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import IO, cast

from isal import igzip

from cbrun import docker, files
from cbrun.errors import CbrunError, InfraError, InputError
from cbrun.trial.masked_tar import GIT_OBJECT, MayHoldSecret, chunks_of, copy_masked, free_of_secrets
from cbrun.trial.secrets import Masker

MAX_RESCUED_BYTES = 100 << 30
EMPTY_TAR = bytes(1024)


class TooLarge(CbrunError):
    pass


def stream(container: str, folder: str | None) -> Iterator[bytes]:
    """A container's folder as a tar stream. The container may be stopped; a missing folder is an empty archive."""
    if folder is None:
        yield EMPTY_TAR
        return
    with docker.start("cp", f"{container}:{folder}/.", "-") as client:
        assert client.stdout and client.stderr
        try:
            yield from chunks_of(client.stdout)
            result = docker.Result(client.wait(), b"", client.stderr.read())
        finally:
            client.kill()
    absent = (b"Could not find the file", b"No such container:path", b"not a directory", b"too many links")
    if result.status and any(words in result.err for words in absent) and docker.inspect("container", container):
        yield EMPTY_TAR
    elif result.status:
        raise InfraError(f"The workspace could not be copied out of {container}: {result.complaint}")


def save(container: str, folder: str | None, target: Path, masker: Masker, limit_bytes: int) -> list[str]:
    """Archive a folder with its secrets masked, and return the files that masking changed."""

    def chunks() -> Iterator[bytes]:
        size = 0
        for chunk in stream(container, folder):
            if (size := size + len(chunk)) > limit_bytes:
                raise TooLarge
            yield chunk

    try:
        # Most workspaces hold no secret, and then the stream need not be parsed at all.
        with _archive(target) as archive:
            archive.writelines(free_of_secrets(chunks(), masker))
        return []
    except MayHoldSecret:
        with _archive(target) as archive:
            return copy_masked(chunks(), archive, masker)


@contextmanager
def some_files(archive: Path, names: Iterable[str]) -> Iterator[Path]:
    """A scratch tar of those regular files of a saved workspace.

    One whose name was masked is no longer that file, and git may refuse an object that was masked.
    """
    wanted = {f"./{name}" for name in names if "*" * 6 not in name and not GIT_OBJECT.search(name)}
    with tempfile.NamedTemporaryFile(suffix=".tar") as scratch:
        with tarfile.open(archive, "r|gz") as whole, tarfile.open(scratch.name, "w") as part:
            for member in (member for member in whole if member.isreg() and member.name in wanted):
                part.addfile(member, whole.extractfile(member))
        yield Path(scratch.name)


def pack(source: Path, target: Path) -> None:
    """Archive a user's folder, or check and take over their tar file."""
    if source.is_dir():
        # COPYFILE_DISABLE keeps macOS from adding a ._ twin of each file.
        argv, env = ["tar", "-cf", "-", "-C", source, "."], os.environ | {"COPYFILE_DISABLE": "1"}
        with _archive(target) as archive, Popen(argv, env=env, stdin=DEVNULL, stdout=PIPE, stderr=PIPE) as tar:
            archive.writelines(chunks_of(cast(IO[bytes], tar.stdout)))
            complaint = tar.communicate()[1].decode(errors="replace").strip()
            if tar.returncode:
                raise InputError(f"{source}: cannot be archived: {complaint}")
        return
    try:
        with tarfile.open(source) as original, _archive(target) as archive:
            plain = cast(IO[bytes], original.fileobj)
            plain.seek(0)
            archive.writelines(chunks_of(plain))
    except FileNotFoundError:
        raise InputError(f"{source}: there is no such folder or file.") from None
    except (tarfile.TarError, EOFError):
        raise InputError(f"{source}: not a folder or a whole tar archive (plain, .gz, .bz2 or .xz).") from None


@contextmanager
def _archive(target: Path) -> Iterator[IO[bytes]]:
    with (
        files.replacing(target) as scratch,
        scratch.open("wb") as file,
        closing(igzip.IGzipFile(filename="", fileobj=file, mode="wb", compresslevel=1, mtime=0)) as archive,
    ):
        yield cast(IO[bytes], archive)
