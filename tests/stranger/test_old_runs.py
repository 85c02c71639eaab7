"""A run folder that any release wrote opens whole, and gives the figures that it gave then."""

import csv
import json

import pytest
from support import ROOT

RUNS = ROOT / "tests/fixtures/runs"
pytestmark = pytest.mark.parametrize("run", sorted({RUNS / "0.1.0", *RUNS.glob("*")}), ids=lambda path: path.name)
REWARDS = {"oracle": 1, "nop": 0, "codex": 1, "claude-code": 1}


def assert_keeps(old, new, at="summary"):
    """A later release may add keys, and may change no value."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_keeps(value, new[key], f"{at}.{key}")
    elif isinstance(old, list):
        for index, pair in enumerate(zip(old, new, strict=True)):
            assert_keeps(*pair, f"{at}[{index}]")
    else:
        assert new == pytest.approx(old), at


def test_report_gives_every_figure_of_the_runs_own_summary(cbrun, run):
    report = json.loads(cbrun("report", run, "--format", "json").stdout)
    assert_keeps(json.loads((run / "summary.json").read_text()), report)
    assert {trial["label"]: trial["reward"] for trial in report["trials"]} == REWARDS
    assert report["aggregate"]["retried_tries"] == 1

    rows = csv.DictReader(cbrun("report", run, "--format", "csv").stdout.splitlines())
    assert {row["backend"]: float(row["reward"]) for row in rows} == REWARDS


def test_the_page_has_the_failed_tests_and_the_transcripts(cbrun, run):
    page = cbrun("report", run, "--format", "html").stdout
    failed = json.loads((run / "case000/nop/attempt-1/final_report.json").read_text())["tests"]
    assert failed[0]["id"] in page
    assert "ordinals.py" in page


def test_compare_pairs_its_agents(cbrun, run):
    assert "case000" in cbrun("compare", run, "codex", "nop").stdout


def test_exports_hold_the_transcripts_and_the_verdicts(cbrun, run):
    cbrun("export", "atif", run, "--out", "atif")
    for folder in ("codex/attempt-1-try-2", "claude-code/attempt-1"):
        steps = json.loads((cbrun.folder / "atif/case000" / folder / "trajectory.json").read_text())["steps"]
        assert "ordinals.py" in json.dumps([step.get("tool_calls") for step in steps])

    cbrun("export", "openhands", run, "--out", "openhands.jsonl")
    rows = [json.loads(path.read_text()) for path in cbrun.folder.glob("openhands/*/openhands.jsonl")]
    assert [row["instance_id"] for row in rows] == ["case000"] * len(REWARDS)

    cbrun("export", "public", run, "--out", "public")
    assert {trial["label"]: trial["reward"] for trial in cbrun.trials(cbrun.folder / "public")} == REWARDS
