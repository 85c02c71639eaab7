import os
import re
import socket

import pytest
from network.servers import PASSWORD, CompanyProxy, Site, proxy_url, serving
from support import write_spec

from cbrun.images.build import ensure
from cbrun.images.runtime import runtime_image
from cbrun.runs.doctor import clients_image

KEY = "sk-made-up-0123456789"


def verdicts(result):
    return re.findall(r"(?m)^(ok|warning|FAILED) +(.+?)  +(.*)$", result.stdout)


def statuses(result, *names):
    return [status for status, name, _ in verdicts(result) if name in names]


def test_without_an_engine_the_keys_are_still_checked(cbrun):
    result = cbrun("doctor", env={"DOCKER_HOST": f"unix://{cbrun.folder}/none", "OPENAI_API_KEY": KEY}, status=1)
    assert ("ok", "keys of codex", "set: OPENAI_API_KEY") in verdicts(result)
    assert statuses(result, "keys of claude-code", "engine") == ["warning", "FAILED"]
    assert "ANTHROPIC_API_KEY" in result.stdout
    assert KEY not in result.stdout + result.stderr


def test_a_named_agents_missing_key_is_a_failure(cbrun):
    result = cbrun("doctor", "--backend", "codex", env={"DOCKER_HOST": f"unix://{cbrun.folder}/none"}, status=1)
    assert statuses(result, "keys of codex") == ["FAILED"]
    assert "Fix: Export it" in result.stdout


@pytest.mark.slow
def test_the_endpoint_and_the_registries_answer_under_guarded(cbrun):
    with serving(Site) as site:
        env = {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": f"http://localhost:{site.server_port}/v1"}
        result = cbrun("doctor", "--backend", "codex", env=env)
    assert statuses(result, "engine", "endpoint", "apt", "pip", "npm") == ["ok"] * 5
    assert statuses(result, "engine disk")
    assert len(site.seen) == 1


@pytest.mark.slow
def test_the_registries_answer_behind_a_company_proxy(cbrun):
    ensure(clients_image()), ensure(runtime_image())
    with serving(CompanyProxy) as company, serving(Site) as site:
        env = {"http_proxy": proxy_url(company), "https_proxy": proxy_url(company), "no_proxy": "", "NO_PROXY": ""}
        env["MODEL_URL"] = f"http://model.test:{site.server_port}"
        # This proxy has no proxy behind it. On a machine that needs one, the test above has shown as much.
        direct = not any(name.lower() in ("http_proxy", "https_proxy") for name in os.environ)
        spec = write_spec(cbrun.folder, "true", env_passthrough=["MODEL_URL"])
        result = cbrun("doctor", "--agent-spec", spec, "--network", "guarded" if direct else "sealed", env=env)
    assert statuses(result, "endpoint", "apt", "pip", "npm") == ["ok", *["ok" if direct else "warning"] * 3]
    assert len(set(company.seen)) >= (4 if direct else 1)
    assert PASSWORD not in result.stdout


@pytest.mark.slow
def test_each_failure_comes_with_its_fix(cbrun):
    ensure(clients_image()), ensure(runtime_image())
    with socket.socket() as unused, serving(CompanyProxy) as company:
        unused.bind(("127.0.0.1", 0))
        env = {"A_URL": f"http://127.0.0.1:{unused.getsockname()[1]}", "B_URL": "https://model.test"}
        env["https_proxy"] = proxy_url(company, "wrong-word")
        spec = write_spec(cbrun.folder, "true", env_passthrough=["A_URL", "B_URL", "UNSET_KEY"])
        result = cbrun("doctor", "--agent-spec", spec, "--network", "sealed", env=env, status=1)
    assert statuses(result, "keys of mine", "endpoint", "pip") == ["warning", "FAILED", "FAILED", "warning"]
    for fix in ("Start the server", "Put the proxy's login", "add --allow-host "):
        assert fix in result.stdout
    assert "wrong-word" not in result.stdout
