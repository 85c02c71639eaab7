"""The failures that cbrun expects. `cli.main` turns each into one message and an exit status."""

from collections.abc import Iterable


class CbrunError(Exception):
    """The message names the thing, the fault and the next step."""

    exit_status = 1


class InputError(CbrunError):
    """The user can mend this, and nothing has been spent."""

    exit_status = 2


class InfraError(CbrunError):
    """The machinery failed: nothing that an agent or its submission could have caused."""

    fault = "engine"

    def __init__(self, message: str, log: bytes = b"", *, fault: str | None = None) -> None:
        super().__init__(message)
        self.log, self.fault = log, fault or self.fault


class CannotRun(CbrunError):
    """A trial that trying again would not help, on this machine. It is recorded as `not_run`."""


class Interrupted(Exception):
    """The user stopped the run."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence for the end of an error: the nearest right name, or else the choices."""
    import difflib

    names = {name.lower(): name for name in sorted(choices)}
    if near := difflib.get_close_matches(word.lower(), names, n=1):
        return f'Did you mean "{names[near[0]]}"?'
    shown = list(names.values())[:20]
    return f"Choose from: {', '.join(shown)}{', …' if len(names) > len(shown) else ''}." if names else ""


def missing_extra(extra: str, purpose: str) -> InputError:
    """Names the extra's own packages: cbrun is in no registry, and the folder that it came from may be gone."""
    import shlex
    import sys
    from importlib.metadata import distribution
    from pathlib import Path

    installed = distribution("cbrun")
    needs = (requirement.partition(";") for requirement in installed.requires or ())
    packages = [package.strip() for package, _, marker in needs if marker.strip() == f"extra == '{extra}'"]
    if Path(sys.prefix, "pipx_metadata.json").exists():
        command = ["pipx", "inject", Path(sys.prefix).name]
    elif (installed.read_text("INSTALLER") or "").strip() == "uv":
        command = ["uv", "pip", "install", "--python", sys.executable]
    else:
        command = [sys.executable, "-m", "pip", "install"]
    return InputError(f"{purpose} needs the optional extra '{extra}'. Run: {shlex.join([*command, *packages])}")
