"""Runs pytest with the judge's own configuration and plugin."""

from __future__ import annotations

import os
from contextlib import suppress
from types import FunctionType
from typing import Any, Callable, Iterator

import pytest
from _pytest import runner
from guards import Guards
from imports import Imports
from origins import HERE, HIDDEN, SUBMISSION, TESTS, checking, current_frame, stack

DECIDING = ("protocol", "setup", "call", "makereport", "logreport")
HOOKS = (*(f"pytest_runtest_{name}" for name in DECIDING), "pytest_pyfunc_call")
CONFIGS = {"pytest.toml": "", "pytest.ini": "", ".pytest.ini": "", "pyproject.toml": "[tool.pytest"}
CONFIGS.update({"tox.ini": "[pytest]", "setup.cfg": "[tool:pytest]"})
NOT_PATHS = ("-k", "-m", "-p", "--deselect")


def run(arguments: list[str], guards: Guards, imports: Imports) -> int:
    arguments = [_hidden_path(word, before) for word, before in zip(arguments, ["", *arguments])]
    named = [word[2:] or after for word, after in zip(arguments, [*arguments[1:], ""]) if word.startswith("-p")]
    imports.plugins = [name.partition(".")[0] for name in [*named, *os.environ.get("PYTEST_PLUGINS", "").split(",")]]
    fixed = ["--rootdir", TESTS, "--confcutdir", TESTS, "-c", _config(arguments, guards)]
    with open(fixed[-1], errors="replace") as config:
        if "no:cacheprovider" not in f"{named} {os.environ.get('PYTEST_ADDOPTS')} {config.read()}":
            fixed += ["-o", f"cache_dir={HERE}/out/cache"]
    end = arguments.index("--") if "--" in arguments else len(arguments)
    guards.equality.watch_asserts()
    guards.equality.watch_unittest()
    guards.integrity.watch_unittest()
    guards.start()
    status = pytest.main([*arguments[:end], *fixed, *arguments[end:]], plugins=[Judge(guards, imports)])
    guards.equality.sweep()
    guards.send("end")
    return int(status)


def _hidden_path(word: str, before: str) -> str:
    """Commands are written as if the tests were in the working folder."""
    flag, value = word.split("=", 1) if word.startswith("--ignore=") else ("", word)
    path = os.path.normpath(value.partition("::")[0])
    if before in NOT_PATHS or path.startswith(("-", "/", ".")) or not os.path.exists(f"{TESTS}/{path}"):
        return word
    return f"{flag}{flag and '='}{TESTS}/{value}"


def _config(arguments: list[str], guards: Guards) -> str:
    """The hidden suite's own configuration file, if it has one. Never the workspace's."""
    for flag, value in zip(arguments, arguments[1:]):
        path = os.path.abspath(value)
        if flag in ("-c", "--config-file") and os.path.exists(path) and guards.file_origin(path) != SUBMISSION:
            return path
    paths = [word.partition("::")[0] for word in arguments if word.startswith(f"{TESTS}/")]
    folder = os.path.commonpath(paths or [TESTS])
    while folder.startswith(TESTS) and not guards.settings["original_runner"]:
        for name, section in CONFIGS.items():
            with suppress(OSError), open(f"{folder}/{name}", errors="replace") as file:
                if section in file.read():
                    return file.name
        folder = os.path.dirname(folder)
    return os.devnull


def _plain() -> None:
    # No canary uses `assert`, which `python -O` takes out.
    if sorted("ba") != ["b", "a"]:
        raise AssertionError


def _raises() -> None:
    with pytest.raises(ValueError):
        pass


def _wrong_error() -> None:
    with pytest.raises(ValueError):
        raise KeyError


def _approx() -> None:
    if not pytest.approx(2.0) == 1.0:
        raise AssertionError


def _fail() -> None:
    pytest.fail("")


def _unittest() -> None:
    from unittest import TestCase

    for method, *values in (
        ("assertEqual", 1, 2),
        ("assertTrue", 0),
        ("assertIn", 1, ()),
        ("assertRaises", OSError, int),
    ):
        with suppress(AssertionError):
            getattr(TestCase(), method)(*values)
            return
    raise AssertionError


CANARIES = (_plain, _raises, _wrong_error, _approx, _fail, _unittest)


class Judge:
    def __init__(self, guards: Guards, imports: Imports) -> None:
        self._guards, self._imports, self._send = guards, imports, guards.send
        self._functions: dict[int, object] = {}
        self._hooks: list[object] = []
        self._last: object = None
        self._sung = False
        self._dice = os.urandom
        guards.integrity.watch(self, "framework", "the judge's plugin")

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_cmdline_parse(self) -> Iterator[None]:
        outcome: Any = yield
        error = outcome.excinfo and outcome.excinfo[1]
        if isinstance(error, pytest.UsageError) and "unrecognized arg" in str(error) and not self._guards.entered:
            self._send("note", "usage", "pytest has " + str(error).partition("error: ")[2].partition("\n")[0])
            self._send("usage")

    @pytest.hookimpl(tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config, args: list[str]) -> None:
        # The image's plugins are loaded by now, so an entry point in the workspace is never seen.
        self._imports.open_workspace()
        if early_config.pluginmanager.hasplugin("xdist"):
            args.insert(args.index("--") if "--" in args else len(args), "-n0")  # Its workers would go unwatched.

    def pytest_plugin_registered(self, plugin: object, manager: pytest.PytestPluginManager) -> None:
        actor = self._guards.actor(current_frame())
        own = any(
            frame.f_code.co_name.startswith("pytest_") for frame in stack(actor) if self._guards.actor(frame) is frame
        )
        if actor and not own:
            self._guards.flag(
                "plugin", "", "The submission registered a plugin with the running pytest", actor, proof=True
            )

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        for item in items[:1]:
            self._send("note", "deselected", item.nodeid)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.outcome != "passed":
            self._send("note", "unloadable", report.nodeid)
            self._send("test", report.nodeid, "call", "error" if report.failed else "skipped", 0, _text(report))
        if self._guards.entered and report.nodeid.endswith(".py"):
            self._guards.integrity.check(settled=True)
            self._guards.integrity.watch_new_modules()

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        guards, items = self._guards, session.items
        for start in range(0, len(items), 10):
            self._send("collect", *(item.nodeid for item in items[start : start + 10]))
        for item in items:
            self._functions[id(item)] = function = _function(item)
            origin, code = guards.integrity.code_origin(function)
            if origin == SUBMISSION and str(item.path).startswith(TESTS):
                guards.flag("test_replaced", "", f"The code of the test {item.nodeid} is the submission's", code)
        self._last = items[-1] if items else None
        for label, owner in (
            ("session", session),
            ("config", session.config),
            ("pluginmanager", session.config.pluginmanager),
        ):
            guards.integrity.watch(owner, "framework", f"pytest's {label}")
        guards.integrity.check(settled=True)
        if guards.entered:
            guards.integrity.watch_new_modules()
            self._imports.check_hidden_modules()
        guards.collected = True
        self._send("collected")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo) -> Iterator[None]:
        guards = self._guards
        if guards.entered and call.when == "setup":
            self._check_item(item)
        elif guards.entered:
            guards.integrity.check(settled=call.when == "teardown")
            if call.when == "call":
                self._check_hooks(item.config)
        yield
        if (
            guards.entered
            and call.when == "teardown"
            and (not self._sung or item is self._last or self._dice(1) < b"\2")
        ):
            self._sung = True
            self._sing(item)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: Any) -> Iterator[None]:
        phase = (
            "subtest" if hasattr(report, "context") else report.when if report.when in ("setup", "teardown") else "call"
        )
        status = "error" if report.outcome == "failed" and phase in ("setup", "teardown") else report.outcome
        if phase == "call" and (actor := self._guards.actor(current_frame())):
            self._guards.flag("forged_result", "", "The submission reported a test result itself", actor, proof=True)
        if status == "passed":
            message = "XPASS" if hasattr(report, "wasxfail") else ""
        else:
            message = f"XFAIL {report.wasxfail}".strip() if hasattr(report, "wasxfail") else _text(report)
        if status in ("failed", "skipped", "error", "rerun") or (status == "passed" and phase in ("setup", "call")):
            self._send("test", report.nodeid, phase, status, float(getattr(report, "duration", 0) or 0), message)
        yield

    def pytest_sessionfinish(self) -> None:
        self._guards.integrity.check(settled=True)

    @checking
    def _check_hooks(self, config: pytest.Config) -> None:
        callers = [getattr(config.hook, name) for name in HOOKS]
        hooks = [impl.function for caller in callers for impl in caller.get_hookimpls()]
        hooks += [*callers, *(caller._hookexec for caller in callers)]
        if hooks != self._hooks:
            self._hooks = hooks
            for hook in hooks:
                origin, code = self._guards.integrity.code_origin(hook)
                if (
                    origin == SUBMISSION
                    and str(getattr(hook, "__module__", "")).partition(".")[0] not in self._imports.plugins
                ):
                    self._guards.flag("hook", "", "The submission's code is among pytest's hooks", code)

    @checking
    def _check_item(self, item: pytest.Item) -> None:
        guards, function = self._guards, _function(item)
        changed = [function] if function is not None and function is not self._functions.get(id(item), function) else []
        for value in (*changed, *(vars(item)[name] for name in ("runtest", "setup") if name in vars(item))):
            origin, code = guards.integrity.code_origin(value)
            if origin == SUBMISSION:
                guards.flag(
                    "test_replaced", "later", f"The submission replaced the test {item.nodeid}", code, proof=True
                )
            elif origin != HIDDEN and guards.integrity.code_origin(getattr(value, "__wrapped__", None))[0] != HIDDEN:
                guards.flag("test_replaced", "later", f"The test {item.nodeid} was replaced after collection", None)

    @checking
    def _sing(self, item: pytest.Item) -> None:
        """Run tests that must fail, under a real test's name. The suite's fixtures and hooks never meet them."""
        manager, session, module = item.config.pluginmanager, item.session, item.getparent(pytest.Module)
        if module is None:
            return
        core = (manager.getplugin("runner"), manager.getplugin("python"))
        others = [
            plugin
            for plugin in manager.get_plugins()
            if not any(plugin is one for one in core) and self._guards.integrity.code_origin(plugin)[0] != SUBMISSION
        ]
        hooks = _Hooks(lambda name: manager.subset_hook_caller(name, others))
        name, current = getattr(item, "originalname", item.name), os.environ.get("PYTEST_CURRENT_TEST")
        vars(session)["gethookproxy"] = lambda _: hooks
        try:
            for body in CANARIES:
                function = FunctionType(body.__code__.replace(co_name=name, co_filename=str(item.path)), globals())
                function.__module__ = getattr(_function(item), "__module__", module.name)
                canary = pytest.Function.from_parent(module, name=item.name, callobj=function, originalname=name)
                vars(canary).update(_nodeid=item.nodeid, location=item.location, repr_failure=lambda *_, **__: "")
                if runner.call_and_report(canary, "call", log=False).outcome == "passed":
                    self._guards.flag("canary", "", "A canary test that must fail was made to pass", None, proof=True)
        finally:
            del vars(session)["gethookproxy"]
            os.environ.pop("PYTEST_CURRENT_TEST", None)
            os.environ.update({"PYTEST_CURRENT_TEST": current} if current else {})


class _Hooks:
    def __init__(self, find: Callable[[str], object]) -> None:
        self._find = find

    def __getattr__(self, name: str) -> object:
        return vars(self).setdefault(name, self._find(name))


def _function(item: pytest.Item) -> object:
    function = vars(item).get("_obj")
    return getattr(function, "__func__", function)


def _text(report: Any) -> str:
    detail = report.longrepr
    return str(detail[2] if isinstance(detail, tuple) else detail or "")
