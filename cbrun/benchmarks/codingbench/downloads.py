"""Files that a case names by URL and checksum. Each is fetched once, when its bytes are first needed."""

import hashlib
import logging
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

from cbrun import files
from cbrun.benchmarks.codingbench.manifests import Download, Resource
from cbrun.bundle import Bundle, Entry
from cbrun.errors import CannotRun

log = logging.getLogger(__name__)


class WithDownloads(Bundle):
    """A bundle, and downloads by their place in it. The checksums stand for them, so hashing fetches nothing."""

    def __init__(self, local: Bundle, downloads: tuple[tuple[str, Download], ...]) -> None:
        super().__init__(lambda: [*local.entries, *(e for to, item in downloads for e in _entries(to, item))])
        self.local, self.downloads = local, downloads

    @property
    def digest(self) -> str:  # pyright: ignore[reportIncompatibleVariableOverride]
        return files.digest(self.local, [(to, item.sha256.lower()) for to, item in self.downloads])

    def __add__(self, other: Bundle) -> Bundle:
        return WithDownloads(self.local + other, self.downloads)

    def __radd__(self, other: Bundle) -> Bundle:
        return WithDownloads(other + self.local, self.downloads)

    def __bool__(self) -> bool:
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        return WithDownloads, (self.local, self.downloads)


def fetch(item: Download) -> Path:
    """The verified file, in the host's cache."""
    import http.client
    import urllib.request

    path = files.cache_root() / "downloads" / item.sha256.lower()
    # A signed URL has its secret in the query.
    address = urlsplit(item.url)
    name = f"https://{address.netloc.rpartition('@')[2]}{address.path}"
    with files.locked(path.with_suffix(".lock")):
        if path.exists():
            with path.open("rb") as cached:
                if hashlib.file_digest(cached, "sha256").hexdigest() == path.name:
                    return path
        log.info("Downloading %s (%d bytes).", name, item.size)
        checksum, size = hashlib.sha256(), 0
        with files.replacing(path) as scratch, scratch.open("wb") as file:
            # With no handler for any other scheme, a redirect cannot leave HTTPS.
            opener = urllib.request.OpenerDirector()
            for handler in ("Proxy", "Unknown", "HTTPS", "HTTPDefaultError", "HTTPRedirect"):
                opener.add_handler(getattr(urllib.request, f"{handler}Handler")())
            opener.add_handler(urllib.request.HTTPErrorProcessor())
            try:
                with opener.open(item.url, timeout=60) as response:
                    while size <= item.size and (chunk := response.read(1 << 20)):
                        checksum.update(chunk)
                        size += file.write(chunk)
            except (OSError, ValueError, http.client.HTTPException) as error:
                raise CannotRun(f"{name} could not be downloaded ({error}). You can save it as {path}.") from None
            if (size, checksum.hexdigest()) != (item.size, path.name):
                raise CannotRun(f"{name} does not have the size and sha256 that the case gives. Mend the case's entry.")
    return path


def _entries(to: str, item: Download) -> list[Entry]:
    path = fetch(item)
    if not isinstance(item, Resource):
        with path.open("rb") as file:
            return [Entry(to, path, 0o755 if file.read(4).startswith((b"#!", b"\x7fELF")) else 0o644)]
    if item.archive.lower() != "zip":
        return [Entry(f"{to}/{PurePosixPath(unquote(urlsplit(item.url).path)).name or 'data'}", path, 0o644)]
    return _unzip(path, item, to)


def _unzip(path: Path, item: Resource, to: str) -> list[Entry]:
    import shutil
    import zipfile
    import zlib

    entries: list[Entry] = []
    try:
        with zipfile.ZipFile(path) as archive, files.locked(path.with_suffix(".lock")):
            members = archive.infolist()
            total = sum(member.file_size for member in members)
            if total > (limit := max(item.unpacked_size or 0, item.size)):
                raise CannotRun(
                    f'The resource "{item.directory}" unpacks to {total} bytes, but unpacked_size is {limit}.'
                )
            for index, member in enumerate(members):
                name = PurePosixPath(member.filename.replace("\\", "/"))
                if name.is_absolute() or ".." in name.parts:
                    raise CannotRun(f'The resource "{item.directory}" holds "{name}", which leaves its folder.')
                # Numbered files: no name from the archive is ever used on the host.
                target = path.with_suffix(".unzipped") / str(index)
                if not member.is_dir() and not target.exists():
                    with files.replacing(target) as scratch, scratch.open("wb") as file, archive.open(member) as body:
                        shutil.copyfileobj(body, file)
                executable = member.is_dir() or member.external_attr >> 16 & 0o100
                entries.append(
                    Entry(str(to / name), None if member.is_dir() else target, 0o755 if executable else 0o644)
                )
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise CannotRun(f'The resource "{item.directory}" cannot be unzipped: {error}. Set its "archive".') from None
    return entries
