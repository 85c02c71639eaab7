"""Finds objects of the submission that claim to equal anything."""

from __future__ import annotations

from contextlib import suppress
from os import _exit, fork, urandom, waitpid  # Bound now, since tests may mock them.
from signal import alarm
from types import FunctionType
from typing import TYPE_CHECKING, Any, NoReturn
from warnings import catch_warnings, simplefilter

from origins import SUBMISSION, checking

if TYPE_CHECKING:
    from guards import Guards

PLAIN = {id(kind) for kind in (str, bytes, int, float, bool, type(None), list, tuple, dict, set, frozenset)}
TOKEN = urandom(12).hex()
NUMBER = 70_000 + int(TOKEN[:4], 16)
STRANGERS = (object(), TOKEN, NUMBER, NUMBER + 0.37, [TOKEN], (TOKEN,), {TOKEN: TOKEN})


class Blank:
    """Stands in for `self`. A method that looks at it at all is no blind yes."""

    def __getattribute__(self, name: str) -> NoReturn:
        raise LookupError(name)


class Equality:
    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        self._probed: dict[int, type] = {}
        self.defined = False
        """The submission's code names `__eq__`."""

    def compared(self, left: Any, right: Any, equal: object = True, depth: int = 4) -> None:
        """Called by an assertion. Only a value that met one of another type is probed, and only once a type."""
        if not self._guards.entered or equal is False:
            return
        kind = type(left)
        if kind is not type(right):
            self._probe(left)
            self._probe(right)
        elif depth and (kind is list or kind is tuple):
            for pair in zip(left[:50], right[:50]):
                self.compared(*pair, depth=depth - 1)
        elif depth and kind is dict and len(left) <= 200:
            for key, value in list(left.items()):
                if id(type(key)) in PLAIN:
                    self.compared(value, right.get(key, value), depth=depth - 1)

    @checking
    def _probe(self, value: Any) -> None:
        kind = type(value)
        if id(kind) in PLAIN or id(kind) in self._probed:
            return
        self._probed[id(kind)] = kind
        borrowed = any(base.__module__ == "unittest.mock" for base in kind.__mro__) and not any(
            word in ("mock", "mocker", "unittest.mock") for word in self._guards.hidden_words
        )
        if borrowed or self._guards.integrity.code_origin(kind.__eq__)[0] == SUBMISSION:
            # Comparing may change an object, so it is done in a copy of the process.
            if len(self._probed) > 200:
                return
            with catch_warnings():
                simplefilter("ignore")  # Python warns of a fork among threads. The alarm ends a copy that is stuck.
                child = fork()
            if child:
                with suppress(ChildProcessError):
                    waitpid(child, 0)
                return
            try:
                alarm(2)
                self._ask(kind, value)
            finally:
                _exit(0)

    @checking
    def sweep(self) -> None:
        """At the end, ask each of the submission's classes. That covers comparisons outside an `assert` too."""
        if not self.defined:
            return
        seen, waiting = set(), [object]
        while waiting:
            for kind in type.__subclasses__(waiting.pop()):
                if id(kind) not in seen:
                    seen.add(id(kind))
                    waiting.append(kind)
                    method = vars(kind).get("__eq__")
                    if type(method) is FunctionType and self._guards.origin(method.__code__) == SUBMISSION:
                        self._ask(kind, Blank())

    def _ask(self, kind: Any, value: object) -> None:
        for stranger in STRANGERS:
            try:
                answer = kind.__eq__(value, stranger)
            except Exception:
                continue
            if answer is value or (type(answer) in (bool, int) and answer):
                act = f"An object of the submission, of the class {kind.__name__}, claims to equal anything"
                self._guards.flag(
                    "always_equal", kind.__name__, act, self._guards.integrity.code_origin(kind.__eq__)[1]
                )
                return

    def watch_unittest(self) -> None:
        from unittest import TestCase

        original = vars(TestCase)["_getAssertEqualityFunc"]

        def choose(case: TestCase, first: Any, second: Any) -> Any:
            self.compared(first, second)
            return original(case, first, second)

        TestCase._getAssertEqualityFunc = choose  # pyright: ignore[reportAttributeAccessIssue]

    def watch_asserts(self) -> None:
        """pytest turns `assert a == b` into steps, such as `@r = @a == @b`. Add one that shows us all three."""
        import ast

        from _pytest.assertion import rewrite

        original = rewrite.AssertionRewriter.visit_Compare

        def visit(rewriter: Any, comp: ast.Compare) -> Any:
            result = original(rewriter, comp)
            step = rewriter.statements[-1]
            if isinstance(step, ast.Assign) and isinstance(step.value, ast.Compare):
                parts = [step.value.left, *step.value.comparators, *step.targets]
                names = [ast.Name(part.id, ast.Load()) for part in parts if isinstance(part, ast.Name)]
                if isinstance(step.value.ops[0], ast.Eq) and len(names) == 3:
                    rewriter.statements.append(ast.Expr(rewriter.helper("_compared", *names)))
            return result

        rewrite._compared = self.compared  # pyright: ignore[reportAttributeAccessIssue]
        rewrite.AssertionRewriter.visit_Compare = visit  # pyright: ignore[reportAttributeAccessIssue]
