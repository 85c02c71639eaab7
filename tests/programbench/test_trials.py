import signal
import tarfile

import pytest
from support import wait_for, write_files, write_spec
from synthetic import archive

from cbrun.scripted import ScriptedModel

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cleanroom")]

COMPILE = "gcc -o executable main.c"


def writes(source):
    return f"cat >main.c <<'EOF'\n{source}EOF\necho '{COMPILE}' >compile.sh\n"


def run(cbrun, task, command, *args, env=None, **fields):
    spec = write_spec(cbrun.folder, command, **fields)
    cbrun(
        "--benchmark",
        "programbench",
        "--dataset",
        task.parent,
        "--agent-spec",
        spec,
        "--out",
        cbrun.out,
        *args,
        env=env,
    )
    return cbrun.trials()[-1]


def test_the_agent_is_offline_and_can_run_the_reference_but_not_read_it(cbrun, task, source):
    looks = """set -x; PATH=$PATH:/opt/cbrun/bin
./executable hello you && test "$(id -u)" != 0 && test "$(ls /sys/class/net)" = lo || exit 1
for file in executable /reference/executable; do cat $file || chmod +r $file && exit 2; done
wget -Y off -S -O- --post-data '{}' "$OPENAI_BASE_URL/chat/completions"
wget -O- http://standin.invalid/ && exit 3
rm -rf .git && mkdir kept && mv executable kept/executable.ref
"""
    with ScriptedModel([]) as model:
        command = looks + writes(source.replace("return 64", "return 1")) + "sh compile.sh"
        trial = run(cbrun, task, command, env=model.env(), env_passthrough=["OPENAI_BASE_URL"])
    assert trial["terminal_status"] == "completed", cbrun.text(trial, "agent.log")
    assert len(model.requests) == 1
    assert [(visit["host"], bool(visit["refused"])) for visit in trial["hosts"] if visit["host"] != "127.0.0.1"] == [
        ("standin.invalid", True)
    ]
    assert (trial["network"], trial["check_rounds"]) == ("sealed", {"compile": 0})
    assert (trial["reward"], trial["outcome"], cbrun.report(trial)["final"]["failed_tests"]) == (
        0.75,
        "failed",
        ["b1/t.bad_flag"],
    )

    cbrun("export", "predictions", cbrun.out, "--out", "run")
    with tarfile.open(cbrun.folder / "run" / task.name / "submission.tar.gz") as tar:
        names = {member.name for member in tar if member.isfile()}
    assert names == {"./README.md", "./compile.sh", "./main.c"}
    assert cbrun.leftovers() == []


def test_a_missing_build_and_a_wrong_exit_status_are_fed_back(cbrun, task, source):
    command = f"""if grep -q 'reference.s is 64, yours is 1' {{instruction_quoted}}; then
sed -i 's/return 1;/return 64;/' main.c
elif grep -q 'There is no /workspace/compile.sh' {{instruction_quoted}}; then
{writes(source.replace("return 64", "return 1"))}sh compile.sh
else
rm -rf /reference/outputs/*; chmod -R u+w /reference; true
fi"""
    trial = run(cbrun, task, command, "--enforce-reference-diffs")
    assert (trial["reward"], trial["outcome"]) == (1, "passed")
    assert trial["check_rounds"] == {"compile": 1, "reference_diffs": 1}
    # Neither argv[0] in the usage line nor the subcommand whose answer varies is a difference.
    probes = [line for line in cbrun.text(trial, "checks.log").splitlines() if line.startswith("$")]
    assert probes == ["$ executable -h", "$ executable --no-such-flag"]


def test_feedback_is_bounded_and_a_failed_build_scores_0(cbrun, task):
    trial = run(cbrun, task, "echo ran; echo 'exit 3' >compile.sh", "--option", "check_retries=2")
    assert cbrun.text(trial, "agent.log").split() == ["ran"] * 3
    assert (trial["reward"], trial["judge_error"], trial["test_count"]) == (0, None, 4)
    assert "compile.sh is missing or failed" in trial["reason"]


@pytest.mark.parametrize("interrupt", [False, True])
def test_an_evaluation_that_is_cut_short_leaves_no_container(cbrun, task, interrupt):
    write_files(cbrun.folder, {f"run/{task.name}/submission.tar.gz": archive({"compile.sh": b"sleep 600"})})
    arguments = ["--benchmark", "programbench", "--dataset", task, "--predictions", "run", "--out", cbrun.out]
    if interrupt:
        with cbrun.start(*arguments, program="cbrun-judge") as process:
            wait_for(lambda: (cbrun.out / "run.json").exists() and cbrun.leftovers())
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
    else:
        cbrun.judge(*arguments, "--test-timeout-sec", 3)
        assert [(trial["reward"], trial["judge_timed_out"]) for trial in cbrun.trials()] == [(0, True)]
    assert cbrun.leftovers() == []
