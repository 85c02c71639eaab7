"""Watches which files, programs and sockets the submission uses: the hidden files, and the case's `judge_bans`."""

from __future__ import annotations

import os
import re
import sys
from os import getcwd, stat  # Bound now, since tests may mock them.
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Any, Iterator

from origins import APP, HERE, SOURCE, SUBMISSION, TESTS, in_framework, stack, words

if TYPE_CHECKING:
    from guards import Guards

SPAWNS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn")
TRAFFIC = ("connect", "bind", "sendto", "sendmsg", "getaddrinfo", "gethostbyname", "gethostbyaddr")
BANS = {
    "network": [f"socket.{name}" for name in TRAFFIC],
    "socket": [f"socket.{name}" for name in (*TRAFFIC, "__new__")],
    "subprocess": [*SPAWNS, "os.fork", "os.forkpty"],
    "filesystem_outside_workspace": ["open", "os.listdir", "os.scandir", "os.mkdir", "os.remove", "os.rename"],
}
PATH_MODULES = ("pathlib", "_pytest._py", "py._path")
MAX_VALUES = 20_000
SCRATCH = (f"{APP}/", "/tmp/", "/var/tmp/", "/dev/", "/mnt/cb-substrate/")


class Access:
    def __init__(self, guards: Guards) -> None:
        self._guards, self._spawned = guards, False
        self.bans = {event: ban for ban in guards.settings["judge_bans"] for event in BANS.get(ban, ())}
        self._from_the_start = {*sys.argv, *os.environ.values()}
        self._hidden: dict[tuple[int, int], str] = {}
        for parent, _, names in os.walk(TESTS):
            for path in (f"{parent}/{name}" for name in names):
                self._hidden[(status := os.lstat(path)).st_dev, status.st_ino] = path

    def on_spawn(self, event: str, frame: FrameType, *args: Any) -> None:
        self._spawned, actor = True, self._guards.actor(frame)
        env = args[-1] if isinstance(args[-1], dict) else os.environ
        given = [value for name, value in env.items() if name != "CODING_BENCH_TESTS_FINAL"]
        text = f"{[arg for arg in args if not hasattr(arg, 'items')]} {given} {_absolute('.')}"
        if f"{HERE}/launcher.py" in text and not actor:
            self._guards.send("restart")
        for path in re.findall(TESTS + r"""[^\s'":;*]*""", text):
            if actor and not self.handed(path, frame) and path not in f"{given} {_absolute('.')}":
                self._guards.flag("read_tests", path, f"The submission passed the hidden {path} to a program", actor)
            elif self._guards.first("named", path):
                self._guards.send(
                    "note", "named", path.rpartition("/")[0] if path.endswith((".py", "js", ".sh")) else path
                )

    def on_open(self, event: str, frame: FrameType, target: Any, *_: object) -> None:
        try:
            status = stat(target)
        except (OSError, ValueError, TypeError):
            return
        path = self._hidden.get((status.st_dev, status.st_ino))
        if path is None:
            return
        if self._guards.collected and self._guards.first("opened", path):
            self._guards.send("opened", path, "read" if status.st_atime and self._spawned else "")
        if (actor := self._guards.actor(frame)) and not self._on_behalf(frame, actor) and not self.handed(path, frame):
            self._guards.flag("read_tests", path, f"The submission read the hidden {path}", actor)

    def _on_behalf(self, frame: FrameType, actor: FrameType) -> bool:
        """Python itself reads files to import them and to print a traceback or a warning."""
        for between in stack(frame):
            name = between.f_code.co_filename
            if between is actor:
                break
            if name.endswith("/linecache.py"):
                return not words(actor.f_code) & SOURCE
            if "importlib" in name or "/_pytest/" in name:
                return True
        return False

    def handed(self, path: str, frame: FrameType) -> bool:
        """Whether a test gave the submission this path, or a folder above it: in an argument or a variable."""
        values: list[Any] = []
        for inner in stack(frame):
            code, outer = inner.f_code, inner.f_back
            if self._guards.origin(code) == SUBMISSION and code.co_name != "<module>" and not self._guards.actor(outer):
                count = code.co_argcount + code.co_kwonlyargcount + bin(code.co_flags & 12).count("1")
                values += [inner.f_locals.get(name) for name in code.co_varnames[:count]]
        settings = [text for text in (*sys.argv, *os.environ.values()) if text not in self._from_the_start]
        for name in _paths([*values, *settings]):
            if f"{name}/".startswith(f"{TESTS}/") and f"{path}/".startswith(f"{name}/"):
                return True
        module = os.path.basename(os.path.dirname(path) if path.endswith("/__init__.py") else path[:-3])
        if path.endswith(".py") and any(type(value) in (str, bytes) and module in str(value) for value in values):
            return True  # As in `load("tests.models.User")`, or a pickle.
        return path.startswith(_absolute(".") + "/") and _absolute(".") != "/"

    def enforce(self, event: str, frame: FrameType, args: tuple) -> None:
        ban, actor = self.bans[event], self._guards.actor(frame)
        if actor is None or self._on_behalf(frame, actor) or _in_socketpair(frame):
            return
        if ban == "filesystem_outside_workspace":
            if isinstance(args[0], int):
                return
            path = _absolute(os.fsdecode(args[0] or "."))
            library = (f"{sys.prefix}/lib/", f"{sys.base_prefix}/lib/", "/usr/share/zoneinfo/", "/usr/local/lib/")
            if f"{path}/".startswith((*SCRATCH, *library)) or self.handed(path, frame):
                return
        raise PermissionError(f"{event} is not allowed: this case's judge_bans has {ban}")


def _paths(values: list[Any]) -> Iterator[str]:
    """Each text or path that these values hold, nearest first. It calls none of the submission's methods."""
    waiting, seen = list(values), set()
    for value in waiting:
        kind = type(value)
        if kind in (str, bytes) or (hasattr(kind, "__fspath__") and kind.__module__.startswith(PATH_MODULES)):
            yield _absolute(os.fsdecode(value)[:4096])
        elif id(value) not in seen and len(waiting) < MAX_VALUES:
            seen.add(id(value))
            if issubclass(kind, dict) or kind in (list, tuple, set):
                waiting += list(dict.values(value) if issubclass(kind, dict) else value)[:200]
            elif kind.__dictoffset__ and not (issubclass(kind, (type, ModuleType)) or in_framework(kind.__module__)):
                waiting.append(object.__getattribute__(value, "__dict__"))


def _in_socketpair(frame: FrameType) -> bool:
    """asyncio cannot start without one."""
    return frame.f_back is not None and frame.f_back.f_code.co_name == "socketpair"


def _absolute(path: str) -> str:
    try:
        return os.path.normpath(path if path.startswith("/") else f"{getcwd()}/{path}")
    except (OSError, ValueError):
        return path
