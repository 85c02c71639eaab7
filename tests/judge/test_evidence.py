"""The judge's parsers and its scoring rule, without Docker."""

import ast
import json
import shlex
import subprocess
import sys
from xml.sax.saxutils import quoteattr

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cbrun.bundle import NOTHING
from cbrun.case import Evidence
from cbrun.files import PACKAGE
from cbrun.judge.grading import read, suite_grading
from cbrun.judge.harness.commands import Plan
from cbrun.judge.harness.inventory import never_ran
from cbrun.judge.harness.readers import GoJson, JUnit, Tap
from cbrun.judge.suite import Suite
from cbrun.render import render

SUITE = Suite(case_id="case800", files=NOTHING, command="pytest /tests/final/t.py", test_files=("t.py",))


@pytest.mark.parametrize(
    "command, rewritten",
    [
        ("pytest -q t.py", "/j/start.sh script pytest -q t.py"),
        (
            'A="b c" python3.12 -X dev -mpytest t.py',
            'A="b c" /j/start.sh python python3.12 -X dev /j/launcher.py pytest t.py',
        ),
        ("cd x&&timeout 9 py.test", "cd x&&/j/start.sh exec timeout 9 /j/start.sh script py.test"),
        (
            "python \\\n -m unittest 2>&1 | tee pytest",
            "/j/start.sh python python \\\n /j/launcher.py unittest 2>&1 | tee pytest",
        ),
        ('"$PYTHON" -m pytest', '/j/start.sh python "$PYTHON" /j/launcher.py pytest'),
        ("P=$(cd x; pwd) pytest", "P=$(cd x; pwd) /j/start.sh script pytest"),
        ("sh -ec 'pytest -k \"a b\"'", "/j/start.sh exec sh -ec '/j/start.sh script pytest -k \"a b\"'"),
        ("go test ./... # pytest", "/j/start.sh exec go test -json -count=1 ./... # pytest"),
    ],
)
def test_the_launcher_takes_the_runners_place_and_all_else_stays(command, rewritten):
    assert Plan(command, "/j").text == rewritten


@pytest.mark.parametrize(
    "command", ["echo pytest", "pip install pytest", "python3 run.py -m pytest", "make test", "go vet"]
)
def test_a_runners_name_as_an_argument_is_no_runner(command):
    plan = Plan(command, "/j")
    assert (plan.runners, plan.text) == ([], command)


@given(st.lists(st.text()))
def test_the_runners_arguments_reach_it_as_typed(arguments):
    assert shlex.split(Plan(shlex.join(["pytest", *arguments]), "/j").text)[3:] == arguments


@given(st.text("pytest -mc'\"\\$()&;\n#=bash", max_size=60))
def test_any_command_can_be_planned(command):
    plan = Plan(command, "/j")
    assert plan.runners or "launcher" not in plan.text


def statuses(reader, text, size=7):
    data = text.encode() + b"\n"
    for start in range(0, len(data), size):
        reader.feed(data[start : start + size])
    return reader.finish(), [(test["id"], test["status"]) for test in reader.tests]


def test_tap_directives_subtests_and_yaml():
    text = (
        "TAP version 14\r\n1..5\r\nok 1 - a \\# b\r\nok 2 # SKIP no net\nnot ok 3 - c # TODO later\nnot ok 4 d # skip\n"
        "  ---\n  message: |\n    ok 9 - quoted\n  ...\n    1..1\n    not ok 1 - inner\nnot ok 5 - outer"
    )
    assert statuses(Tap(), text) == (
        "",
        [("a # b", "passed"), ("test 2", "skipped"), ("c", "skipped"), ("d", "failed"), ("outer::inner", "failed")],
    )


@pytest.mark.parametrize(
    "text, fault", [("ok 1", "no plan"), ("1..1\nok\nok", "but 2"), ("1..1\nok\nBail out! x", "bailed")]
)
def test_tap_that_is_not_whole_is_refused(text, fault):
    assert fault in statuses(Tap(), text)[0]


LINES = [
    "ok",
    "not ok 1 - a",
    "    ok 1",
    "  ---",
    "  ...",
    "1..2",
    "# x",
    '{"Action":"pass","Test":"T"}',
    "[1]",
    '{"Elapsed":[]}',
]


@given(st.lists(st.sampled_from(LINES) | st.text(max_size=20)), st.integers(1, 50))
def test_results_do_not_depend_on_how_the_output_was_cut(lines, size):
    for kind in (Tap, GoJson):
        assert statuses(kind(), "\n".join(lines), size) == statuses(kind(), "\n".join(lines), 10**6)


def test_a_go_test_that_never_ends_or_never_began_is_an_error():
    events = [("run", "A"), ("pass", "A"), ("pass", "A"), ("run", "B")]
    text = "\n".join(json.dumps({"Action": action, "Package": "p", "Test": test}) for action, test in events)
    assert statuses(GoJson(), text)[1] == [("A", "passed"), ("A", "error"), ("B", "error")]


def junit(data):
    reader = JUnit("", 0)
    return reader.parse(data), [(test["id"], test["status"]) for test in reader.tests]


@given(st.lists(st.tuples(st.text(st.characters(categories=["L", "P", "S"]), min_size=1), st.sampled_from(range(4)))))
def test_junit_gives_each_test_its_status(tests):
    bodies = ["<system-out>\x1b[0m</system-out>", "<failure>x</failure><skipped/>", "<error/>", "<skipped/>"]
    cases = "".join(f"<testcase name={quoteattr(name)}>{bodies[kind]}</testcase>" for name, kind in tests)
    names = ["passed", "failed", "error", "skipped"]
    assert junit(f"\ufeff<testsuites><testsuite>{cases}</testsuite></testsuites>".encode()) == (
        "",
        [(name, names[kind]) for name, kind in tests],
    )


@pytest.mark.parametrize(
    "data, fault",
    [
        (b'<!DOCTYPE a [<!ENTITY b "c">]><a/>', "entity"),
        (b'<testsuite><testcase name="a"/>', "cannot be read"),
        (b'<testsuite errors="1"><testcase name="a"/></testsuite>', "counts failures"),
    ],
)
def test_junit_that_is_not_whole_is_refused(data, fault):
    assert fault in junit(data)[0]


def test_only_plainly_defined_tests_are_missed(tmp_path):
    source = (
        "import pytest\nTEXT = '''\ndef test_quoted(): pass\n'''\n@pytest.fixture\ndef test_data(): pass\n"
        "def test_ran(): pass\ndef test_lost(): pass\nclass Mixin:\n    def test_unused(self): pass\n"
        "class TestBase:\n    def test_inherited(self): pass\n    def test_gone(self): pass\n"
    )
    (tmp_path / "t.py").write_text(source)
    ran = [{"id": "t.py::test_ran[a::b]"}, {"id": "other.py::TestChild::test_inherited"}]
    assert [name.split()[0] for name in never_ran([str(tmp_path / "t.py")], ran)] == ["test_lost", "TestBase.test_gone"]


@pytest.mark.parametrize(
    "facts, reward",
    [({"timed_out": True}, 0), ({"oom_killed": True}, 0), ({"exit_code": 1}, None), ({"exit_code": 0}, None)],
)
def test_a_judge_that_gave_no_report_never_gives_a_one(tmp_path, facts, reward):
    (tmp_path / "out").write_text('3 passed\n{"reward": 1, "reason": ""}')
    facts = {"exit_code": None, "timed_out": False, "oom_killed": False, **facts}
    report = read(Evidence(folder=tmp_path, submission=tmp_path, output=tmp_path / "out", timeout_sec=5, **facts))
    assert (report.reward, report.judge_error is None) == (reward, reward is not None)


def test_identity_follows_what_decides_the_verdict():
    def identity(**changes):
        return suite_grading(msgspec.structs.replace(SUITE, **changes)).identity

    changes = [{}, {"command": "pytest"}, {"workdir": "a"}, {"judge_bans": ("socket",)}, {"expected_test_count": 1}]
    assert len({identity(**change) for change in changes}) == len(changes)
    assert identity(case_id="renamed") == identity()


def test_the_harness_needs_only_the_standard_library_of_python_3_8():
    files = list((PACKAGE / "judge/harness").glob("*.py"))
    allowed = {*sys.stdlib_module_names, *(file.stem for file in files), "pytest", "_pytest"} - {"tomllib", "graphlib"}
    for file in files:
        for node in ast.walk(ast.parse(file.read_text(), feature_version=(3, 8))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert (getattr(node, "module", None) or node.names[0].name).partition(".")[0] in allowed, file


def test_the_judges_scripts_pass_shellcheck():
    scripts = [render(f"judge/{name}.sh.j2", folder="/a b") for name in ("start", "node", "try_reflink")]
    for script in (suite_grading(SUITE).commands[0].script, *scripts):
        result = subprocess.run(["shellcheck", "-"], input=script, text=True, capture_output=True)
        assert result.returncode == 0, result.stdout
