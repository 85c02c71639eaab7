"""Turns a hidden suite into a Grading: the scripts that run it in a fresh container, and the reader of their report."""

import json
import os
from functools import cache, partial

import msgspec

from cbrun import docker
from cbrun.bundle import Bundle
from cbrun.case import AGENT_USER, TOOLS, Command, Evidence, Grading
from cbrun.errors import CannotRun
from cbrun.files import digest
from cbrun.images.build import ensure
from cbrun.images.runtime import HARNESS, TOOL_BASE
from cbrun.judge.suite import Suite
from cbrun.records import FinalReport
from cbrun.render import render

DEFAULT_TIMEOUT_SEC = 600
COW_FS = "/mnt/cb-substrate/cow_fs"


def suite_grading(suite: Suite) -> Grading:
    denylist = suite.denylist
    settings = {
        "command": suite.command,
        "test_files": suite.test_files,
        "workdir": suite.workdir,
        "evidence": suite.evidence,
        "junit_path": suite.junit_path,
        "acceptance_script": suite.acceptance_script,
        "expected_test_count": suite.expected_test_count,
        "import_ban": denylist.import_ban if denylist else (),
        "judge_bans": suite.judge_bans,
        "node_wrapper": bool(denylist and denylist.ecosystem == "npm"),
        "cow_fs": suite.cow_fs,
        "original_runner": suite.original_runner,
        "test_seed": suite.test_seed,
    }
    timeout_sec = max(suite.timeout_sec or 0, DEFAULT_TIMEOUT_SEC)
    complete = {**settings, "user": AGENT_USER, "timeout_sec": timeout_sec}
    return Grading(
        read=partial(read, as_root=suite.acceptance_script),
        commands=(_command("judge.sh"),),
        shell=_command("judge_shell.sh", "--shell"),
        scripts=_harness() + Bundle.of({"judge.json": json.dumps(complete, indent=2) + "\n"}),
        files=suite.files + Bundle.of({"task.toml": suite.task_toml} if suite.task_toml else {}),
        identity=digest(settings),
        submission_dir="/app",
        docker_args=_cow_mount() if suite.cow_fs else (),
        timeout_sec=suite.timeout_sec or DEFAULT_TIMEOUT_SEC,
        timeout_rule="at_least" if suite.timeout_sec else "default",
        grace_sec=30,
        calibrated=suite.has_reference and not suite.acceptance_script,
    )


@cache
def _command(name: str, *arguments: str) -> Command:
    return Command(name=name, script=render("judge/judge.sh.j2", python=f"{TOOLS}/python3", arguments=arguments))


@cache
def _harness() -> Bundle:
    return HARNESS + Bundle.of({name: render(f"judge/{name}.j2") for name in ("start.sh", "node.sh")})


def read(evidence: Evidence, *, as_root: bool = False) -> FinalReport:
    """`as_root`: the submission ran as root, so it may be what ended the judge or spoilt its report."""
    try:
        return msgspec.json.decode(evidence.output.read_bytes(), type=FinalReport)
    except (msgspec.DecodeError, OSError):
        pass
    if evidence.timed_out:
        reason = f"The tests ran out of their {evidence.timeout_sec:g} s. If they are slow, raise --test-timeout-sec."
        return FinalReport(reward=0, reason=reason, judge_timed_out=True)
    if evidence.oom_killed:
        return FinalReport(reward=0, reason="The tests ran out of memory.")
    if as_root and evidence.exit_code not in (1, 2, 126, 127):
        return FinalReport(
            reward=0,
            reason="run_acceptance.sh killed the judge, or wrote into its report.",
            judge_mode="run_acceptance",
        )
    error = f"The judge ended with status {evidence.exit_code} and gave no report. See judge.log."
    return FinalReport(reward=None, reason=error, judge_error=error)


def _cow_mount() -> tuple[str, ...]:
    """An anonymous volume is on the engine's own file system, and goes with its container."""
    volume = os.environ.get("CBRUN_COW_VOLUME")
    return "--mount", f"type=volume,{f'src={volume},' if volume else ''}dst={COW_FS}"


def require_cow_fs() -> None:
    """Raise CannotRun unless files can be cloned in the volume that the judge would get."""
    volume = os.environ.get("CBRUN_COW_VOLUME")
    if volume and docker.inspect("volume", volume) is None:
        raise CannotRun(f"CBRUN_COW_VOLUME names {volume}, but the engine has no such volume.")
    script = render("judge/try_reflink.sh.j2", folder=COW_FS)
    result = docker.attempt("run", "--rm", "--network=none", *_cow_mount(), ensure(TOOL_BASE).id, "sh", "-c", script)
    if result.status:
        where = f"the volume {volume}" if volume else "this engine's volumes"
        raise CannotRun(
            f"The tests need cow_fs, but files cannot be cloned in {where} ({result.complaint}). "
            "Create a volume on XFS or Btrfs, and name it in CBRUN_COW_VOLUME."
        )
