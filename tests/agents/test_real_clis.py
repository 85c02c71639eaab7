"""Whole trials of the real CLIs against the scripted model."""

import gzip
import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from harbor.tasks import all_of, write_task
from support import ROOT, SOLVE, Cbrun, make_case, write_files

from cbrun.agents.spec import builtin_path, fill, load_spec
from cbrun.agents.transcripts import last_message, read_events
from cbrun.scripted import MODEL, ScriptedModel

PINS = {
    "CBRUN_CODEX_VERSION": "0.177.4",
    "CBRUN_CLAUDE_VERSION": "2.1.358",
    "CBRUN_OPENCODE_VERSION": "1.19.5",
    "CBRUN_OPENHANDS_VERSION": "1.58.2",
    "CBRUN_MINI_SWE_AGENT_VERSION": "2.4.6",
}
NATIVE = ["codex", "claude-code", "opencode"]
ALL = [*NATIVE, "openhands", "mini-swe-agent"]
TEAM = "team-0123456789"
LONG_PRD = "# Calc\n\n" + "".join(f'Rule {n}: it\'s "{{{{ a }}}}" + $(b), café.\n' for n in range(5200))


def run(cbrun, backend, model, *args, env=None, status=0):
    with model:
        env = model.env() | PINS | (env or {})
        return cbrun.trial("--backend", backend, "--model", MODEL, *args, env=env, status=status)


def write_llm_config(cbrun, model, name, **settings):
    config = {"model": name, "base_url": model.url, "api_key": model.key, "extra_headers": {"X-Team": TEAM}}
    write_files(cbrun.folder, {"llm.json": config | settings})


def saved_bytes(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return b"".join(gzip.decompress(p.read_bytes()) if p.suffix == ".gz" else p.read_bytes() for p in files)


@pytest.mark.parametrize("backend", ALL)
def test_builtin_scripts_pass_shellcheck(backend):
    values = dict.fromkeys(["model", "instruction", "log", "workdir", "home", "effort"], "x")
    scripts = [fill(script, **values) for script in load_spec(builtin_path(backend)).scripts().values()]
    for script in scripts + re.findall(r"<<'SHELL'\n(.*?)^SHELL", "".join(scripts), re.DOTALL | re.MULTILINE):
        subprocess.run(["shellcheck", "--shell=bash", "-"], input=script, text=True, check=True)


@pytest.mark.slow
@pytest.mark.parametrize("backend", [*NATIVE, "mini-swe-agent", pytest.param("openhands", marks=pytest.mark.long)])
def test_a_real_cli_solves_a_long_specification_through_a_rate_limit(cbrun, backend):
    make_case(cbrun.cases, prd=LONG_PRD)
    with ScriptedModel(["echo I am $(id -un); env", SOLVE], "All written.", failures={2: 429}) as model:
        write_llm_config(cbrun, model, MODEL, reasoning_effort="low")
        trial = cbrun.trial("--backend", backend, "--llm-config", "llm.json", env=PINS)
    assert (trial["reward"], trial["terminal_status"], trial["tries"]) == (1, "completed", 1)
    assert trial["cli_version"] in PINS.values()

    assert len(LONG_PRD) > 200_000 and LONG_PRD.strip() in model.requests[0].prompt
    assert {(request.effort, request.headers["x-team"]) for request in model.requests} == {("low", TEAM)}
    assert "web_search" not in json.dumps(model.requests[0].body["tools"])
    usage = trial["token_usage"]
    assert (usage["input_tokens"], usage["cached_input_tokens"], usage["output_tokens"]) == model.usage[:3]
    assert usage["cost_usd"] is None

    log = cbrun.out / trial["dir"] / "agent.log"
    output = next(event.text for event in read_events(backend, log) if event.kind == "tool_result")
    assert f"I am {'cbagent' if backend == 'claude-code' else 'root'}" in output
    assert last_message(backend, log) == "All written."
    assert "HOME=" in model.requests[-1].prompt
    for secret in (model.key, TEAM):
        assert secret not in model.requests[-1].prompt and secret.encode() not in saved_bytes(cbrun.out)
    assert {visit["port"] for visit in trial["hosts"]} == {urlsplit(model.url).port}


@pytest.mark.slow
def test_a_refused_key_is_an_infra_error_that_names_its_variable(tmp_path):
    def refused(backend):
        variable = "ANTHROPIC_API_KEY" if backend == "claude-code" else "OPENAI_API_KEY"
        env = {variable: "sk-revoked-0123456789"}
        trial = run(Cbrun(tmp_path / backend), backend, ScriptedModel([SOLVE]), env=env, status=1)
        assert (trial["outcome"], trial["fault"], trial["tries"]) == ("infra_error", "auth", 1), backend
        assert variable in trial["reason"] and trial["solve_seconds"] < 60

    # Side by side, since the CLIs spend most of the time waiting to try again.
    with ThreadPoolExecutor() as pool:
        list(pool.map(refused, NATIVE))


@pytest.mark.slow
def test_codex_shows_what_it_spent_when_its_time_runs_out(cbrun):
    model = ScriptedModel(["true", SOLVE, "true"], silences={4: 600})
    trial = run(cbrun, "codex", model, "--agent-timeout-sec", "6")
    assert (trial["terminal_status"], trial["reward"], trial["token_usage"]["partial"]) == ("timeout", 1, True)
    assert trial["token_usage"]["input_tokens"] >= sum(request.usage.input for request in model.requests[:2])


@pytest.mark.slow
def test_an_overlong_context_is_the_agents_own_failure(cbrun):
    trial = run(cbrun, "codex", ScriptedModel(["true"], failures=dict.fromkeys(range(2, 99), "context")))
    assert (trial["outcome"], trial["terminal_status"], trial["fault"]) == ("failed", "error", None)


@pytest.mark.slow
def test_one_suite_sends_each_key_and_effort_to_its_own_endpoint(cbrun):
    make_case(cbrun.cases)
    with ScriptedModel([SOLVE], key="sk-low-0123456789") as low, ScriptedModel(key="sk-high-0123456789") as high:
        models = {"low": low, "high": high}
        agents = [
            {"label": name, "backend": "codex", "model": MODEL, "reasoning_effort": name}
            | {"base_url": model.url, "key_env": f"KEY_{name}"}
            for name, model in models.items()
        ]
        write_files(cbrun.folder, {"suite.yaml": {"cases": ["case800"], "agents": agents}})
        env = PINS | {f"KEY_{name}": model.key for name, model in models.items()}
        done = cbrun("--suite", "suite.yaml", "--cases-root", cbrun.cases, "--out", cbrun.out, "--jobs", 1, env=env)
    for name, model in models.items():
        assert {(request.key, request.effort) for request in model.requests} == {(model.key, name)}
    assert {trial["label"]: trial["reward"] for trial in cbrun.trials()} == {"low": 1, "high": 0}
    assert any("low" in line and "high" in line for line in done.stdout.splitlines())


@pytest.mark.slow
def test_agents_reach_a_litellm_proxy_and_are_root_where_a_harbor_task_is(cbrun):
    """Between them these speak to a proxy in every way that there is: as Anthropic, by a plug-in, through LiteLLM."""
    backends = [f"--backend={name}" for name in ("claude-code", "opencode", "mini-swe-agent")]
    task = write_task(cbrun.folder / "task", {"tests/test.sh": all_of("test -e /etc/configured")})
    with ScriptedModel(["touch /etc/configured"]) as model:
        write_llm_config(cbrun, model, "litellm_proxy/acme/scripted")
        flags = ["--llm-config", "llm.json", "--out", cbrun.out, "--jobs", 2]
        cbrun("--benchmark", "harbor", "--dataset", task, *backends, *flags, env=PINS)
    assert [(trial["reward"], trial["run_as"]) for trial in cbrun.trials()] == [(1, "root")] * 3
    assert {(request.model, request.headers["x-team"]) for request in model.requests} == {("acme/scripted", TEAM)}


@pytest.mark.slow
def test_the_example_specs_run(cbrun):
    with ScriptedModel([SOLVE]) as model:
        tiny = cbrun.trial("--agent-spec", ROOT / "agents/tiny.yaml", "--model", MODEL, env=model.env())
    assert (tiny["reward"], model.requests[0].model) == (1, "scripted-model")
    cbrun.out = cbrun.folder / "echo"
    echo = cbrun.trial("--agent-spec", ROOT / "agents/echo.json", "--model", "dummy/model")
    assert echo["terminal_status"] == "completed" and "The model is dummy/model" in cbrun.text(echo, "agent.log")
