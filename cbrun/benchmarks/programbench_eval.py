"""ProgramBench's own evaluation. It starts containers by itself, so it runs in a process that can be stopped."""

import os
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from cbrun import docker, files
from cbrun.bundle import Bundle
from cbrun.case import Evidence
from cbrun.errors import CannotRun, Interrupted
from cbrun.records import Counts, FinalReport, TestResult
from cbrun.text import one_line

RESULT = "programbench.eval.json"
SUBMISSION_FAULTS = {
    "compile_failed": "compile.sh is missing or failed",
    "copy_executable_failed": "compile.sh made no ./executable",
    "hash_executable_failed": "./executable is not a file",
    "clear_stale_executable_failed": "./executable is a folder",
    "seed_git_failed": "git could not take in its files",
    "output_not_utf8": "the official evaluation stops at output that is not UTF-8",
}
STATUSES: dict[str, Any] = {"passed": "passed", "skipped": "skipped", "error": "error", "system_error": "error"}


class TaskFile(Struct):
    language: str = "unknown"
    difficulty: str | None = None
    eval_clean_hashes: list[Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]] = []


class IgnoredTest(Struct):
    name: str


class Branch(Struct):
    tests: list[str] = []
    ignored: bool | None = False
    ignored_tests: list[IgnoredTest] | None = None


class Branches(Struct):
    branches: dict[Annotated[str, Meta(pattern=r"\A\w[\w.-]*\Z")], Branch]


class Task(Struct, kw_only=True):
    """An instance, under the package's own field names."""

    instance_id: str
    image_name: str
    image_tag: str
    eval_clean_hashes: list[str]
    branches: dict[str, Branch]


class Job(Struct, kw_only=True):
    task: Task
    archives: Bundle
    """`tests/<branch>.tar.gz`. Empty if they come from Hugging Face."""


def fetch_tests(task: Task) -> Path:
    from programbench.utils.blob_store import get_blob_dir

    try:
        folder = get_blob_dir(task.instance_id)
    except Exception as error:  # The Hub's client lets errors through that share no base class.
        raise CannotRun(f"Its tests could not be downloaded: {one_line(str(error))}") from None
    if folder is None:
        raise CannotRun("Hugging Face has no tests for it. Put them under PROGRAMBENCH_BLOB_DIR.")
    return folder


def read(job: Job, evidence: Evidence) -> FinalReport:
    result = evidence.folder / RESULT
    result.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        job.archives.write_to(Path(scratch))
        blobs = Path(scratch) if job.archives else fetch_tests(job.task)
        files.write_json(Path(scratch, "task.json"), job.task)
        in_time = _run([Path(scratch, "task.json"), blobs, evidence.submission, result], evidence)
    if not in_time:
        reason = f"The evaluation did not end within {evidence.timeout_sec:g} s."
        return FinalReport(reward=0, reason=reason, judge_timed_out=True, judge_mode="programbench")
    if not result.exists():
        return _judge_error("see judge.log")
    return _report(result, msgspec.to_builtins(job.task))


def _run(paths: list[Path], evidence: Evidence) -> bool:
    """Run `_evaluate` in a child, and remove what it leaves. False if the time ran out."""
    own = f"cbrun.eval={uuid.uuid4().hex}"
    cpus = min(int(os.environ.get("PROGRAMBENCH_DOCKER_CPUS") or 10), docker.engine().cpus)
    argv = [sys.executable, "-P", "-m", __name__, *paths, str(cpus), own, evidence.label]
    deadline = time.monotonic() + evidence.timeout_sec
    with (evidence.folder / "judge.log").open("ab") as log:
        child = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
    try:
        while time.monotonic() < deadline:
            with suppress(subprocess.TimeoutExpired):
                child.wait(0.2)
                return True
            if evidence.stop and evidence.stop.is_set():
                raise Interrupted
        return False
    finally:
        if child.poll() is None:
            os.killpg(child.pid, signal.SIGKILL)
            child.wait()
            # The image that it commits inherits the label.
            for listing, removal in (("ps", "rm"), ("images", "rmi")):
                if left := docker.run(listing, "--all", "--quiet", f"--filter=label={own}").decode().split():
                    docker.attempt(removal, "--force", *left)


def _judge_error(detail: str) -> FinalReport:
    error = f"ProgramBench's evaluation failed: {detail}."
    return FinalReport(reward=None, reason=error, judge_error=error, judge_mode="programbench")


def _report(path: Path, instance: dict[str, Any]) -> FinalReport:
    from programbench.eval.eval import EvaluationResult
    from programbench.submission import NEAR_RESOLVED_THRESHOLD, score_instance
    from programbench.utils.load_data import get_ignored_tests

    result = EvaluationResult.model_validate_json(path.read_bytes()).without_ignored(get_ignored_tests(instance))
    if result.error_code and result.error_code not in SUBMISSION_FAULTS:
        return _judge_error(f"{result.error_code}, see {RESULT}")
    tests = {
        test.full_name: TestResult(
            id=test.full_name,
            status=STATUSES.get(test.status, "failed"),
            message=str(test.extra.get("text") or test.extra.get("message") or test.extra.get("error_code", ""))[:4000],
            seconds=test.extra.get("time"),
        )
        for test in result.test_results
    }
    counts, score = Counts.of(list(tests.values())), score_instance(path, instance)
    reason = f"{counts.passed_count} of {counts.total_count} tests pass."
    if result.error_code:
        reason = f"No test ran: {SUBMISSION_FAULTS[result.error_code]}. See {RESULT}."
    elif result.test_branch_errors:
        reason += f" {len(result.test_branch_errors)} of the test branches gave no results: see {RESULT}."
    return FinalReport(
        reward=score,
        reason=reason,
        # A branch can be lost to the submission or to the machine, and the evaluation does not tell which.
        needs_review=bool(result.test_branch_errors) and not result.error_code,
        judge_mode="programbench",
        final=counts,
        tests=tuple(tests.values()),
        details={"nearly_resolved": score >= NEAR_RESOLVED_THRESHOLD, "error_code": result.error_code},
    )


def _evaluate(task: str, blobs: str, submission: str, result: str, cpus: str, *labels: str) -> None:
    """What `programbench eval` does for one instance. The command itself knows only the packaged tasks."""
    from programbench.constants import DOCKER_RUN_ARGS
    from programbench.eval.eval import EvaluationResult, Evaluator
    from programbench.utils.load_data import get_active_branches, get_ignored_branches, get_ignored_tests

    DOCKER_RUN_ARGS.extend(f"--label={label}" for label in labels if label)
    instance = msgspec.json.decode(Path(task).read_bytes())
    branches = get_active_branches(instance)
    evaluator = Evaluator(
        instance_id=instance["instance_id"].lower(),
        image_name=instance["image_name"],
        image_tag=instance["image_tag"],
        solution_branch="submission",
        submission_archive=Path(submission),
        blob_dir=Path(blobs),
        remove_hashes=instance["eval_clean_hashes"],
        tests_branches=branches,
        tests_by_branch={branch: instance["branches"][branch]["tests"] for branch in branches},
        ignored_tests=get_ignored_tests(instance),
        ignored_branches=get_ignored_branches(instance),
        docker_cpus=int(cpus),
    )
    try:
        outcome = evaluator.run()
    except UnicodeDecodeError:
        outcome = EvaluationResult(error_code="output_not_utf8")
    files.write_bytes(Path(result), outcome.model_dump_json(indent=2).encode())


if __name__ == "__main__":
    _evaluate(*sys.argv[1:])
