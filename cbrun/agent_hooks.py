"""What a built-in spec cannot say declaratively: which provider a model id means, and what follows from that."""

import json
import logging
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import replace

from cbrun.agents.config import Agent, Wiring
from cbrun.agents.providers import ANTHROPIC, OPENAI, PROXY, route, split_model

Hook = Callable[[Agent, Mapping[str, str]], Wiring]


def codex(agent: Agent, environ: Mapping[str, str]) -> Wiring:
    """A gateway routes by the `openai/` of a model id, but OpenAI's own API knows no such model."""
    model = _model(agent).removeprefix(f"{PROXY}/")
    wiring = route(agent, OPENAI, model, environ)
    if (urlsplit(wiring.endpoints[0]).hostname or "").endswith("api.openai.com"):
        model = model.removeprefix("openai/")
    return _with(wiring, CBRUN_MODEL=model, CBRUN_HEADERS=_header_lines(_taken(agent)))


def claude_code(agent: Agent, environ: Mapping[str, str]) -> Wiring:
    model = _model(agent).split("/", 1)[-1]
    # A gateway's token comes first, as in Claude Code itself: a key beside it is Anthropic's and must not go there.
    wiring = route(agent, ANTHROPIC._replace(keys=_anthropic_keys(environ)), model, environ)
    settings = _taken(agent, "max_output_tokens")
    limit = settings.get("max_output_tokens")
    return _with(wiring, CBRUN_HEADERS=_header_lines(settings), CLAUDE_CODE_MAX_OUTPUT_TOKENS=str(limit or ""))


def opencode(agent: Agent, environ: Mapping[str, str]) -> Wiring:
    provider, model = split_model(_model(agent))
    wiring = route(agent, provider, model, environ)
    settings = _taken(agent, "temperature", "top_p")
    sampling = {name: settings[name] for name in ("temperature", "top_p") if name in settings}
    options: dict[str, Any] = {"baseURL": "{env:CBRUN_URL}"} if provider.url_variable in wiring.forwarded else {}
    options["headers"] = {name: f"{{env:{variable}}}" for name, variable in settings.get("extra_headers", {}).items()}
    # It refuses a model that is neither in its own list nor declared.
    declared: dict[str, Any] = {"temperature": True} if "temperature" in sampling else {}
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
    return _with(wiring, CBRUN_PROVIDER=provider.litellm, CBRUN_LLM_SETTINGS=json.dumps(agent.llm_settings))


HOOKS: dict[str, Hook] = {hook.__name__: hook for hook in (codex, claude_code, opencode, litellm)}


def _model(agent: Agent) -> str:
    return agent.model or agent.spec.default_model or ""


def _anthropic_keys(environ: Mapping[str, str]) -> tuple[str, ...]:
    keys = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    return keys[::-1] if environ.get(keys[1], "").strip() else keys


def _with(wiring: Wiring, **settings: str) -> Wiring:
    return replace(wiring, settings=wiring.settings | {name: value for name, value in settings.items() if value})


def _header_lines(settings: dict[str, Any]) -> str:
    """`header=variable` words, for a script to loop over."""
    return " ".join(f"{name}={variable}" for name, variable in settings.get("extra_headers", {}).items())


def _taken(agent: Agent, *names: str) -> dict[str, Any]:
    if dropped := sorted(agent.llm_settings.keys() - {"extra_headers", *names}):
        _warn_once(f"{agent.backend} has no such setting, so it runs without: {', '.join(dropped)}.")
    return agent.llm_settings


@cache
def _warn_once(message: str) -> None:
    logging.getLogger(__name__).warning("%s", message)
