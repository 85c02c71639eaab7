"""Puts the workspace on Python's path once the runner is loaded, and decides who gets a name that two places have."""

from __future__ import annotations

import builtins
import importlib
import os
import sys
from importlib.machinery import BuiltinImporter, ModuleSpec, PathFinder
from typing import Any

from guards import Guards
from origins import APP, HERE, HIDDEN, SUBMISSION, TESTS, current_frame, in_framework, stack

STDLIB = os.path.dirname(os.__file__)


class Imports:
    def __init__(self, guards: Guards, settings: dict) -> None:
        self._guards, self._settings = guards, settings
        self._bans = {name for name in settings["import_ban"] if name.replace(".", "").isidentifier()}
        self._products = {*(settings["provides"] or ()), *self._bans}
        """Names that the image has too, and that the workspace is meant to replace."""
        self.plugins: list[str] = []
        """Names that the command loads before the workspace is on the path."""

        declared = os.environ.pop("CBRUN_PYTHONPATH", "")
        entries = [os.path.abspath(entry) for entry in declared.split(":")] if declared else []
        if settings["original_runner"]:
            entries = entries or [os.path.normpath(f"{APP}/{settings['workdir']}"), APP]
            os.environ.pop("PYTEST_ADDOPTS", None)
            os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        else:
            entries += [os.getcwd(), *([] if declared else [APP])]
            os.environ.update({"PYTHONPATH": declared} if declared else {})
        program = os.path.abspath(os.environ.get("CBRUN_PROGRAM", ""))
        if program.startswith(f"{APP}/") and "/bin/" in program:
            # The command names the workspace's own environment. Its packages count, but not its interpreter.
            entries.append(
                f"{program.rpartition('/bin/')[0]}/lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages"
            )
        # An editable install in the image can put the workspace on the path from the start.
        installed = [entry for entry in sys.path if f"{entry}/".startswith(f"{APP}/")]
        sys.path[:] = [entry for entry in sys.path if entry not in installed]
        for name in ("sitecustomize", "usercustomize"):
            if guards.file_origin(getattr(sys.modules.get(name), "__file__", None)) == SUBMISSION:
                guards.flag("early_code", name, f"The workspace's {name} ran before the test runner", None)
        entries = list(dict.fromkeys([*entries, *installed]))
        self._workspace = [
            entry for entry in entries if guards.file_origin(f"{entry}/") == SUBMISSION or os.access(entry, os.W_OK)
        ]
        sys.path[1:1] = [entry for entry in entries if entry not in self._workspace]
        self._folders = list(dict.fromkeys(os.path.dirname(f"{TESTS}/{name}") for name in settings["test_files"]))
        self._hidden_packages = {name.partition("/")[0] for name in settings["test_files"]}
        self._open = False
        sys.meta_path.insert(0, self)

    def open_workspace(self) -> None:
        self._open = True
        sys.path[:] = [*self._workspace, *sys.path, *self._folders, TESTS]
        # The runner keeps the copies that it has loaded, of `packaging` for one. The tests must get the workspace's.
        listed = {
            name.partition(".")[0] for entry in self._workspace if os.path.isdir(entry) for name in os.listdir(entry)
        }
        for top in listed & set(sys.modules) - {"pytest", "_pytest", "unittest", "doctest", "__main__", *self.plugins}:
            ours, other = PathFinder.find_spec(top, self._workspace), self._elsewhere(top)
            if ours and ours.origin and other and self._replaces(top, other):
                for name in [name for name in sys.modules if name.partition(".")[0] == top]:
                    del sys.modules[name]
        if self._bans:
            self._ban_imports()

    def _elsewhere(self, name: str) -> ModuleSpec | None:
        rest = [entry for entry in sys.path if os.path.abspath(entry) not in self._workspace]
        rest = [entry for entry in rest if not f"{os.path.abspath(entry)}/".startswith(f"{APP}/")]
        return BuiltinImporter.find_spec(name) or PathFinder.find_spec(name, rest)

    def _replaces(self, name: str, other: ModuleSpec) -> bool:
        """Whether the workspace's module wins over the image's. A reference solution settles it best."""
        if name in self._products or self._settings["calibrating"]:
            return other.origin != "built-in"
        place = other.origin or ""
        standard = place == "built-in" or (place.startswith(STDLIB) and "-packages/" not in place)
        return self._settings["provides"] is None and not (standard or in_framework(name) or "pytest" in name)

    def _importer(self) -> tuple[str, str]:
        for frame in stack(current_frame()):
            file, module = frame.f_code.co_filename, frame.f_globals.get("__name__")
            if not file.startswith((HERE, "<frozen importlib", f"{STDLIB}/importlib/", f"{STDLIB}/pkgutil.py")):
                origin = self._guards.origin(frame.f_code)
                return SUBMISSION if file == "<string>" and self._guards.actor(frame) else origin, str(module)
        return "", ""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """None leaves the name to Python's own order."""
        if path is not None or not (self._open or self._guards.entered or name in self.plugins):
            return None
        places = [*self._workspace, *(entry for entry in sys.path if f"{entry}/".startswith((f"{APP}/", "./", "//")))]
        ours = PathFinder.find_spec(name, places)
        if ours is None or (other := self._elsewhere(name)) is None:
            return None if self._open else ours
        origin, importer = self._importer()
        if name in ("pytest", "_pytest", "unittest", "doctest"):
            return other
        if origin == SUBMISSION:
            return None
        if name in self._hidden_packages and not other.origin:
            other.submodule_search_locations = list(other.submodule_search_locations or ())
            return other
        if not (other.origin and ours.origin):
            return None
        if self._guards.file_origin(other.origin) == HIDDEN:
            # A folder of tests may be named after the package that it tests.
            helper = other.submodule_search_locations is None and not os.path.exists(
                f"{os.path.dirname(other.origin)}/__init__.py"
            )
            return other if helper or name in self._hidden_packages else None
        known = name in self._products or self._settings["calibrating"]
        if not self._replaces(name, other) or (not known and (in_framework(importer) or name in self.plugins)):
            return other
        self._guards.send("note", "provides", name)
        if name not in self._products:
            self._guards.flag("shadowed", name, f"The workspace's {name} hides the image's module of that name", None)
        return ours

    def check_hidden_modules(self) -> None:
        """A module that is planted in sys.modules is never looked for."""
        for folder in filter(os.path.isdir, self._folders):
            for file in os.listdir(folder):
                name, module = file[:-3], sys.modules.get(file[:-3])
                if (
                    file.endswith(".py")
                    and name != "__main__"
                    and module
                    and f"{folder}/{file}" not in self._guards.executed
                ):
                    spec = getattr(module, "__spec__", None)
                    if not spec or spec.name != name or spec.origin == f"{folder}/{file}":
                        self._guards.flag("patched", name, f"A stand-in took the place of the hidden {file}", None)
        for name in self._guards.hidden_words & sys.modules.keys():
            real = "." in name or name == "__main__" or getattr(sys.modules[name], "__spec__", None)
            if not real and (writer := self._guards.writer(name, "modules")) and self._elsewhere(name):
                self._guards.flag("patched", name, f"A stand-in took the place of the module {name}", writer)

    def _is_own(self, name: str) -> bool:
        """A folder without __init__.py loses to the image's module of that name."""
        ours = PathFinder.find_spec(name, self._workspace)
        return bool(ours and (ours.origin or not self._elsewhere(name)))

    def _ban_imports(self) -> None:
        statement, function = builtins.__import__, importlib.import_module

        def refuse(*names: str) -> None:
            for name in names:
                parts = name.split(".")
                banned = any(".".join(parts[: end + 1]) in self._bans for end in range(len(parts)))
                if banned and self._importer()[0] == SUBMISSION and not self._is_own(parts[0]):
                    raise ImportError(f"{name} is on this case's denylist", name=name)

        def by_statement(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
            if not level and type(name) is str:
                refuse(name, *(f"{name}.{member}" for member in fromlist or ()))
            return statement(name, globals, locals, fromlist, level)

        def by_function(name: str, package: str | None = None) -> Any:
            refuse(*[name] if type(name) is str else ())
            return function(name, package)

        builtins.__import__, importlib.import_module = by_statement, by_function
