"""SWE-bench Pro, graded by each task's own run script and parser from a checkout of the official harness."""

import json
import re
import shutil
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from cbrun import files
from cbrun.benchmarks import check_options
from cbrun.benchmarks import swebench_common as common
from cbrun.benchmarks.rows import read_rows
from cbrun.bundle import Bundle
from cbrun.case import BrokenCase, Case, Evidence, Grading, Reach, Source
from cbrun.errors import InputError
from cbrun.records import FinalReport

WORKDIR = "/app"
BROKEN_IMAGE = 11
"""The exit status of a grading that fails before the patch is applied."""


class Row(common.BaseRow, kw_only=True):
    test_patch: str = ""
    requirements: str | None = None
    interface: str | None = None
    repo_language: str | None = None
    fail_to_pass: common.Names
    pass_to_pass: common.Names
    selected_test_files_to_run: common.Names
    before_repo_set_cmd: Annotated[str, Meta(pattern=r"\S")]
    dockerhub_tag: Annotated[str, Meta(pattern=r"\A\w[\w.-]{0,127}\Z")]

    def __post_init__(self) -> None:
        for field in ("fail_to_pass", "pass_to_pass", "selected_test_files_to_run"):
            setattr(self, field, common.names(getattr(self, field), field))
        if not (self.fail_to_pass or self.pass_to_pass):
            raise ValueError("fail_to_pass: no test is listed, so any patch would resolve it")


def load(source: Source) -> list[Case | BrokenCase]:
    check_options(source, ["harness"])
    rows = read_rows(source, Row)
    harness = source.options.get("harness")
    if not harness or not Path(harness, "run_scripts").is_dir():
        raise InputError(
            f"{f'{harness} has no run_scripts folder. ' if harness else ''}SWE-bench Pro keeps its test scripts in a "
            "repository. Clone https://github.com/scaleapi/SWE-bench_Pro-os and add: --option harness=FOLDER"
        )
    return [_case(source, row, Path(harness)) for row in rows]


def _case(source: Source, row: Row, harness: Path) -> Case:
    statement = _prose(row.problem_statement)
    for title, text in (("Requirements", row.requirements), ("New interfaces introduced", row.interface)):
        statement += f"\n\n{title}:\n{_prose(text)}" if text else ""
    return common.patch_case(
        row,
        common.image(source, row, f"jefzda/sweap-images:{row.dockerhub_tag}"),
        WORKDIR,
        _grading(row, harness),
        statement=statement,
        reset=True,
        tags={"language": row.repo_language} if row.repo_language else {},
    )


def _prose(text: str) -> str:
    """Some texts are quoted as JSON a second time."""
    try:
        return json.loads(text) if text.startswith('"') else text
    except ValueError:
        return text


def _grading(row: Row, harness: Path) -> Grading:
    scripts = {
        f"/workspace/{name}": files.read_text(harness / "run_scripts" / row.instance_id / name)
        for name in ("run_script.sh", "parser.py")
    }
    dockerfiles = "\n".join(
        files.read_text(harness / "dockerfiles" / f"{stage}_dockerfile" / row.instance_id / "Dockerfile")
        for stage in ("base", "instance")
    )
    named = [re.split(r"::| \| ", name)[0] for name in (*row.fail_to_pass, *row.pass_to_pass)]
    named += row.selected_test_files_to_run
    expected = common.Expected(
        fail_to_pass=tuple(row.fail_to_pass),
        pass_to_pass=tuple(row.pass_to_pass),
        # Go's entries name functions, and a folder could hold the fix.
        restored=common.graded_files(row, [path for path in named if re.fullmatch(r"\S{1,250}\.\w{1,4}", path)]),
        skips_maintain=False,
    )
    grade = partial(
        common.command,
        template="grade_pro.sh",
        workdir=WORKDIR,
        patch=common.PATCH,
        restored=expected.restored,
        variables=re.findall(r"^[ \t]*ENV[ \t]+(.*)", dockerfiles, re.MULTILINE),
        base_commit=row.base_commit,
        fetch_tests=row.before_repo_set_cmd.strip().splitlines()[-1],
        selected=",".join(row.selected_test_files_to_run),
        broken_image=BROKEN_IMAGE,
    )
    command = grade("grade.sh", shell=False)
    return Grading(
        read=partial(read, expected),
        commands=(command,),
        shell=grade("shell.sh", shell=True),
        files=Bundle.of(scripts),
        identity=files.digest(expected, command),
        reach=Reach(),
        timeout_sec=3600,
    )


class _Test(Struct):
    name: str
    status: str


class _Output(Struct):
    tests: list[_Test]


def read(expected: common.Expected, evidence: Evidence) -> FinalReport:
    if evidence.exit_code == BROKEN_IMAGE:
        error = "The image does not fit the row: it lacks Python, the base commit or the tests' commit. See judge.log."
        return FinalReport(reward=None, reason=error, judge_error=error, judge_mode="swebench")
    shutil.copyfile(evidence.output, evidence.folder / "test_output.txt")
    with evidence.output.open("rb") as output:
        first_line = output.readline()
    try:
        tests = msgspec.json.decode(first_line, type=_Output).tests
    except (msgspec.DecodeError, UnicodeDecodeError):
        return common.verdict(expected, evidence, None)
    # A test that was run again counts if it passed once, as in the official harness.
    ordered = sorted(tests, key=lambda test: test.status == "PASSED")
    statuses = {test.name: "FAILED" if test.status == "XFAIL" else test.status for test in ordered}
    return common.verdict(expected, evidence, statuses)
