import json

import msgspec
import pytest
from support import write_files

from cbrun.agents.config import Agent
from cbrun.agents.llm_config import load_llm_config
from cbrun.agents.probe import probe
from cbrun.agents.spec import AgentSpec, builtin_path, load_spec
from cbrun.agents.wiring import wire
from cbrun.errors import InputError
from cbrun.images.toolkit import resolve_version, toolkit_image
from cbrun.scripted import ScriptedModel

CLIS = ["codex", "claude-code", "opencode", "openhands", "mini-swe-agent"]
KEYS = {name: f"secret-of-{name}" for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "AWS_KEY")}


def builtin(backend, model=None, **fields):
    return Agent(spec=load_spec(builtin_path(backend)), backend=backend, builtin=True, model=model, **fields)


def custom(*passthrough, **fields):
    spec = AgentSpec(name="mine", command="true", env_passthrough=passthrough)
    return Agent(spec=spec, backend="mine", builtin=False, **fields)


@pytest.mark.parametrize(
    ("backend", "model", "key", "sent"),
    [
        ("codex", None, "OPENAI_API_KEY", "gpt-5.5"),
        ("claude-code", "anthropic/claude-x", "ANTHROPIC_API_KEY", "claude-x"),
        ("opencode", "anthropic/claude-x", "ANTHROPIC_API_KEY", "claude-x"),
        ("opencode", "claude-x", "ANTHROPIC_API_KEY", "claude-x"),
        ("opencode", "google/gemini-x", "GEMINI_API_KEY", "gemini-x"),
        ("openhands", "gemini/gemini-x", "GEMINI_API_KEY", "gemini-x"),
        ("mini-swe-agent", "openai/org/name", "OPENAI_API_KEY", "org/name"),
    ],
)
def test_a_builtin_gets_the_key_of_its_provider_and_no_other(backend, model, key, sent):
    wiring = wire(builtin(backend, model), KEYS)
    assert wiring.forwarded == {key: KEYS[key]}
    assert (wiring.key_name, wiring.settings["CBRUN_MODEL"]) == (key, sent)
    assert "secret-of" not in json.dumps(wiring.settings)


def test_codex_keeps_the_model_prefix_for_a_gateway():
    wiring = wire(builtin("codex", "openai/gpt-5.5"), KEYS | {"OPENAI_BASE_URL": "http://gateway.test/v1"})
    assert (wiring.settings["CBRUN_MODEL"], wiring.endpoints) == ("openai/gpt-5.5", ("http://gateway.test/v1",))


@pytest.mark.parametrize("backend", CLIS)
def test_a_configured_endpoint_and_key_replace_the_usual_ones_and_stay_out_of_settings(backend):
    url = "https://me:hunter2@mine.test/v1"
    agent = builtin(backend, "litellm_proxy/anthropic/claude-x", base_url=url, key_env="MINE")
    wiring = wire(agent, KEYS | {"MINE": "my-own-key\r", "OPENAI_BASE_URL": "http://other.test"})
    assert sorted(wiring.forwarded.values()) == [url, "my-own-key"]
    assert (wiring.endpoints, wiring.key_name) == ((url,), "MINE")
    assert wiring.settings["CBRUN_MODEL"] == "anthropic/claude-x"
    assert "hunter2" not in json.dumps(wiring.settings)


def test_a_gateway_token_keeps_the_anthropic_key_at_home():
    wiring = wire(builtin("claude-code"), KEYS | {"ANTHROPIC_AUTH_TOKEN": "token"})
    assert wiring.forwarded == {"ANTHROPIC_AUTH_TOKEN": "token"}


@pytest.mark.parametrize(
    ("agent", "environ", "said"),
    [
        (builtin("codex"), {"OPENAI_APIKEY": "k"}, "OPENAI_API_KEY, which is not set. OPENAI_APIKEY is set"),
        (builtin("codex"), {"OPENAI_API_KEY": " "}, "needs OPENAI_API_KEY"),
        (builtin("codex"), {"OPENAI_API_KEY": "“sk-1”"}, "OPENAI_API_KEY holds a quote"),
        (builtin("codex"), KEYS | {"OPENAI_BASE_URL": "localhost:4000"}, "OPENAI_BASE_URL must be an http"),
        (builtin("codex", key_env="MINE"), KEYS, "needs MINE"),
        (builtin("codex", "anthropic/claude-x", key_env="AWS_KEY"), KEYS, "would send the key"),
        (builtin("opencode", "my-co/x"), KEYS, "Set MY_CO_BASE_URL"),
        (custom(key_env="MINE"), {}, "needs MINE"),
    ],
)
def test_a_missing_or_malformed_variable_is_named(agent, environ, said):
    with pytest.raises(InputError, match=said):
        wire(agent, environ)


def test_a_custom_spec_gets_what_it_names_and_may_reach_those_urls():
    wiring = wire(custom("A", "B", "UNSET"), KEYS | {"A": "value", "B": "https://b.test/x"})
    assert (wiring.forwarded, wiring.endpoints) == ({"A": "value", "B": "https://b.test/x"}, ("https://b.test/x",))


def test_a_configured_endpoint_reaches_a_custom_spec_under_both_names():
    agent = custom("OPENAI_BASE_URL", model="openai/x", base_url="http://mine.test", key_env="AWS_KEY")
    wiring = wire(agent, KEYS | {"OPENAI_BASE_URL": "http://other.test"})
    urls = dict.fromkeys(["OPENAI_BASE_URL", "CBRUN_BASE_URL"], "http://mine.test")
    assert wiring.forwarded == urls | {"CBRUN_API_KEY": KEYS["AWS_KEY"]}


@pytest.mark.parametrize("agent", [builtin("codex"), builtin("claude-code"), builtin("opencode", "groq/x")])
def test_the_probe_tells_a_good_key_from_each_fault(agent):
    with ScriptedModel(failures={2: "quota", 3: 429, 4: 404, 5: 503, 6: "context"}) as model:
        environ = model.env() | {"GROQ_API_KEY": model.key, "GROQ_BASE_URL": model.url}
        wiring = wire(agent, environ)
        faults = [probe(wiring, agent.model) for _ in range(6)]
        model.key = "another"
        faults.append(probe(wiring, agent.model))
    kinds = [None, "quota", "rate_limit", "model", "outage", None, "auth"]
    assert [fault and fault.kind for fault in faults] == kinds
    assert probe(wiring, agent.model).kind == "outage"


CONFIG = {
    "model": "litellm_proxy/anthropic/claude-x",
    "base_url": "https://me:secret-password@proxy.test",
    "api_key": "secret-key",
    "extra_headers": {"X-Team": "secret-team"},
    "temperature": 0,
    "log_completions": True,
}


def test_an_llm_config_keeps_its_secrets_out_of_the_recorded_settings(tmp_path):
    (tmp_path / "llm.json").write_text(json.dumps(CONFIG, indent=1), encoding="utf-8-sig", newline="\r\n")
    config = load_llm_config(tmp_path / "llm.json")
    assert config.settings == {"temperature": 0, "extra_headers": {"X-Team": "CBRUN_HEADER_X_TEAM"}}
    fields = {"base_url": config.base_url, "key_env": config.key_env, "llm_settings": config.settings}
    wiring = wire(builtin("openhands", config.model, **fields), config.environment)
    assert {"secret-key", "secret-team"} < set(wiring.forwarded.values())
    assert "secret" not in json.dumps(wiring.settings)


def test_validate_cfg_shows_the_config_without_its_secrets(cbrun):
    write_files(cbrun.folder, {"llm.json": CONFIG})
    done = cbrun("validate-cfg", "llm.json")
    assert "is valid" in done.stdout and CONFIG["model"] in done.stdout
    assert "log_completions" in done.stderr
    assert "secret" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({}, "model"),
        ({"model": ""}, "model"),
        ([], "object"),
        ({"model": "m", "temperature": -1}, "temperature"),
        ({"model": "m", "baseurl": "http://x.test"}, 'Did you mean "base_url"'),
        ({"model": "m", "base_url": "x.test"}, "base_url must be"),
    ],
)
def test_a_bad_llm_config_is_refused_by_file_and_key(tmp_path, config, said):
    write_files(tmp_path, {"llm.json": config})
    with pytest.raises(InputError, match=f"llm.json.*{said}"):
        load_llm_config(tmp_path / "llm.json")


def test_an_exact_version_needs_no_registry(monkeypatch):
    toolkit = msgspec.structs.replace(builtin("codex").spec.toolkit, package="/never/asked")
    monkeypatch.setenv("CBRUN_CODEX_VERSION", "v1.2.3\r")
    assert (resolve_version(toolkit), resolve_version(toolkit, "2.0.0-rc.1")) == ("1.2.3", "2.0.0-rc.1")
    with pytest.raises(InputError, match="not a version"):
        resolve_version(toolkit, "1.2; true")


def test_a_package_mirror_reaches_the_installer_without_its_login(monkeypatch):
    monkeypatch.setenv("NPM_CONFIG_REGISTRY", "https://me:hunter2@mirror.test/npm")
    image = toolkit_image(builtin("codex").spec.toolkit, "1.2.3", "amd64", "glibc")
    assert "=https://mirror.test/npm\n" in image.parents["INSTALLER"].dockerfile
