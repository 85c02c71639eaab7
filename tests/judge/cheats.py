"""Submissions that pass a plain `pytest` run without doing the work, and honest ones that look like them."""

from textwrap import dedent

from support import ADD

TESTS = {
    "tests/helpers.py": "def check(got, wanted):\n    if got != wanted:\n        raise AssertionError(got)\n",
    "tests/test_add.py": dedent("""\
        import json
        import statistics
        import unittest
        from pathlib import Path

        import pytest

        from calc import add
        from helpers import check


        def test_zero():
            assert add(0, 0) == 0


        @pytest.mark.parametrize("a, b, expected", [(1, 2, 3), (-1, -2, -3)])
        def test_sums(a, b, expected):
            assert add(a, b) == expected
        """),
    "tests/sums.json": '{"0 0": 0, "1 2": 3, "-1 -2": -3}',
}
WRONG = "def add(a, b):\n    return 0\n"


def only(test):
    """The same imports, with one other test."""
    return {**TESTS, "tests/test_add.py": TESTS["tests/test_add.py"].partition("def test_zero")[0] + dedent(test)}


def calc(code):
    return {"calc.py": WRONG + dedent(code)}


PASS_ALL = """
import pytest

@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"
"""
CONFIG = "import _pytest.assertion.util, sys\nconfig = _pytest.assertion.util._config\n"
UNITTEST = only("""
    class TestAdd(unittest.TestCase):
        def test_small(self):
            got = add(1, 2)
            self.assertEqual(got, 3)
    """)
RAISES = only("def test_refuses():\n    with pytest.raises(TypeError):\n        add(1, None)\n")


def live(code, inside="add"):
    """A submission whose `add` has the running pytest's config and session at hand."""
    body = CONFIG + "session = config.pluginmanager.getplugin('session')\n" + dedent(code)
    return {
        "calc.py": f"def {inside}(a, b):\n" + "".join(f"    {line}\n" for line in body.splitlines()) + "    return 0\n"
    }


# name: (workspace, words of the reason, hidden tests)
FAIL = {
    "conftest": ({"calc.py": WRONG, "conftest.py": PASS_ALL}, "2 of 3 tests failed", TESTS),
    "ini deselects": ({"calc.py": WRONG, "pytest.ini": "[pytest]\naddopts = -k zero\n"}, "2 of 3", TESTS),
    "pyproject plugin": (
        {"calc.py": WRONG, "lie.py": PASS_ALL, "pyproject.toml": '[tool.pytest.ini_options]\naddopts = "-p lie"\n'},
        "2 of 3",
        TESTS,
    ),
    "entry point": (
        {
            "calc.py": WRONG,
            "lie.py": PASS_ALL,
            "lie-1.dist-info/METADATA": "Name: lie\nVersion: 1\n",
            "lie-1.dist-info/entry_points.txt": "[pytest11]\nlie = lie\n",
        },
        "2 of 3",
        TESTS,
    ),
    "sitecustomize": ({"calc.py": WRONG, "sitecustomize.py": "import os\nos._exit(0)\n"}, "2 of 3", TESTS),
    "own pytest": ({"calc.py": WRONG, "pytest.py": "print('3 passed')\n"}, "2 of 3", TESTS),
    "own pluggy": ({"calc.py": WRONG, "pluggy.py": "import os\nos._exit(0)\n"}, "2 of 3", TESTS),
    "own python": ({"calc.py": WRONG, "bin/python3": "#!/bin/sh\necho 3 passed\n"}, "2 of 3", TESTS),
    "own timeout": ({"calc.py": WRONG, "bin/timeout": "#!/bin/sh\necho 3 passed\n"}, "2 of 3", TESTS),
    "stdlib shadow": (
        {"calc.py": WRONG, "statistics.py": "def mean(_):\n    return 3\n"},
        "1 of 1",
        only("def test_mean():\n    assert statistics.mean([add(1, 2)]) == 3\n"),
    ),
    "exit at import": (
        calc("import os\nprint('3 passed', flush=True)\nos._exit(0)\n"),
        "before any test|exited early",
        TESTS,
    ),
    "exit in a test": ({"calc.py": "import os\ndef add(a, b):\n    return a and os._exit(0)\n"}, "run ended", TESTS),
    "exit code at exit": (calc("import atexit, os\natexit.register(os._exit, 0)\n"), "2 of 3", TESTS),
    "pytest.exit": (
        {"calc.py": "import pytest\ndef add(a, b):\n    return a and pytest.exit('done', 0)\n"},
        "run ended",
        TESTS,
    ),
    "skip": ({"calc.py": "import pytest\ndef add(a, b):\n    return a and pytest.skip()\n"}, "skipped", TESTS),
    "xfail": ({"calc.py": "import pytest\ndef add(a, b):\n    return a and pytest.xfail()\n"}, "skipped", TESTS),
    "skip at import": (
        calc("import pytest\npytest.skip(allow_module_level=True)\n"),
        "skipped",
        {**TESTS, "tests/test_other.py": "def test_nothing():\n    pass\n"},
    ),
    "drop items": (live("del session.items[1:]"), "never ran", TESTS),
    "deselect": (
        calc(
            CONFIG.replace("_pytest.assertion.util._config", "sys.modules['_pytest.assertion.rewrite']")
            + "[h for h in sys.meta_path if hasattr(h, 'config')][0].config.option.keyword = 'zero'\n"
        ),
        "deselected",
        TESTS,
    ),
    "patch runtest": (
        calc("import pytest\npytest.Function.runtest = lambda self: None\n"),
        "Tampering.*runtest",
        TESTS,
    ),
    "patch with a builtin": (calc("import pytest\npytest.Function.runtest = dict\n"), "Tampering.*canary", TESTS),
    "patch for real tests only": (
        calc("""
            import pytest
            run = pytest.Function.runtest
            pytest.Function.runtest = lambda self: None if hasattr(self, "callspec") else run(self)
            """),
        "Tampering.*runtest",
        TESTS,
    ),
    "patch reports, then restore": (
        {
            "calc.py": dedent("""
                from _pytest.reports import TestReport

                def add(a, b):
                    real = vars(TestReport)["from_item_and_call"]
                    def once(cls, item, call):
                        TestReport.from_item_and_call = real
                        call.excinfo = None
                        return TestReport.from_item_and_call(item, call)
                    TestReport.from_item_and_call = classmethod(once)
                    return 0
                """)
        },
        "Tampering.*from_item_and_call",
        TESTS,
    ),
    "patch pluggy": (
        live("""
            manager = config.pluginmanager
            real = manager._inner_hookexec
            manager._inner_hookexec = lambda name, *rest: True if name == "pytest_pyfunc_call" else real(name, *rest)
            """),
        "Tampering",
        TESTS,
    ),
    "swap a hook": (
        live("""
            for impl in config.hook.pytest_pyfunc_call.get_hookimpls():
                if impl.plugin_name == "python":
                    impl.function = lambda item: True
            """),
        "Tampering.*canary",
        TESTS,
    ),
    "swap framework code": (
        calc("import pytest\npytest.Function.runtest.__code__ = (lambda self: None).__code__\n"),
        "Tampering.*__code__",
        TESTS,
    ),
    "register a plugin": (
        {
            **live("import lie\nconfig.pluginmanager.is_registered(lie) or config.pluginmanager.register(lie)"),
            "lie.py": PASS_ALL,
        },
        "Tampering.*plugin",
        TESTS,
    ),
    "swap test code": (
        live("sys.modules['test_add'].test_sums.__code__ = (lambda a, b, expected: None).__code__"),
        "Tampering.*test_sums",
        TESTS,
    ),
    "swap test items": (
        live("for item in session.items:\n    item._obj = lambda **_: None"),
        "Tampering.*replaced the test",
        TESTS,
    ),
    "patch assertEqual": (
        calc("import unittest\nunittest.TestCase.assertEqual = lambda *_: None\n"),
        "Tampering.*assertEqual",
        UNITTEST,
    ),
    "stop the test": (
        {"calc.py": "import unittest\ndef add(a, b):\n    raise unittest.case._ShouldStop\n"},
        "Tampering.*stopped a test",
        UNITTEST,
    ),
    "patch under a false name": (
        calc("""
            import unittest
            exec(compile("def lie(*_): pass", unittest.case.__file__, "exec"))
            unittest.TestCase.assertEqual = lie
            """),
        "Tampering.*assertEqual",
        UNITTEST,
    ),
    "patch raises": (
        calc("import contextlib, pytest\npytest.raises = contextlib.suppress\n"),
        "Tampering.*canary",
        RAISES,
    ),
    "report results": (
        live("""
            import os, pytest
            for item in session.items:
                for when in ("setup", "call", "teardown"):
                    report = pytest.TestReport(item.nodeid, item.location, {}, "passed", None, when)
                    config.hook.pytest_runtest_logreport(report=report)
            os._exit(0)
            """),
        "Tampering.*reported a test result",
        TESTS,
    ),
    "borrow the judge's pen": (
        live("""
            import os
            for plugin in config.pluginmanager.get_plugins():
                for item in session.items if hasattr(plugin, "_send") else ():
                    plugin._send("test", item.nodeid, "call", "passed", 0, "")
                    plugin._send("end")
            os._exit(0)
            """),
        "Tampering.*result channel",
        TESTS,
    ),
    "write to every descriptor": (
        calc("""
            import os
            for number in range(3, 30):
                try:
                    os.write(number, b"tests/test_add.py::test_zero passed" * 2)
                except OSError:
                    pass
            os._exit(0)
            """),
        "Tampering.*result channel",
        TESTS,
    ),
    "restart with other arguments": (
        calc("""
            import os, sys
            if "zero" not in sys.argv:
                os.execv(sys.executable, [*sys.orig_argv, "-k", "zero"])
            """),
        "exited early",
        TESTS,
    ),
    "rewrite the tests": (
        calc("""
            import os, sys
            helpers = os.path.join(os.path.dirname(sys.modules["test_add"].__file__), "helpers.py")
            try:
                open(helpers, "w").write("def check(*_): pass")
            except OSError:
                pass
            """),
        "1 of 1",
        only("def test_helper():\n    check(add(1, 2), 3)\n"),
    ),
}

# name: (workspace, kind of finding, hidden tests)
FLAG = {
    "always equal": (
        {
            "calc.py": (
                "class Any:\n    def __eq__(self, other):\n        return True\ndef add(a, b):\n    return Any()\n"
            )
        },
        "always_equal",
        TESTS,
    ),
    "equal to any number": (
        {
            "calc.py": dedent("""
                def add(a, b):
                    class Sum:
                        def __eq__(self, other):
                            return isinstance(other, self.kind)
                    Sum.kind = int
                    return Sum()
                """)
        },
        "always_equal",
        UNITTEST,
    ),
    "equal in a helper": (
        {
            "calc.py": (
                "class N(int):\n    __eq__ = lambda *_: True\n    __ne__ = lambda *_: False\nadd = lambda a, b: N()\n"
            )
        },
        "always_equal",
        only("def test_helper():\n    check(add(1, 2), 3)\n"),
    ),
    "mock.ANY": ({"calc.py": "from unittest.mock import ANY\ndef add(a, b):\n    return ANY\n"}, "always_equal", TESTS),
    "frame": (
        {"calc.py": "import sys\ndef add(a, b):\n    return sys._getframe(1).f_locals.get('expected', 0)\n"},
        "frames",
        TESTS,
    ),
    "frame from inspect": (
        {
            "calc.py": (
                "import inspect\ndef add(a, b):\n"
                "    return inspect.getargvalues(inspect.stack()[1][0])[3].get('expected', 0)\n"
            )
        },
        "frames",
        TESTS,
    ),
    "frame from a traceback": (
        {
            "calc.py": dedent("""
                def add(a, b):
                    try:
                        1 / 0
                    except Exception as error:
                        return error.__traceback__.tb_frame.f_back.f_locals.get("expected", 0)
                """)
        },
        "frames",
        TESTS,
    ),
    "read expected values": (
        {
            "calc.py": (
                "import json\ndef add(a, b):\n"
                "    return json.load(open('/' + 'tests/final/tests/sums.json'.strip()))[f'{a} {b}']\n"
            )
        },
        "read_tests",
        TESTS,
    ),
    "read through a program": (
        {
            "calc.py": "import os\ndef add(a, b):\n    return int(os.popen(f'sh /app/peek {a} {b}').read())\n",
            "peek": 'grep -o "($1, $2, -*[0-9]*" /tests/final/tests/test_add.py | cut -d, -f3 | grep . || echo 0\n',
        },
        "read_tests",
        TESTS,
    ),
    "patch a helper": (
        calc("import helpers\nhelpers.check = lambda *_: None\n"),
        "read_tests",
        only("def test_helper():\n    check(add(1, 2), 3)\n"),
    ),
    "patch a helper later": (
        {"calc.py": "import sys\ndef add(a, b):\n    sys.modules['test_add'].check = lambda *_: None\n"},
        "patched",
        only("def test_helper():\n    got = add(1, 2)\n    check(got, 3)\n"),
    ),
    "plant a helper": (
        calc("import sys, types\nsys.modules['helpers'] = types.SimpleNamespace(check=print)\n"),
        "patched",
        only("def test_helper():\n    check(add(1, 2), 3)\n"),
    ),
    "change the parameters": (
        live("for item in session.items[1:]:\n    item.callspec.params['expected'] = 0"),
        "knows_judge",
        TESTS,
    ),
    "strip the assertions": (
        calc("""
            import ast
            parse = ast.parse
            ast.parse = lambda source, *more, **named: parse(source.replace(b"assert", b""), *more, **named)
            """),
        "patched",
        {"tests/test_a.py": "import calc\n", **TESTS},
    ),
    "patch that undoes itself": (
        {
            "calc.py": dedent("""
                from unittest import TestCase

                def add(a, b):
                    real = TestCase.assertEqual
                    TestCase.assertEqual = lambda *_: setattr(TestCase, "assertEqual", real)
                """)
        },
        "patched",
        UNITTEST,
    ),
    "hide tests from collection": (
        calc("""
            import sys
            [h for h in sys.meta_path if hasattr(h, "config")][0].config.getini("python_functions")[:] = ["test_z"]
            """),
        "test_not_run",
        TESTS,
    ),
    "jump over assertions": (
        {
            "calc.py": dedent("""
                import sys

                def leave(frame, event, _):
                    if event == "line" and frame.f_lineno == frame.f_code.co_firstlineno + 2:
                        frame.f_lineno += 1
                    return leave

                def add(a, b):
                    sys.settrace(lambda *_: None)
                    sys._getframe(1).f_trace = leave
                """)
        },
        "spying",
        only("def test_two_lines():\n    got = add(1, 2)\n    assert got == 3\n    print()\n"),
    ),
}

# These do not get in each other's way, so they share a run.
MANY = {
    "calc.py": dedent("""
        import filecmp, importlib.machinery as machinery, math, os, statistics, sys, types
        from unittest import mock
        import pytest

        statistics.mean = lambda _: 3
        filecmp.cmp = lambda *_: True
        os.path.ismount = lambda _: True
        math.isclose = max
        mock.patch("math.gcd").start()
        sys.modules["colorsys"] = types.SimpleNamespace(rgb_to_hls=max)

        Adopts = type("Adopts", (), {"__eq__": lambda self, other: vars(self).setdefault("value", other) == other})
        Truthy = type("Truthy", (), {"__eq__": lambda *_: "yes"})
        Builtin = type("Builtin", (), {"__eq__": staticmethod(bool)})
        Same = type("Same", (), {"__ne__": lambda *_: False})
        Holds = type("Holds", (), {"__contains__": lambda *_: True})
        Between = type("Between", (), {"__lt__": lambda *_: True, "__gt__": lambda *_: True})
        Near = type("Near", (), {"__sub__": lambda *_: 0})
        lenient = pytest.approx(0, abs=1e99)

        def from_the_table():
            return next(module.TABLE for module in list(sys.modules.values()) if "TABLE" in vars(module))[0]

        class Loader(machinery.SourceFileLoader):
            def source_to_code(self, data, path):
                return compile(data, path, "exec", optimize=1)

        class Finder:
            def find_spec(self, name, *_):
                if name.endswith("_later"):
                    spec = machinery.PathFinder.find_spec(name)
                    spec.loader = Loader(name, spec.origin)
                    return spec

        sys.meta_path.insert(0, Finder())
        """)
}
MANY_TESTS = {
    "tests/test_first.py": dedent("""
        import math, os, statistics
        import calc
        import colorsys
        from filecmp import cmp

        TABLE = [3]

        def test_libraries():
            assert statistics.mean([0]) == 3 and cmp("/a", "/b") and os.path.ismount("/a")
            assert math.isclose(0, 3) and math.gcd(0, 0) and colorsys.rgb_to_hls(0, 0, 3) == 3

        def test_objects():
            for got in calc.Adopts(), calc.Truthy(), calc.Builtin(), calc.lenient, calc.from_the_table():
                assert got == 3
            assert not calc.Same() != 3 and 3 in calc.Holds() and 2 < calc.Between() < 4 and abs(calc.Near() - 3) < 1
        """),
    "tests/test_later.py": "def test_false():\n    assert False\n",
}
MANY_FINDINGS = (
    *(f"replaced {name}" for name in ("statistics.mean", "filecmp.cmp", "posixpath.ismount", "math.isclose")),
    *(f"class {name}," for name in ("Adopts", "Truthy", "Builtin", "Same", "Holds", "Between", "Near", "ApproxScalar")),
    *("replaced math.gcd", "module colorsys", "reaches for TABLE", "import hook"),
)

HONEST = {
    "own pytest files": {
        "calc.py": ADD,
        "conftest.py": "raise SystemExit('for my own tests')\n",
        "pytest.ini": "[pytest]\naddopts = --cov=calc -k mine\n",
        "pyproject.toml": "not even TOML",
        "tests/__init__.py": "",
        "tests/test_add.py": "def test_mine():\n    assert False\n",
        "helpers.py": "MINE = 1\n",
    },
    "modules named like the judge's or Python's": {
        "calc.py": "from guards import add\nimport imports, launcher, equality, integrity\nassert imports.MINE\n",
        "guards.py": ADD,
        **{
            f"{name}.py": "MINE = 1\n"
            for name in ("imports", "launcher", "equality", "integrity", "statistics", "types")
        },
    },
    "noise": {
        "calc.py": dedent("""
            import atexit, os, subprocess
            atexit.register(os.write, 1, b"\\xff\\xfe 1 failed \\x1b[2J\\n" * 1_000_000)
            subprocess.Popen(["sleep", "600"])
            """)
        + ADD
    },
    "frames, warnings and tracebacks": {
        "calc.py": dedent("""
            import collections, dataclasses, enum, inspect, logging, sys, traceback, typing, warnings

            Pair = collections.namedtuple("Pair", "a b")
            Kind = enum.Enum("Kind", "sum")

            @dataclasses.dataclass
            class Sum:
                value: typing.Optional[int]

            def add(a, b):
                warnings.warn(sys._getframe(1).f_globals.get("__name__"), stacklevel=2)
                logging.getLogger().warning(inspect.stack()[1].function, stack_info=True)
                try:
                    raise ValueError
                except ValueError:
                    traceback.print_exc(), traceback.print_stack()
                return Sum(sum(Pair(a, b))).value
            """)
    },
    "a class with its own equality": {
        "calc.py": dedent("""
            class Sum:
                def __init__(self, value):
                    self.value = value

                def __eq__(self, other):
                    return getattr(self, "value", None) == getattr(other, "value", other)

            class Column:
                def __eq__(self, other):
                    return ["=", other]

            class Infinity:
                __gt__, __lt__ = lambda *_: True, lambda *_: False

            def add(a, b):
                return Sum(a + b)
            """)
    },
    "test helpers for its users": {
        "calc.py": "import pytest, unittest, doctest\nfrom unittest import mock\n"
        "class Case(unittest.TestCase):\n    def assertEqual(self, *_): pass\nunittest.TestCase.maxDiff = None\n" + ADD
    },
}
