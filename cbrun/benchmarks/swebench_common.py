"""What the SWE-bench family shares: a repository with an issue goes in, and a patch comes out to be graded."""

import ast
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import asdict

from cbrun.benchmarks.rows import image_name
from cbrun.benchmarks.swebench_patches import changes, review
from cbrun.bundle import NOTHING, Bundle
from cbrun.case import TOOLS, Case, Command, Evidence, Grading, Image, Prompt, Reference, Source, Step, Submission
from cbrun.records import Counts, FinalReport, Finding, TestResult
from cbrun.render import render

ISSUE = "/environment/issue.md"
STATE = "/var/lib/cbrun"
PATCH = "/cbrun/submission/patch.diff"
GOLD = "/cbrun/reference/gold.diff"
GIT_TIMEOUT_SEC = 1800
NOT_APPLIED = 10
"""The exit status of a grading whose patch did not apply."""

Names = list[str] | str
"""Test names, which the hosted data sets keep as a list inside a string."""


class BaseRow(Struct, kw_only=True):
    instance_id: str
    repo: str
    base_commit: Annotated[str, Meta(pattern=r"\A\w[\w./-]*\Z")]
    problem_statement: Annotated[str, Meta(pattern=r"\S")]
    test_patch: str
    patch: str | None = None


class Expected(Struct, frozen=True, kw_only=True):
    fail_to_pass: tuple[str, ...]
    pass_to_pass: tuple[str, ...]
    restored: tuple[str, ...]
    """The graded test files, which are put back after the patch is applied."""
    fail_only: bool = False
    """The parser reports failures only, so an absent test has passed."""
    skips_maintain: bool = True
    """A skipped PASS_TO_PASS test is no regression."""


def names(value: Names, field: str) -> list[str]:
    """A list of strings, itself or written as JSON or as a Python literal."""
    if not isinstance(value, str):
        return value
    for parse in (json.loads, ast.literal_eval):
        try:
            found = parse(value.strip() or "[]")
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if isinstance(found, list) and all(isinstance(name, str) for name in found):
            return found
    raise ValueError(f"{field}: expected a list of names, or a string that holds one")


def graded_files(row: BaseRow, named: Iterable[str]) -> tuple[str, ...]:
    """The files of the test patch, and those that tests are `named` after unless the fix itself belongs there."""
    paths = {*changes(row.test_patch), *({*named} - {*changes(row.patch or "")})}
    return tuple(sorted(path for path in paths if not {"", ".", "..", ".git"} & {*path.split("/")}))


def image(source: Source, row: BaseRow, official: str) -> Image:
    """The official images are amd64. A user's own may be anything."""
    if source.image:
        fields = {**asdict(row), "id": row.instance_id, "docker_id": row.instance_id.replace("__", "_1776_")}
        return Image(name=image_name(source.image, fields))
    return Image(name=image_name(official, {}), platform="linux/amd64")


def command(name: str, template: str | None = None, **values: Any) -> Command:
    script = render(f"swebench/{template or name}.j2", tools=TOOLS, state=STATE, not_applied=NOT_APPLIED, **values)
    return Command(name=name, script=script)


def patch_case(
    row: BaseRow,
    image: Image,
    workdir: str,
    grading: Grading,
    *,
    statement: str,
    reset: bool = False,
    pictures: Mapping[str, str] = {},
    files: Bundle = NOTHING,
    env: Mapping[str, str] = {},
    tags: Mapping[str, str] = {},
) -> Case:
    """Nothing that the agent can read here may hold the row's id, which leads to the fix."""

    def slow(name: str, **values: Any) -> Command:
        return Command(name=name, script=command(name, workdir=workdir, **values).script, timeout_sec=GIT_TIMEOUT_SEC)

    values = {"problem_statement": statement, "issue_path": ISSUE, "workdir": workdir, "pictures": dict(pictures)}
    gold = command("reference.sh", workdir=workdir, patch=GOLD)
    step = Step(
        prompt=Prompt(template="prompts/swebench.md.j2", values=values),
        files=Bundle.of({ISSUE: statement}) + files,
        before=(slow("prepare.sh", reset_to=row.base_commit if reset else None),),
        submission=Submission(kind="patch", collect=slow("collect.sh")),
        grading=grading,
        reference=Reference(files=Bundle.of({GOLD: row.patch}), command=gold) if row.patch else None,
    )
    return Case(
        id=row.instance_id,
        image=image,
        steps=(step,),
        workdir=workdir,
        env=dict(env),
        block_github=True,
        tags={"repo": row.repo, **tags},
    )


def verdict(
    expected: Expected, evidence: Evidence, statuses: Mapping[str, str] | None, findings: Sequence[Finding] = ()
) -> FinalReport:
    """`statuses` is what the benchmark's parser read, or None if the tests did not run to their end."""
    patch = evidence.submission.read_bytes().decode(errors="replace")
    findings = [*findings, *review(patch, expected.restored, expected.fail_to_pass, expected.fail_only)]
    tests: dict[str, TestResult] = {}
    groups: dict[str, dict[str, list[str]]] = {}
    for group, listed in (("FAIL_TO_PASS", expected.fail_to_pass), ("PASS_TO_PASS", expected.pass_to_pass)):
        groups[group] = {"success": [], "failure": []}
        for name in listed:
            test = tests[name] = _result(name, statuses, expected.fail_only)
            if not (test.status == "skipped" and group == "PASS_TO_PASS" and expected.skips_maintain):
                groups[group]["success" if test.status == "passed" else "failure"].append(name)

    unfixed, broken = (len(group["failure"]) for group in groups.values())
    faults = {
        "The patch does not apply to the repository: see judge.log.": evidence.exit_code == NOT_APPLIED,
        f"The tests did not end within {evidence.timeout_sec:g} s.": evidence.timed_out,
        "The patch is empty: the agent changed nothing.": not patch.strip(),
        **{finding.message: True for finding in findings if finding.proof},
        "The tests ran out of memory.": evidence.oom_killed and (statuses is None or unfixed or broken),
        "The tests reported no result: see test_output.txt.": not any(t.status == "passed" for t in tests.values())
        and not statuses,
        f"{unfixed} of {len(expected.fail_to_pass)} FAIL_TO_PASS and {broken} of {len(expected.pass_to_pass)} "
        "PASS_TO_PASS tests do not pass.": unfixed or broken,
    }
    fault = next((message for message, holds in faults.items() if holds), None)
    return FinalReport(
        reward=0 if fault else 1,
        reason=fault or "Resolved: the FAIL_TO_PASS tests pass, and no PASS_TO_PASS test broke.",
        needs_review=any(not finding.proof for finding in findings),
        judge_timed_out=evidence.timed_out,
        judge_mode="swebench",
        final=Counts.of(list(tests.values())),
        findings=tuple(findings),
        tests=tuple(tests.values()),
        details={"resolved": not fault, "tests_status": groups},
    )


def _result(name: str, statuses: Mapping[str, str] | None, fail_only: bool) -> TestResult:
    status = (statuses or {}).get(name)
    if status in ("PASSED", "XFAIL") or (fail_only and statuses is not None and status != "FAILED"):
        return TestResult(id=name, status="passed")
    if status is None:
        return TestResult(id=name, status="failed", message="The test's output has no result for it.")
    kind = "skipped" if status == "SKIPPED" else "error" if status == "ERROR" else "failed"
    return TestResult(id=name, status=kind, message=f"{status}: see test_output.txt.")
