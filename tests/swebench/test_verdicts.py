"""From a test log to a verdict, and the scripts that make the log."""

import subprocess

import pytest
from support import write_files

from cbrun.benchmarks import load
from cbrun.case import BrokenCase, Evidence, Source
from cbrun.errors import InputError

NEGATIVE, BOTH, SMALL = (
    "tests/test_calc.py::test_negative",
    "tests/test_new.py::test_both",
    "tests/test_calc.py::test_small",
)
GOOD = f"PASSED {NEGATIVE}\nXFAIL {BOTH}\nPASSED {SMALL}\n"


@pytest.fixture
def step(dataset):
    return lambda row, benchmark="swebench", **more: load(Source(benchmark=benchmark, location=dataset(row), **more))[
        0
    ].steps[0]


@pytest.fixture
def grade(tmp_path, step):
    def read(row, output, *, patch=None, status=0, end=True, **facts):
        log = f"+ : '>>>>> Start Test Output'\n{output}" + f"+ : '>>>>> End Test Output' {status}\n" * end
        write_files(
            tmp_path,
            {"log": log.encode(errors="surrogateescape"), "patch.diff": row["patch"] if patch is None else patch},
        )
        facts = {"exit_code": 0, "timed_out": False, "oom_killed": False, "timeout_sec": 5} | facts
        evidence = Evidence(folder=tmp_path, submission=tmp_path / "patch.diff", output=tmp_path / "log", **facts)
        return step(row).grading.read(evidence)

    return read


@pytest.mark.parametrize(
    ("output", "reward"),
    [
        (GOOD, 1),
        ("\udcff\n" + GOOD.replace("\n", "\r\n"), 1),
        (GOOD.replace(f"PASSED {SMALL}", f"SKIPPED {SMALL}"), 1),
        (GOOD.replace(f"PASSED {NEGATIVE}", f"SKIPPED {NEGATIVE}"), 0),
        (GOOD.replace(f"PASSED {SMALL}", f"ERROR {SMALL}"), 0),
        (GOOD.replace(f"PASSED {SMALL}", ""), 0),
        ("", 0),
    ],
)
def test_every_listed_test_must_pass_and_only_pass_to_pass_may_skip(grade, row, output, reward):
    report = grade(row, output)
    assert (report.reward, report.judge_error, report.final.total_count) == (reward, None, 3)


@pytest.mark.parametrize(
    ("how", "reason"),
    [
        ({"patch": "\n"}, "empty"),
        ({"end": False, "timed_out": True, "exit_code": None}, "within 5 s"),
        ({"end": False, "oom_killed": True}, "memory"),
        ({"end": False}, "no result"),
        ({"patch": "+# >>>>> Start Test Output"}, "marker"),
    ],
)
def test_passing_lines_alone_do_not_resolve(grade, row, how, reason):
    report = grade(row, GOOD, **how)
    assert (report.reward, report.judge_error) == (0, None)
    assert reason in report.reason


def test_a_log_past_the_limit_is_kept_for_review(grade, row, tmp_path, monkeypatch):
    monkeypatch.setattr("cbrun.benchmarks.swebench.MAX_LOG_BYTES", 10)
    report = grade(row, GOOD)
    assert (report.reward, report.needs_review) == (0, True)
    assert GOOD in (tmp_path / "test_output.txt").read_text()


def test_a_failed_command_without_a_failed_test_needs_review(grade, row):
    assert grade(row, GOOD, status=1).needs_review
    assert not grade(row, GOOD + "FAILED tests/test_calc.py::test_unlisted\n", status=1).needs_review


@pytest.mark.parametrize(
    ("output", "reward"),
    [
        ("12 specs, 0 failures\n", 1),
        ("1) Parser nests\n12 specs, 1 failure\n", 0),
        ("jasmine: not found\n", 0),
        ("0 specs, 0 failures\n", 0),
    ],
)
def test_where_only_failures_are_parsed_the_suite_must_have_run(grade, row, output, reward):
    row |= {"repo": "markedjs/marked", "version": "4.0", "FAIL_TO_PASS": ["Parser nests"], "PASS_TO_PASS": []}
    assert grade(row, output).reward == reward


def test_a_row_of_version_5_brings_its_own_script_and_parser(grade, step, row):
    script = "#!/bin/bash\n: '>>>>> Start Test Output'\nmy-tests\n: '>>>>> End Test Output'\n"
    row |= {"repo": "new/repo", "eval_script": script, "log_parser": "parse_log_pytest", "eval_type": "pass_and_fail"}
    assert b"\nmy-tests\n" in step(row).grading.scripts.entries[0].read()
    assert grade(row, GOOD).reward == 1


def test_a_test_patch_that_only_adds_files_does_not_undo_the_images_setup(step, row):
    assert b"git checkout" in step(row).grading.scripts.entries[0].read()
    row["test_patch"] = "diff --git" + row["test_patch"].rpartition("diff --git")[2]
    assert b"git checkout" not in step(row).grading.scripts.entries[0].read()


def test_what_decides_the_verdict_is_in_the_hash(step, row):
    edits = [{}, {"PASS_TO_PASS": []}, {"test_patch": row["test_patch"].replace("-3\n", "-4\n")}, {"version": "2.2"}]
    assert len({step(row | edit).grading.identity for edit in edits}) == len(edits)
    assert step(row | {"problem_statement": "Other words."}).grading.identity == step(row).grading.identity


def test_browser_tests_get_their_capability(step, row):
    assert step(row).grading.docker_args == ()
    assert step(row | {"repo": "chartjs/Chart.js", "version": "4.0"}).grading.docker_args == ("--cap-add=SYS_ADMIN",)


def test_a_withheld_multimodal_row_is_unscored(step, row):
    row |= {"repo": "only/in-test", "test_patch": "", "FAIL_TO_PASS": "", "PASS_TO_PASS": "[]"}
    assert step(row, "swebench-multimodal").grading.read(None).reward is None


def test_a_test_asset_comes_only_from_the_web_and_stays_in_the_repository(dataset, row, tmp_path):
    def cases(**asset):
        location = dataset(row | {"image_assets": {"test_patch": [asset]}})
        return load(Source(benchmark="swebench-multimodal", location=location))

    assert isinstance(cases(path="a.png", url=(tmp_path / "rows.jsonl").as_uri())[0], BrokenCase)
    with pytest.raises(InputError, match=r"line 1: image_assets\.test_patch\[0\]\.path"):
        cases(path="a/../../b.png", url="none")


def test_pro_names_what_it_lacks(step, pro_row, tmp_path):
    with pytest.raises(InputError, match="--option harness="):
        step(pro_row, "swebench-pro")
    with pytest.raises(InputError, match="line 1: fail_to_pass"):
        step(pro_row | {"fail_to_pass": "__import__('os').getpid()"}, "swebench-pro")
    (tmp_path / "run_scripts").mkdir()
    with pytest.raises(InputError, match=r"run_script\.sh: cannot be read"):
        step(pro_row, "swebench-pro", options={"harness": str(tmp_path)})


def test_the_scripts_pass_shellcheck(step, row, pro_row, tmp_path):
    name = pro_row["instance_id"]
    paths = [f"run_scripts/{name}/run_script.sh", f"run_scripts/{name}/parser.py"]
    paths += [f"dockerfiles/{stage}_dockerfile/{name}/Dockerfile" for stage in ("base", "instance")]
    write_files(tmp_path, dict.fromkeys(paths, "ENV A=b\n"))
    for made in (step(row), step(pro_row, "swebench-pro", options={"harness": str(tmp_path)})):
        commands = [
            *made.before,
            made.submission.collect,
            made.reference.command,
            *made.grading.commands,
            made.grading.shell,
        ]
        for script in [c.script for c in commands] + [
            e.read().decode() for e in made.files.entries if e.path.endswith(".sh")
        ]:
            done = subprocess.run(["shellcheck", "-"], input=script, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout
