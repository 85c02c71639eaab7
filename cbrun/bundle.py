"""A set of files on their way into a container or a build."""

import hashlib
import io
import os
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from cbrun import files
from cbrun.errors import InputError

LITTER = {"__pycache__", ".pytest_cache", ".DS_Store", "Thumbs.db"}
HELD_BYTES = 1 << 20
"""A file up to this size is held in memory, so that an edit during a run cannot change its trials."""


class Entry(NamedTuple):
    path: str
    """Relative, with forward slashes."""
    content: bytes | Path | None
    """None for a folder or a link."""
    mode: int
    link: str = ""

    def read(self) -> bytes:
        return self.content.read_bytes() if isinstance(self.content, Path) else self.content or b""


class Bundle:
    """Immutable, read on first use, hashed by content. Pickling carries the content, not the host's paths."""

    def __init__(self, load: Callable[[], list[Entry]] = list) -> None:
        self._load = load

    @classmethod
    def of(cls, contents: Mapping[str, str | bytes]) -> "Bundle":
        """Generated files, by their path."""
        data = {path: text.encode() if isinstance(text, str) else text for path, text in contents.items()}
        return cls(lambda: [Entry(path.lstrip("/"), body, _mode(body)) for path, body in data.items()])

    @classmethod
    def copy(
        cls, source: Path, to: str, skip: Callable[[str], bool] = lambda _: False, *, exact: bool = False
    ) -> "Bundle":
        """A user's file or folder, placed at `to`. Links inside stay links. `skip` gets paths relative to `source`.

        Unless `exact`, caches are left out and what a Windows checkout does to files is undone: see `_mend`.
        """

        def left_out(path: str) -> bool:
            return skip(path) or (not exact and path.rpartition("/")[2] in LITTER)

        def load() -> list[Entry]:
            try:
                entries = list(_walk(source.resolve(), PurePosixPath(to.lstrip("/")), PurePosixPath(), left_out))
                return entries if exact else _mend(entries)
            except OSError as error:
                raise InputError(f"{error.filename}: cannot be read: {error.strerror}.") from None

        return cls(load)

    def __add__(self, other: "Bundle") -> "Bundle":
        """Both sets of files. Where they share a path, the right one wins."""
        return Bundle(lambda: [*self.entries, *other.entries])

    def under(self, folder: str) -> "Bundle":
        return Bundle(lambda: [entry._replace(path=f"{folder.strip('/')}/{entry.path}") for entry in self.entries])

    def __bool__(self) -> bool:
        return bool(self.entries)

    def __reduce__(self) -> tuple[Any, ...]:
        held = [e._replace(content=e.read()) if isinstance(e.content, Path) else e for e in self.entries]
        return Bundle, (held.copy,)

    @cached_property
    def entries(self) -> tuple[Entry, ...]:
        latest = {entry.path: entry for entry in self._load() if entry.path != "."}
        return tuple(latest[path] for path in sorted(latest))

    @cached_property
    def digest(self) -> str:
        return files.digest([(entry.path, entry.mode, entry.link, _content_hash(entry)) for entry in self.entries])

    def write_tar(self, stream: IO[bytes]) -> None:
        import tarfile

        with tarfile.open(fileobj=stream, mode="w|") as archive:
            for entry in self.entries:
                info = tarfile.TarInfo(entry.path)
                # One fixed time keeps archives reproducible. Zip, and so every wheel, refuses any before 1980.
                info.mode, info.mtime, info.linkname = entry.mode, 1_000_000_000, entry.link
                if entry.content is None:
                    info.type = tarfile.SYMTYPE if entry.link else tarfile.DIRTYPE
                    archive.addfile(info)
                    continue
                with _open(entry.content) as body:
                    info.size = body.seek(0, os.SEEK_END)
                    body.seek(0)
                    archive.addfile(info, body)

    def cached_tar(self) -> Path:
        """The bundle as a tar file in the host's cache."""
        path = files.cache_root() / "bundles" / f"{self.digest}.tar"
        if not path.exists():
            with files.replacing(path) as scratch, scratch.open("wb") as stream:
                self.write_tar(stream)
        return path

    def write_to(self, folder: Path) -> None:
        for entry in self.entries:
            target = folder / entry.path
            target.parent.mkdir(parents=True, exist_ok=True)
            if entry.link:
                target.symlink_to(entry.link)
            elif entry.content is None:
                target.mkdir(exist_ok=True)
            else:
                target.write_bytes(entry.read())
                target.chmod(entry.mode)


NOTHING = Bundle()


def _open(content: bytes | Path) -> io.BufferedIOBase:
    return content.open("rb") if isinstance(content, Path) else io.BytesIO(content)


def _content_hash(entry: Entry) -> str | None:
    if entry.content is None:
        return None
    with _open(entry.content) as body:
        return hashlib.file_digest(body, "sha256").hexdigest()


def _mode(head: bytes, mode_on_disk: int = 0) -> int:
    return 0o755 if mode_on_disk & 0o100 or head.startswith((b"#!", b"\xef\xbb\xbf#!", b"\x7fELF")) else 0o644


def _walk(source: Path, to: PurePosixPath, inner: PurePosixPath, skip: Callable[[str], bool]) -> Iterator[Entry]:
    name = str(to / inner)
    if source.is_symlink():
        yield Entry(name, None, 0o777, str(source.readlink()))
    elif source.is_dir():
        yield Entry(name, None, 0o755)
        for child in source.iterdir():
            if not skip(str(inner / child.name)):
                yield from _walk(child, to, inner / child.name, skip)
    elif (status := source.stat()) and source.is_file():
        with source.open("rb") as file:
            head = file.read(HELD_BYTES)
        yield Entry(name, head if status.st_size <= HELD_BYTES else source, status.st_mode & 0o777)


def _mend(entries: list[Entry]) -> list[Entry]:
    """Give scripts their run bits, LF line ends and no byte-order mark, without which they cannot run.

    Data may hold CRLF on purpose, so it changes only if no text file in the tree has a bare LF and one of them is
    source code: the mark of a converted checkout.
    """
    texts = {e.path: e.content for e in entries if isinstance(e.content, bytes) and b"\0" not in e.content}
    converted = all(text.count(b"\n") == text.count(b"\r\n") for text in texts.values()) and any(
        b"\r\n" in text for path, text in texts.items() if path.endswith((".py", ".sh", ".js", ".go", ".c", ".json"))
    )

    def mended(entry: Entry) -> Entry:
        text = texts.get(entry.path)
        if entry.content is not None:
            with _open(entry.content) as body:
                entry = entry._replace(mode=_mode(body.read(8), entry.mode))
        if text is not None and (entry.path.endswith(".sh") or text.startswith((b"#!", b"\xef\xbb\xbf#!"))):
            return entry._replace(content=text.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n"))
        return entry._replace(content=text.replace(b"\r\n", b"\n")) if text and converted else entry

    return [mended(entry) for entry in entries]
