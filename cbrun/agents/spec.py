"""AgentSpec: how to install, set up and run an agent."""

import re
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from cbrun import files
from cbrun.errors import InputError, suggest
from cbrun.render import quote

BUILTIN = files.PACKAGE / "agents" / "builtin"
PLACEHOLDERS = (
    "model",
    "model_quoted",
    "instruction_quoted",
    "log_quoted",
    "workdir",
    "workdir_quoted",
    "home",
    "reasoning_effort",
)
PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z][\w-]*)\}")

VariableName = Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class Toolkit(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A CLI that cbrun installs once, apart from any case's toolchain."""

    registry: Literal["npm", "pypi"]
    package: str
    command: str
    version_env: str
    """The variable that pins its version."""
    extra_packages: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    """Dependencies from PyPI that the agent never imports."""


class AgentSpec(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """docs/agents.md explains each field."""

    name: Annotated[str, Meta(min_length=1, max_length=200)]
    command: Annotated[str, Meta(pattern=r"\S")]
    env_passthrough: tuple[VariableName, ...] = ()
    setup_script: str | None = None
    install_script: str | None = None
    run_as: Literal["root", "nonroot"] = "root"
    root_allowed: bool = False
    """A `nonroot` agent that can work as root too, where a benchmark's tasks count on that."""
    model_prefix: Literal["keep", "strip"] = "keep"
    home: Annotated[str, Meta(pattern=r"^/.")] | None = None
    setup_timeout_sec: Annotated[float, Meta(gt=0, le=1e6)] = 120
    python_hook: Annotated[str, Meta(pattern=r"^cbrun\.agent_hooks:[a-z]\w*$")] | None = None
    files: tuple[str, ...] = ()
    env: dict[VariableName, str] = {}
    version_command: str | None = None
    prompt_via: Literal["argument", "stdin", "file"] = "argument"
    resume_command: str | None = None
    """Goes on with the last session, after an outage or a check's feedback. Without it, `command` runs again."""
    transcript: Literal["codex", "claude-code", "opencode", "openhands", "mini-swe-agent"] | None = None
    default_model: str | None = None
    reasoning_efforts: tuple[str, ...] = ()
    """The values that `{reasoning_effort}` takes. Empty is any."""
    toolkit: Toolkit | None = None

    def scripts(self) -> dict[str, str]:
        """The fields that take placeholders."""
        names = ("command", "resume_command", "setup_script")
        return {name: script for name in names if (script := getattr(self, name))}

    def uses(self, *placeholders: str) -> bool:
        return any(name in placeholders for script in self.scripts().values() for name in PLACEHOLDER.findall(script))


def backends() -> list[str]:
    return sorted(path.stem for path in BUILTIN.glob("*.yaml"))


def builtin_path(backend: str) -> Path:
    if backend not in backends():
        raise InputError(f'there is no backend "{backend}". {suggest(backend, backends())}')
    return BUILTIN / f"{backend}.yaml"


def load_spec(path: Path) -> AgentSpec:
    spec = files.read_settings(path, AgentSpec)
    for field in spec.__struct_fields__:
        value = getattr(spec, field)
        if re.search("[\0\ud800-\udfff]", "".join(value.values()) if isinstance(value, dict) else str(value)):
            raise InputError(f"{path}: {field} holds a NUL or half of a surrogate pair. Double its backslash.")
    for field, script in spec.scripts().items():
        for word in PLACEHOLDER.findall(script):
            if meant := _near_miss(word):
                raise InputError(f"{path}: {field} has the unknown placeholder {{{word}}}. Did you mean {{{meant}}}?")
    if path.parent != BUILTIN:
        _check_syntax(spec, path)
    return spec


def fill(script: str, *, model: str, instruction: str, log: str, workdir: str, home: str, effort: str) -> str:
    """Replace the placeholders in one pass, so that a value is never read as a placeholder itself."""
    plain = {"model": model, "workdir": workdir, "home": home, "reasoning_effort": effort}
    quoted = {"model": model, "workdir": workdir, "instruction": instruction, "log": log}
    values = plain | {f"{name}_quoted": quote(value) for name, value in quoted.items()}
    return PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), script.replace("\r\n", "\n"))


def _near_miss(word: str) -> str | None:
    import difflib

    if word in PLACEHOLDERS:
        return None
    plain = word.lower().replace("-", "_")
    stem = plain.removesuffix("_quoted").removesuffix("_path").removesuffix("_file")
    exact = [name for name in (plain, f"{stem}_quoted", stem) if name in PLACEHOLDERS]
    return next(iter(exact or difflib.get_close_matches(plain, PLACEHOLDERS, n=1, cutoff=0.8)), None)


def _check_syntax(spec: AgentSpec, path: Path) -> None:
    """Catch an unclosed quote before anything is spent. Old bashes, as on macOS, would refuse good scripts."""
    import sh

    bash = sh.Command("bash").bake(_tty_out=False, _return_cmd=True, _ok_code=list(range(256)), _err_to_out=True)
    for field, script in {**spec.scripts(), "install_script": spec.install_script or ""}.items():
        complaint = str(bash("-n", "-O", "extglob", _in=script.replace("\r\n", "\n") + "\n", _encoding="utf-8"))
        if "unexpected EOF" in complaint or "unexpected end of file" in complaint:
            raise InputError(f"{path}: {field} is not valid bash: {complaint.splitlines()[0].partition(': ')[2]}")
