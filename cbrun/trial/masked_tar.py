"""Finding and masking secrets in a tar stream: in names, links, files, and git's loose objects."""

import io
import re
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from typing import IO

from cbrun.trial.secrets import MaskedStream, Masker

CHUNK_BYTES = 1 << 20
BLOCK = tarfile.BLOCKSIZE
MAX_GIT_OBJECT_BYTES = 32 << 20
GIT_OBJECT = re.compile(r"(^|/)[0-9a-f]{2}/([0-9a-f]{38}|[0-9a-f]{62})$")


class MayHoldSecret(Exception):
    pass


def chunks_of(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(CHUNK_BYTES), b"")


def free_of_secrets(chunks: Iterable[bytes], masker: Masker) -> Iterator[bytes]:
    """Pass on chunks of whole blocks without parsing them, or raise MayHoldSecret."""
    overlap, end = (masker.longest // BLOCK + 1) * BLOCK, b""
    for chunk in chunks:
        if masker.needles:
            data = end + chunk
            if masker.found_in(data) or _in_git_object(data, masker):
                raise MayHoldSecret
            end = data[-overlap:]
        yield chunk


def _in_git_object(blocks: bytes, masker: Masker) -> bool:
    """A file starts the block after its header, and zlib data starts with "x". One that is cut off counts."""
    for start in re.finditer(b"x", blocks[BLOCK::BLOCK]):
        at = start.end() * BLOCK
        if header := re.match(rb"(?s).{124}([0-7]{11}).{122}ustar", blocks[at - BLOCK : at]):
            stop = at + int(header[1], 8)
            if stop > len(blocks) or masker.found_in(_inflated(blocks[at:stop])):
                return True
    return False


def _inflated(data: bytes) -> bytes:
    """Nothing, if the data is broken or too large."""
    inflater = zlib.decompressobj()
    try:
        content = inflater.decompress(data, MAX_GIT_OBJECT_BYTES)
    except zlib.error:
        return b""
    return content if inflater.eof else b""


def contents(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """All that `copy_masked` would search."""
    with tarfile.open(fileobj=io.BufferedReader(_Joined(chunks)), mode="r|") as archive:
        for member, body in _members(archive):
            yield f"{member.name}\0{member.linkname}\0".encode(errors="surrogateescape")
            if body and _is_git_object(member):
                yield _inflated(data := body.read())
                yield data
            elif body:
                yield from chunks_of(body)


def _members(archive: tarfile.TarFile) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    while member := archive.next():
        yield member, archive.extractfile(member) if member.isreg() else None
        archive.members.clear()  # pyright: ignore[reportAttributeAccessIssue]


def _is_git_object(member: tarfile.TarInfo) -> bool:
    return bool(GIT_OBJECT.search(member.name)) and member.size <= MAX_GIT_OBJECT_BYTES


def copy_masked(chunks: Iterable[bytes], target: IO[bytes], masker: Masker) -> list[str]:
    """Returns the files that masking changed."""
    changed: dict[str, None] = {}

    def masked(name: str, body: IO[bytes]) -> Iterator[bytes]:
        masking, end = MaskedStream(masker), b""
        for chunk in chunks_of(body):
            changed.update({name: None} if masker.found_in(end + chunk) else {})
            end = chunk[-masker.longest :]
            yield masking.feed(chunk)
        yield masking.flush(cut_short=False)

    source = io.BufferedReader(_Joined(chunks))
    with tarfile.open(fileobj=source, mode="r|") as old, tarfile.open(fileobj=target, mode="w|") as new:
        for member, body in _members(old):
            before = member.name, member.linkname
            member.name, member.linkname = map(masker.text, before)
            member.pax_headers = {}
            name = member.name.removeprefix("./")
            changed.update({name: None} if before != (member.name, member.linkname) else {})
            if body and _is_git_object(member):
                data = body.read()
                if masker.found_in(content := _inflated(data)):
                    # The object keeps its name, so the history stays readable. `git fsck` reports the mismatch.
                    data, changed[name] = zlib.compress(masker.mask(content), 1), None
                body, member.size = io.BytesIO(data), len(data)
            new.addfile(member, body and io.BufferedReader(_Joined(masked(name, body))))
            # An archive would otherwise remember every member.
            new.members.clear()  # pyright: ignore[reportAttributeAccessIssue]
    return list(changed)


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
