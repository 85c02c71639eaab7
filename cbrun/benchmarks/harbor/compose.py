"""What a task says about its container in Docker's own terms: a compose file that tunes `main`, and health checks."""

import json
import math
import re
import shlex
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from cbrun import files
from cbrun.benchmarks.harbor.config import Environment, Healthcheck, unsupported
from cbrun.benchmarks.harbor.context import instructions

FILE = "docker-compose.yaml"
IDLE_COMMAND = re.compile(r"(\S*sh -c )?['\"]?(sleep inf(inity)?|tail -f /dev/null)['\"]?")
LOG_MOUNT = re.compile(r"\$\{HOST_(\w+)_PATH\}:\$\{ENV_\1_PATH\}")
HARMLESS = frozenset(
    {"container_name", "expose", "init", "labels", "logging", "pull_policy", "restart"}
    | {"stdin_open", "stop_grace_period", "stop_signal", "tty"}
)
RESTATED: dict[str, list[Any]] = {
    "build": [form for at in (".", "./", "${CONTEXT_DIR}") for form in (at, {"context": at})],
    "image": ["${PREBUILT_IMAGE_NAME}"],
    "deploy": [{"resources": {"limits": {"cpus": "${CPUS}", "memory": "${MEMORY}"}}}],
    "network_mode": ["bridge", "${NETWORK_MODE:-bridge}"],
}
"""Older tasks spell out what Harbor does anyway."""
UNIT_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6}


class _Compose(Struct):
    services: dict[str, dict[str, Any] | None] = {}


def with_compose(environment: Environment, path: Path) -> Environment:
    """Take what a compose file says about `main`, and refuse whatever would make the container behave otherwise."""
    services = files.read_yaml(path, _Compose).services
    if sidecars := sorted(services.keys() - {"main"}):
        raise unsupported(path, f"compose sidecar services ({', '.join(sidecars)})")
    for key, value in (services.get("main") or {}).items():
        if key in HARMLESS or value in RESTATED.get(key, ()):
            continue
        words = [str(word) for word in value] if isinstance(value, list) else [str(value)]
        match key, value:
            case "command", _ if IDLE_COMMAND.fullmatch(" ".join(words)):
                pass
            case "volumes", _ if all(LOG_MOUNT.fullmatch(word) for word in words):
                pass
            case "image", "${MAIN_IMAGE_NAME}":
                environment = replace(environment, docker_image=None)
            case "image", str() if "$" not in value and not (path.parent / "Dockerfile").exists():
                environment = replace(environment, docker_image=value)
            case "working_dir", str() if value.startswith("/") and "$" not in value:
                environment = replace(environment, workdir=environment.workdir or value)
            case "network_mode", "none":
                environment = replace(environment, network_mode="no-network", allowed_hosts=None)
            case "environment", list() | dict():
                environment = replace(environment, env={**_variables(value, path), **environment.env})
            case "healthcheck", {"test": str() | [str(), *_] as test} if "$" not in str(test):
                environment = replace(environment, healthcheck=environment.healthcheck or _healthcheck(test, value))
            case _:
                raise unsupported(path, f'this compose setting of "main": {key}')
    return environment


def _variables(given: list[Any] | dict[Any, Any], path: Path) -> dict[str, str]:
    """In task.toml's spelling. A name without a value comes from the host."""
    if isinstance(given, list):
        given = {name: value if sign else None for name, sign, value in (str(item).partition("=") for item in given)}
    found = {}
    for name, value in given.items():
        text = f"${{{name}:-}}" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
        if "$" in text and not re.fullmatch(r"\$\{\w+(:-[^$}]*)?\}", text):
            raise unsupported(path, f"compose's interpolation inside the value of {name}")
        found[str(name)] = text
    return found


def dockerfile_healthcheck(dockerfile: str) -> Healthcheck | None:
    """The last stage's HEALTHCHECK, which compose waits for before Harbor starts the agent."""
    said = [text for keyword, text in instructions(dockerfile) if keyword in ("FROM", "HEALTHCHECK")]
    line = re.sub(r"\\[ \t]*\n", "", said[-1]).strip() if said else ""
    if not (found := re.fullmatch(r"(?is)HEALTHCHECK((?:\s+--\S+)*)\s+CMD\s+(.+)", line)):
        return None
    options = {name.replace("-", "_"): value for name, value in re.findall(r"--([\w-]+)=(\S+)", found[1])}
    try:
        test = json.loads(found[2])
    except (ValueError, RecursionError):
        test = None
    return _healthcheck(["CMD", *test] if isinstance(test, list) else found[2], options)


def _healthcheck(test: Any, options: dict[str, Any]) -> Healthcheck | None:
    """It gets as long as Docker would give it, but is tried twice a second."""

    def seconds(name: str, default: float) -> float:
        parts = re.findall(r"(\d{1,9}(?:\.\d+)?)(ms|us|[hms])?", str(options.get(name, "")))
        return sum(float(number) * UNIT_SECONDS.get(unit, 1) for number, unit in parts) or default

    kind, *words = ["CMD-SHELL", test] if isinstance(test, str) else map(str, test)
    if kind == "NONE" or options.get("disable"):
        return None
    return Healthcheck(
        command=shlex.join(words) if kind == "CMD" else " ".join(words),
        timeout_sec=seconds("timeout", 30),
        start_period_sec=math.ceil(seconds("start_period", 0) + seconds("retries", 3) * seconds("interval", 30)),
        start_interval_sec=0.5,
        retries=1,
    )
