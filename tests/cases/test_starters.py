"""The starter cases are sound: their references pass, and an empty workspace passes nothing."""

import pytest
from support import ROOT

CASES = ROOT / "cases"
STARTERS = sorted(path.parents[1].name for path in CASES.glob("*/source/manifest.json"))
STEPS = sorted((CASES / "case050" / "milestones").glob("step_*"))


def contents(*folders):
    return {(path.name, path.read_text()) for folder in folders for path in folder.glob("*.py")}


@pytest.mark.slow
@pytest.mark.parametrize("case", STARTERS)
def test_oracle_passes_every_test_and_nop_none(cbrun, case):
    cbrun("--cases-root", CASES, "--case", case, "--backend", "oracle", "--backend", "nop", "--out", cbrun.out)
    trials = {trial["backend"]: trial for trial in cbrun.trials()}
    oracle, nop = (cbrun.report(trials[backend]) for backend in ("oracle", "nop"))

    assert (oracle["reward"], oracle["needs_review"]) == (1, False)
    assert oracle["final"]["passed_count"] == oracle["final"]["total_count"] >= (5 if case == "case000" else 40)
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
