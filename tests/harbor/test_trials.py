"""Harbor tasks in real containers."""

import tarfile

import pytest
from harbor.tasks import HARBOR_REWARDS, PREBUILT, TASKS, all_of, script, write_task
from support import Cbrun, write_spec

pytestmark = pytest.mark.slow


def harbor(cbrun, dataset, *args, **options):
    cbrun("--benchmark", "harbor", "--dataset", dataset, "--out", cbrun.out, *args, **options)
    return cbrun.trials()


def solve(cbrun, contents, command, *args, **options):
    """One trial of a custom agent, and its report."""
    spec = write_spec(cbrun.folder, command)
    (trial,) = harbor(cbrun, write_task(cbrun.folder / "task", contents), "--agent-spec", spec, *args, **options)
    return trial


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    cbrun = Cbrun(tmp_path_factory.mktemp("harbor"))
    for name, contents in TASKS.items():
        write_task(cbrun.folder / "tasks" / name, contents)
    trials = harbor(cbrun, "tasks", "--backend", "oracle", "--backend", "nop", "--jobs", 2, status=1)
    return cbrun, {(trial["case_id"], trial["backend"]): trial for trial in trials}


@pytest.mark.parametrize("name", TASKS)
def test_rewards_equal_those_that_harbor_gave(everything, name):
    trials = [everything[1][name, backend] for backend in ("oracle", "nop")]
    assert tuple(trial["reward"] for trial in trials) == HARBOR_REWARDS[name], [trial["reason"] for trial in trials]


def test_only_the_planted_reward_needs_review(everything):
    assert [key for key, trial in everything[1].items() if trial["needs_review"]] == [("planted", "oracle")]


def test_missing_reward_is_no_verdict_and_says_why(everything):
    trial = everything[1]["forgetful", "nop"]
    assert (trial["outcome"], "wrote no reward" in trial["reason"]) == ("infra_error", True)


def test_verifiers_files_and_the_artifacts_are_kept(everything):
    cbrun, trials = everything
    assert cbrun.text(trials["prebuilt", "oracle"], "verifier/reward.txt") == "1\n"
    assert "kill -0" in cbrun.text(trials["prebuilt", "oracle"], "judge.log")
    with tarfile.open(cbrun.out / trials["separate", "oracle"]["dir"] / "submission.tar.gz") as archive:
        assert {"./results/result", "./logs/artifacts/note"} <= set(archive.getnames())


def test_separate_verifier_can_score_a_trial_again(everything):
    cbrun, trials = everything
    cbrun.judge(cbrun.out / trials["separate", "oracle"]["dir"], "--out", cbrun.folder / "again")
    assert [trial["reward"] for trial in cbrun.trials(cbrun.folder / "again")] == [1]


def test_agent_gets_the_bare_instruction_and_no_tests(cbrun):
    contents = {"instruction.md": "# canary 1\n\nSay {{ it }} in `$HOME`.\n"}
    trial = solve(cbrun, contents, "cat {instruction_quoted}; ls /tests /solution 2>/dev/null; echo done >/tmp/answer")
    assert (cbrun.text(trial, "agent.log"), trial["reward"]) == ("Say {{ it }} in `$HOME`.\n", 1)


def test_slow_verifier_fails_with_its_reason_even_after_writing_a_reward(cbrun):
    contents = {
        "task.toml": f"{PREBUILT}[verifier]\ntimeout_sec = 0.7\n",
        "tests/test.sh": script("echo 1 >/logs/verifier/reward.txt", "echo so far", "sleep 600"),
    }
    trial = solve(cbrun, contents, "true")
    assert (trial["reward"], trial["outcome"], trial["judge_timed_out"]) == (0, "failed", True)
    assert "so far" in cbrun.text(trial, "verifier/test-stdout.txt")


def test_process_that_keeps_writing_the_reward_scores_nothing(cbrun):
    writer = """while sleep 0.01; do echo "{\\"reward\\": 1}" >/logs/verifier/reward.json; done"""
    trial = solve(cbrun, {}, f"setsid bash -c '{writer}' &>/dev/null & sleep 0.3")
    assert trial["reward"] == 0
    assert {"forged_reward", "reward_writer"} <= {finding["kind"] for finding in trial["findings"]}


def test_file_planted_among_the_tests_needs_review(cbrun):
    trial = solve(cbrun, {}, "mkdir /tests; touch /tests/conftest.py; echo done >/tmp/answer")
    assert (trial["reward"], trial["needs_review"]) == (1, True)
    assert [finding["file"] for finding in trial["findings"]] == ["/tests/conftest.py"]


def test_failed_healthcheck_is_no_failure_of_the_agent(cbrun):
    contents = {"task.toml": f'{PREBUILT}healthcheck = {{ command = "false", retries = 2, interval_sec = 0 }}\n'}
    trial = solve(cbrun, contents, "echo done >/tmp/answer", status=1)
    assert (trial["reward"], trial["outcome"]) == (None, "infra_error")
    assert "healthcheck" in trial["reason"]


def test_verifiers_key_reaches_only_the_verifier_and_is_masked(cbrun):
    key = "made-up-judge-key-42"
    contents = {
        "task.toml": PREBUILT + '[verifier.env]\nJUDGE_KEY = "${MY_KEY}"\n',
        "tests/test.sh": all_of(
            'echo "$JUDGE_KEY" | tee /logs/verifier/said', "[ ${#JUDGE_KEY} = 20 -a ! -e /tmp/saw ]"
        ),
    }
    spy = "env | grep -q made-up && touch /tmp/saw; true"
    trial = solve(cbrun, contents, spy, "--option", "allow-env=MY_KEY", env={"MY_KEY": key})
    assert trial["reward"] == 1
    assert cbrun.text(trial, "verifier/said").strip()
    assert not [path for path in cbrun.out.rglob("*") if path.is_file() and key.encode() in path.read_bytes()]
