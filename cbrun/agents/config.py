"""An agent configuration: a spec with its model, CLI version, reasoning effort, prompt template and endpoint."""

from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

from msgspec import Struct

from cbrun.agents.spec import BUILTIN, AgentSpec, load_spec
from cbrun.bundle import NOTHING, Bundle
from cbrun.case import Case
from cbrun.errors import InputError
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
    def can_follow_up(self) -> bool:
        """`oracle` and `nop` would only do the same again."""
        return not self.builtin or self.spec.toolkit is not None

    def gives_up_root(self, case: Case) -> bool:
        """Only a native case's image is made ready for `cbagent`. Other benchmarks' own harnesses stay root."""
        return self.spec.run_as == "nonroot" and (case.layers is not None or not self.spec.root_allowed)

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


def from_spec(path: Path) -> Agent:
    """The agent of a spec file, a user's or a built-in's, with nothing else configured."""
    spec, own_files = load_spec(path), NOTHING
    for name in spec.files:
        source, place = path.parent / Path(name).expanduser(), PurePosixPath(name.replace("\\", "/"))
        if not source.exists():
            raise InputError(f"{path}: files: {name} does not exist. Paths are relative to the spec's folder.")
        outside = place.is_absolute() or name.startswith("~") or ".." in place.parts
        own_files += Bundle.copy(source, source.resolve().name if outside else str(place), _private(source))
    return Agent(spec=spec, backend=spec.name, builtin=path.parent == BUILTIN, files=own_files)


def _private(folder: Path) -> Callable[[str], bool]:
    """What lies in an agent's folder and must not enter an image: keys, and run folders with their hidden tests."""

    def skip(path: str) -> bool:
        name = path.rpartition("/")[2]
        return name in (".git", ".venv") or name.endswith(".env") or (folder / path / "run.json").is_file()

    return skip
