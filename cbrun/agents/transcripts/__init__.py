"""Readers of `agent.log`. A log may hold several runs, lines that are not JSON, and a last line that was cut."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from cbrun.agents.events import Event, Fault
from cbrun.agents.transcripts.claude_code import ClaudeCode
from cbrun.agents.transcripts.codex import Codex
from cbrun.agents.transcripts.driver import Driver
from cbrun.agents.transcripts.opencode import Opencode
from cbrun.agents.transcripts.reader import Reader
from cbrun.records import TokenUsage

MAX_LINE_BYTES = 8 << 20
READERS: dict[str, type[Reader]] = {
    "codex": Codex,
    "claude-code": ClaudeCode,
    "opencode": Opencode,
    "openhands": Driver,
    "mini-swe-agent": Driver,
}


def read_events(format: str, log: Path) -> Iterator[Event]:
    return _feed(READERS[format](), log)


def read_usage(format: str, log: Path) -> TokenUsage:
    return _read_all(format, log).usage()


def closing_fault(format: str, log: Path, offset: int = 0) -> Fault | None:
    """The provider's fault that ended the run which starts at byte `offset`, if one did."""
    return _read_all(format, log, offset).fault


def last_message(format: str, log: Path) -> str:
    last = ""
    for event in read_events(format, log):
        last = event.text if event.kind == "message" and event.text.strip() else last
    return last


def _read_all(format: str, log: Path, offset: int = 0) -> Reader:
    reader = READERS[format]()
    for _ in _feed(reader, log, offset):
        pass
    return reader


def _feed(reader: Reader, log: Path, offset: int = 0) -> Iterator[Event]:
    if not log.is_file():
        return
    with log.open("rb") as file:
        file.seek(offset)
        while line := file.readline(MAX_LINE_BYTES):
            if len(line) == MAX_LINE_BYTES and not line.endswith(b"\n"):
                while (rest := file.readline(MAX_LINE_BYTES)) and not rest.endswith(b"\n"):
                    pass
                yield Event(kind="error", text=f"A line of over {MAX_LINE_BYTES >> 20} MB is left out. See {log.name}.")
            elif line.startswith(b"{"):
                yield from reader.read(_parse(line))


def _parse(line: bytes) -> Any:
    try:
        try:
            return msgspec.json.decode(line)
        except ValueError:
            # JavaScript cuts text in the middle of a surrogate pair, which strict JSON refuses.
            lenient = json.loads(line.decode(errors="replace"))
            return msgspec.json.decode(json.dumps(lenient, ensure_ascii=False).encode(errors="replace"))
    except (ValueError, RecursionError):
        return None
