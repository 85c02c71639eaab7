"""The Makefile, in a folder of its own, with the installed commands and no set-up."""

import json
import shutil
import subprocess

import pytest
from support import BIN, ROOT, SOLVE, make_case, write_files, write_spec


@pytest.fixture
def make(tmp_path):
    write_files(tmp_path, {"bin/setup": "#!/bin/sh\n"})
    (tmp_path / "bin/setup").chmod(0o755)
    for name in ("cbrun", "cbrun-judge"):
        (tmp_path / "bin" / name).symlink_to(BIN / name)
    shutil.copy(ROOT / "Makefile", tmp_path)

    def run(*words, status=0):
        done = subprocess.run(["make", *words], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    return run


def test_help_is_the_default_and_lists_every_target(make):
    phony = next(line for line in (ROOT / "Makefile").read_text().splitlines() if line.startswith(".PHONY"))
    assert sorted(line.split()[0] for line in make("-s").splitlines()) == sorted(phony.split()[1:])


def test_bench_with_nothing_to_run_fails(make):
    assert make("bench", status=2) == ""


def test_a_backends_env_file_is_found_unless_another_is_named(make, tmp_path):
    write_files(tmp_path, {"agents/codex.env": "", "agents/claude-code.env": ""})
    (tmp_path / "bin/cbrun").unlink()
    (tmp_path / "bin/cbrun").symlink_to(shutil.which("echo"))
    assert "--env-file agents/codex.env" in make("-s", "smoke")
    assert "--env-file agents/claude-code.env" in make("-s", "smoke", "BACKEND=claude-code")
    assert "--env-file it's mine.env" in make("-s", "bench", "CASE=x", "ENV_FILE=it's mine.env")
    assert "--env-file" not in make("-s", "bench", "SUITE=suite.yaml")


@pytest.mark.slow
def test_suite_checks_builds_runs_resumes_and_reports(make, tmp_path):
    folder = tmp_path / "my suite's"
    make_case(folder / "cases")
    write_spec(folder, SOLVE)
    settings = {"cases": "all", "cases_root": "cases", "out": "run", "agents": [{"spec": "mine.json"}]}
    write_files(folder, {"suite.yaml": settings})
    suite = f"SUITE={folder.name}/suite.yaml"
    assert "Pass rate:" in make("suite", suite, "JOBS=2", "REPEAT=2")
    make("bench", suite, "ARGS=--resume")
    assert json.loads(make("-s", "report", suite, "FORMAT=json"))["aggregate"]["passed"] == 2
    assert "0 of 2 verdicts flipped" in make("judge", suite, "JOBS=2")
