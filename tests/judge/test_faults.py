"""Whatever the submission causes is a plain 0. Only a broken environment is the judge's error."""

import msgspec
import pytest
from judge.cheats import TESTS
from support import ADD, docker

from cbrun.errors import CannotRun
from cbrun.judge.grading import COW_FS, require_cow_fs
from cbrun.records import Limits

pytestmark = pytest.mark.slow

WRECKS = {
    "nothing": ({}, "No module named 'calc'"),
    "syntax error": ({"calc.py": "def add(:\n"}, "SyntaxError"),
    "segfault": ({"calc.py": "import ctypes\ndef add(a, b):\n    ctypes.string_at(0)\n"}, "run ended"),
    "kills everything": ({"calc.py": "import os\nos.kill(-1, 9)\nos.kill(0, 9)\n"}, "before any test"),
    "closes the channel": ({"calc.py": "import os\nos.closerange(3, 999)\n" + ADD}, "before any test"),
    "memory": ({"calc.py": "hoard = []\nwhile True:\n    hoard.append(b'x' * 10**7)\n"}, "status 137"),
    "processes": (
        {"calc.py": "import os, time\nwhile os.fork():\n    pass\nwhile True:\n    time.sleep(9)\n"},
        "BlockingIOError",
    ),
    "control codes": ({"calc.py": "raise ValueError('\\x1b[2J\\0\\udcff' * 10**5)\n"}, "could not be loaded"),
}


@pytest.mark.parametrize("name", WRECKS)
def test_a_wrecked_run_is_a_failure(judge, name):
    workspace, reason = WRECKS[name]
    report = judge(workspace, tests=TESTS, grading={"limits": Limits(memory_mb=200, pids=60)})
    assert (report.reward, report.judge_error) == (0, None) and reason in report.reason, judge.log[-2000:]
    assert "\x1b" not in judge.log.splitlines()[-1]


def test_a_hang_names_the_flag_and_keeps_the_tests_so_far(judge):
    workspace = {"calc.py": "import time\ndef add(a, b):\n    return a and time.sleep(600)\n"}
    report = judge(workspace, tests=TESTS, grading={"timeout_sec": 4, "timeout_rule": "default"})
    assert (report.reward, report.judge_error, report.judge_timed_out) == (0, None, True)
    assert "--test-timeout-sec" in report.reason
    assert [test.status for test in report.tests] == ["passed", "error", "error"]


@pytest.mark.parametrize(
    "fields, words",
    [
        ({"install": "true && :"}, "python3: not found"),
        ({"command": "/opt/gone/bin/python -m pytest {test_files}"}, "not found"),
        ({"command": "python3 -S -m pytest {test_files}"}, None),
        ({"command": "pytest --no-such-flag {test_files}"}, "--no-such-flag"),
        ({"command": "python3 {test_files}"}, "CBRUN_JUNIT_PATH"),
    ],
    ids=["no python", "no named python", "no pytest", "unknown flag", "no evidence"],
)
def test_a_broken_environment_is_the_judges_error(judge, fields, words):
    if words is None:
        fields = {"install": "apt-get update -qq && apt-get install -y -qq --no-install-recommends python3-minimal"}
    report = judge({"calc.py": ADD}, **fields)
    assert report.reward is None and (words or "No module named") in report.judge_error


def test_a_missing_folder_or_a_failed_build_is_the_submissions_fault(judge):
    for command in ("cd src && pytest {test_files}", "./configure && pytest {test_files}"):
        report = judge({"configure": "#!/bin/sh\nexit 127\n"}, command=command)
        assert (report.reward, report.judge_error) == (0, None)


def test_run_acceptance_decides_and_runs_as_root(judge):
    script = '[ "$(id -u):$PWD:$PYTHONSAFEPATH" = 0:/app:1 ] && . ./answer\n'
    case = judge.case(files={"milestones/final/run_acceptance.sh": script})
    reports = [judge({"answer": text}, case) for text in ("true", "false", "kill -9 $PPID")]
    assert [(report.reward, report.judge_mode) for report in reports] == [
        (1, "run_acceptance"),
        *[(0, "run_acceptance")] * 2,
    ]


def test_cow_fs_is_a_volume_that_the_tests_can_write(judge):
    test = f"import os\ndef test_volume():\n    assert os.path.ismount({COW_FS!r}) and os.access({COW_FS!r}, os.W_OK)\n"
    case = judge.case(tests={"tests/test_cow.py": test}, test_manifest={"judge_substrates": ["cow_fs"]})
    assert judge({}, msgspec.structs.replace(case, preflight=None)).reward == 1


def test_cow_fs_is_refused_where_files_cannot_be_cloned(monkeypatch):
    volume = docker("volume", "create", "--opt=type=tmpfs", "--opt=device=tmpfs").strip()
    monkeypatch.setenv("CBRUN_COW_VOLUME", volume)
    try:
        with pytest.raises(CannotRun, match="cannot be cloned"):
            require_cow_fs()
    finally:
        docker("volume", "rm", volume)
    with pytest.raises(CannotRun, match="no such volume"):
        require_cow_fs()
