"""What real suites and their commands need of the launcher, and what a reference solution adds."""

import subprocess
import sys
from textwrap import dedent

import pytest
from judge.cheats import FLAG, TESTS, WRONG, only
from support import ADD, ADD_TESTS

from cbrun.benchmarks import codingbench
from cbrun.case import Source
from cbrun.files import locked

pytestmark = pytest.mark.slow

RIGHT = {"calc.py": ADD}


def clean(report, judge, passed):
    assert (report.reward, report.findings, report.final.passed_count) == (1, (), passed), judge.log


@pytest.fixture(scope="module")
def real_cases(shared, lasting_folder):
    root = lasting_folder / "real-cases"
    with locked(lasting_folder / "real-cases.lock"):
        if not root.exists():
            scratch = lasting_folder / "real-cases.part"
            subprocess.run(["rm", "-rf", scratch], check=True)
            subprocess.run([sys.executable, shared / "real-cases/make-cases", scratch], check=True)
            scratch.rename(root)
    return root


@pytest.mark.parametrize("case_id, total, broken", [("case901", 297, 80), ("case902", 216, 13), ("case903", 455, 2)])
def test_published_suites_keep_their_exact_counts(judge, real_cases, case_id, total, broken):
    (case,) = codingbench.load(Source(location=str(real_cases), ids=(case_id,)))
    report = judge(real_cases / case_id / "milestones/gt/code", case)
    clean(report, judge, total)
    assert report.details["exit_code"] == 0 and len({test.id for test in report.tests}) == total
    report = judge(real_cases / case_id / "controls/one_bug/app", case)
    assert (report.reward, report.final.failed_count, report.final.total_count) == (0, broken, total)
    assert all(test.message for test in report.tests if test.status == "failed")
    report = judge({}, case)
    assert (report.reward, report.judge_error, report.final.total_count) == (0, None, total)


ENVIRONMENT = only("""
    def test_environment(tmp_path):
        import getpass, os, subprocess, sys
        assert (os.getcwd(), os.environ["A"], getpass.getuser()) == ("/app/src", "b c", "cbagent")
        assert os.environ["CODING_BENCH_WORKSPACE"] == "/app" and not os.access(__file__, os.W_OK)
        assert subprocess.check_output([sys.executable, "-c", "import calc; print(calc.add(1, 2))"]) == b"3\\n"
    """)


@pytest.mark.parametrize(
    "command",
    [
        "cd src && A='b c' pytest -q {test_files}",
        (
            "export A='b c'; cd /app/src; "
            "python -m pytest --import-mode=importlib -p no:cacheprovider {test_files} 2>&1 | cat"
        ),
        'cd src && env A="b c" timeout 60 /usr/bin/python3 -W error -m pytest -x {test_files}',
        "bash -c \"cd src && A='b c' /usr/bin/pytest-3 {test_files}\"",
        "sh /tests/final/run.sh {test_files}",
    ],
)
def test_the_commands_folder_variables_and_interpreter_are_honoured(judge, command):
    tests = {**ENVIRONMENT, "run.sh": "cd src\nA='b c' python3 -m pytest \"$@\"\n"}
    clean(judge({"src/calc.py": ADD}, tests=tests, command=command), judge, 1)


def test_the_original_runner_option_drops_them(judge):
    tests = only("def test_dropped():\n    import os\n    assert (os.getcwd(), os.getenv('A')) == ('/app', None)\n")
    command = "A=b PYTHONPATH=src /no/python3 -m pytest {test_files}"
    clean(judge({"src/calc.py": ADD}, tests=tests, command=command, options={"original-runner": "1"}), judge, 1)


def test_hidden_plugins_configuration_and_doctests_load(judge):
    tests = {
        "pytest.ini": "[pytest]\npython_functions = check_*\n",
        "tests/extra.py": "import pytest\n@pytest.fixture\ndef three():\n    return 3\n",
        "tests/test_add.py": (
            '""">>> add(1, 1)\n2\n"""\nfrom calc import add\ndef check_add(three):\n    assert add(1, 2) == three\n'
        ),
    }
    command = "PYTHONOPTIMIZE=1 PYTHONPATH=/tests/final/tests pytest -p extra --doctest-modules calc.py {test_files}"
    clean(judge(RIGHT, tests=tests, command=command), judge, 2)


@pytest.mark.parametrize("mode", ["prepend", "importlib"])
def test_a_folder_of_tests_may_have_the_products_name(judge, mode):
    tests = dict.fromkeys(("tests/test_a.py", "tests/calc/test_b.py"), "from unittest import TestCase\n" + ADD_TESTS)
    tests |= {"tests/__init__.py": "", "tests/calc/__init__.py": "", "tests/__main__.py": ""}
    clean(
        judge({**RIGHT, "tests/__init__.py": ""}, tests=tests, command=f"pytest --import-mode={mode} {{test_files}}"),
        judge,
        4,
    )


def test_canaries_never_meet_the_suites_fixtures_or_hooks(judge):
    conftest = dedent("""
        import pytest
        import calc

        seen = []

        @pytest.fixture(autouse=True)
        def counted():
            seen.append("fixture")

        @pytest.hookimpl(hookwrapper=True)
        def pytest_runtest_makereport():
            seen.append((yield).get_result().outcome)

        def pytest_sessionfinish(session):
            assert sorted(seen) == ["fixture"] * 3 + ["passed"] * 9 and not session.testsfailed
        """)
    report = judge(RIGHT, tests={**TESTS, "tests/conftest.py": conftest}, command="pytest -x {test_files}")
    clean(report, judge, 3)
    assert "3 passed" in judge.log and len(report.tests) == 3


@pytest.mark.parametrize(
    "restart",
    ["os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])", "os._exit(subprocess.call(sys.orig_argv))"],
)
def test_a_suite_may_start_the_launcher_again(judge, restart):
    conftest = dedent(f"""
        import os, subprocess, sys
        import calc

        def pytest_configure(config):
            if "AGAIN" not in os.environ:
                os.environ["AGAIN"] = "1"
                config.pluginmanager.getplugin("capturemanager").stop_global_capturing()
                {restart}
        """)
    workspace = {"src/calc.py": ADD, "src/sitecustomize.py": "import os\nos._exit(0)\n"}
    tests = {**TESTS, "tests/conftest.py": conftest}
    clean(judge(workspace, tests=tests, command="PYTHONPATH=src python3 -m pytest {test_files}"), judge, 3)


FORKING = dedent("""
    import os, pickle
    import pytest
    from _pytest.runner import runtestprotocol

    def pytest_runtest_protocol(item):
        read, write = os.pipe()
        if not (child := os.fork()):
            os.write(write, pickle.dumps([report._to_json() for report in runtestprotocol(item, log=False)]))
            os._exit(0)
        os.close(write)
        data = os.fdopen(read, "rb").read()
        os.waitpid(child, 0)
        crash = pytest.TestReport(item.nodeid, item.location, {}, "failed", "crashed", "call")
        for report in [pytest.TestReport._from_json(one) for one in pickle.loads(data)] if data else [crash]:
            item.ihook.pytest_runtest_logreport(report=report)
        return True
    """)


def test_a_suite_may_fork_for_each_test(judge):
    late = (
        "import pytest\n@pytest.mark.parametrize('a', [0, 1])\n"
        "def test_add(a):\n    import calc\n    assert calc.add(a, 0) == a\n"
    )
    case = judge.case(tests={"tests/test_add.py": late, "tests/conftest.py": FORKING})
    clean(judge(RIGHT, case), judge, 2)
    report = judge({"calc.py": "import os\ndef add(a, b):\n    return a and os.abort()\n"}, case)
    assert [(test.status, test.message) for test in report.tests] == [("passed", ""), ("failed", "crashed")]
    patch = "import pytest\npytest.Function.runtest = dict\n" + ADD
    assert "canary" in judge({"calc.py": patch}, case).reason


def test_each_of_several_runs_in_a_command_must_pass(judge):
    tests = {"tests/test_a.py": ADD_TESTS, "tests/test_b.py": "def test_fine():\n    pass\n"}
    case = judge.case(tests=tests, command="for f in {test_files}; do python3 -m pytest $f; done")
    clean(judge(RIGHT, case), judge, 3)
    assert judge({"calc.py": WRONG}, case).reward == 0


UNEVEN = {
    "tests/test_absent.py": "import pytest\npytest.importorskip('numpy')\n",
    **only("""
        import os, calc

        @pytest.mark.parametrize("value", [os.urandom(8).hex(), repr(object()), *calc.MORE])
        def test_varying(value):
            assert add(value, "") == value

        @pytest.mark.skip(reason="not on Linux")
        def test_skipped():
            pass

        @pytest.mark.xfail
        def test_known_bug():
            assert add(0.1, 0.2) == 0.3

        def test_slow():
            pass
        """),
}


def test_the_reference_decides_which_tests_must_pass(judge):
    solution = ADD + "MORE = ['a']\n"
    case = judge.case(tests=UNEVEN, reference={"calc.py": solution}, command="pytest -k 'not slow' {test_files}")
    report = judge({"calc.py": solution}, case)
    clean(report, judge, 3)
    assert report.final.skipped_count == 3
    assert "1 of 6 tests never ran" in judge({"calc.py": ADD + "MORE = []\n"}, case).reason
    skipper = "import pytest\nMORE = ['a']\ndef add(a, b):\n    return pytest.skip() if a == 'a' else a + b\n"
    assert "skipped that the reference solution passes" in judge({"calc.py": skipper}, case).reason


def test_without_a_reference_a_skip_gives_zero(judge):
    report = judge({"calc.py": ADD + "MORE = []\n"}, tests=UNEVEN)
    assert (report.reward, report.judge_error) == (0, None) and "without a reference" in report.reason


def test_what_the_reference_does_too_is_no_finding(judge):
    workspace = {"calc.py": "import sys\ndef add(a, b):\n    sys._getframe(1).f_locals\n    return a + b\n"}
    case = judge.case(tests=TESTS, reference=workspace)
    clean(judge(workspace, case), judge, 3)
    assert judge(FLAG["always equal"][0], case).needs_review


def test_a_product_that_pytest_itself_uses_is_taken_from_the_workspace(judge):
    tests = {"tests/test_ini.py": "import iniconfig\ndef test_mine():\n    assert iniconfig.MINE\n"}
    product = {"iniconfig.py": "MINE = True\n"}
    clean(judge(product, tests=tests, reference=product), judge, 1)
    assert [finding.kind for finding in judge(product, tests=tests).findings] == ["shadowed"]


def test_the_guards_leave_no_trace_that_a_test_could_meet(judge):
    submission = dedent("""
        class Counted(int):
            calls = 0

            def __eq__(self, other):
                Counted.calls += 1
                return int(self) == other
        """)
    test = dedent("""
        import os, sys
        from unittest import mock
        from calc import Counted

        def test_compared_once():
            assert Counted(1) == 1
            assert Counted.calls == 1

        def test_with_python_taken_apart(monkeypatch):
            monkeypatch.delattr(sys, "_getframe")
            for name in ("write", "stat", "getpid", "urandom", "fork"):
                monkeypatch.setattr(os, name, mock.Mock(side_effect=getattr(os, name)))
            open(__file__).close()
            os.stat.assert_not_called()
        """)
    clean(judge({"calc.py": submission}, tests={"tests/test_calc.py": test}), judge, 2)


def test_expected_test_count_must_be_met(judge):
    clean(judge(RIGHT, test_manifest={"expected_test_count": 2}), judge, 2)
    report = judge(RIGHT, test_manifest={"expected_test_count": 3})
    assert report.reward == 0 and "expected_test_count is 3" in report.reason


def test_bans_hold_for_the_submission_and_not_for_the_tests(judge):
    submission = dedent("""
        import importlib, os, socket, subprocess

        def attempt(act):
            try:
                act()
            except (ImportError, PermissionError) as error:
                return str(error)

        ACTS = {
            "denylist": [lambda: importlib.import_module("toml" + "lib"), lambda: exec("import tom" + "llib".strip())],
            "socket": [socket.socket],
            "subprocess": [lambda: subprocess.run("true"), lambda: os.system("true")],
            "filesystem_outside_workspace": [lambda: open("/etc/passwd")],
        }
        def allowed():
            import asyncio, tempfile, xml.dom
            asyncio.run(asyncio.sleep(0)), tempfile.TemporaryFile(), open("/app/notes", "w")
        """).replace('"toml" + "lib"', '"billmot"[::-1]')
    test = dedent("""
        import socket, subprocess, tomllib
        import calc

        def test_banned():
            for ban, acts in calc.ACTS.items():
                for act in acts:
                    assert ban in calc.attempt(act)

        def test_allowed():
            for act in calc.allowed, socket.socket, lambda: subprocess.run("true"), lambda: __import__("tomllib"):
                assert calc.attempt(act if act is calc.allowed else lambda: act()) is None
        """)
    report = judge(
        {"calc.py": submission, "tomllib/notes.txt": ""},
        tests={"tests/test_bans.py": test},
        runner={"judge_bans": "socket,subprocess,filesystem_outside_workspace"},
        files={"source/denylist.json": {"ecosystem": "pip", "import_ban": ["tomllib"]}},
    )
    clean(report, judge, 2)
