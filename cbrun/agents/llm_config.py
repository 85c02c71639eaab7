"""`--llm-config`: a model, its endpoint and its key, in the JSON form of OpenHands."""

import logging
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from cbrun import files
from cbrun.agents.providers import is_url
from cbrun.errors import InputError

KEY_VARIABLE = "CBRUN_LLM_API_KEY"
Count = Annotated[int, Meta(ge=0)]
Size = Annotated[int, Meta(ge=1)]


class LlmConfig(Struct, frozen=True, kw_only=True, omit_defaults=True):
    model: Annotated[str, Meta(pattern=r"^\S*[^\s/]$")]
    """`provider/name`. A `litellm_proxy/` before it stays, and is dropped on the way to the proxy."""
    base_url: str | None = None
    api_key: str | None = None
    reasoning_effort: str | None = None
    extra_headers: dict[Annotated[str, Meta(pattern=r"^[\w-]+$")], str] | None = None

    api_version: str | None = None
    temperature: Annotated[float, Meta(ge=0, le=100)] | None = None
    top_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    top_k: Count | None = None
    seed: int | None = None
    max_input_tokens: Size | None = None
    max_output_tokens: Size | None = None
    timeout: Count | None = None
    num_retries: Count | None = None
    caching_prompt: bool | None = None
    native_tool_calling: bool | None = None
    disable_vision: bool | None = None
    drop_params: bool | None = None
    extended_thinking_budget: Count | None = None
    model_canonical_name: str | None = None
    litellm_extra_body: dict[str, Any] | None = None

    @property
    def key_env(self) -> str | None:
        return KEY_VARIABLE if self.api_key else None

    @property
    def environment(self) -> dict[str, str]:
        """The key and the headers' values, which may be keys too. They travel as variables, like every secret."""
        headers = {_header_variable(name): value for name, value in (self.extra_headers or {}).items()}
        return headers | ({KEY_VARIABLE: self.api_key} if self.api_key else {})

    @property
    def settings(self) -> dict[str, Any]:
        """For `Agent.llm_settings`. Each header names the variable that holds its value."""
        apart = ("model", "base_url", "api_key", "reasoning_effort", "extra_headers")
        settings = {name: value for name, value in msgspec.to_builtins(self).items() if name not in apart}
        headers = {name: _header_variable(name) for name in self.extra_headers or {}}
        return settings | ({"extra_headers": headers} if headers else {})


def load_llm_config(path: Path) -> LlmConfig:
    import difflib

    data = files.parse_json(files.read_text(path), path)
    config = files.convert(data, LlmConfig, path)
    known = LlmConfig.__struct_fields__
    unknown = sorted(name for name, value in data.items() if name not in known and value is not None)
    for name in unknown:
        # OpenHands ignores what it does not know, but a misspelt base_url would send the key to the wrong host.
        plain = "base_url" if name == "api_base" else name.lower()
        if near := difflib.get_close_matches(plain, known, n=1, cutoff=0.85):
            raise InputError(f'{path}: unknown key "{name}". Did you mean "{near[0]}"?')
    if unknown:
        logging.getLogger(__name__).warning("%s: these keys are not used: %s.", path, ", ".join(unknown))
    if config.base_url and not is_url(config.base_url):
        raise InputError(f"{path}: base_url must be an http:// or https:// URL.")
    return config


def _header_variable(header: str) -> str:
    return f"CBRUN_HEADER_{header.upper().replace('-', '_')}"
