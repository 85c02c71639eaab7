"""What the page shows of trials' files. The bytes that it reads and the bytes that it embeds both have fixed totals."""

import os
import tarfile
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import msgspec

from cbrun.agents.events import Event
from cbrun.agents.transcripts import READERS, read_events
from cbrun.errors import InputError
from cbrun.records import TrialRecord
from cbrun.report.results import Entry
from cbrun.runfolder import WORKSPACE
from cbrun.text import count, one_line, printable

TOTAL_BYTES = 3 << 20
RECORDS_BYTES = TOTAL_BYTES // 6
"""The part of the total for findings and refused hosts, which cost no reading and so go to every trial."""
LEAST_SHARE, MOST_SHARE = 8 << 10, 96 << 10
"""A trial's share of the total. Each kind of reading is bounded by a multiple of it."""
REPORT_BYTES_READ = 64 << 20


def embedded(value: Any) -> bytes:
    """JSON that cannot end the script element that holds it."""
    return msgspec.json.encode(value).replace(b"<", rb"\u003c")


def excerpts(entries: Sequence[Entry]) -> list[dict[str, Any]]:
    """One for each entry. They are served in order, so put failures first."""
    found: list[dict[str, Any]] = [{} for _ in entries]
    left = RECORDS_BYTES
    for entry, excerpt in zip(entries, found, strict=True):
        if remarks := _remarks(entry.trial):
            left -= len(embedded(remarks))
            excerpt |= remarks if left >= 0 else {"remarksCut": True}

    readable = [
        (entry, folder, excerpt)
        for entry, excerpt in zip(entries, found, strict=True)
        if not entry.run.plan.public and (folder := entry.folder)
    ]
    left, unread = TOTAL_BYTES - RECORDS_BYTES, REPORT_BYTES_READ
    failures = sum(entry.status != "passed" or entry.trial.needs_review for entry, _, _ in readable)
    for index, (entry, folder, excerpt) in enumerate(readable):
        peers = (failures if index < failures else len(readable)) - index
        share = min(max(left // peers, LEAST_SHARE), MOST_SHARE)
        if share > left:
            break
        parts: dict[str, Any] = {"links": _links(folder)}
        with suppress(OSError, InputError):  # A file that is missing or damaged costs only its own excerpt.
            if (size := (folder / "final_report.json").stat().st_size) <= unread:
                unread -= size
                parts |= _failed_tests(entry, share * 3 // 10)
        parts |= _transcript(folder / "agent.log", entry.trial.transcript, share * 4 // 10)
        parts |= _workspace(folder / WORKSPACE, share // 8)
        if entry.status != "passed" and not parts.get("failedTests"):
            name = next((name for name in _telling_logs(entry.trial) if name in parts["links"]), "judge.log")
            parts |= {"causeName": name, **_plain(folder / name, "cause", share // 4)}
        size = len(embedded(parts))
        if size <= left:
            excerpt |= parts
        left -= max(size, share // 2)  # Reading is paid for even when it finds little.
    return found


def _remarks(trial: TrialRecord) -> dict[str, list[str]]:
    def place(file: str | None, line: int | None) -> str:
        return f" ({file}{f':{line}' if line else ''})" if file else ""

    lists = {
        "errors": [text for text in (trial.judge_error, trial.error) if text and text != trial.reason],
        "findings": [f"{found.kind}: {found.message}{place(found.file, found.line)}" for found in trial.findings],
        "warnings": trial.denylist_warnings,
        "refused": [f"{host.host}:{host.port} ({host.count}×): {host.refused}" for host in trial.hosts if host.refused],
        "steps": [
            f"{step.name}: reward {'-' if step.reward is None else step.reward}. {step.reason}" for step in trial.steps
        ],
    }
    return {
        name: [one_line(line, 400) for line in lines[:20]] + [f"… and {len(lines) - 20} more"] * (len(lines) > 20)
        for name, lines in lists.items()
        if lines
    }


def _telling_logs(trial: TrialRecord) -> list[str]:
    """Where the cause of a failure is, if no test gives it. The likeliest first."""
    setup = ["agent_setup.log"] * (trial.setup_ok is False)
    return ["error.log", "build.log", *setup, *["agent_stderr.log"] * (trial.terminal_status == "error")]


def _links(folder: Path) -> list[str]:
    with suppress(OSError):
        return [printable(name) for name in sorted(os.listdir(folder))[:20]]  # noqa: PTH208
    return []


def _clip(text: str, room: int) -> str:
    """The start and the end of a text, in about `room` bytes as embedded."""
    keep = room
    while True:
        short = text if len(text) <= keep else f"{text[: keep // 2]}\n[…]\n{text[len(text) - keep // 2 :]}"
        shown = printable(short.replace("\r\n", "\n"))
        size = len(embedded(shown))
        if size <= room or keep < 16:
            return shown
        keep = min(keep, len(text)) * room * 19 // (size * 20)


def _fitting(items: Iterable[Any], room: int) -> list[Any]:
    taken = []
    for item in items:
        if (room := room - len(embedded(item)) - 1) < 0:
            break
        taken.append(item)
    return taken


def _failed_tests(entry: Entry, room: int) -> dict[str, Any]:
    report = entry.run.final_report(entry.trial)
    failed = [test for test in report.tests if test.status != "passed"] if report else []
    failed.sort(key=lambda test: test.status == "skipped")
    each = min(max(room // max(len(failed), 1) - 100, 300), 4000)
    shown = _fitting(([one_line(test.id), test.status, _clip(test.message, each)] for test in failed), room)
    return {"failedTests": shown, "failedCount": len(failed)} if failed else {}


def ends_of(path: Path, size: int) -> tuple[bytes, bytes]:
    """A file's first and last `size` bytes, or else all of it and nothing."""
    with suppress(OSError), path.open("rb") as file:
        head = file.read(2 * size + 1)
        if len(head) <= 2 * size:
            return head, b""
        file.seek(-size, os.SEEK_END)
        return head[:size], file.read(size)
    return b"", b""


def _plain(path: Path, key: str, room: int) -> dict[str, Any]:
    text = b"".join(ends_of(path, room)).decode(errors="replace")
    return {key: _clip(text, room)} if text.strip() else {}


def _transcript(path: Path, format: str | None, room: int) -> dict[str, Any]:
    if format is None or format not in READERS:
        return _plain(path, "log", room)
    ends = ends_of(path, 8 * room)
    head, tail = (_events_in(format, part) for part in ends)
    whole, events = not ends[1], head + tail
    if not events:
        return _plain(path, "log", room)
    each = min(max(room // len(events) - 40, 240), 4000)
    # How a solve ended says more about a failure than how it began.
    last = _fitting((_event(event, each) for event in reversed(events if whole else tail)), room * 2 // 3)
    rest = events[: len(events) - len(last)] if whole else head
    first = _fitting((_event(event, each) for event in rest), room - len(embedded(last)))
    missing = count(len(rest) - len(first), "event") if whole else "part of the log"
    gap = [] if whole and len(first) == len(rest) else [["gap", "", f"Left out: {missing}."]]
    return {"events": first + gap + last[::-1]}


def _events_in(format: str, part: bytes) -> list[Event]:
    if not part:
        return []
    with NamedTemporaryFile(buffering=0) as file:
        file.write(part)
        return list(read_events(format, Path(file.name)))


def _event(event: Event, room: int) -> list[str]:
    text = event.text
    if event.kind == "tool_call" and event.arguments:
        values = {
            name: v if isinstance(v, str) else msgspec.json.encode(v).decode() for name, v in event.arguments.items()
        }
        text = "\n".join(value if len(values) == 1 else f"{name}: {value}" for name, value in values.items())
    return ["failed" if event.failed else event.kind, one_line(event.tool, 60), _clip(text, room)]


def _workspace(path: Path, room: int) -> dict[str, Any]:
    """A compressed tar has no index, so only its start is listed. The shallowest paths are shown."""
    listed: list[tuple[str, int]] = []
    whole = False
    with suppress(OSError, EOFError, tarfile.TarError, zlib.error), tarfile.open(path, "r:gz") as archive:
        for seen, member in enumerate(archive):
            if not member.isdir():
                listed.append((one_line(member.name.removeprefix("./"), 200), member.size))
            if seen > room // 20 or member.offset_data + member.size > room * 400:
                break
        else:
            whole = True
    if not listed and not whole:
        return {}
    shown = _fitting(sorted(listed, key=lambda file: (file[0].count("/"), file[0])), room)
    return {"files": sorted(shown), "filesCut": not whole or len(shown) < len(listed)}
