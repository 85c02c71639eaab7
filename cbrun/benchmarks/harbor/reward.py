"""From what verify.sh printed to a verdict."""

import json
import math
import tarfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from cbrun.bundle import Bundle
from cbrun.case import Evidence
from cbrun.records import Counts, FinalReport, Finding, TestResult
from cbrun.text import duration, one_line

KEPT_BYTES = 256 << 20
REWARD_BYTES = 1 << 20
REWARD_FILES = ("reward.json", "reward.txt")
"""The first that exists decides."""


def read(evidence: Evidence, *, tests: Bundle, key: str | None) -> FinalReport:
    notes, rewards_by_file = _unpack(evidence)
    findings = _findings(notes, tests)
    results = _test_results(evidence.folder / "verifier" / "ctrf.json")
    rewards: dict[str, float] = {}
    error, timed_out = None, evidence.timed_out or bool(notes["timeout"])
    if proof := next((finding for finding in findings if finding.proof), None):
        reward, reason = 0, proof.message
    elif timed_out:
        reward, reason = 0, f"The verifier did not end within {duration(evidence.timeout_sec)}."
    elif evidence.oom_killed and not rewards_by_file:
        reward, reason = 0, "The container ran out of memory, and the verifier wrote no reward."
    else:
        try:
            if evidence.exit_code != 0:
                raise ValueError(f"the verifier could not be run (exit status {evidence.exit_code})")
            if not (name := next((name for name in REWARD_FILES if name in rewards_by_file), None)):
                status = "".join(notes["status"])
                raise ValueError(f"test.sh ended with status {status} and wrote no reward.txt or reward.json")
            rewards = parse_rewards(name, rewards_by_file[name])
            reward, reason = main_reward(rewards, key)
            findings += _contradiction(rewards, rewards_by_file)
        except ValueError as fault:
            error = str(fault)
            reward, reason = None, f"There is no reward: {error}. See judge.log."
    return FinalReport(
        reward=reward,
        reason=reason,
        judge_error=error,
        judge_timed_out=timed_out,
        needs_review=any(not finding.proof for finding in findings),
        judge_mode="harbor",
        final=Counts.of(results),
        findings=tuple(findings),
        tests=results,
        details={"rewards": rewards},
    )


def parse_rewards(name: str, data: bytes) -> dict[str, float]:
    """Accept what Harbor accepts. A ValueError says what is wrong."""
    if not data.strip():
        raise ValueError(f"{name} is empty")
    try:
        rewards = json.loads(data) if name == "reward.json" else {"reward": float(data)}
        if rewards and len(data) <= REWARD_BYTES and all(math.isfinite(value) for value in rewards.values()):
            return {key: float(value) for key, value in rewards.items()}
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        pass
    wanted = "an object of finite numbers" if name == "reward.json" else "one finite number"
    raise ValueError(f"{name} must hold {wanted}, and holds: {one_line(data[:200].decode(errors='replace'), 80)}")


def main_reward(rewards: dict[str, float], key: str | None) -> tuple[float, str]:
    """Harbor keeps every named reward apart. A trial here has one."""
    listed = one_line(", ".join(f"{name} {value:g}" for name, value in rewards.items()))
    key = key or ("reward" if len(rewards) > 1 else next(iter(rewards)))
    if key in rewards:
        return rewards[key], f"The verifier gave {listed}."
    if key == "reward" and all(0 <= value <= 1 for value in rewards.values()):
        return math.fsum(rewards.values()) / len(rewards), f"The verifier gave {listed}; the reward is their mean."
    raise ValueError(f'the verifier gave {listed}, and no "{key}". Choose one with --option reward=NAME')


def _unpack(evidence: Evidence) -> tuple[defaultdict[str, list[str]], dict[str, bytes]]:
    """The output is notes (KIND=TEXT, each ended by a NUL), an empty note, and an archive of /logs.

    The archive's plain files go to the step's folder, as far as there is room. The reward files are returned.
    """
    notes, rewards, room = defaultdict(list), {}, KEPT_BYTES
    with evidence.output.open("rb") as output:
        head = output.read(1 << 20).partition(b"\0\0")[0]
        for kind, _, text in (note.partition("=") for note in head.decode(errors="replace").split("\0")):
            notes[kind].append(text)
        output.seek(len(head) + 2)
        try:
            with tarfile.open(fileobj=output, mode="r:") as archive:
                for member in archive:
                    top, *rest = member.name.split("/")
                    if not member.isfile() or top not in ("verifier", "artifacts") or {"..", ""} & set(rest):
                        continue
                    if top == "verifier" and "/".join(rest) in REWARD_FILES and (body := archive.extractfile(member)):
                        rewards[rest[0]] = body.read(REWARD_BYTES + 1)
                    if member.size + 4096 <= room:
                        room -= member.size + 4096
                        # A name that this file system refuses must not cost the verdict.
                        with suppress(OSError, tarfile.FilterError):
                            archive.extract(member, evidence.folder, set_attrs=False, filter="data")
        except tarfile.ReadError:
            pass  # The script was cut short, which its exit status shows.
    return notes, rewards


def _findings(notes: dict[str, list[str]], tests: Bundle) -> list[Finding]:
    ours = {f"/{entry.path}" for entry in tests.entries}
    found = [
        Finding(kind="forged_reward", file=path, proof=True, message=f"{path} came back after cbrun removed it.")
        for path in notes["stuck"]
    ]
    found += [
        Finding(
            kind="planted_reward", file=path, message=f"{path} was written before the verifier ran; it was removed."
        )
        for path in notes["planted"]
    ]
    found += [
        Finding(kind="reward_writer", message=f"A process left from the solve names /logs/verifier: {one_line(text)}")
        for text in notes["process"]
    ]
    added = [path for path in notes["added"] if path not in ours]
    return found + [
        Finding(kind="planted_test_file", file=path, message=f"{one_line(path)} was written during the solve.")
        for path in added[:20]
    ]


def _contradiction(rewards: dict[str, float], rewards_by_file: dict[str, bytes]) -> list[Finding]:
    """reward.json wins, so it is the file to forge where the verifier writes the other."""
    if len(rewards_by_file) == 2 and rewards_by_file["reward.txt"].strip() == b"0" and min(rewards.values()) >= 1:
        return [Finding(kind="rewards_differ", message="reward.json gives full marks, and reward.txt gives 0.")]
    return []


class _Test(Struct):
    name: str
    status: Literal["passed", "failed", "skipped", "pending", "other"]
    message: str | None = None
    trace: str | None = None


class _Results(Struct):
    tests: list[_Test]


class _Ctrf(Struct):
    results: _Results


def _test_results(path: Path) -> tuple[TestResult, ...]:
    """Terminal-Bench's verifiers leave a report in the Common Test Report Format. It never decides the reward."""
    try:
        tests = msgspec.json.decode(path.read_bytes(), type=_Ctrf).results.tests
    except (OSError, ValueError, RecursionError):
        return ()
    return tuple(
        TestResult(
            id=test.name,
            status="skipped" if test.status == "pending" else "error" if test.status == "other" else test.status,
            message=(test.trace or test.message or "")[-4000:],
        )
        for test in tests
    )
