"""Workspaces as archives. They are never unpacked on the host, so their links and names can reach nothing here."""

import io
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
from cbrun.trial.secrets import MaskedStream, Masker

CHUNK_BYTES = 1 << 20
MAX_RESCUED_BYTES = 100 << 30
EMPTY_TAR = bytes(1024)


class TooLarge(CbrunError):
    pass


class _SecretSeen(Exception):
    pass


def stream(container: str, folder: str | None) -> Iterator[bytes]:
    """A container's folder as a tar stream. The container may be stopped; a missing folder is an empty archive."""
    if folder is None:
        yield EMPTY_TAR
        return
    with docker.start("cp", f"{container}:{folder}/.", "-") as client:
        assert client.stdout and client.stderr
        try:
            yield from _chunks(client.stdout)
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
            end = b""
            for chunk in chunks():
                if masker.found_in(end + chunk):
                    raise _SecretSeen
                archive.write(chunk)
                end = chunk[len(chunk) - min(len(chunk), masker.longest) :]
        return []
    except _SecretSeen:
        with _archive(target) as archive:
            return _copy_masked(io.BufferedReader(_Joined(chunks())), archive, masker)


@contextmanager
def some_files(archive: Path, names: Iterable[str]) -> Iterator[Path]:
    """A scratch tar of those regular files of a saved workspace. One whose name was masked is no longer that file."""
    wanted = {f"./{name}" for name in names if "*" * 6 not in name}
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
            archive.writelines(_chunks(cast(IO[bytes], tar.stdout)))
            complaint = tar.communicate()[1].decode(errors="replace").strip()
            if tar.returncode:
                raise InputError(f"{source}: cannot be archived: {complaint}")
        return
    try:
        with tarfile.open(source) as original, _archive(target) as archive:
            plain = cast(IO[bytes], original.fileobj)
            plain.seek(0)
            archive.writelines(_chunks(plain))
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


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(CHUNK_BYTES), b"")


class _Joined(io.RawIOBase):
    """Pieces of bytes, read as a file."""

    def __init__(self, pieces: Iterable[bytes]) -> None:
        self._pieces, self._rest = filter(None, pieces), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # pyright: ignore[reportIncompatibleMethodOverride]
        self._rest = self._rest or memoryview(next(self._pieces, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


def _copy_masked(source: IO[bytes], target: IO[bytes], masker: Masker) -> list[str]:
    changed: dict[str, None] = {}

    def masked(name: str, body: IO[bytes]) -> Iterator[bytes]:
        masking, end = MaskedStream(masker), b""
        for chunk in _chunks(body):
            changed.update({name: None} if masker.found_in(end + chunk) else {})
            end = chunk[-masker.longest :]
            yield masking.feed(chunk)
        yield masking.flush(cut_short=False)

    with tarfile.open(fileobj=source, mode="r|") as old, tarfile.open(fileobj=target, mode="w|") as new:
        while member := old.next():
            before = member.name, member.linkname
            member.name, member.linkname = map(masker.text, before)
            member.pax_headers = {}
            name = member.name.removeprefix("./")
            changed.update({name: None} if before != (member.name, member.linkname) else {})
            body = old.extractfile(member) if member.isreg() else None
            new.addfile(member, body and io.BufferedReader(_Joined(masked(name, body))))
            # Both would otherwise remember every member.
            old.members.clear()  # pyright: ignore[reportAttributeAccessIssue]
            new.members.clear()  # pyright: ignore[reportAttributeAccessIssue]
    return list(changed)
