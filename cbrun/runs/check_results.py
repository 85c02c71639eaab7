"""What `cbrun check` concludes from its judge runs and its audit, and how it says so."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from cbrun.benchmarks.codingbench.folder import Control
from cbrun.case import Case
from cbrun.records import FinalReport
from cbrun.runs.audit import Audit
from cbrun.text import count


class Result(NamedTuple):
    check: str
    status: Literal["ok", "skipped", "defect", "inferred defect", "weak test", "error"]
    """Only a "defect" is proven to spoil verdicts. An "error" is the machinery's."""
    message: str


def of_reference(reports: list[FinalReport], case: Case) -> Iterator[Result]:
    banned = [finding for finding in reports[0].findings if finding.kind == "denylist" and finding.proof]
    for finding in banned:
        message = f"{finding.file}:{finding.line}: the reference {finding.message}. Change it, or source/denylist.json."
        yield Result("denylist", "defect", message)
    if banned:
        yield Result("reference", "skipped", "it scores 0 while it breaks the denylist")
        return
    seen = [Counter((test.id, test.status) for test in report.tests) for report in reports]
    flaky = sorted({test for run in seen for test, _ in (run - seen[0]) + (seen[0] - run)})
    rewards = ", ".join(_reward(report) for report in reports)
    failed = next((report for report in reports if report.reward != 1), None)
    if flaky:
        message = f"scores {rewards}, and these tests are flaky: {_names(flaky)}. Rid them of time, chance and order."
        yield Result("reference", "defect", message)
    elif failed:
        bad = (*failed.final.failed_tests, *failed.final.error_tests)
        named = f" Failing: {_names(bad)}." if len(bad) > 1 else ""
        fix = "" if failed.judge_error else " Mend the reference, its build_command or the tests."
        yield Result("reference", "defect", f"scores {rewards}: {failed.reason}{named}{fix}")
    elif reports[0].judge_mode == "run_acceptance":
        yield Result("reference", "ok", f"scores {rewards} by run_acceptance.sh, whose exit status is the verdict")
    else:
        yield Result("reference", "ok", f"scores {rewards} with the same {count(len(reports[0].tests), 'test')}")
    if case.denylist:
        yield Result("denylist", "ok", "the reference passes it")


def of_empty(report: FinalReport) -> Iterator[Result]:
    passing = [test.id for test in report.tests if test.status == "passed"]
    named = f"these tests pass on it: {_names(passing)}. " if passing else ""
    fix = "Make each test need the product, or drop it."
    if report.judge_error:
        yield Result("empty", "defect", f"cannot be judged: {report.judge_error}")
    elif report.reward:
        yield Result("empty", "defect", f"an empty /app scores {_reward(report)}; {named}{fix}")
    elif passing:
        yield Result("empty", "weak test", f"an empty /app scores 0, but {named}{fix}")
    else:
        yield Result("empty", "ok", "an empty /app scores 0, and no test passes on it")


def of_control(control: Control, report: FinalReport) -> Result:
    said, fix = f"{control.name} scores {_reward(report)}", f"Mend the tests, or controls/{control.name}/expect.json."
    if report.reward != control.expect.reward:
        return Result("control", "defect", f"{said}, not {control.expect.reward:g}: {report.reason} {fix}")
    failed = report.final.failed_tests
    wrong = [
        f"{name} ({next((test.status for test in report.tests if test.id.endswith(name)), 'no such test ran')})"
        for name in control.expect.must_fail_tests
        if not any(test.endswith(name) for test in failed)
    ]
    if wrong:
        return Result("control", "defect", f"{said}, but these must_fail_tests did not fail: {_names(wrong)}. {fix}")
    return Result("control", "ok", said + (f", with {count(len(failed), 'failed test')}" if failed else ""))


def of_gate(last_step: str, report: FinalReport) -> Result:
    said = f"the solution of {last_step} scores {_reward(report)} on the final suite"
    if report.reward == 1:
        return Result("gate", "ok", said)
    return Result("gate", "defect", f"{said}: {report.reason} Make the steps add up to the whole specification.")


def of_image(audited: Audit) -> Iterator[Result]:
    for found, what in (
        (audited.leaks, "read hidden tests"),
        (audited.installed, "use the product that it is to build"),
    ):
        if found:
            fix = "Keep that out of the base image and install_command."
            yield Result("image", "defect", f"the agent can {what}: {_names(found)}. {fix}")
    if audited.doubts:
        fix = "If that gives the tests or the product away, keep it out of the image."
        yield Result("image", "inferred defect", f"{_names(audited.doubts)}. {fix}")
    elif not audited.leaks and not audited.installed:
        yield Result("image", "ok", "neither hidden tests nor the product were found in it")


def _reward(report: FinalReport) -> str:
    return "nothing" if report.reward is None else f"{report.reward:g}"


def _names(names: Iterable[str], shown: int = 20) -> str:
    listed = list(dict.fromkeys(names))
    return ", ".join(listed[:shown]) + (f" and {len(listed) - shown} more" if len(listed) > shown else "")
