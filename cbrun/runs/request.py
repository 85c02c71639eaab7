"""What the user asked for: the flags, laid over a suite file or over the command that a run last had."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from cbrun import benchmarks, files
from cbrun.case import Source
from cbrun.errors import InputError, suggest
from cbrun.records import NetworkMode

DEFAULT_OUT = "benchmark/output/cbrun"
PATHS = ("cases_root", "select", "out", "env_file", "prices", "spec", "prompt_template", "llm_config")

Seconds = Annotated[float, Meta(gt=0, le=1e8)]
SecondsOrOff = Annotated[float, Meta(ge=0, le=1e8)]
Count = Annotated[int, Meta(ge=0, le=1_000_000)]
Positive = Annotated[int, Meta(ge=1, le=1_000_000)]
Jobs = Annotated[int, Meta(ge=1, le=1024)]
Name = Annotated[str, Meta(pattern=r"\S", max_length=300)]


class AgentEntry(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    label: Name | None = None
    backend: str | None = None
    spec: str | None = None
    model: Name | None = None
    cli_version: str | None = None
    reasoning_effort: str | None = None
    prompt_template: str | None = None
    llm_config: str | None = None
    base_url: str | None = None
    key_env: str | None = None
    jobs: Jobs | None = None


class Request(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """A suite file's keys, which are the flags' names. None leaves the default to the code that uses the value."""

    cases: tuple[str, ...] | Literal["all"] = ()
    cases_root: str | None = None
    benchmark: str = "codingbench"
    dataset: str | None = None
    select: str | None = None
    n_limit: Count | None = None
    split: str | None = None
    level: str | int | None = None
    image: str | None = None
    options: dict[str, str | int] = {}
    step_mode: bool = False
    enforce_denylist: bool = True
    enforce_reference_diffs: bool = False
    allow_leakage: bool = False

    agents: tuple[AgentEntry, ...] = ()
    env_file: str | None = None
    prices: str | None = None

    out: str | None = None
    jobs: Jobs | None = None
    repeat: Positive = 1
    retries: Count = 2
    max_cost_usd: Annotated[float, Meta(ge=0)] | None = None
    scheduler: str | None = None

    agent_timeout_sec: Seconds | None = None
    test_timeout_sec: Seconds | None = None
    timeout_multiplier: Annotated[float, Meta(gt=0, le=1e4)] | None = None
    stall_window_sec: SecondsOrOff | None = None
    max_wait_sec: SecondsOrOff | None = None
    max_workspace_mb: Positive | None = None
    network: NetworkMode | None = None
    block_host: tuple[str, ...] | None = None
    allow_host: tuple[str, ...] | None = None
    block_github: bool | None = None
    denylist_fix_retries: Count | None = None
    allow_emulated: bool | None = None
    force_image: bool | None = None

    @property
    def out_folder(self) -> Path:
        return Path(self.out or DEFAULT_OUT)

    def source(self) -> Source:
        if fault := _unknown_benchmark(self.benchmark):
            raise InputError(fault)
        native = self.benchmark == "codingbench"
        if native and self.dataset:
            raise InputError("--dataset needs --benchmark. For cases in the CodingBench layout, give --cases-root.")
        ids = () if self.cases == "all" else self.cases
        if self.select:
            lines = (line.strip() for line in files.read_text(Path(self.select)).splitlines())
            if not (listed := [line for line in lines if line and not line.startswith("#")]):
                raise InputError(f"{self.select}: the file names no case. Give one id a line.")
            ids += tuple(listed)
        return Source(
            benchmark=self.benchmark,
            location=self._cases_root() if native else self.dataset or benchmarks.USUAL_DATASETS[self.benchmark],
            ids=ids,
            level=None if self.level is None else str(self.level),
            options={name: str(value) for name, value in self.options.items()},
            **{name: getattr(self, name) for name in SOURCE_FIELDS},
        )

    def _cases_root(self) -> str:
        nearby = Path("benchmark/cases")
        root = self.cases_root or os.environ.get("CBRUN_CASES_ROOT")
        return str(Path(root or (nearby if nearby.is_dir() else files.PACKAGE / "cases")).expanduser().resolve())


SOURCE_FIELDS = (
    *("n_limit", "split", "image"),
    *("step_mode", "enforce_denylist", "enforce_reference_diffs", "allow_leakage"),
)


def read_suite(path: Path) -> Request:
    request, labels = files.read_yaml(path, Request), set()
    if fault := _unknown_benchmark(request.benchmark):
        raise suite_error(path, ["benchmark"], fault)
    for number, entry in enumerate(request.agents):
        if wrong := _fault_of(entry):
            raise suite_error(path, ["agents", number, wrong[0]], wrong[1])
        if entry.label and entry.label in labels:
            raise suite_error(path, ["agents", number, "label"], f'an earlier agent has the label "{entry.label}".')
        labels.add(entry.label)
    return anchored(request, path.parent)


def suite_error(path: Path, keys: list[str | int], message: str) -> InputError:
    agent = f"agents[{keys[1]}]: " if keys[0] == "agents" else ""
    return InputError(f"{path}:{files.yaml_line(files.read_text(path), keys)}: {agent}{message}")


def _unknown_benchmark(name: str) -> str | None:
    return None if name in benchmarks.NAMES else f'there is no benchmark "{name}". {suggest(name, benchmarks.NAMES)}'


def _fault_of(entry: AgentEntry) -> tuple[str, str] | None:
    from cbrun.agents.spec import backends

    if (entry.backend is None) == (entry.spec is None):
        return "spec", 'give either "backend" or "spec".'
    if entry.backend is not None and entry.backend not in backends():
        return "backend", f'there is no backend "{entry.backend}". {suggest(entry.backend, backends())}'
    # The suite is saved with the run, so it may hold no secret.
    if entry.key_env and not (entry.key_env.isidentifier() and entry.key_env.isascii()):
        return "key_env", "key_env is the name of the variable that holds the key, not the key."
    if entry.base_url and any(mark in entry.base_url for mark in "@?"):
        return "base_url", "base_url may hold no password or query. Set the provider's base URL variable instead."
    return None


def anchored(request: Request, folder: Path) -> Request:
    """With every path absolute, so that the run can be resumed from anywhere."""

    def absolute(path: str) -> str:
        return os.path.abspath(folder / Path(path).expanduser())  # noqa: PTH100 (links stay as they are named)

    def if_local(name: str) -> str:
        return absolute(name) if name and os.path.exists(absolute(name)) else name  # noqa: PTH110 (any text is fine)

    def paths(record: Any) -> Any:
        return replace(record, **{name: absolute(path) for name in PATHS if (path := getattr(record, name, None))})

    return replace(
        paths(request),
        agents=tuple(paths(entry) for entry in request.agents),
        dataset=request.dataset and if_local(request.dataset),
        options={name: if_local(str(value)) for name, value in request.options.items()},
    )


def overlay(base: Request, flags: dict[str, Any]) -> Request:
    """`flags` has the Request's keys and, for the agents, lists of "backend", "spec" and "model"."""
    given = {name: value for name, value in flags.items() if name in Request.__struct_fields__}
    if "options" in given:
        given["options"] = base.options | given["options"]
    if "cases" in given:
        given.setdefault("select", None)
    elif "select" in given:
        given["cases"] = ()
    for name, value in given.items():
        files.convert({name: value}, Request, f"--{name.replace('_', '-')}")
    named = [{kind: value} for kind in ("backend", "spec") for value in flags.get(kind, ())]
    entries = named or msgspec.to_builtins(base.agents) or [{"backend": "codex"}]
    shared = {name: flags[name] for name in ("reasoning_effort", "prompt_template", "llm_config") if name in flags}
    models = [{"model": model} for model in flags.get("model", ())] or [{}]
    given["agents"] = [entry | shared | model for entry in entries for model in models]
    return anchored(files.convert(msgspec.to_builtins(base) | given, Request, "the command line"), Path.cwd())


def load_env_file(path: Path) -> None:
    """Its values win over the environment's. A blank one, as in a copied example, sets nothing."""
    import io

    from dotenv.parser import parse_stream

    for binding in parse_stream(io.StringIO(files.read_text(path))):
        text, value = binding.original.string, binding.value
        line = binding.original.line + text[: len(text) - len(text.lstrip())].count("\n")
        sound = value is not None and "\0" not in value and re.fullmatch(r"[A-Za-z_][\w.-]*", binding.key or "")
        if binding.error or (binding.key and not sound):
            raise InputError(f"{path}:{line}: this line is not of the form NAME=VALUE.")
        if value and re.search(r"\$\{\w+\}|^\$[A-Z_][A-Z0-9_]*$", value) and not re.search(r"=\s*'", text):
            raise InputError(f"{path}:{line}: variables are not expanded. Write the value, or put it in single quotes.")
        if binding.key and binding.value:
            os.environ[binding.key] = binding.value
