"""cbrun-judge: a folder, a tar, a trial and a run."""

import json
import re
import shutil
import tarfile

import pytest
from support import ADD, ADD_TESTS, SOLVE, make_case, write_files, write_spec

pytestmark = pytest.mark.slow

CASE = ("--cases-root=cases", "--case=case800")
HIDDEN = "case800/milestones/final/tests/F01_add.py"
WRONG_TESTS = ADD_TESTS.replace("== -3", "== 3")


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def rows(done):
    """The table of changes, less its first column."""
    lines = done.stdout.partition("attempt    was")[2].splitlines()[2:]
    return [re.split(r"\s{2,}", line.strip())[1:] for line in lines if "  " in line]


def test_a_folder_and_a_tar_are_scored(cbrun):
    make_case(cbrun.cases)
    work = write_files(cbrun.folder / "work", {"calc.py": ADD})
    assert cbrun.judge(*CASE, "--workspace=work", "--out=judged", "--expect-reward=1").stdout.startswith("reward=1.0")
    assert json.loads((cbrun.folder / "judged/final_report.json").read_text())["final"]["passed_count"] == 2

    with tarfile.open(cbrun.folder / "work.tar.xz", "w:xz") as archive:
        archive.add(work, "work")
    done = cbrun.judge(*CASE, "--workspace=work.tar.xz", "--expect-reward=1", status=1)
    assert done.stdout.startswith("reward=0.0") and "is in the folder work" in done.stderr

    for words, message in [
        (["--workspace=work", "--out=judged"], "not empty"),
        (["--workspace=work", "--out=work/judged"], "is inside work"),
        (["--workspace=work/calc.py"], "not a folder or a whole tar"),
        (["work"], "neither a trial's folder"),
    ]:
        assert message in cbrun.judge(*CASE, *words, status=2).stderr
    assert [path.name for path in work.iterdir()] == ["calc.py"]


def test_a_fault_of_the_machinery_is_named_and_its_log_shown(cbrun):
    make_case(cbrun.cases, install="echo no such $((6 * 7)); false")
    write_files(cbrun.folder, {"work/calc.py": ADD})
    done = cbrun.judge(*CASE, "--workspace=work", status=1)
    assert done.stdout.startswith("reward=null  Nothing was judged, because an image's build failed.")
    assert "no such 42" in done.stderr


def test_after_a_test_is_fixed_the_new_verdicts_stand_beside_the_old(cbrun):
    make_case(cbrun.cases, tests={"tests/F01_add.py": WRONG_TESTS}, reference={})
    right = write_spec(cbrun.folder, SOLVE, "right")
    wrong = write_spec(cbrun.folder, SOLVE.replace("a + b", "abs(a + b)"), "wrong")
    cbrun(*CASE, "--agent-spec", right, "--agent-spec", wrong, "--out=out", "--jobs=2", "--test-timeout-sec=777")
    old = cbrun.trials()
    write_files(cbrun.cases, {HIDDEN: ADD_TESTS})
    before = snapshot(cbrun.out)

    done = cbrun.judge("out", "--out=new", "--jobs=2")
    assert rows(done) == [
        ["right", "1", "0 failed", "1 passed", "flipped"],
        ["wrong", "1", "1 passed", "0 failed", "flipped"],
    ]
    assert "2 of 2 verdicts flipped." in done.stdout
    for was, now in zip(old, cbrun.trials(cbrun.folder / "new"), strict=True):
        assert now["rescored_from"] and now["case_hash"] != was["case_hash"] and now["judge_timeout_sec"] == 777
        same = ("config_hash", "solve_seconds", "judge_image_id")
        assert [now[key] for key in same] == [was[key] for key in same]
    assert "right (rescored)" in cbrun("report", "out", "new").stdout

    shutil.copytree(cbrun.out / old[0]["dir"], cbrun.folder / "alone")
    assert rows(cbrun.judge("alone", "--cases-root=cases", "--out=one", "--expect-reward=1"))[0][-1] == "flipped"
    assert cbrun.trials(cbrun.folder / "one")[0]["judge_timeout_sec"] == 777
    for saved, out in [("out", "out/new"), (f"out/{old[0]['dir']}", "out/new"), ("alone", "alone/new")]:
        assert "never changed" in cbrun.judge(saved, "--out", out, status=2).stderr
    assert snapshot(cbrun.out) == before


def test_a_trial_in_steps_is_judged_by_its_final_suite(cbrun):
    step = {"Full_PRD.md": "Add.\n", "Interface_Contract.md": "calc.py\n", "tests/F01_add.py": ADD_TESTS}
    make_case(cbrun.cases, tests={"tests/F01_add.py": WRONG_TESTS}, reference={})
    step["test_manifest.json"] = json.loads(
        (cbrun.cases / HIDDEN).parents[1].joinpath("test_manifest.json").read_text()
    )
    step["test_manifest.json"]["step"] = "step_1"
    write_files(cbrun.cases / "case800/milestones/step_1", step)
    old = cbrun.agent(SOLVE, "--step-mode")
    assert [step["reward"] for step in old["steps"]] == [1, 0]
    write_files(cbrun.cases, {HIDDEN: ADD_TESTS})
    before = snapshot(cbrun.out)
    done = cbrun.judge(cbrun.out / old["dir"], "--out=new")
    (new,) = cbrun.trials(cbrun.folder / "new")
    assert (new["reward"], [step["reward"] for step in new["steps"]]) == (1, [1, 1])
    assert "earlier steps keep their rewards" in done.stdout and snapshot(cbrun.out) == before


def test_a_live_graded_trial_keeps_its_verdict_and_the_hash_of_the_tests_that_it_met(cbrun):
    prebuilt = '[environment]\ndocker_image = "debian:bookworm-slim"\n'
    for name, settings in {"live": "", "apart": '[verifier]\nenvironment_mode = "separate"\n'}.items():
        task = {"task.toml": prebuilt + settings, "instruction.md": "Wait.\n"}
        write_files(cbrun.folder / "tasks" / name, {**task, "tests/test.sh": "echo 0 >/logs/verifier/reward.txt\n"})
    source = ("--benchmark=harbor", "--dataset=tasks")
    cbrun(*source, "--backend=nop", "--out=out", "--jobs=2")
    for path in cbrun.folder.glob("tasks/*/tests/test.sh"):
        path.write_text("echo 1 >/logs/verifier/reward.txt\n")

    done = cbrun.judge("out", "--out=new")
    assert [row[2:] for row in rows(done)] == [
        ["0 failed", "1 passed", "flipped"],
        ["0 failed", "0 failed", "kept: it is graded in the live solve container"],
    ]
    assert "1 of 1 verdict flipped. 1 trial could not be judged again." in done.stdout
    pairs = zip(cbrun.trials(), cbrun.trials(cbrun.folder / "new"), strict=True)
    assert [was["case_hash"] == now["case_hash"] for was, now in pairs] == [False, True]
    for words in (["out", "--case=live"], [*source, "--case=live", "--workspace=tasks"]):
        assert "live solve container" in cbrun.judge(*words, status=2).stderr
