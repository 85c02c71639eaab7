"""`cbrun check` and step mode, on a real engine."""

import json
import re
import shlex
import signal
import subprocess
import sys

import pytest
from support import ADD, ADD_TESTS, SOLVE, docker, make_case, wait_for, write_files

from cbrun.benchmarks import load
from cbrun.case import Source
from cbrun.images.build import ensure

pytestmark = pytest.mark.slow

WRONG = "def add(a, b):\n    return abs(a + b)\n"
STEP_MANIFEST = {"test_manifest.json": {"test_files": ["tests/S.py"], "test_command": "python3 -m pytest"}}


def check(cbrun, *flags, status):
    return cbrun("check", "--cases-root", cbrun.cases, *(flags or ["--all"]), status=status).stdout


def said(out, status, check, text):
    assert re.search(rf"(?m)^  {status} +{check} +.*{text}", out), out


def test_a_new_case_passes_as_it_is(cbrun):
    cbrun("new", "Mine", "--cases-root", cbrun.cases)
    out = check(cbrun, status=0)
    said(out, "ok", "reference", "1, 1, 1 with the same 5 tests")
    said(out, "ok", "control", "keeps_edge_hyphens scores 0, with 1 failed test")
    assert {line.split()[0] for line in out.splitlines()[1:-1]} == {"ok"}


def test_a_failing_reference_and_wrong_controls_are_defects(cbrun):
    controls = {
        "controls/right/app/calc.py": ADD,
        "controls/right/expect.json": {"reward": 0},
        "controls/wrong/app/calc.py": WRONG,
        "controls/wrong/expect.json": {"must_fail_tests": ["test_negative", "test_small", "test_typo"]},
        "controls/crash/expect.json": {"must_fail_tests": ["F01_add.py"]},
    }
    make_case(cbrun.cases, reference={"calc.py": WRONG}, files=controls, runner={"build_command": "ls absent"})
    out = check(cbrun, "--all", "--proven-only", status=1)
    said(out, "defect", "reference", "0, 0, 0.*test_negative.*Mend the reference")
    said(out, "defect", "build", "status 2.*cannot access 'absent'")
    said(out, "defect", "control", "right scores 1, not 0.*controls/right/expect.json")
    said(out, "defect", "control", r"did not fail: test_small \(passed\), test_typo \(no such test ran\)")
    said(out, "defect", "control", r"did not fail: F01_add.py \(error\)")


def test_flaky_tests_are_named_and_so_are_needless_ones_beside_a_file_that_cannot_be_imported(cbrun):
    coins = "import pytest, random\n@pytest.mark.parametrize('n', range(30))\ndef test_coin(n):\n"
    tests = {
        "tests/F01.py": f"{ADD_TESTS}{coins}    assert random.SystemRandom().random() < 0.5\n",
        "tests/F02.py": "def test_nothing():\n    pass\n",
    }
    make_case(cbrun.cases, tests=tests)
    out = check(cbrun, status=1)
    said(out, "defect", "reference", r"flaky: tests/F01.py::test_coin\[")
    said(out, "weak test", "empty", r"pass on it: tests/F02.py::test_nothing\.")
    assert "test_small" not in out


def test_tests_that_an_empty_workspace_passes_are_named_even_without_a_reference(cbrun):
    make_case(cbrun.cases, tests={"tests/F01.py": "def test_nothing():\n    pass\n"}, reference={})
    out = check(cbrun, "--all", "--proven-only", status=1)
    said(out, "defect", "empty", "scores 1.*F01.py::test_nothing")
    said(out, "skipped", "reference", "there is none")


def test_what_cannot_spoil_a_verdict_or_is_only_inferred_does_not_stop_a_suite(cbrun):
    skips_when_empty = "def test_carry():\n    pytest.importorskip('calc')\n    from calc import _carry\n"
    tests = {"tests/F01.py": f"import pluggy, pytest\ndef test_nothing():\n    pass\n{skips_when_empty}"}
    make_case(cbrun.cases, tests=tests, reference={"calc.py": f"{ADD}_carry = 0\n"})
    write_files(cbrun.folder, {"suite.yaml": "cases_root: cases\ncases: [case800]\nagents: [{backend: nop}]\n"})
    out = cbrun("check", "--suite", "suite.yaml", "--proven-only").stdout
    said(out, "weak test", "empty", r"scores 0, but these tests pass on it: tests/F01.py::test_nothing\.")
    said(out, "inferred defect", "completeness", 'F01.py:6: the tests need the name "_carry".*Declare it')
    assert "pluggy" not in out


def test_an_inferred_defect_alone_fails_a_plain_check(cbrun):
    # A step's specification is in no image, so this case shares the default ones.
    step = {"Full_PRD.md": "Sum.", "Interface_Contract.md": "Sum.", "tests/S.py": ADD_TESTS, **STEP_MANIFEST}
    make_case(cbrun.cases, reference={}, files={f"milestones/step_1/{name}": text for name, text in step.items()})
    assert check(cbrun, status=1).endswith("1 case: 1 with an inferred defect.\n")


def test_hidden_tests_and_the_product_are_found_in_the_image_and_a_banned_import_in_the_reference(cbrun, tmp_path):
    make_case(tmp_path / "plain")
    python = ensure(load(Source(location=str(tmp_path / "plain")))[0].image).tag
    lock = {"schema_version": 2, "base_image": python, "runner": {}}
    make_case(
        cbrun.cases,
        install=f"cp /env-assets/* /opt && echo {shlex.quote(WRONG)} > /usr/lib/python3/dist-packages/calc.py",
        reference={"calc.py": "from operator import add\n"},
        files={"source/env/notes": ADD_TESTS, "source/recipe.lock.json": lock}
        | {"source/denylist.json": {"import_ban": ["operator"]}}
        | dict.fromkeys(["source/env/sums", "milestones/final/tests/expected.txt"], "3\n" * 40),
    )
    out = check(cbrun, status=1)
    said(out, "defect", "image", "/opt/notes is a copy of milestones/final/tests/F01_add.py.*install_command")
    said(out, "inferred defect", "image", "/opt/sums is a copy of milestones/final/tests/expected.txt")
    said(out, "defect", "image", "calc is installed in /usr/lib/python3/dist-packages/calc.py")
    said(out, "defect", "denylist", 'calc.py:1: the reference imports "operator".*denylist.json')


def test_each_case_is_reported_whatever_is_wrong_with_the_others(cbrun):
    make_case(cbrun.cases, "a_broken", test_manifest={"test_files": ["../x"]})
    make_case(cbrun.cases, "b_unbuilt", install="echo no such toolchain; exit 3")
    make_case(cbrun.cases, "c_mute", command="python3 {test_files}", reference={})
    out = check(cbrun, status=1)
    said(out, "defect", "files", r"test_manifest.json: test_files\[0\]")
    said(out, "defect", "image", "could not be built.*install_command")
    said(out, "defect", "empty", "no evidence for each test.*JUnit")
    assert "3 cases: 3 with a proven defect" in out
    check(cbrun, "--case", "a_broken", status=2)


def test_a_broken_case_is_recorded_and_the_others_run(cbrun):
    make_case(cbrun.cases, "bad", runner={"workdir": 3})
    make_case(cbrun.cases, "Good Case")
    cbrun("--cases-root", cbrun.cases, "--all", "--backend", "oracle", "--out", cbrun.out, status=1)
    trials = {trial["case_id"]: trial for trial in cbrun.trials()}
    assert (trials["Good Case"]["outcome"], trials["bad"]["outcome"]) == ("passed", "not_run")
    assert "manifest.json: runner.workdir" in trials["bad"]["reason"]


def test_a_case_that_needs_cow_fs_is_not_run_without_it(cbrun):
    make_case(cbrun.cases, test_manifest={"judge_substrates": ["cow_fs"]})
    trial = cbrun.trial("--backend", "nop", env={"CBRUN_COW_VOLUME": "cbrun-test-absent"}, status=1)
    assert trial["outcome"] == "not_run" and "CBRUN_COW_VOLUME" in trial["reason"]


SLOW_CONTROL = {"controls/slow/app/calc.py": "import time\ntime.sleep(500)\n", "controls/slow/expect.json": {}}


def test_an_interrupted_check_gives_no_verdict_and_leaves_no_container(cbrun, tmp_path):
    make_case(cbrun.cases, reference={}, files=SLOW_CONTROL)
    cache = tmp_path / "cache"
    with cbrun.start("check", "--all", "--cases-root", cbrun.cases, "--cache-root", cache) as process:
        wait_for(lambda: list(cache.glob("checks/*/final/control-slow/judge.log")), 300)
        labels = [f"label=cbrun.run={claim.stem}" for claim in cache.glob("live/*.json")]
        process.send_signal(signal.SIGINT)
        out, _ = process.communicate(timeout=60)
    assert (process.returncode, out) == (130, "case800\n")
    assert labels and not any(docker("ps", "-aq", "--filter", label) for label in labels)


@pytest.mark.long
def test_real_suites_have_sound_references_and_controls(cbrun, shared, lasting_folder):
    root = lasting_folder / "real-cases"
    subprocess.run([sys.executable, shared / "real-cases/make-cases", root], check=True, capture_output=True)
    out = cbrun("check", "--cases-root", root, "--all", "--proven-only").stdout
    for row in json.loads((shared / "real-cases/cases.json").read_text()):
        said(out, "ok", "reference", f"the same {row['tests_passed']} tests")
        said(out, "ok", "control", f"one_bug scores 0, with {row['bug']['tests_failed']} failed tests")


SUB = "def sub(a, b):\n    return a - b\n"
SUB_TESTS = "from calc import sub\ndef test_sub():\n    assert sub(3, 1) == 2, 'JUDGE_WORDS'\n"


def make_steps(root):
    files = {"public/Interface_Contract.md": "WHOLE_SPEC calc add sub"}
    for number, name, tests, code in ((1, "add", ADD_TESTS, ADD), (2, "sub", SUB_TESTS, ADD + SUB)):
        home = f"milestones/step_{number}"
        files[f"{home}/Full_PRD.md"] = f"SPEC_{number}"
        files[f"{home}/Interface_Contract.md"] = f"calc.{name}"
        files[f"{home}/test_manifest.json"] = STEP_MANIFEST["test_manifest.json"]
        files[f"{home}/tests/S.py"] = tests
        files[f"{home}/code/calc.py"] = code
    tests = {"tests/F01.py": ADD_TESTS + SUB_TESTS}
    make_case(root, prd="WHOLE_SPEC", tests=tests, reference={"calc.py": ADD + SUB}, files=files)


def test_steps_share_a_workspace_and_each_sees_only_its_specification(cbrun):
    make_steps(cbrun.cases)
    look = "cat {instruction_quoted}; grep -rhs '' /environment /tests /cbrun/reference"
    second = f"printf %s {shlex.quote(SUB)} >> calc.py"
    trial = cbrun.agent(f"{look}; if [ -e calc.py ]; then {second}; else {SOLVE}; fi", "--step-mode")
    assert (trial["reward"], [step["reward"] for step in trial["steps"]]) == (1, [1, 1, 1])
    seen = cbrun.text(trial, "agent.log").split("# Your task")[1:]
    marks = [set(re.findall(r"SPEC_\d|WHOLE_SPEC|JUDGE_WORDS|test_small", part)) for part in seen]
    assert marks == [{"SPEC_1"}, {"SPEC_2"}]


def test_a_failed_step_ends_the_solving_and_the_gate_gives_the_reward(cbrun):
    make_steps(cbrun.cases)
    trial = cbrun.agent("touch calc.py", "--step-mode")
    assert [(step["name"], step["reward"]) for step in trial["steps"]] == [("step_1", 0), ("final", 0)]
    assert (trial["reward"], trial["passed_steps"], trial["failed_step"]) == (0, 0, 1)


def test_oracle_builds_each_step_from_that_steps_sources(cbrun):
    make_steps(cbrun.cases)
    for code in cbrun.cases.glob("case800/milestones/*/code"):
        (code / "calc.py").rename(code / "calc.in")
    manifest = cbrun.cases / "case800/source/manifest.json"
    manifest.write_text(manifest.read_text().replace('"build_command": ""', '"build_command": "cp -n calc.in calc.py"'))
    trial = cbrun.trial("--backend", "oracle", "--step-mode")
    assert [step["reward"] for step in trial["steps"]] == [1, 1, 1]


def test_another_benchmarks_task_is_checked_by_oracle_and_nop(cbrun):
    task = {
        "task.toml": 'version = "1.0"\n[environment]\ndocker_image = "debian:bookworm-slim"\n',
        "instruction.md": "Do nothing.",
        "solution/solve.sh": "#!/bin/sh\ntrue\n",
        "tests/test.sh": "#!/bin/sh\necho 1 > /logs/verifier/reward.txt\n",
    }
    write_files(cbrun.folder / "tasks/lax", task)
    out = cbrun("check", "--benchmark", "harbor", "--dataset", "tasks", status=1).stdout
    said(out, "ok", "reference", "oracle scores 1")
    said(out, "defect", "empty", "nop scores 1")


def test_steps_must_add_up_to_the_whole(cbrun):
    step = {"Full_PRD.md": "sub", "Interface_Contract.md": "calc", "tests/S.py": SUB_TESTS, "code/calc.py": SUB}
    make_case(cbrun.cases, files={f"milestones/step_1/{name}": text for name, text in (step | STEP_MANIFEST).items()})
    out = check(cbrun, status=1)
    said(out, "ok", "step_1 reference", "1, 1, 1")
    said(out, "defect", "gate", "step_1 scores 0 on the final suite")
