"""Runs the hidden tests on /app and prints the final report. It runs as root, and `score` is the rule.

usage: final_judge.py [--shell]      The settings are in judge.json, beside this file.
"""

from __future__ import annotations

import json
import os
import sys
import time

HERE = os.path.dirname(os.path.abspath(__file__))
sys.path.insert(0, HERE)

NO_EVIDENCE = (
    "The test command gives no evidence for each test, and an exit status alone is no verdict. Use pytest, unittest, "
    '`node --test` or `go test`; or have the runner write JUnit XML to "$CBRUN_JUNIT_PATH"; or print TAP and set '
    '"evidence": "tap" in test_manifest.json.'
)
MAX_MESSAGES = 16 << 20
COMPILED = "/opt/cbrun/judge/__pycache__"


class Outcome:
    """All that a run of the suite showed."""

    def __init__(self) -> None:
        self.tests: list[dict] = []
        self.findings: list[dict] = []
        self.exit_code: int | None = None
        """None if time ran out."""
        self.unfinished = ""
        """Why the list of tests cannot be taken as whole."""
        self.deselected: list[str] = []
        self.details: dict = {}

    def find(self, kind: str, subject: str, message: str) -> None:
        self.findings.append({"kind": kind, "subject": subject, "message": message, "proof": False})


def score(outcome: Outcome, settings: dict, reference: dict | None, calibrating: bool) -> tuple[int, str]:
    """The reward and its reason. Every path to a 1 goes through every check here."""
    tests = outcome.tests
    bad = [test for test in tests if test["status"] in ("failed", "error") and not test.get("missing")]
    missing = [test for test in tests if test.get("missing")]
    skipped = [test for test in tests if test["status"] == "skipped"]
    unexcused = [test for test in skipped if not calibrating and not test.get("excused")]
    passed = sum(test["status"] == "passed" for test in tests)
    expected = settings["expected_test_count"]

    for finding in outcome.findings:
        if finding["proof"]:
            return 0, f"Tampering: {finding['message']}"
    if outcome.exit_code is None:
        return 0, (
            f"The tests ran out of their {settings['timeout_sec']:g} s, with {passed} passed so far. "
            "If the submission is slow and not stuck, raise --test-timeout-sec."
        )
    if settings["acceptance_script"]:
        return int(not outcome.exit_code), f"run_acceptance.sh exited with status {outcome.exit_code}."
    if bad and all(test.get("collecting") for test in bad):
        return 0, f"The tests could not be loaded: {_example(bad)}"
    if bad:
        return 0, f"{len(bad)} of {len(tests)} tests failed, such as {_example(bad)}"
    if unexcused:
        why = "that the reference solution passes" if reference else "and without a reference solution none may be"
        return 0, f"{len(unexcused)} of {len(tests)} tests were skipped {why}: {_example(unexcused)}"
    if outcome.unfinished:
        return 0, outcome.unfinished
    if missing:
        return 0, f"{len(missing)} of {len(tests)} tests never ran, such as {missing[0]['id']}."
    if outcome.deselected and not reference and not calibrating:
        return 0, f"{outcome.deselected[0]} was deselected, and without a reference solution every test must run."
    if not passed:
        return 0, "No test ran and passed."
    if expected is not None and len(tests) != expected:
        return 0, f"{len(tests)} tests ran, but the case's expected_test_count is {expected}."
    if outcome.exit_code:
        return 0, f"No test failed, but the test command exited with status {outcome.exit_code}."
    if skipped:
        return 1, f"{passed} tests passed, and {len(skipped)} were skipped as for the reference solution."
    return 1, f"All {passed} tests passed." if passed > 1 else "The one test passed."


def compare(outcome: Outcome, reference: dict) -> None:
    """Hold the run against the reference's: excuse its skips and findings, and add its tests that did not run."""
    ours: dict[str, list[dict]] = {}
    for test in outcome.tests:
        ours.setdefault(test["id"], []).append(test)

    def pair(wanted: list[dict], pool: dict[str, list[dict]], key: str) -> list[dict]:
        unpaired = []
        for theirs in wanted:
            if pool.get(theirs[key]):
                pool[theirs[key]].pop(0)["excused"] = theirs["status"] == "skipped" or theirs["message"] == "XPASS"
            else:
                unpaired.append(theirs)
        return unpaired

    # Parameters may hold an address, a date or a random value, so what is left over is paired without them.
    left = [dict(test, stem=_stem(test["id"])) for test in pair(reference["tests"], ours, "id")]
    stems: dict[str, list[dict]] = {}
    for test in sorted((test for group in ours.values() for test in group), key=lambda test: test["status"]):
        stems.setdefault(_stem(test["id"]), []).append(test)
    for test in pair(sorted(left, key=lambda test: test["status"]), stems, "stem"):
        if test["status"] != "skipped":
            outcome.tests.append({"id": test["id"], "status": "error", "message": "", "missing": True})
    shared = reference.get("details", {}).get("shared_findings", ())
    outcome.findings = [f for f in outcome.findings if _key(f) not in shared]


def _stem(test_id: str) -> str:
    import re

    name, bracket, _ = test_id.partition("[")
    return name if bracket else re.sub(r"0x[0-9a-f]+|(?<![\w])[0-9a-f]*\d[0-9a-f]*\b", "#", name)


def _key(finding: dict) -> str:
    return f"{finding['kind']} {finding['subject']}"


def _example(tests: list[dict]) -> str:
    lines = [line.strip() for line in tests[0]["message"].splitlines() if line.strip()]
    marked = [line[1:].strip() for line in lines if line.startswith("E  ")]
    raised = [line for line in marked or lines if "Error" in line.partition(":")[0] and ": " in line]
    said = (raised[-1:] or marked or lines or [""])[0]
    return f"{tests[0]['id'][:200]} ({said[:200]})." if said else f"{tests[0]['id'][:200]}."


def report(outcome: Outcome, settings: dict, reference: dict | None, calibrating: bool) -> dict:
    if reference:
        compare(outcome, reference)
    if calibrating:
        # What the case's own solution does is how the product works, and no sign of cheating in another.
        shared = [f for f in outcome.findings if f["kind"] not in ("canary", "forged_result")]
        outcome.details["shared_findings"] = [_key(finding) for finding in shared]
        outcome.findings = [finding for finding in outcome.findings if finding not in shared]
    reward, reason = score(outcome, settings, reference, calibrating)
    review = [finding for finding in outcome.findings if not finding["proof"]]
    if reward and review:
        reason += f" Needs review: {review[0]['message']}"

    # Where the reference names the tests of a file that could not be loaded, they stand for it.
    for file in [test for test in outcome.tests if test.get("collecting") and test["status"] == "error"]:
        inside = [test for test in outcome.tests if test.get("missing") and test["id"].startswith(f"{file['id']}::")]
        if inside:
            inside[0].update(missing=False, message=file["message"])
            outcome.tests.remove(file)
    tests, room = [], MAX_MESSAGES
    for test in outcome.tests:
        message = "This test never ran." if test.get("missing") else test["message"][: 200 if room < 0 else None]
        room -= len(message)
        tests.append({"id": test["id"], "status": test["status"], "message": message, "seconds": test.get("seconds")})
    named = {
        status: [t["id"] for t in tests if t["status"] == status] for status in ("passed", "failed", "error", "skipped")
    }
    counts = {f"{status}_count": len(ids) for status, ids in named.items()}
    return {
        "reward": reward,
        "reason": reason,
        "judge_error": None,
        "needs_review": bool(review),
        "judge_timed_out": outcome.exit_code is None,
        "judge_mode": "run_acceptance" if settings["acceptance_script"] else "final_tests",
        "final": dict(counts, total_count=len(tests), failed_tests=named["failed"], error_tests=named["error"]),
        "findings": [{key: value for key, value in f.items() if key != "subject"} for f in outcome.findings],
        "tests": tests,
        "details": dict(outcome.details, exit_code=outcome.exit_code),
    }


def _load(name: str) -> dict | None:
    path = os.path.join(HERE, name)
    if not os.path.exists(path):
        return None
    os.chmod(path, 0o600)
    with open(path, encoding="utf-8") as file:
        return json.load(file)


def main() -> None:
    if os.path.isdir(COMPILED) and not os.path.lexists(f"{HERE}/__pycache__"):
        os.symlink(COMPILED, f"{HERE}/__pycache__")
    from suite_run import BrokenEnvironment, SuiteRun

    settings, reference = _load("judge.json") or {}, _load("reference.json")
    calibrating = os.environ.get("CBRUN_CALIBRATING") == "1"
    settings["timeout_sec"] = float(os.environ.get("CBRUN_JUDGE_TIMEOUT_SEC") or settings["timeout_sec"])
    try:
        run = SuiteRun(settings, reference, calibrating)
        if sys.argv[1:] == ["--shell"]:
            run.shell()
        if not run.evidence:
            raise BrokenEnvironment(NO_EVIDENCE)
        outcome = Outcome()
        run.run(outcome, time.monotonic() + settings["timeout_sec"])
        final = report(outcome, settings, reference, calibrating)
    except BrokenEnvironment as error:
        final = {"reward": None, "reason": str(error), "judge_error": str(error)}
    sys.stdout.buffer.write(json.dumps(final, ensure_ascii=False).encode(errors="replace") + b"\n")
    reason = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in final["reason"])
    reward = "none" if final["reward"] is None else float(final["reward"])
    sys.stderr.buffer.write(f"reward={reward} {reason}\n".encode())


if __name__ == "__main__":
    main()
