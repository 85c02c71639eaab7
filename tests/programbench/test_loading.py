import pickle
import subprocess

import pytest
from support import write_files

from cbrun.benchmarks import load
from cbrun.case import Source
from cbrun.errors import InputError


def cases(location, **source):
    return load(Source(benchmark="programbench", location=str(location), **source))


def test_the_official_tasks_load_without_the_packages_fixture():
    found = cases("programbench")
    assert len(found) == 200
    assert found[0].image.name == "programbench/abishekvashok_1776_cmatrix.5c082c6:task_cleanroom_v6"
    assert all(case.network == "sealed" and case.preflight for case in found)


def test_reference_diffs_are_on_only_when_asked_for(task):
    assert [check.name for check in cases(task)[0].steps[0].checks] == ["compile"]
    (case,) = cases(task.parent, enforce_reference_diffs=True, options={"check_retries": "20"})
    assert [(check.name, check.retries) for check in case.steps[0].checks] == [("compile", 20), ("reference_diffs", 20)]


def test_the_grading_image_follows_the_agents_unless_it_is_named(task):
    assert (
        cases(task, image="host:5000/{docker_id}")[0].tags["eval_image"]
        == "host:5000/standin_1776_greet.abc1234:latest"
    )
    (case,) = cases(task, options={"eval_image_tag": "task_v6"})
    assert (case.image.name.partition(":")[2], case.tags["eval_image"].partition(":")[2]) == (
        "task_cleanroom_v6",
        "task_v6",
    )


def test_local_tests_are_hashed_and_travel_with_the_case(task, tmp_path, monkeypatch):
    (before,) = cases(task)
    assert pickle.loads(pickle.dumps(before)).hashes() == before.hashes()
    monkeypatch.setenv("PROGRAMBENCH_BLOB_DIR", str(tmp_path / "blobs"))
    with pytest.raises(InputError, match=r"blobs/.*/tests/b1\.tar\.gz is missing"):
        cases(task)
    write_files(tmp_path / "blobs" / task.name, {"tests/b1.tar.gz": b"\0other"})
    assert cases(task)[0].hashes()["tests"] != before.hashes()["tests"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("task.yaml", "language: c\neval_clean_hashes: ['a|.*']\n", r"task\.yaml:2: eval_clean_hashes"),
        ("tests.json", {"branches": {"b1": {"tests": "t"}}}, r"tests\.json: branches.*tests"),
        ("tests.json", {"branches": {}}, "nothing to score"),
    ],
)
def test_a_bad_task_is_named(task, name, content, message):
    with pytest.raises(InputError, match=message):
        cases(write_files(task, {name: content}))


def test_the_scripts_pass_shellcheck(task):
    step = cases(task, enforce_reference_diffs=True)[0].steps[0]
    collecting = (*step.submission.hooks, step.submission.collect)
    for command in (*step.before, *(check.command for check in step.checks), *collecting):
        done = subprocess.run(["shellcheck", "-"], input=command.script, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout
