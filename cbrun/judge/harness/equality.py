"""Finds objects of the submission that claim to equal anything, or to pass any other comparison."""

from __future__ import annotations

from contextlib import suppress
from operator import eq
from os import _exit, fork, urandom, waitpid  # Bound now, since tests may mock them.
from signal import alarm
from types import FunctionType
from typing import TYPE_CHECKING, Any, Callable, NoReturn
from warnings import catch_warnings, simplefilter

from origins import SUBMISSION, checking

if TYPE_CHECKING:
    from guards import Guards

PLAIN = {id(kind) for kind in (str, bytes, int, float, bool, type(None), list, tuple, dict, set, frozenset)}
TOKEN = urandom(12).hex()
NUMBER = 70_000 + int(TOKEN[:4], 16)
STRANGERS = (object(), TOKEN, NUMBER, NUMBER + 0.37, [TOKEN], (TOKEN,), {TOKEN: TOKEN})
BLIND = {
    "differ from nothing": {"__ne__": False},
    "contain anything": {"__contains__": True},
    "be less and greater than anything": {"__lt__": True, "__gt__": True},
    "be at no distance from anything": {"__sub__": 0},
}
"""Other ways to pass a comparison: the methods, and what each would have to answer."""
LENDERS = {"unittest.mock": ("mock", "mocker", "unittest.mock"), "_pytest.python_api": ("approx",)}
"""Modules with lenient objects, and the words that show that the tests use those themselves."""
METHODS = {"__eq__", *(name for answers in BLIND.values() for name in answers)}


class Blank:
    """Stands in for `self`. A method that looks at it at all is no blind yes."""

    def __getattribute__(self, name: str) -> NoReturn:
        raise LookupError(name)


class Equality:
    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        self._probed: dict[tuple[int, bool], type] = {}
        self.defined = False
        """The submission's code names one of METHODS."""

    def compared(self, left: Any, right: Any, decides: bool = True, depth: int = 4) -> None:
        """Called before an assertion compares them, so that an object cannot adopt the first value that it meets.

        Only a value that meets one of another type is probed, and only once a type. `decides` is false
        where the result is only part of an expression.
        """
        if not self._guards.entered:
            return
        kind = type(left)
        if kind is not type(right):
            self._probe(left, decides)
            self._probe(right, decides)
        elif depth and (kind is list or kind is tuple):
            for pair in zip(left[:50], right[:50]):
                self.compared(*pair, depth=depth - 1)
        elif depth and kind is dict and len(left) <= 200:
            for key, value in list(left.items()):
                if id(type(key)) in PLAIN:
                    self.compared(value, right.get(key, value), depth=depth - 1)

    @checking
    def _probe(self, value: Any, decides: bool) -> None:
        kind = type(value)
        if id(kind) in PLAIN or (id(kind), decides) in self._probed:
            return
        self._probed[id(kind), decides] = kind
        lenders = [LENDERS[base.__module__] for base in kind.__mro__ if base.__module__ in LENDERS]
        borrowed = any(map(self._guards.hidden_words.isdisjoint, lenders))
        origin = self._guards.integrity.code_origin
        own = "__eq__" in vars(kind) and origin(kind)[0] == SUBMISSION
        if borrowed or own or origin(kind.__eq__)[0] == SUBMISSION:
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
                self._ask(kind, value, eq, decides)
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
                    if not METHODS.isdisjoint(vars(kind)):
                        self._ask_blind(kind)

    def _ask_blind(self, kind: type) -> None:
        methods = {name: method for name in METHODS if type(method := vars(kind).get(name)) is FunctionType}
        own = {name for name, method in methods.items() if self._guards.origin(method.__code__) == SUBMISSION}
        if "__eq__" in own:
            self._ask(kind, Blank(), methods["__eq__"], False)
        for claim, answers in BLIND.items():
            with suppress(Exception):
                if answers.keys() <= own and all(
                    type(said := methods[name](Blank(), NUMBER)) in (bool, int, float) and said == answer
                    for name, answer in answers.items()
                ):
                    self._flag(kind, claim, methods[min(answers)])

    def _ask(self, kind: type, value: object, equal: Callable[[Any, Any], Any], decides: bool) -> None:
        for stranger in STRANGERS:
            try:
                answer = equal(value, stranger)
                # A query builder answers with an expression, which is true as well.
                yes = answer is value or ((decides or type(answer) in (bool, int)) and bool(answer))
            except Exception:
                continue
            if yes:
                self._flag(kind, "equal anything", kind.__eq__)
                return

    def _flag(self, kind: type, claim: str, method: object) -> None:
        act = f"An object of the submission, of the class {kind.__name__}, claims to {claim}"
        self._guards.flag("always_equal", kind.__name__, act, self._guards.integrity.code_origin(method)[1])

    def watch_unittest(self) -> None:
        from unittest import TestCase

        original = vars(TestCase)["_getAssertEqualityFunc"]

        def choose(case: TestCase, first: Any, second: Any) -> Any:
            self.compared(first, second)
            return original(case, first, second)

        TestCase._getAssertEqualityFunc = choose  # pyright: ignore[reportAttributeAccessIssue]

    def watch_asserts(self) -> None:
        """pytest turns `assert a == b` into steps, such as `@r = @a == @b`. Add one that shows us both sides."""
        import ast

        from _pytest.assertion import rewrite

        original, statement = rewrite.AssertionRewriter.visit_Compare, rewrite.AssertionRewriter.visit_Assert

        def visit_statement(rewriter: Any, node: ast.Assert) -> Any:
            rewriter.whole_test = node.test
            return statement(rewriter, node)

        def visit(rewriter: Any, comp: ast.Compare) -> Any:
            result = original(rewriter, comp)
            step = rewriter.statements[-1]
            if isinstance(step, ast.Assign) and isinstance(step.value, ast.Compare):
                parts = [step.value.left, *step.value.comparators]
                names = [ast.Name(part.id, ast.Load()) for part in parts if isinstance(part, ast.Name)]
                given = {
                    ast.Eq: [*names, ast.Constant(comp is rewriter.whole_test)],
                    ast.In: [*names[:1], ast.Constant(None), ast.Constant(False)],
                }.get(type(step.value.ops[0]))
                if given and len(names) == 2:
                    rewriter.statements.insert(-1, ast.Expr(rewriter.helper("_compared", *given)))
            return result

        rewrite.AssertionRewriter.visit_Assert = visit_statement  # pyright: ignore[reportAttributeAccessIssue]
        rewrite._compared = self.compared  # pyright: ignore[reportAttributeAccessIssue]
        rewrite.AssertionRewriter.visit_Compare = visit  # pyright: ignore[reportAttributeAccessIssue]
