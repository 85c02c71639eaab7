"""The solve phase, with real containers."""

import json
import os
import subprocess
import tarfile

import pytest
from support import ADD, SOLVE, docker, make_case, wait_for, write_files, write_spec

pytestmark = pytest.mark.slow

BIG_PRD = "# Calc\n\n" + "Add two numbers, and mind the carry.\n" * 5600 + "THE-END\n"
SPEC_EXAMPLE = {
    "name": "acme",
    "env_passthrough": ["ACME_KEY"],
    "setup_script": 'mkdir -p "$HOME/.acme"',
    "command": 'acme --model {model_quoted} --cwd {workdir_quoted} "$(cat {instruction_quoted})" 2>&1'
    " | tee {log_quoted}",
}
ACME = f"""#!/bin/bash
echo "model=$2 cwd=$4 key=${{#ACME_KEY}}"
test -d ~/.acme && echo "setup ran" >&2
[[ $5 == *THE-END* ]] && echo "prd inline"
[[ $5 == */environment/prd/Full_PRD.md* ]] && tail -n 1 /environment/prd/Full_PRD.md
[[ $2 != *child* ]] || sleep 600 &
{SOLVE}
[[ $2 != *three* ]] || exit 3
"""


def acme(cbrun, model, prd="# Calc\nTHE-END\n"):
    """The example spec, unchanged, in a case whose image has the CLI."""
    make_case(cbrun.cases, prd=prd)
    write_files(cbrun.folder, {"acme": ACME, "acme.json": SPEC_EXAMPLE | INSTALLED})
    return cbrun.trial("--agent-spec", "acme.json", "--model", model, env={"ACME_KEY": "acme-0123456789"})


INSTALLED = {"files": ["acme"], "install_script": "install acme /usr/local/bin/"}


def test_the_example_spec_works_and_logs_each_line_once(cbrun):
    trial = acme(cbrun, "dummy/it's a $model")
    assert (trial["reward"], trial["terminal_status"], trial["setup_ok"]) == (1, "completed", True)
    assert (
        cbrun.text(trial, "agent.log") == "model=dummy/it's a $model cwd=/app key=15\nsetup ran\nprd inline\nTHE-END\n"
    )
    assert trial["env_keys"] == ["ACME_KEY"]
    assert not trial["prompt_by_reference"]
    assert set(trial["logs"].values()) == {"agent.log", "agent_setup.log", "judge.log", "final_report.json"}


def test_a_specification_too_long_for_an_argument_is_pointed_to(cbrun):
    trial = acme(cbrun, "m", BIG_PRD)
    assert (trial["reward"], trial["prompt_by_reference"]) == (1, True)
    assert cbrun.text(trial, "agent.log").endswith("setup ran\nTHE-END\n")


def test_behind_tee_an_exit_status_is_kept_and_a_background_child_holds_nothing_up(cbrun):
    trial = acme(cbrun, "three-child")
    assert (trial["terminal_status"], trial["agent_exit_code"], trial["outcome"]) == ("error", 3, "passed")
    assert trial["solve_seconds"] < 60
    assert cbrun.leftovers() == []


@pytest.mark.parametrize(
    "command",
    [
        "(echo one; echo two >&2) > {log_quoted} 2>&1",
        "echo one >> {log_quoted}; echo two | tee -a {log_quoted}",
        "printf 'one\\ntwo\\n' | tee {log_quoted} >/dev/null",
        "echo one; echo two | tee {log_quoted}; grep -q two {log_quoted}",
    ],
)
def test_however_a_spec_logs_each_line_arrives_once(cbrun, command):
    trial = cbrun.agent(command)
    assert sorted(cbrun.text(trial, "agent.log").split()) == ["one", "two"]
    assert trial["terminal_status"] == "completed"


def test_timed_out_agent_is_still_judged_and_nothing_of_it_survives(cbrun):
    command = f"{SOLVE}; setsid sleep 98765 & trap '' TERM; sleep 98765"
    trial = cbrun.agent(command, "--agent-timeout-sec", "8", "--timeout-multiplier", "0.5")
    assert (trial["terminal_status"], trial["reward"], trial["agent_exit_code"]) == ("timeout", 1, None)
    assert (trial["agent_timeout_sec"], trial["judge_timeout_sec"]) == (4, 300)
    assert "You have 4 seconds" in cbrun.text(trial, "instruction.md")
    assert "98765" not in subprocess.check_output(["ps", "-eo", "args"], text=True)
    assert cbrun.leftovers() == []


def test_a_silent_agent_at_work_is_left_alone(cbrun):
    """Each kind of work alone outlasts the window."""
    command = f"""timeout 5 sh -c 'while :; do :; done'; python3 -c "import socket, time
for _ in range(5): open('/app/x', 'a').write('x'); time.sleep(1)
server = socket.create_server(('127.0.0.1', 0))
client = socket.create_connection(server.getsockname())
for _ in range(7): client.send(b'x'); time.sleep(1)"; {SOLVE}"""
    trial = cbrun.agent(command, "--stall-window-sec", "3")
    assert (trial["terminal_status"], trial["reward"]) == ("completed", 1)


def test_a_wedged_agent_is_ended_as_an_error(cbrun):
    trial = cbrun.agent("sleep 600", "--stall-window-sec", "2")
    assert (trial["terminal_status"], trial["outcome"]) == ("error", "failed")
    assert "--stall-window-sec" in trial["reason"]


def test_a_nonroot_agent_owns_its_workspace_and_home_and_gets_its_settings(cbrun):
    command = f"id -un; echo {{home}} {{model}} $MODE ${{HOME}}; echo x >> ~/note; ! touch /etc/x 2>&- && {SOLVE}"
    fields = {"settings": {"MODE": "it's $fast"}, "version_command": "echo v1.2", "setup_script": "touch ~/note"}
    trial = cbrun.agent(command, "--model", "p/m", run_as="nonroot", model_prefix="strip", **fields)
    assert cbrun.text(trial, "agent.log") == "cbagent\n/home/cbagent m it's $fast /home/cbagent\n"
    assert (trial["reward"], trial["cli_version"], trial["resolved_model"]) == (1, "v1.2", "m")


def test_a_failed_setup_is_not_the_agents_failure(cbrun):
    trial = cbrun.agent(SOLVE, "--retries", "0", setup_script="echo broken; exit 7", status=1)
    assert (trial["terminal_status"], trial["setup_ok"], trial["outcome"]) == ("error", False, "infra_error")
    assert cbrun.text(trial, "agent_setup.log") == "broken\n"
    assert cbrun.report(trial)["reward"] == 0


def test_an_edit_to_an_agents_own_files_is_used_by_the_next_run(cbrun):
    logs = []
    for version in ("first", "second"):
        write_files(cbrun.folder, {"bot/run.sh": f"echo {version}\r\n", "bot/.env": "KEY=never-in-an-image"})
        trial = cbrun.agent("sh /opt/agent/bot/run.sh; ls -A /opt/agent/bot", files=["bot"])
        logs.append(cbrun.text(trial, "agent.log"))
    assert logs == ["first\nrun.sh\n", "second\nrun.sh\n"]
    assert len({trial["config_hash"] for trial in cbrun.trials()}) == len({t["label"] for t in cbrun.trials()}) == 2


@pytest.mark.parametrize(
    "wreck",
    [
        "kill -9 -1",
        "kill 1; pkill bash; rm -rf /cbrun /bin /usr /etc",
        "rm -rf /app; echo x > /app",
        "rm -rf /app; echo 'error: 429 Too Many Requests, 401 Unauthorized, no space left on device'; exit 1",
    ],
)
def test_an_agent_cannot_earn_an_infra_error(cbrun, wreck):
    trial = cbrun.agent(wreck)
    assert (trial["outcome"], trial["reward"], trial["tries"], trial["judge_error"]) == ("failed", 0, 1, None)
    assert (trial["needs_review"], trial["findings"]) == (False, [])
    assert cbrun.leftovers() == []


def test_the_agent_finds_nothing_hidden_and_the_judge_gets_no_key_and_no_network(cbrun):
    test = "import os, calc\n\ndef test_HIDDENMARK():\n    assert 'ACME_KEY' not in os.environ\n"
    test += "    assert len(open('/proc/net/route').readlines()) <= 1\n    assert not os.path.exists('/left-over')\n"
    make_case(cbrun.cases, tests={"tests/F01_add.py": test}, reference={"calc.py": ADD + "# HIDDENMARK\n"})
    places = "/app /cbrun /environment /opt /root /run /tests /tmp /home"
    looks = f"grep -rls 'HIDDEN[M]ARK' {places}; ls -A /app; ls /tests/final /var/run/docker.sock 2>&-"
    key = {"ACME_KEY": "made-up-key-123"}
    trial = cbrun.agent(f"{looks}; {SOLVE}; touch /left-over", env_passthrough=list(key), env=key)
    assert (cbrun.text(trial, "agent.log"), trial["reward"]) == ("", 1)
    assert "HIDDENMARK" not in cbrun.text(trial, "instruction.md")


def test_an_out_of_memory_kill_and_the_limits_are_recorded_and_an_images_own_ca_stays(cbrun):
    task = {
        "task.toml": "[environment]\nmemory_mb = 64\ncpus = 1\n",
        "environment/Dockerfile": "FROM debian:bookworm-slim\nENV SSL_CERT_FILE=/own.pem\n",
        "instruction.md": "Use much memory.",
        "tests/test.sh": "#!/bin/bash\necho 0 > /logs/verifier/reward.txt\n",
    }
    write_files(cbrun.folder / "task", task)
    spec = write_spec(cbrun.folder, "echo $SSL_CERT_FILE $PIP_CERT; head -c 1G /dev/zero | tail")
    cbrun("--benchmark", "harbor", "--dataset", "task", "--agent-spec", spec, "--out", cbrun.out)
    (trial,) = cbrun.trials()
    assert trial["limits"] == {"cpus": 1, "memory_mb": 64, "pids": 8192, "gpus": None}
    assert (trial["oom_killed"], trial["outcome"]) == (True, "failed")
    assert "memory limit of 64 MB" in trial["reason"]
    assert cbrun.text(trial, "agent.log").startswith("/own.pem /cbrun/ca.crt\n")


def test_a_container_killed_from_outside_is_an_infra_error_and_its_work_is_kept(cbrun):
    make_case(cbrun.cases)
    spec = write_spec(cbrun.folder, "echo half > /app/work; echo ready; sleep 600")
    arguments = ["--cases-root", "cases", "--all", "--agent-spec", spec, "--out", "out", "--retries", "0"]
    with cbrun.start(*arguments) as run:
        log = cbrun.out / "case800/mine/attempt-1/agent.log"
        wait_for(lambda: log.exists() and "ready" in log.read_text(), 300)
        docker("kill", docker("ps", "-q", "--filter", f"label=cbrun.save={log.parent}").strip())
        run.communicate()
    (trial,) = cbrun.trials()
    assert (run.returncode, trial["outcome"], trial["fault"]) == (1, "infra_error", "engine")
    with tarfile.open(log.parent / "workspace.tar.gz") as archive:
        assert "./work" in archive.getnames()


def test_a_machine_that_slept_is_an_infra_error(cbrun):
    # In sleep the wall clock goes on and the monotonic one does not.
    jump = "import os, time\nreal = time.time\ntime.time = lambda: real() + 3600 * os.path.exists('out/case800/mine/attempt-1/agent.log')\n"  # noqa: E501
    write_files(cbrun.folder, {"site/sitecustomize.py": jump})
    trial = cbrun.agent("true", "--retries", "0", env={"PYTHONPATH": "site"}, status=1)
    assert (trial["outcome"], trial["fault"]) == ("infra_error", "sleep")


def test_a_workspace_of_odd_files_is_judged_and_past_the_limit_loses_only_its_largest(cbrun):
    odd = "touch $'not\\xffutf8' $'two\\nlines'; mkfifo pipe; ln calc.py hard; ln -s loop loop; mkdir -m 0 shut"
    trial = cbrun.agent(f"{SOLVE}; {odd}; truncate -s 500G /app/huge")
    assert (trial["reward"], trial["needs_review"]) == (1, True)
    assert "huge" in trial["findings"][0]["message"]


def test_a_judge_that_runs_out_of_time_says_so_and_names_the_flag(cbrun):
    make_case(cbrun.cases)
    spec = write_spec(cbrun.folder, "echo 'while True: pass' > /app/calc.py")
    result = cbrun("--cases-root", "cases", "--all", "--agent-spec", spec, "--out", "out", "--test-timeout-sec", "2")
    (trial,) = cbrun.trials()
    assert (trial["outcome"], trial["judge_timed_out"], trial["judge_error"]) == ("failed", True, None)
    assert trial["judge_timeout_sec"] == 2
    assert "--test-timeout-sec" in trial["reason"]
    assert "--test-timeout-sec" in result.stdout


def test_no_secret_is_saved_shown_or_passed_as_an_argument(cbrun):
    key, password = "sk-made-up-9f8e7d6c5b4a", "pr0xy-pa55word"
    env = {"ACME_KEY": key, "DB": f"postgres://u:{password}@db/x", "PLACEHOLDER_KEY": "EMPTY", "STAGE": "production"}
    command = f"""env; printf %s "${{ACME_KEY:0:9}}"; sleep 0.3; echo "${{ACME_KEY:9}}"; echo "$ACME_KEY" | base64
{SOLVE}; echo "# EMPTY production $ACME_KEY" >> /app/calc.py; touch "/app/$ACME_KEY"; ln -s "$ACME_KEY" /app/link
echo ready; while [ ! -e /go ]; do sleep 0.1; done; echo "$ACME_KEY"; exit 1"""
    make_case(cbrun.cases)
    spec = write_spec(cbrun.folder, command, env_passthrough=[*env, "UNSET"], setup_script="env")
    with cbrun.start("-v", "--cases-root", "cases", "--all", "--agent-spec", spec, "--out", "out", env=env) as run:
        log = cbrun.out / "case800/mine/attempt-1/agent.log"
        wait_for(lambda: log.exists() and "ready" in log.read_text(), 300)
        seen = subprocess.check_output(["ps", "-eww", "-o", "args"], text=True) + docker("inspect", *cbrun.leftovers())
        docker("exec", docker("ps", "-q", "--filter", f"label=cbrun.save={log.parent}").strip(), "touch", "/go")
        seen += "".join(run.communicate())
    (trial,) = cbrun.trials()
    saved = b"".join(path.read_bytes() for path in cbrun.out.rglob("*") if path.is_file())
    with tarfile.open(log.parent / "workspace.tar.gz") as archive:
        code = archive.extractfile("./calc.py").read()
        archive.fileobj.seek(0)
        saved += archive.fileobj.read()
    for secret in (key, password, "c2stbWFkZS11cC05ZjhlN2Q2YzViNG"):
        assert secret not in seen
        assert secret.encode() not in saved
    assert code.decode().endswith(f"# EMPTY production {'*' * len(key)}\n")
    assert "STAGE=production" in log.read_text()
    assert (trial["reward"], trial["env_keys"]) == (1, sorted(env))
    assert set(trial["masked_files"]) == {"calc.py", "link", "*" * len(key)}


def test_a_case_that_asks_for_gpus_gets_them_and_no_other_does(cbrun):
    make_case(cbrun.cases, "gpu", runner={"docker_gpus": "all"})
    make_case(cbrun.cases, "plain")
    cbrun("--cases-root", "cases", "--all", "--backend", "nop", "--out", "out", "--dry-run", env={"PATH": os.defpath})
    replay = {name: (cbrun.out / name / "nop/dry-run/scripts/replay.sh").read_text() for name in ("gpu", "plain")}
    assert (replay["gpu"].count("--gpus=all"), replay["plain"].count("--gpus")) == (2, 0)
    assert json.dumps(replay).count("docker.sock") == 0


def test_the_next_trial_stands_by_and_leaves_no_trace_if_it_is_not_to_run(cbrun):
    make_case(cbrun.cases)
    spec = write_spec(cbrun.folder, "echo ready; sleep 600")
    with cbrun.start("--cases-root=cases", "--all", "--agent-spec", spec, "--out=out", "--repeat=2", "--jobs=1") as run:
        cell = cbrun.out / "case800/mine"
        waiting = wait_for(lambda: docker("ps", "-q", f"--filter=label=cbrun.save={cell}/attempt-2").strip(), 300)
        wait_for(lambda: (log := cell / "attempt-1/agent.log").exists() and "ready" in log.read_text())
        assert "sleep" not in docker("top", waiting)
        run.terminate()
        run.communicate()
    assert [path.name for path in cell.iterdir()] == ["attempt-1"]
    assert (run.returncode, cbrun.leftovers()) == (130, [])
