"""Harbor tasks in real containers."""

import subprocess
import tarfile

import pytest
from harbor.tasks import HARBOR_REWARDS, PREBUILT, TASKS, all_of, script, write_task
from network.servers import CompanyProxy, Site, proxy_url, serving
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


def test_missing_reward_is_no_verdict_says_why_and_earns_no_second_solve(everything):
    trial = everything[1]["forgetful", "nop"]
    assert (trial["outcome"], "wrote no reward" in trial["reason"], trial["tries"]) == ("infra_error", True, 1)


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


def test_replay_shows_the_reward_in_words(everything):
    cbrun, trials = everything
    replay = cbrun.out / trials["separate", "oracle"]["dir"] / "scripts" / "replay.sh"
    result = subprocess.run(["bash", replay, "judge"], capture_output=True, text=True, timeout=120)
    assert (result.stdout, "/logs/verifier/reward.txt: 1" in result.stderr) == ("", True)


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
    trial = solve(cbrun, contents, "echo done >/tmp/answer", "--retries", 0, status=1)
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


@pytest.mark.parametrize(
    ("settings", "agent", "verifier"),
    [
        ('[agent]\nnetwork_mode = "allowlist"\nallowed_hosts = ["a.test"]', "200 403 403", "200 200 200"),
        ('[verifier]\nnetwork_mode = "no-network"', "200 200 200", "403 403 403"),
    ],
)
def test_each_phase_reaches_what_the_task_gives_it(cbrun, settings, agent, verifier):
    # The stand-in names are known only to this test's own proxy, which the gateway goes through.
    with serving(Site) as site, serving(CompanyProxy) as company:
        probe = (
            'for host in a.test sub.a.test b.test; do exec 3<>"/dev/tcp/127.0.0.1/${http_proxy##*:}"; '
            f'printf "GET http://$host:{site.server_port}/ HTTP/1.1\\r\\n\\r\\n" >&3; '
            "read -r _ status _ <&3; echo $status; done | xargs"
        )
        contents = {
            "task.toml": PREBUILT + settings,
            "tests/test.sh": script(probe, "echo 1 >/logs/verifier/reward.txt"),
        }
        trial = solve(cbrun, contents, probe, env={"http_proxy": proxy_url(company)})
    assert cbrun.text(trial, "agent.log").strip() == agent
    assert cbrun.text(trial, "verifier/test-stdout.txt").strip() == verifier
