"""Model providers, and the route from an agent's configuration to one of them."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from cbrun.agents.config import Agent, Wiring
from cbrun.errors import InputError

PROXY = "litellm_proxy"


class Provider(NamedTuple):
    name: str
    """As opencode spells it."""
    keys: tuple[str, ...]
    url_variable: str
    url: str | None
    protocol: str = "chat"
    litellm: str = "openai"
    """As LiteLLM spells it."""


def _usual(name: str, url: str | None = None, protocol: str = "chat", *, stem: str = "", litellm: str = "") -> Provider:
    stem = stem or re.sub(r"^(?=\d)|[^A-Z0-9]", "_", name.upper())
    return Provider(
        name, (f"{stem}_API_KEY",), f"{stem}_BASE_URL", url, protocol, litellm or (name if url else "openai")
    )


OPENAI = _usual("openai", "https://api.openai.com/v1", "responses")
ANTHROPIC = _usual("anthropic", "https://api.anthropic.com", "messages")
KNOWN = (
    OPENAI,
    ANTHROPIC,
    _usual("google", "https://generativelanguage.googleapis.com/v1beta", "gemini", litellm="gemini")._replace(
        keys=("GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY", "GEMINI_API_KEY")
    ),
    _usual("openrouter", "https://openrouter.ai/api/v1"),
    _usual("deepseek", "https://api.deepseek.com"),
    _usual("xai", "https://api.x.ai/v1"),
    _usual("groq", "https://api.groq.com/openai/v1"),
    _usual("mistral", "https://api.mistral.ai/v1"),
    _usual("moonshotai", "https://api.moonshot.ai/v1", stem="MOONSHOT", litellm="moonshot"),
    _usual("zai", "https://api.z.ai/api/paas/v4", stem="ZHIPU"),
    _usual("togetherai", "https://api.together.xyz/v1", stem="TOGETHER", litellm="together_ai"),
    Provider(PROXY, ("LITELLM_PROXY_API_KEY",), "LITELLM_PROXY_API_BASE", None, "chat", PROXY),
)


def split_model(model: str) -> tuple[Provider, str]:
    """The provider that a model id names, and the id that it gets. An unknown one is an OpenAI-compatible server."""
    prefix, _, rest = model.partition("/")
    if not rest:
        guesses = {"claude": "anthropic", "gemini": "google"}
        prefix, rest = guesses.get(model.partition("-")[0], "openai"), model
    return next((p for p in KNOWN if prefix.lower() in (p.name, p.litellm)), _usual(prefix)), rest


def value_of(environ: Mapping[str, str], name: str) -> str:
    """A variable without the line end that a sourced CRLF file leaves on it."""
    return environ.get(name, "").strip()


def is_url(value: str) -> bool:
    try:
        parts = urlsplit(value)
        return (
            parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and len(value.split()) == 1
        )
    except ValueError:
        return False


def api_root(url: str) -> str:
    """An Anthropic base URL, which people write with or without /v1, without it."""
    return url.rstrip("/").removesuffix("/v1")


def find_key(agent: Agent, names: tuple[str, ...], environ: Mapping[str, str]) -> tuple[str, str]:
    """The first of the variables that is set, and its value. The agent's own `key_env` replaces them all."""
    import difflib

    names = (agent.key_env,) if agent.key_env else names
    for name in names:
        if key := value_of(environ, name):
            if not re.fullmatch(r"[ -~]+", key) or set(key) & set('"\\'):
                raise InputError(
                    f"{name} holds a quote, a backslash or a character outside ASCII. Set it to the bare key."
                )
            return name, key
    usual = {key for provider in KNOWN for key in provider.keys}
    others = {name.upper(): name for name in environ if name not in usual and value_of(environ, name)}
    near = [other for other in difflib.get_close_matches(names[0], others, cutoff=0.75) if "URL" not in other]
    hint = f" {others[near[0]]} is set: did you mean {names[0]}?" if near else ""
    raise InputError(
        f"{agent.backend} needs {' or '.join(names)}, which is not set.{hint} Export it, or use --env-file."
    )


def route(agent: Agent, provider: Provider, model: str, environ: Mapping[str, str]) -> Wiring:
    """Forward one provider's key and base URL under their usual names, and nothing of any other provider."""
    configured = agent.base_url or value_of(environ, provider.url_variable)
    url = configured or provider.url
    if not url:
        known = ", ".join(p.name for p in KNOWN if p.url)
        raise InputError(
            f'{agent.backend}: no address is known for the provider "{provider.name}". '
            f"Set {provider.url_variable} to its OpenAI-compatible API, or name one of: {known}."
        )
    if not is_url(url):
        raise InputError(
            f"{'base_url' if agent.base_url else provider.url_variable} must be an http:// or https:// URL."
        )
    key_name, key = find_key(agent, provider.keys, environ)
    key_variable = key_name if key_name in provider.keys else provider.keys[0]
    return Wiring(
        forwarded={key_variable: key} | ({provider.url_variable: configured} if configured else {}),
        settings={"CBRUN_MODEL": model, "CBRUN_KEY_FROM": key_variable, "CBRUN_URL_FROM": provider.url_variable}
        | ({"CBRUN_EFFORT": agent.reasoning_effort} if agent.reasoning_effort else {}),
        endpoints=(url,),
        key_name=key_name,
        protocol=provider.protocol,
    )
