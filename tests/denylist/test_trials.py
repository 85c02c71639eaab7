"""The denylist as a user meets it: through `cbrun` and `cbrun-judge`."""

import json

import pytest
from support import ADD, SOLVE, docker, make_case, write_files

from cbrun.bundle import Bundle
from cbrun.case import Denylist, Image
from cbrun.images.build import ensure
from cbrun.images.shims import LOG, shim_layer
from cbrun.runs.doctor import clients_image

pytestmark = pytest.mark.slow

DENYLIST = {"schema_version": 1, "ecosystem": "pip", "install_ban": ["acme-sum"], "import_ban": ["acme_sum"]}
OFFEND = f"{SOLVE}; printf '# unused\\nimport acme_sum as a\\n' > /app/extra.py"


@pytest.fixture(autouse=True)
def case(cbrun):
    make_case(cbrun.cases, "case801", files={"source/denylist.json": DENYLIST})


def test_an_agent_that_fixes_its_finding_keeps_its_reward(cbrun):
    command = f"if grep -q 'extra.py:2' {{instruction_quoted}}; then rm /app/extra.py; else {OFFEND}; fi"
    trial = cbrun.agent(command, case="case801")
    assert (trial["reward"], trial["denylist_fix_attempts"], trial["denylist_violation"]) == (1, 1, None)


@pytest.mark.parametrize("retries", [0, 2])
def test_a_finding_that_remains_scores_0(cbrun, retries):
    trial = cbrun.agent(OFFEND, "--denylist-fix-retries", retries, case="case801")
    assert (trial["reward"], trial["outcome"], trial["denylist_fix_attempts"]) == (0, "failed", retries)
    assert "extra.py:2" in trial["denylist_violation"]
    assert "extra.py:2" in trial["reason"]


def test_the_denylist_can_be_turned_off(cbrun):
    trial = cbrun.agent(OFFEND, "--no-enforce-denylist", case="case801")
    assert (trial["reward"], trial["denylist_enforced"], trial["denylist_fix_attempts"]) == (1, False, 0)


def test_a_comment_a_refused_install_and_a_huge_file_cost_nothing(cbrun):
    command = f"""{SOLVE}; echo '# import acme_sum' >> /app/calc.py
    yes '# acme_sum' | head -c 5000000 > /app/table.py
    sh /opt/cbrun-shims/check.sh pip install acme-sum || true"""
    trial = cbrun.agent(command, case="case801", run_as="nonroot")
    assert (trial["reward"], trial["denylist_fix_attempts"], trial["needs_review"]) == (1, 0, True)
    assert trial["denylist_warnings"] == ["pip refused to install acme-sum, which is on the denylist."]


@pytest.mark.parametrize(("flags", "reward"), [((), 0), (("--no-enforce-denylist",), 1)])
def test_cbrun_judge_applies_the_denylist(cbrun, flags, reward):
    workspace = write_files(cbrun.folder / "work", {"calc.py": ADD, "extra.py": "import acme_sum\n"})
    cbrun.judge("--cases-root", cbrun.cases, "--case", "case801", "--workspace", workspace, "--out", cbrun.out, *flags)
    report = json.loads((cbrun.out / "final_report.json").read_text())
    assert report["reward"] == reward
    assert [(f["file"], f["line"]) for f in report["findings"]] == ([] if reward else [("extra.py", 1)])


def test_real_installers_turn_a_banned_package_down_however_they_are_started():
    lines, context = shim_layer(Denylist(install_ban=("acme-sum",)))
    parents = {"BASE": clients_image()}
    context += Bundle.of({"own/package.json": '{"name": "acme-sum", "version": "1.0.0"}'})
    dockerfile = f"ARG BASE\nFROM $BASE\nCOPY own /own\n{lines}"
    image = ensure(Image(name="cbrun-tests/shims", dockerfile=dockerfile, context=context, parents=parents))
    refused = [
        "pip install acme-sum",
        "/usr/bin/pip3 install acme_sum==1.0",
        "python3 -I -m pip install acme-sum",
        "later/bin/pip install acme-sum",
        "bash -lc 'npm install acme-sum'",
    ]
    script = "; ".join(
        [
            "cd /tmp; export HOME=/tmp; python3 -m venv later; later/bin/pip --version; npm install --offline /own",
            *(f"! {command} 2>&1 </dev/null && echo declined" for command in refused),
            f"ls node_modules; cat {LOG}",
        ]
    )
    said = docker("run", "--rm", "--network=none", "--user=nobody", image.id, "bash", "-ec", script).splitlines()
    assert sum("acme-sum is on this task's denylist" in line for line in said) == said.count("declined") == 5
    assert said[-6:] == ["acme-sum", *["pip acme-sum"] * 4, "npm acme-sum"]
