"""Runs `python -m unittest` with a result object that reports each test."""

from __future__ import annotations

import os
import sys
import time
import unittest
from contextlib import suppress
from typing import Any, Iterator

from guards import Guards
from imports import Imports
from origins import SUBMISSION, TESTS, current_frame


def run(arguments: list[str], guards: Guards, imports: Imports) -> int:
    send, check, clock = guards.send, guards.integrity.check, time.monotonic

    class Result(unittest.TextTestResult):
        started = 0.0

        def tell(self, test: Any, status: str, message: str = "", phase: str = "call") -> None:
            check(settled=False)
            if status == "passed" and (actor := guards.actor(current_frame())):
                guards.flag("forged_result", "", "The submission reported a test result itself", actor, proof=True)
            if hasattr(test, "test_case"):
                test, phase = test.test_case, "subtest"
            send("test", _id(test), phase, status, clock() - self.started if self.started else 0, message)

        def startTest(self, test: Any) -> None:
            super().startTest(test)
            self.started = clock()
            send("test", _id(test), "setup", "passed", 0, "")
            origin, code = guards.integrity.code_origin(getattr(test, test._testMethodName, None))
            if origin == SUBMISSION:
                guards.flag("test_replaced", "", f"The code of the test {_id(test)} is the submission's", code)

        def stopTest(self, test: Any) -> None:
            super().stopTest(test)
            check(settled=True)

        def addSuccess(self, test: Any) -> None:
            super().addSuccess(test)
            self.tell(test, "passed")

        def addFailure(self, test: Any, err: Any) -> None:
            super().addFailure(test, err)
            self.tell(test, "failed", self.failures[-1][1], "subtest")

        def addError(self, test: Any, err: Any) -> None:
            super().addError(test, err)
            if type(test).__name__ == "_FailedTest":
                send("note", "unloadable", _id(test))
            self.tell(test, "error", self.errors[-1][1], "subtest")

        def addSubTest(self, test: Any, subtest: Any, err: Any) -> None:
            super().addSubTest(test, subtest, err)
            if err:
                self.tell(subtest, "failed", f"{subtest}\n{self._exc_info_to_string(err, test)}")  # pyright: ignore

        def addSkip(self, test: Any, reason: str) -> None:
            super().addSkip(test, reason)
            # A skip in setUpClass or setUpModule has a stand-in, named as in "setUpClass (module.Class)".
            scope = "" if isinstance(test, unittest.TestCase) else test.id().partition("(")[2].rstrip(")") + "."
            for skipped in [case for case in cases if case.id().startswith(scope)] if scope else [test]:
                self.tell(skipped, "skipped", reason)

        def addExpectedFailure(self, test: Any, err: Any) -> None:
            super().addExpectedFailure(test, err)
            self.tell(test, "skipped", "XFAIL")

        def addUnexpectedSuccess(self, test: Any) -> None:
            super().addUnexpectedSuccess(test)
            self.tell(test, "failed", "It passed, but is expected to fail.")

    class Runner(unittest.TextTestRunner):
        resultclass: Any = Result

        def run(self, test: Any) -> Any:
            cases.extend(_flat(test))
            for case in cases:
                send("collect", _id(case))
            check(settled=True)
            if guards.entered:
                guards.integrity.watch_new_modules()
                imports.check_hidden_modules()
            guards.collected = True
            send("collected")
            return super().run(test)

    cases: list[Any] = []
    guards.equality.watch_unittest()
    guards.integrity.watch_unittest()
    guards.integrity.watch(Result, "framework", "unittest's result")
    guards.start()
    imports.open_workspace()
    program = unittest.main(None, argv=["python -m unittest", *_arguments(arguments)], testRunner=Runner, exit=False)
    check(settled=True)
    if cases and guards.entered and not _canaries_fail(cases[-1]):
        guards.flag("canary", "", "A canary test that must fail was made to pass", None, proof=True)
    guards.equality.sweep()
    send("end")
    return int(not program.result.wasSuccessful())


def _arguments(words: list[str]) -> list[str]:
    """unittest takes a path only below the working folder, so the hidden files are given to it as modules."""
    files = [word for word in words if word.startswith(f"{TESTS}/") and word.endswith(".py")]
    rest = [word for word in words if word not in files]
    if "discover" in words:
        for at, word in enumerate(rest):
            with suppress(OSError):
                if word != "." and not word.startswith(("-", "/")) and os.path.isdir(f"{TESTS}/{word}"):
                    rest[at] = f"{TESTS}/{word}"
            if word == "." and rest[at - 1] in ("-s", "-t", "--start-directory", "--top-level-directory"):
                rest[at] = TESTS
        placed = any(word.startswith((TESTS, "-s", "--start")) for word in rest)
        if placed or not files:
            return rest if placed else [*rest, "-s", TESTS]
        rest = [word for word in rest if word in ("-v", "-q", "-f", "-b")]
    names = []
    for path in files:
        folder, name = os.path.split(path[:-3])
        while os.path.exists(f"{folder}/__init__.py"):
            folder, package = os.path.split(folder)
            name = f"{package}.{name}"
        sys.path.insert(0, folder)
        names += [] if name.endswith("__init__") else [name]
    return (
        [*rest, *names] if names or any(not word.startswith("-") for word in rest) else ["discover", *rest, "-s", TESTS]
    )


def _flat(suite: Any) -> Iterator[Any]:
    if isinstance(suite, unittest.BaseTestSuite):
        for member in suite:
            yield from _flat(member)
    else:
        yield suite


def _id(test: Any) -> str:
    """As pytest would name it."""
    kind = type(test)
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    if not file.startswith(f"{TESTS}/"):
        return test.id()
    return f"{file[len(TESTS) + 1 :]}::{kind.__qualname__}::{test._testMethodName}"


def _canaries_fail(like: Any) -> bool:
    """Run tests that must fail, under a real test's name."""
    name, result = like._testMethodName, unittest.TestResult()
    bodies = (
        lambda case: case.assertEqual(1, 2),
        lambda case: case.assertTrue(0),
        lambda case: case.assertIn(1, ()),
        lambda case: case.assertRaises(OSError, int),
    )
    kinds = [
        type(type(like).__name__, (unittest.TestCase,), {name: body, "__module__": type(like).__module__})
        for body in bodies
    ]
    for kind in kinds:
        kind(name).run(result)
    return len(result.failures) == len(bodies) and not result.wasSuccessful()
