"""What a built-in spec cannot say declaratively: which provider a model id means, and what follows from that."""

import json
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import replace

from cbrun.agents.config import Agent, Wiring
from cbrun.agents.providers import ANTHROPIC, OPENAI, PROXY, Provider, route, split_model, value_of
from cbrun.errors import InputError
from cbrun.once import warn_once

Hook = Callable[[Agent, Mapping[str, str]], Wiring]
LITELLM_SETTINGS = "api_version temperature top_p top_k seed timeout drop_params max_output_tokens litellm_extra_body"
"""What LiteLLM itself takes of an `--llm-config`. The rest belongs to OpenHands."""


def codex(agent: Agent, environ: Mapping[str, str]) -> Wiring:
    """A gateway routes by the `openai/` of a model id, but OpenAI's own API knows no such model."""
    model = _model(agent).removeprefix(f"{PROXY}/")
    wiring = _route_to(OPENAI, agent, model, environ)
    _taken(agent)
    if (urlsplit(wiring.endpoints[0]).hostname or "").endswith("api.openai.com"):
        model = model.removeprefix("openai/")
    return _with(wiring, CBRUN_MODEL=model)


def claude_code(agent: Agent, environ: Mapping[str, str]) -> Wiring:
    model = _model(agent).split("/", 1)[-1]
    keys = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    if value_of(environ, keys[1]) and not agent.key_env:
        # A gateway's token comes first: a key beside it is Anthropic's, and must not go to the gateway.
        keys = keys[::-1]
    wiring = _route_to(ANTHROPIC._replace(keys=keys), agent, model, environ)
    limit = _taken(agent, "max_output_tokens").get("max_output_tokens")
    return _with(wiring, CLAUDE_CODE_MAX_OUTPUT_TOKENS=str(limit or ""))


def opencode(agent: Agent, environ: Mapping[str, str]) -> Wiring:
    provider, model = split_model(_model(agent))
    wiring = route(agent, provider, model, environ)
    settings = _taken(agent, "temperature", "top_p")
    sampling = {name: settings[name] for name in ("temperature", "top_p") if name in settings}
    options: dict[str, Any] = {"baseURL": "{env:CBRUN_URL}"} if provider.url_variable in wiring.forwarded else {}
    headers = settings.get("extra_headers", {})
    options["headers"] = {name: f"{{file:~/.local/share/opencode/{variable}}}" for name, variable in headers.items()}
    # It refuses a model that is neither in its own list nor declared.
    declared: dict[str, Any] = {"temperature": True} if "temperature" in sampling else {}
    # It ignores a --variant that it lacks for the model, so the effort is given as an option too.
    if effort := agent.reasoning_effort:
        declared["options"] = {
            "anthropic": {"effort": effort},
            "google": {"thinkingConfig": {"thinkingLevel": effort}},
            "openrouter": {"reasoning": {"effort": effort}},
            "openai": {"reasoningEffort": effort, "forceReasoning": True},
        }.get(provider.name, {"reasoningEffort": effort})
    package = {} if provider.url else {"npm": "@ai-sdk/openai-compatible"}
    config = {
        "model": f"{provider.name}/{model}",
        "share": "disabled",
        "autoupdate": False,
        "snapshot": False,
        "permission": {"webfetch": "deny", "websearch": "deny"},
        "enabled_providers": [provider.name],
        "provider": {provider.name: {**package, "options": options, "models": {model: declared}}},
        "agent": {"build": sampling},
    }
    return _with(wiring, CBRUN_PROVIDER=provider.name, OPENCODE_CONFIG_CONTENT=json.dumps(config))


def litellm(agent: Agent, environ: Mapping[str, str]) -> Wiring:
    """For the agents that call their model through LiteLLM."""
    provider, model = split_model(_model(agent))
    wiring = route(agent, provider, model, environ)
    settings = (
        _taken(agent, *LITELLM_SETTINGS.split()) if agent.spec.transcript == "mini-swe-agent" else agent.llm_settings
    )
    return _with(wiring, CBRUN_PROVIDER=provider.litellm, CBRUN_LLM_SETTINGS=json.dumps(settings))


HOOKS: dict[str, Hook] = {hook.__name__: hook for hook in (codex, claude_code, opencode, litellm)}


def _model(agent: Agent) -> str:
    return agent.model or agent.spec.default_model or ""


def _route_to(provider: Provider, agent: Agent, model: str, environ: Mapping[str, str]) -> Wiring:
    """For a CLI that speaks one vendor's API. A key that was configured for another's model must not go there."""
    wiring = route(agent, provider, model, environ)
    if agent.key_env and wiring.endpoints[0] == provider.url and split_model(_model(agent))[0].name != provider.name:
        raise InputError(
            f"{agent.backend} would send the key for {_model(agent)} to {provider.url}. "
            f"Give the base_url of a gateway that serves this model, or use another backend."
        )
    return wiring


def _with(wiring: Wiring, **settings: str) -> Wiring:
    return replace(wiring, settings=wiring.settings | {name: value for name, value in settings.items() if value})


def _taken(agent: Agent, *names: str) -> dict[str, Any]:
    """The `--llm-config` settings that a CLI can take. The others get a warning."""
    taken = {name: value for name, value in agent.llm_settings.items() if name in ("extra_headers", *names)}
    if dropped := sorted(agent.llm_settings.keys() - taken.keys()):
        warn_once(f"{agent.backend} has no such setting, so it runs without: {', '.join(dropped)}.")
    return taken
