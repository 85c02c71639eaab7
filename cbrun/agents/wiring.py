"""The one place that chooses which of the host's variables an agent gets."""

import json
from collections.abc import Mapping

from msgspec.structs import replace

from cbrun import agent_hooks
from cbrun.agents.config import Agent, Wiring
from cbrun.agents.providers import find_key, is_url, split_model, value_of
from cbrun.errors import InputError, suggest


def wire(agent: Agent, environ: Mapping[str, str]) -> Wiring:
    """Raises InputError if the agent's key is missing."""
    passed = {name: environ[name].removesuffix("\r") for name in agent.spec.env_passthrough if name in environ}
    wiring = _hook(agent)(agent, environ) if agent.spec.python_hook else _plain(agent, environ)
    forwarded = passed | wiring.forwarded | _header_values(agent, environ)
    urls = [*wiring.endpoints, *filter(is_url, forwarded.values())]
    headers = " ".join(f"{name}={variable}" for name, variable in agent.llm_settings.get("extra_headers", {}).items())
    settings = wiring.settings | ({"CBRUN_HEADERS": headers} if headers else {})
    return replace(wiring, forwarded=forwarded, settings=settings, endpoints=tuple(dict.fromkeys(urls)))


def _hook(agent: Agent) -> agent_hooks.Hook:
    name = (agent.spec.python_hook or "").partition(":")[2]
    if name not in agent_hooks.HOOKS:
        raise InputError(f'{agent.backend}: python_hook: there is no hook "{name}". {suggest(name, agent_hooks.HOOKS)}')
    if not agent.model and not agent.spec.default_model:
        raise InputError(f"{agent.backend} needs a model. Give one with --model.")
    return agent_hooks.HOOKS[name]


def _plain(agent: Agent, environ: Mapping[str, str]) -> Wiring:
    """A configured endpoint and key arrive under cbrun's names, and replace the provider's if the spec takes those."""
    provider, _ = split_model(agent.model or "")
    forwarded: dict[str, str] = {}

    def give(value: str, ours: str, *usual: str) -> None:
        forwarded.update(dict.fromkeys([ours, *(name for name in usual if name in agent.spec.env_passthrough)], value))

    if agent.base_url:
        if not is_url(agent.base_url):
            raise InputError(f"{agent.backend}: base_url must be an http:// or https:// URL.")
        give(agent.base_url, "CBRUN_BASE_URL", provider.url_variable)
    if agent.key_env:
        give(find_key(agent, (), environ)[1], "CBRUN_API_KEY", *provider.keys)
    return Wiring(
        forwarded=forwarded,
        settings={"CBRUN_LLM_SETTINGS": json.dumps(agent.llm_settings)} if agent.llm_settings else {},
        endpoints=(agent.base_url,) if agent.base_url else (),
        key_name=agent.key_env,
    )


def _header_values(agent: Agent, environ: Mapping[str, str]) -> dict[str, str]:
    headers = agent.llm_settings.get("extra_headers", {})
    for header, variable in headers.items():
        if variable not in environ:
            raise InputError(f"{agent.backend} needs {variable} for the header {header}. Give --llm-config again.")
    return {variable: value_of(environ, variable) for variable in headers.values()}
