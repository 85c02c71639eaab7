"""The starter cases are sound: their references pass, and an empty workspace passes nothing."""

import re

import pytest
from support import ROOT

CASES = ROOT / "cases"
STARTERS = sorted(path.parents[1].name for path in CASES.glob("*/source/manifest.json"))
STEPS = sorted((CASES / "case050" / "milestones").glob("step_*"))


def contents(*folders):
    return {(path.name, path.read_text()) for folder in folders for path in folder.glob("*.py")}


@pytest.mark.slow
def test_check_finds_every_starter_sound(cbrun):
    out = cbrun("check", "--all").stdout
    rows = [line.split(None, 1) for line in out.splitlines() if line.startswith("  ")]
    assert {status for status, _ in rows} == {"ok"}, out
    assert any(re.match("gate .*scores 1", row) for _, row in rows)
    counts = [int(number) for number in re.findall(r"(?m)^  ok +reference .*1, 1, 1 with the same (\d+) tests", out)]
    assert len(counts) == len(STARTERS) and min(counts[1:]) >= 40


@pytest.mark.slow
def test_oracle_passes_every_test_and_nop_none(cbrun):
    cbrun("--case", "case010", "--backend", "oracle", "--backend", "nop", "--out", cbrun.out)
    oracle, nop = map(cbrun.report, cbrun.trials())

    assert (oracle["reward"], oracle["needs_review"], oracle["final"]["passed_count"]) == (1, False, 80)
    assert (nop["reward"], nop["judge_error"], nop["final"]["passed_count"]) == (0, None, 0)


@pytest.mark.slow
def test_oracle_passes_every_step(cbrun):
    cbrun("--cases-root", CASES, "--case", "case050", "--backend", "oracle", "--step-mode", "--out", cbrun.out)
    (trial,) = cbrun.trials()

    assert trial["reward"] == 1
    assert [step["reward"] for step in trial["steps"]] == [1, 1, 1, 1]


def test_steps_add_up_to_the_whole_case():
    case = CASES / "case050"
    for name in ("Full_PRD.md", "Interface_Contract.md"):
        assert (case / "public" / name).read_text() == "\n".join((step / name).read_text() for step in STEPS)
    assert contents(case / "milestones/final/tests") == contents(*(step / "tests" for step in STEPS))
    assert contents(case / "milestones/gt/code") == contents(STEPS[-1] / "code")
