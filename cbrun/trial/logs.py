"""A log on the host: masked, written as it comes, and capped."""

from pathlib import Path
from types import TracebackType

from cbrun.trial.secrets import MaskedStream, Masker

MAX_LOG_BYTES = 2 << 30
KEPT_END_BYTES = 1 << 20


class Log:
    """Appends to a file. Past the cap it keeps only the end, where a CLI says how it finished."""

    def __init__(self, path: Path, masker: Masker, cap: int = MAX_LOG_BYTES) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("ab")
        self._stream, self._end = MaskedStream(masker), bytearray()
        self.start = self._file.tell()
        self._room = max(0, cap - self.start)
        self._past_cap = 0
        self.cut_bytes = 0

    def write(self, chunk: bytes) -> None:
        self._keep(self._stream.feed(chunk))

    def _keep(self, data: bytes) -> None:
        fits = data[: self._room]
        self._file.write(fits)
        self._file.flush()
        self._room -= len(fits)
        self._past_cap += len(data) - len(fits)
        self._end += data[len(fits) :]
        del self._end[:-KEPT_END_BYTES]

    def __enter__(self) -> "Log":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        with self._file:
            self._keep(self._stream.flush())
            self.cut_bytes = self._past_cap - len(self._end)
            if self.cut_bytes:
                self._file.write(
                    f"\n[cbrun: this log passed its limit; {self.cut_bytes} bytes are cut here]\n".encode()
                )
            self._file.write(self._end)


def tail(path: Path, size: int) -> str:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - size))
        return file.read().decode(errors="replace")
