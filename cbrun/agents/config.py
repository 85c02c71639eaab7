"""An agent configuration: a spec with its model, CLI version, reasoning effort, prompt template and endpoint."""

from typing import Any

from msgspec import Struct

from cbrun.agents.spec import AgentSpec
from cbrun.bundle import NOTHING, Bundle
from cbrun.files import digest

AGENT_FILES = "/opt/agent"
"""Where a spec's `files` are in the image. `install_script` runs there."""


class Agent(Struct, frozen=True, kw_only=True):
    """It holds no secret, so it can be recorded and sent to another machine."""

    spec: AgentSpec
    backend: str
    """The built-in's name, or the spec's."""
    builtin: bool
    files: Bundle = NOTHING
    label: str | None = None
    """The user's own name for it."""
    model: str | None = None
    cli_version: str | None = None
    """The toolkit's exact version."""
    reasoning_effort: str | None = None
    prompt_template: str | None = None
    base_url: str | None = None
    """Replaces the provider's base URL variable."""
    key_env: str | None = None
    """The host variable that holds the key, in place of the provider's usual one."""
    llm_settings: dict[str, Any] = {}
    """The rest of an `--llm-config`, for the CLIs that can take it."""
    max_jobs: int | None = None

    @property
    def is_oracle(self) -> bool:
        return self.builtin and self.backend == "oracle"

    @property
    def resolved_model(self) -> str | None:
        if self.model and self.spec.model_prefix == "strip":
            return self.model.split("/", 1)[-1]
        return self.model

    @property
    def spec_hash(self) -> str:
        return digest(self.spec, self.files)


class Wiring(Struct, frozen=True, kw_only=True):
    """How an agent reaches its model, worked out from the environment of the machine that runs the trial."""

    forwarded: dict[str, str] = {}
    """Variables for the agent whose values came from the host. Records hold their names only."""
    settings: dict[str, str] = {}
    """Plain variables. They are written into the emitted scripts."""
    endpoints: tuple[str, ...] = ()
    """The URLs that the agent must reach, the model's own first."""
    key_name: str | None = None
    """The host variable that the key came from, for messages."""
    protocol: str | None = None
    """What the model's endpoint speaks: "responses", "chat" or "messages"."""
