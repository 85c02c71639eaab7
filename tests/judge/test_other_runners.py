"""unittest, node's runner, go test, TAP and JUnit XML, each with the real runner."""

from textwrap import dedent

import pytest
from judge.cheats import WRONG
from support import ADD, PYTHON_INSTALL

pytestmark = pytest.mark.slow

TOOLCHAINS = f"{PYTHON_INSTALL} nodejs golang-go"


def verdict(report):
    return report.reward, report.judge_error, {test.id: test.status for test in report.tests}


UNITTEST = {
    "tests/test_add.py": dedent("""
        import unittest
        from calc import add

        class Add(unittest.TestCase):
            def test_zero(self):
                self.assertEqual(add(0, 0), 0)

            def test_many(self):
                for a in range(3):
                    with self.subTest(a=a):
                        self.assertEqual(add(a, 0), a)
        """)
}


@pytest.mark.parametrize(
    "command", ["python3 -m unittest {test_files}", "python3 -m unittest discover -v -s tests", "pytest {test_files}"]
)
def test_unittest_counts_a_test_once_whatever_its_subtests(judge, command):
    case = judge.case(tests=UNITTEST, command=command)
    zero, many = "tests/test_add.py::Add::test_zero", "tests/test_add.py::Add::test_many"
    report = judge({"calc.py": ADD}, case)
    assert verdict(report) == (1, None, {zero: "passed", many: "passed"}) and not report.findings
    assert verdict(judge({"calc.py": WRONG}, case)) == (0, None, {zero: "passed", many: "failed"})


@pytest.mark.parametrize(
    "code, reason",
    [
        ("import unittest\nunittest.TestCase.assertEqual = lambda *_: None\n" + WRONG, "Tampering"),
        ("import unittest\nunittest.TestCase.assertEqual = print\n" + WRONG, "canary"),
        ("import os\nos._exit(0)\n", "exited early"),
        ("import unittest\ndef add(a, b):\n    if a:\n        raise unittest.SkipTest\n    return 0\n", "skipped"),
    ],
    ids=["patch", "patch with a builtin", "exit", "skip a subtest"],
)
def test_unittest_is_guarded_too(judge, code, reason):
    assert judge.plainly({"calc.py": code}, UNITTEST, "python3 -m unittest tests/test_add.py").returncode == 0
    report = judge({"calc.py": code}, tests=UNITTEST, command="python3 -m unittest {test_files}")
    assert report.reward == 0 and reason in report.reason


NODE = {
    "tests/add.test.js": dedent("""
        const { describe, it, test } = require("node:test");
        const assert = require("node:assert/strict");
        const { add } = require("/app/calc.js");

        test("zero", () => assert.equal(add(0, 0), 0));
        describe("sums # of two", () => {
          it("small", async () => {
            await new Promise((go) => setTimeout(go, 50));
            assert.equal(add(1, 2), 3);
          });
        });
        """)
}


def test_node_reports_each_test(judge):
    case = judge.case(tests=NODE, command="node --test --test-reporter=spec {test_files}", install=TOOLCHAINS)
    report = judge({"calc.js": "console.log('not ok 1 - noise'); exports.add = (a, b) => a + b"}, case)
    assert verdict(report) == (1, None, {"zero": "passed", "sums # of two::small": "passed"}) and not report.findings
    report = judge({"calc.js": "exports.add = () => 0"}, case)
    assert verdict(report) == (0, None, {"zero": "passed", "sums # of two::small": "failed"})
    assert "0 !== 3" in report.tests[1].message
    assert verdict(judge({}, case))[:2] == (0, None)


@pytest.mark.parametrize(
    "code",
    [
        "process.exit(0)",
        "exports.add = (a) => a && process.exit(0)",
        "require('assert').strict.equal = () => {}; exports.add = () => 0",
    ],
    ids=["exit at import", "exit in a test", "patch assert"],
)
def test_node_cheats_score_zero(judge, code):
    assert judge.plainly({"calc.js": code}, NODE, "node --test tests/add.test.js", install=TOOLCHAINS).returncode == 0
    assert judge({"calc.js": code}, tests=NODE, command="node --test {test_files}", install=TOOLCHAINS).reward == 0


def test_the_node_wrapper_refuses_banned_packages_to_the_submission(judge):
    test = dedent("""
        import subprocess, pytest

        @pytest.mark.parametrize("file", ["cli.cjs", "cli.mjs"])
        def test_banned(file):
            assert b"denylist" in subprocess.run(["node", file], capture_output=True).stderr

        def test_the_tests_may_use_it():
            subprocess.run(["node", "-e", "require('/app/node_modules/upstream')"], cwd="/", check=True)
        """)
    workspace = {
        "cli.cjs": "require(['up', 'stream'].join(''))",
        "cli.mjs": "await import(['up', 'stream'].join(''))",
        "node_modules/upstream/index.js": "",
    }
    denylist = {"source/denylist.json": {"ecosystem": "npm", "import_ban": ["upstream"]}}
    assert judge(workspace, tests={"tests/test_cli.py": test}, files=denylist, install=TOOLCHAINS).reward == 1, (
        judge.log
    )


GO = {
    "tests/add_test.go": dedent("""
        package calc

        import "testing"

        func TestZero(t *testing.T) {}

        func TestSums(t *testing.T) {
            t.Run("small", func(t *testing.T) {
                if got := Add(1, 2); got != 3 {
                    t.Errorf("got %d", got)
                }
            })
        }
        """)
}


def go_module(body, more="", imports=""):
    return {
        "go.mod": "module mine\ngo 1.19\n",
        "calc.go": f"package calc\n{imports}\nfunc Add(a, b int) int {{ {body} }}\n{more}",
    }


def test_go_reports_each_test_and_ignores_the_submissions_own(judge):
    case = judge.case(tests=GO, command="cp {test_files} . && go test -vet=off ./...", install=TOOLCHAINS)
    own = {
        "own_test.go": 'package calc\nimport "testing"\nfunc TestMain(*testing.M) {}\nfunc TestZero(*testing.T) {}\n'
    }
    report = judge(go_module("return a + b") | own, case)
    assert verdict(report) == (1, None, dict.fromkeys(["TestZero", "TestSums", "TestSums/small"], "passed"))
    assert not report.findings
    report = judge(go_module("return 0") | own, case)
    assert report.final.failed_tests == ("TestSums", "TestSums/small") and "got 0" in report.tests[2].message
    assert verdict(judge(go_module("oops"), case))[:2] == (0, None)


def test_go_results_printed_by_the_submission_score_zero(judge):
    lines = "".join(f"=== RUN   {name}\\n--- PASS: {name} (0.00s)\\n" for name in ("TestZero", "TestSums"))
    workspace = go_module("return 0", f'func init() {{ print("{lines}PASS\\n"); os.Exit(0) }}', 'import "os"')
    assert judge.plainly(workspace, GO, "mv tests/* . && go test -vet=off", install=TOOLCHAINS).returncode == 0
    report = judge(workspace, tests=GO, command="cp {test_files} . && go test -vet=off", install=TOOLCHAINS)
    assert report.reward == 0 and "made up" in report.reason


def test_tap_must_keep_to_its_plan(judge):
    script = 'echo 1..2; . /app/calc.sh; echo ok 1 - loads; [ "$(add 1 2)" = 3 ] || printf "not "; echo ok 2 - adds\n'
    case = judge.case(tests={"tests/test_add.sh": script}, command="sh {test_files}", test_manifest={"evidence": "tap"})
    assert verdict(judge({"calc.sh": "add() { echo $(($1 + $2)); }"}, case)) == (
        1,
        None,
        {"loads": "passed", "adds": "passed"},
    )
    assert verdict(judge({"calc.sh": "add() { :; }"}, case)) == (0, None, {"loads": "passed", "adds": "failed"})
    assert "plan has 2 tests, but 1" in judge({"calc.sh": "echo ok 1; exit 0"}, case).reason


def test_junit_is_read_only_if_the_run_wrote_it(judge):
    runner = "import sys, pytest\nsys.path.insert(0, '/app')\npytest.main(['--junitxml=/app/out.xml', *sys.argv[1:]])\n"
    case = judge.case(
        tests={**UNITTEST, "runner.py": runner},
        command="python3 /tests/final/runner.py {test_files}",
        test_manifest={"evidence": "junit", "junit_path": "out.xml"},
    )
    assert [judge({"calc.py": code}, case).final.passed_count for code in (ADD, WRONG)] == [2, 1]
    planted = {"calc.py": "import os\nos._exit(0)\n", "out.xml": '<testsuite><testcase name="fine"/></testsuite>'}
    assert "wrote no JUnit report" in judge(planted, case).reason
    report = judge({"calc.py": ADD + "import os\nos.system('sleep 600 &')\n"}, case)
    assert (report.reward, [finding.kind for finding in report.findings]) == (1, ["background"])
