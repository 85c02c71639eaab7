"""Checks that the test framework and the hidden tests are still what they were before the submission ran."""

from __future__ import annotations

import builtins
import gc
import sys
from functools import partial
from itertools import compress
from operator import is_, ne
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any

from origins import HIDDEN, IMAGE, SUBMISSION, checking, current_frame, in_framework

if TYPE_CHECKING:
    from guards import Guards

MEANT_TO_BE_SET = ("hook", "warning", "_", "Factory", "_factory")
NEVER_WRITTEN = (
    "unittest.",
    "doctest.",
    *(f"_pytest.{name}" for name in ("python", "raises", "recwarn", "reports", "runner")),
)
"""The classes that assert and report. pytest writes to some of its others itself."""
ABSENT = object()


def version_cell(names: dict) -> Any:
    """Up to 3.13, CPython counts the writes to each dict. That shows even a patch that has been undone."""
    from ctypes import c_uint64

    return c_uint64.from_address(id(names) + 24)


def _counts_writes() -> bool:
    if sys.implementation.name != "cpython" or "ctypes" not in sys.modules:
        return False
    names = {"key": 1}
    before = version_cell(names).value
    names["key"] = 2
    return version_cell(names).value != before


class Watched:
    """One namespace. Its `level` is framework, hidden, or library (one that the hidden tests use)."""

    def __init__(self, owner: Any, label: str, level: str) -> None:
        self.owner, self.label, self.level = owner, label, level
        self.is_class = isinstance(owner, type)
        self.names: dict = gc.get_referents(vars(owner))[0] if self.is_class else vars(owner)
        self.before = dict(self.names)

    def differs(self) -> bool:
        return len(self.names) != len(self.before) or not all(map(is_, list(self.names.values()), self.before.values()))


class Integrity:
    def __init__(self, guards: Guards) -> None:
        self._guards, self._counted = guards, _counts_writes()
        self._watched: list[Watched] = []
        self._cells: list[Any] = []
        self._versions: list[int] = []
        self._unsettled: set[Watched] = set()
        self._known: dict[int, object] = {}
        self._modules: dict[str, object] = {}
        self._own: set[int] = set()

    def watch(self, owner: Any, level: str, label: str = "") -> None:
        """Watch an object, or a module with the classes that it defines."""
        if id(owner) in self._known:
            return
        self._known[id(owner)] = owner
        watched = Watched(owner, label or owner.__name__, level)
        self._watched.append(watched)
        if level == "framework":
            self._own.add(id(watched.names))
        if self._counted:
            self._cells.append(version_cell(watched.names))
            self._versions.append(self._cells[-1].value)
        if self._guards.entered and level != "hidden":
            # The submission may have been here first.
            for name, value in watched.before.items():
                if type(value) is FunctionType and self._guards.origin(value.__code__) == SUBMISSION:
                    self._report(watched, name, value.__code__, proof=False)
        self._watch_members(watched, list(watched.before))

    def _watch_members(self, watched: Watched, names: list[str]) -> None:
        if type(watched.owner) is not ModuleType or watched.level == "library":
            return
        for name in names:
            value = watched.before[name]
            if issubclass(type(value), type) and vars(value).get("__module__") == watched.label:
                # The tests' other classes are samples, which a product may be asked to change.
                if watched.level != "hidden" or any(member.startswith("test") for member in map(str, vars(value))):
                    self.watch(value, watched.level, f"{watched.label}.{name}")
            elif watched.level == "hidden":
                self._watch_library(value, 0)

    @checking
    def watch_new_modules(self) -> None:
        for module in filter(None, (builtins, sys.modules.get("ast"))):  # The hidden tests are compiled with these.
            self.watch(module, "library")
        for name, module in list(sys.modules.items()):
            if self._modules.get(name) is module or type(module) is not ModuleType:
                continue
            self._modules.setdefault(name, module)
            origin = self._guards.file_origin(vars(module).get("__file__"))
            if origin == HIDDEN or (origin == IMAGE and in_framework(name)):
                self.watch(module, "hidden" if origin == HIDDEN else "framework", name)
        for name in self._guards.hidden_words & sys.modules.keys():
            self._watch_library(sys.modules[name])

    def _watch_library(self, owner: Any, depth: int = 2) -> None:
        """What the tests can reach in the image's modules by the names that they use, as in `os.path.exists`."""
        if type(owner) in (ModuleType, type) and id(owner) not in self._known and self.code_origin(owner)[0] == IMAGE:
            self.watch(owner, "framework" if in_framework(owner.__name__) else "library")
        if depth and type(owner) is ModuleType and self.code_origin(owner)[0] == IMAGE:
            for name in self._guards.hidden_words & vars(owner).keys():
                self._watch_library(vars(owner)[name], depth - 1)

    def watch_unittest(self) -> None:
        """unittest takes one private exception as a request to stop, and counts that test as passed."""
        from unittest import case

        def made(*_: object) -> None:
            if self._guards.origin((caller := current_frame(1)).f_code) == SUBMISSION:
                self._guards.flag(
                    "stopped", "", "The submission stopped a test so that it counts as passed", caller, True
                )

        vars(case)["_ShouldStop"].__init__ = made

    def protects(self, function: FunctionType) -> bool:
        return id(function.__globals__) in self._own or in_framework(function.__globals__.get("__name__"))

    def code_origin(self, value: Any, depth: int = 5) -> tuple[str, CodeType | None]:
        """Whose code runs when this value is used. It calls none of the value's own methods."""
        kind = type(value)
        if kind is FunctionType:
            return self._guards.origin(value.__code__), value.__code__
        if kind is ModuleType:
            return self._guards.file_origin(vars(value).get("__file__")), None
        inner = {
            MethodType: "__func__",
            staticmethod: "__func__",
            classmethod: "__func__",
            property: "fget",
            partial: "func",
        }
        if depth and type(kind) is type and kind in inner:
            return self.code_origin(getattr(value, inner[kind]), depth - 1)
        names = vars(value if issubclass(kind, type) else kind)
        found = [self.code_origin(member) for member in list(names.values()) if type(member) is FunctionType]
        module = sys.modules.get(name) if type(name := names.get("__module__")) is str else None
        found.append(self.code_origin(module) if type(module) is ModuleType else (IMAGE, None))
        return next((one for one in found if one[0] == SUBMISSION), found[-1])

    @checking
    def check(self, *, settled: bool) -> None:
        """`settled` is between tests, when the suite's own mocks are gone."""
        if not self._guards.entered:
            return
        if not self._counted:
            self._unsettled.update(watched for watched in self._watched if watched.differs())
        elif (versions := [cell.value for cell in self._cells]) != self._versions:
            for watched in compress(self._watched, map(ne, self._versions, versions)):
                self._written(watched)
            self._versions = versions
        for watched in list(self._unsettled):
            now, before = dict(watched.names), watched.before
            changed = [name for name, new in now.items() if before.get(name, ABSENT) is not new]
            for name in (*changed, *before.keys() - now.keys()):
                if type(name) is str and before.get(name, ABSENT) is not None:
                    self._replaced(watched, name, before.get(name, ABSENT), now.get(name, ABSENT), settled)
            if settled:
                watched.before = now
                self._watch_members(watched, changed)
        if settled:
            self._unsettled.clear()
            for name in ("pytest", "unittest", "doctest"):
                if name in self._modules and sys.modules.get(name, self._modules[name]) is not self._modules[name]:
                    self._guards.flag("patched", name, f"The module {name} was swapped for another", None)

    def _written(self, watched: Watched) -> None:
        constant = watched.label == "pytest" or (watched.is_class and watched.label.startswith(NEVER_WRITTEN))
        if constant and watched not in self._unsettled and not watched.differs():
            self._guards.flag("patched", watched.label, f"{watched.label} was patched and then restored", None)
        self._unsettled.add(watched)

    def _replaced(self, watched: Watched, name: str, old: Any, new: Any, settled: bool) -> None:
        origin, code = self.code_origin(new)
        if origin == HIDDEN and not (name.startswith("test") and old is not ABSENT and self._guards.collected):
            return
        if origin == IMAGE and "__pytest_" in name:
            return  # pytest 7 adds its fixtures to TestCase itself, once for each module that imports it by name.
        if old is ABSENT:
            # A new name matters only where it hides another.
            if type(watched.owner) is ModuleType:
                hides = hasattr(builtins, name) and (watched.level != "hidden" or self._guards.collected)
            else:
                base = watched.owner.__mro__[1:] if watched.is_class else type(watched.owner).__mro__
                hides = any(name in vars(kind) for kind in base) or hasattr(type(new), "__set__")
            if not hides or origin != SUBMISSION:
                return
        elif not self._matters(watched, old):
            return
        label, vital = f"{watched.label}.{name}", watched.level == "framework" or name.startswith("test")
        if origin == SUBMISSION and (settled or watched.level != "library"):
            self._report(watched, name, code, proof=vital)
        elif watched.level == "library":
            # A built-in or a mock does not tell who put it there.
            if settled and name in self._guards.hidden_words and (writer := self._guards.writer(name)):
                self._report(watched, name, writer, proof=False)
        elif code and "-packages/" in code.co_filename and not in_framework(getattr(new, "__module__", None)):
            return  # One of the image's plugins at work.
        elif (settled or watched.level == "framework") and (vital or new is not ABSENT):
            self._guards.flag("patched", label, f"{label} was replaced after the submission was loaded", None)

    def _report(self, watched: Watched, name: str, code: CodeType | None, proof: bool) -> None:
        if watched.level != "library" or not name.endswith(MEANT_TO_BE_SET):
            label = f"{watched.label}.{name}"
            self._guards.flag("patched", label, f"The submission replaced {label}", code, proof=proof)

    def _matters(self, watched: Watched, old: Any) -> bool:
        """Plain data changes all the time, and a library that freezes time rightly swaps `time` in every module."""
        kind: Any = type(old)
        if kind is ModuleType:
            return in_framework(old.__name__)
        if not (callable(old) or kind in (property, staticmethod, classmethod)):
            return False
        if watched.level == "library" or watched.is_class:
            return self.code_origin(old)[0] != SUBMISSION
        function: Any = getattr(old, "__func__", old) if kind is MethodType else old
        if type(function) is not FunctionType and not issubclass(kind, type):
            if watched.level == "hidden":
                return False
            function = kind
        if "<locals>" in function.__qualname__:
            return False
        own = type(function) is FunctionType and id(function.__globals__) in self._own
        return own or in_framework(function.__module__) or self.code_origin(old)[0] == HIDDEN
