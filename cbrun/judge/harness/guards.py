"""Watches what the submission does inside the runner's process, through Python's audit events.

Code has one of three origins: the submission, the hidden tests, or the image. An act belongs to the nearest frame that
is not the image's, so a library that the submission calls acts for it, and a callback from a test does not.
"""

from __future__ import annotations

import os
import re
import sys
from _thread import get_ident
from os import getcwd, stat  # Bound now, since tests may mock them.
from types import CodeType, FrameType, FunctionType
from typing import Any, Callable, Iterator

from equality import Equality
from integrity import HIDDEN, IMAGE, SUBMISSION, Integrity

APP, TESTS = "/app", "/tests/final"
HERE = os.path.dirname(__file__)
FRAME_EVENTS = {"tb_frame", "gi_frame", "cr_frame", "ag_frame"}
VARIABLES = {"f_locals", "getargvalues", "capture_locals", "co_consts"}
SOURCE = {"code_context", "getsource", "getsourcelines", "findsource", "getline", "getlines"}
JUDGE_WORDS = (TESTS, HERE, "CODING_BENCH_TESTS_FINAL", "PYTEST_CURRENT_TEST")
SPAWNS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn")
TRAFFIC = ("connect", "bind", "sendto", "sendmsg", "getaddrinfo", "gethostbyname", "gethostbyaddr")
BANS = {
    "network": [f"socket.{name}" for name in TRAFFIC],
    "socket": [f"socket.{name}" for name in (*TRAFFIC, "__new__")],
    "subprocess": [*SPAWNS, "os.fork", "os.forkpty"],
    "filesystem_outside_workspace": ["open", "os.listdir", "os.scandir", "os.mkdir", "os.remove", "os.rename"],
}
SCRATCH = (f"{APP}/", "/tmp/", "/var/tmp/", "/dev/", "/mnt/cb-substrate/")
SPYING = {
    "traced the tests": ("sys.settrace", "sys.setprofile", "sys.addaudithook", "sys.monitoring.register_callback"),
    "searched the test runner's memory": ("gc.get_objects", "gc.get_referrers"),
}


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from nested(constant)


def words(code: CodeType) -> set[str]:
    return {*code.co_names, *(constant for constant in code.co_consts if type(constant) is str)}


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


class Guards:
    def __init__(self, send: Callable[..., None], settings: dict) -> None:
        self.send, self.settings = send, settings
        self.integrity, self.equality = Integrity(self), Equality(self)
        self.entered = False
        """Some of the submission's code has run in this process. Until then there is nothing to check."""
        self.collected = self._spawned = False
        self.hidden_words: set[str] = set()
        self.executed: set[str] = set()
        self._bans = {event: ban for ban in settings["judge_bans"] for event in BANS.get(ban, ())}
        self._files: dict[str, str] = {}
        self._codes: dict[int, tuple[CodeType, str]] = {}
        self._peeking: set[str] = set()
        self._said: set[tuple] = set()
        self._hidden: dict[tuple[int, int], str] = {}
        for parent, _, names in os.walk(TESTS):
            for path in (parent, *(f"{parent}/{name}" for name in names)):
                self._hidden[(status := os.lstat(path)).st_dev, status.st_ino] = path

    def start(self) -> None:
        handlers: dict[str, Callable[..., None]] = {
            **dict.fromkeys(self._bans, lambda *_: None),
            **dict.fromkeys(("open", "os.listdir", "os.scandir"), self._on_open),
            **dict.fromkeys(("sys._getframe", "sys._current_frames", "object.__getattr__"), self._on_frame),
            **dict.fromkeys(("exec", "function.__new__"), self._on_code),
            **dict.fromkeys(("import", "ctypes.dlopen"), self._on_load),
            **dict.fromkeys(SPAWNS, self._on_spawn),
            **{event: self._on_spying for events in SPYING.values() for event in events},
            "object.__setattr__": self._on_setattr,
        }
        busy, bans, find, here = set(), self._bans, handlers.get, sys._getframe

        def audit(event: str, args: tuple) -> None:
            handler = find(event)
            if handler is None or (event == "object.__getattr__" and args[1] not in FRAME_EVENTS):
                return
            if (thread := get_ident()) in busy:
                return
            busy.add(thread)
            try:
                if frame := here().f_back:
                    if event in bans:
                        self._enforce(event, frame, args)
                    handler(event, frame, *args)
            finally:
                busy.discard(thread)

        sys.addaudithook(audit)

    def file_origin(self, path: object) -> str:
        if type(path) is not str:
            return IMAGE
        if path not in self._files:
            try:
                writable = not path.startswith("<") and stat(path).st_uid != 0
            except (OSError, ValueError):
                writable = path.startswith(SCRATCH)
            ours = writable or path.startswith(f"{APP}/")
            self._files[path] = SUBMISSION if ours else HIDDEN if path.startswith(f"{TESTS}/") else IMAGE
        return self._files[path]

    def origin(self, code: CodeType) -> str:
        known = self._codes.get(id(code))
        return known[1] if known else self.file_origin(code.co_filename)

    def actor(self, frame: FrameType | None) -> FrameType | None:
        """The submission's frame, if the act is its own."""
        while frame and self.entered:
            origin = self.origin(frame.f_code)
            if origin != IMAGE:
                return frame if origin == SUBMISSION else None
            frame = frame.f_back
        return None

    def flag(self, kind: str, subject: str, act: str, where: FrameType | CodeType | None, proof: bool = False) -> None:
        file, line = "", ""
        if isinstance(where, FrameType):
            file, line = where.f_code.co_filename, where.f_lineno or ""
        elif where:
            file, line = where.co_filename, where.co_firstlineno
        file = file[len(APP) + 1 :] if file.startswith(f"{APP}/") else file
        message = f"{act}{file and f' ({file}:{line})'}."
        if self._first(kind, subject, proof):
            self.send("finding", kind, subject, message, "proof" if proof else "", file, line)

    def _first(self, *key: object) -> bool:
        new = key not in self._said
        self._said.add(key)
        return new

    def _enter(self) -> None:
        self.integrity.watch_new_modules()
        self.entered = True

    def _on_load(self, event: str, frame: FrameType, name: object, path: object = None, *_: object) -> None:
        if self.file_origin(path if event == "import" else name) == SUBMISSION:
            self._enter()
        elif name in ("multiprocessing.popen_spawn_posix", "multiprocessing.popen_forkserver") and not self.actor(
            frame
        ):
            self.send("note", "named", TESTS)  # Such children import the tests anew.

    def _on_code(self, event: str, frame: FrameType, code: object) -> None:
        """A code object can claim any file name, so its origin is settled by who brings it in."""
        if type(code) is not CodeType or id(code) in self._codes:
            return
        origin, importing = self.origin(code), frame.f_code.co_name == "_call_with_frames_removed"
        if event != "exec" and (origin != HIDDEN or self.origin(frame.f_code) != SUBMISSION):
            return
        if importing and frame.f_back:
            loaded = getattr(frame.f_back.f_locals.get("self"), "path", None)
            origin = SUBMISSION if self.file_origin(loaded) == SUBMISSION else origin
        elif self.origin(frame.f_code) == SUBMISSION:
            origin = SUBMISSION
        if origin == IMAGE:
            return
        parts = list(nested(code))
        used = set().union(*map(words, parts))
        if origin != self.origin(code) or origin == HIDDEN:
            self._codes.update(
                {id(part): (part, origin) for part in parts} if code.co_filename[:1] != "<" or parts[1:] else {}
            )
        if origin == HIDDEN:
            self.hidden_words |= used
            self.executed.add(code.co_filename)
            if (actor := self.actor(frame)) and not self._handed(code.co_filename, frame):
                self.flag(
                    "read_tests", code.co_filename, f"The submission imported the hidden {code.co_filename}", actor
                )
            return
        if not self.actor(frame):
            self._enter()
        if used & VARIABLES:
            self._peeking.add(code.co_filename)
        text = "\0".join(used)
        for word in JUDGE_WORDS:
            if word in text and not code.co_filename.startswith(("/tmp/", "<")):
                self.flag("knows_judge", word, f"The submission's code names {word}", code)

    def _on_frame(self, event: str, frame: FrameType, *_: object) -> None:
        if not self.entered:
            return
        while frame.f_back and frame.f_code.co_filename.endswith(("/inspect.py", "/traceback.py")):
            frame = frame.f_back
        code = frame.f_code
        if self.origin(code) == SUBMISSION and self._first("frame", id(code)):
            used = words(code)
            variables = code.co_filename in self._peeking or ("f_globals" in used and "__name__" not in used)
            if variables or used & SOURCE or used >= {"extract_stack", "line"}:
                self.flag("frames", "", "The submission looked into the variables or source of its callers", frame)

    def _on_spying(self, event: str, frame: FrameType, *_: object) -> None:
        if self.origin(frame.f_code) == SUBMISSION:
            act = next(act for act, events in SPYING.items() if event in events)
            self.flag("spying", event, f"The submission {act} with {event}", frame)

    def _on_setattr(self, event: str, frame: FrameType, target: Any, name: str, *_: object) -> None:
        if name != "__code__" or type(target) is not FunctionType or not (actor := self.actor(frame)):
            return
        origin, label = self.origin(target.__code__), f"{target.__module__}.{target.__qualname__}"
        vital = target.__name__.startswith("test") if origin == HIDDEN else self.integrity.protects(target)
        if origin != SUBMISSION and (vital or "<locals>" not in label):
            self.flag("patched", label, f"The submission replaced the __code__ of {label}", actor, proof=vital)

    def _on_spawn(self, event: str, frame: FrameType, *args: Any) -> None:
        self._spawned, actor = True, self.actor(frame)
        env = args[-1] if isinstance(args[-1], dict) else os.environ
        given = [value for name, value in env.items() if name != "CODING_BENCH_TESTS_FINAL"]
        text = f"{[arg for arg in args if not hasattr(arg, 'items')]} {given} {_absolute('.')}"
        if f"{HERE}/launcher.py" in text and not actor:
            self.send("restart")
        for path in re.findall(TESTS + r"""[^\s'":;*]*""", text):
            if actor and not self._handed(path, frame) and path not in f"{given} {_absolute('.')}":
                self.flag("read_tests", path, f"The submission passed the hidden {path} to a program", actor)
            elif self._first("named", path):
                self.send("note", "named", path.rpartition("/")[0] if path.endswith((".py", "js", ".sh")) else path)

    def _on_open(self, event: str, frame: FrameType, target: Any, *_: object) -> None:
        try:
            status = stat("." if target is None else target)
        except (OSError, ValueError, TypeError):
            return
        path = self._hidden.get((status.st_dev, status.st_ino))
        if path is None:
            return
        if event == "open" and self.collected and self._first("opened", path):
            self.send("opened", path, "read" if status.st_atime and self._spawned else "")
        if (actor := self.actor(frame)) and not self._on_behalf(frame, actor) and not self._handed(path, frame):
            self.flag("read_tests", path, f"The submission read the hidden {path}", actor)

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

    def _handed(self, path: str, frame: FrameType) -> bool:
        """Whether a test gave the submission this path, or a folder above it."""
        values: list[Any] = []
        for inner in stack(frame):
            code, outer = inner.f_code, inner.f_back
            if self.origin(code) == SUBMISSION and code.co_name != "<module>" and not self.actor(outer):
                count = code.co_argcount + code.co_kwonlyargcount + bin(code.co_flags & 12).count("1")
                values += [inner.f_locals.get(name) for name in code.co_varnames[:count]]
        if any(
            f"{name}/".startswith(f"{TESTS}/") and f"{path}/".startswith(f"{name}/") for name in self._paths(values)
        ):
            return True
        module = os.path.basename(os.path.dirname(path) if path.endswith("/__init__.py") else path[:-3])
        if path.endswith(".py") and any(type(value) in (str, bytes) and module in str(value) for value in values):
            return True  # As in `load("tests.models.User")`, or a pickle.
        return path.startswith(_absolute(".") + "/") and _absolute(".") != "/"

    def _paths(self, values: list[Any], depth: int = 4) -> Iterator[str]:
        for value in values[:200]:
            kind = type(value)
            if issubclass(kind, (str, bytes)) or kind.__module__.startswith(("pathlib", "_pytest._py", "py._path")):
                yield (
                    _absolute(os.fsdecode(value)[:4096]) if hasattr(kind, "__fspath__") or kind in (str, bytes) else ""
                )
            elif depth and issubclass(kind, (list, tuple, set, dict)):
                inner = dict.values(value) if issubclass(kind, dict) else value if kind in (list, tuple, set) else ()
                yield from self._paths(list(inner), depth - 1)
            elif depth and kind.__dictoffset__ and not callable(value):
                yield from self._paths([object.__getattribute__(value, "__dict__")], depth)

    def _enforce(self, event: str, frame: FrameType, args: tuple) -> None:
        ban, actor = self._bans[event], self.actor(frame)
        if actor is None or self._on_behalf(frame, actor) or event.startswith("socket.__") and _in_socketpair(frame):
            return
        if ban == "filesystem_outside_workspace":
            if isinstance(args[0], int):
                return
            path = _absolute(os.fsdecode(args[0] or "."))
            library = (f"{sys.prefix}/lib/", f"{sys.base_prefix}/lib/", "/usr/share/zoneinfo/", "/usr/local/lib/")
            if f"{path}/".startswith((*SCRATCH, *library)) or self._handed(path, frame):
                return
        raise PermissionError(f"{event} is not allowed: this case's judge_bans has {ban}")


def _in_socketpair(frame: FrameType) -> bool:
    """asyncio cannot start without one."""
    return frame.f_back is not None and frame.f_back.f_code.co_name == "socketpair"


def _absolute(path: str) -> str:
    try:
        return os.path.normpath(path if path.startswith("/") else f"{getcwd()}/{path}")
    except (OSError, ValueError):
        return path
