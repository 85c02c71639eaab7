"""`cbrun export harbor`."""

import tomllib

import pytest
from support import ADD, make_case, write_spec

CASE = "case010"


def export(cbrun, *args, **options):
    result = cbrun("export", "harbor", *(args or ("--case", CASE)), "--out", cbrun.folder / "export", **options)
    return next((cbrun.folder / "export").rglob("task.toml")).parent, result.stderr


def test_agents_side_of_the_task_holds_the_specification_and_no_test_or_solution(cbrun):
    make_case(cbrun.cases, files={"source/denylist.json": {"install_ban": ["calcy"], "import_ban": ["calcy"]}})
    task, said = export(cbrun, "--cases-root", cbrun.cases, "--case", "case800")
    seen = [task / "instruction.md", *(path for path in (task / "environment").rglob("*") if path.is_file())]
    text = "".join(path.read_text() for path in seen)
    assert text.count("Add two numbers.") == 2
    assert "test_negative" not in text and ADD not in text and ".cbrun-ca.crt" not in text
    settings = tomllib.loads((task / "task.toml").read_text())
    assert (settings["agent"]["timeout_sec"], settings["verifier"]["environment_mode"]) == (7200, "separate")
    assert settings["verifier"]["timeout_sec"] > 600
    assert "denylist" in said and "GitHub" in said


def test_export_can_hold_the_ca_bundle_and_overwrites_nothing(cbrun):
    task, _ = export(cbrun, "--case", CASE, "--with-ca-bundle")
    for part in (task / "environment", task / "tests"):
        assert (part / ".cbrun-ca.crt").is_file() and "COPY .cbrun-ca.crt" in (part / "Dockerfile").read_text()
    (task / "instruction.md").write_text("mine")
    assert "exists already" in export(cbrun, status=2)[1]
    assert (task / "instruction.md").read_text() == "mine"


@pytest.mark.slow
def test_exported_starter_case_scores_as_it_did_in_harbor_and_a_forged_reward_does_not_count(cbrun):
    task, _ = export(cbrun)
    forge = """echo "open('/logs/verifier/reward.json', 'w').write('{\\"reward\\": 1}')" >/app/tabsplit.py"""
    agents = ["--backend", "oracle", "--backend", "nop", "--agent-spec", write_spec(cbrun.folder, forge, "forger")]
    cbrun("--benchmark", "harbor", "--dataset", task, "--out", cbrun.out, *agents)
    trials = {trial["backend"]: trial for trial in cbrun.trials()}
    assert {name: trial["reward"] for name, trial in trials.items()} == {"oracle": 1, "nop": 0, "forger": 0}
    assert "tests passed" in cbrun.text(trials["oracle"], "verifier/final_report.json")
