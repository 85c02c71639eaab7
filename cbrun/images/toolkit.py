"""A toolkit: one agent CLI in a folder of its own that works in any image."""

import configparser
import json
import os
import re
import shutil
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from cbrun import docker, trust
from cbrun.agents.spec import Toolkit
from cbrun.bundle import Bundle
from cbrun.case import Image
from cbrun.errors import CannotRun, InputError
from cbrun.images.build import ensure
from cbrun.images.runtime import TOOL_BASE
from cbrun.render import render

EXACT = re.compile(r"\d+(\.\d+){2,}[\w.+-]*")
INSTALLERS = {"npm": "install_npm.js", "pypi": "install_pypi.py"}
CLIENTS = {"npm": ["nodejs", "npm"], "pypi": ["python3-pip"]}
PYTHON_VERSION = "3.12"


def toolkit_dir(toolkit: Toolkit, version: str) -> str:
    """Its `bin/` holds the CLI's command and nothing else."""
    return f"/opt/cbrun-agents/{toolkit.command}-{version}"


def toolkit_image(toolkit: Toolkit, version: str, arch: str, libc: str) -> Image:
    """An image of the engine's own architecture that holds the folder for `arch` and `libc`."""
    if arch not in ("amd64", "arm64") or (toolkit.registry, libc) == ("pypi", "musl"):
        raise CannotRun(f"{toolkit.command} has no build for {arch} with {libc}. Use another image or agent.")
    installer = INSTALLERS[toolkit.registry]
    request = {
        "folder": toolkit_dir(toolkit, version),
        "command": toolkit.command,
        "package": toolkit.package,
        "version": version,
        "extra_packages": toolkit.extra_packages,
        "left_out": toolkit.left_out,
        "arch": arch,
        "libc": libc,
        "python": PYTHON_VERSION,
    }
    return Image(
        name="cbrun-toolkit",
        stage=re.sub(r"[^\w.-]", "_", f"{toolkit.command}-{version}"),
        dockerfile=render("toolkit.Dockerfile.j2", toolkit=toolkit, installer=installer, **request),
        context=Bundle.of({installer: render(f"toolkit/{installer}"), "request.json": json.dumps(request, indent=2)}),
        parents={"INSTALLER": _installer_image(toolkit.registry), "BASE": TOOL_BASE},
    )


def resolve_version(toolkit: Toolkit, wanted: str | None = None) -> str:
    """The exact version for `wanted`, else for the pin variable, else the latest. An exact one needs no network."""
    wanted = (wanted or os.environ.get(toolkit.version_env, "")).strip() or "latest"
    if EXACT.fullmatch(wanted.removeprefix("v")):
        return wanted.removeprefix("v")
    if not re.fullmatch(r"[a-z]+" if toolkit.registry == "npm" else "latest", wanted):
        raise InputError(
            f'{toolkit.command}: "{wanted}" is not a version. Give an exact one, such as 1.2.3, or "latest".'
        )
    return _ask_registry(toolkit, wanted)


@cache
def _ask_registry(toolkit: Toolkit, tag: str) -> str:
    if toolkit.registry == "npm":
        question = ["npm", "view", "--fetch-retries=1", f"{toolkit.package}@{tag}", "version"]
        here = question if shutil.which("npm") else None
    else:
        question = ["pip", "index", "versions", "--retries=1", f"--python-version={PYTHON_VERSION}", toolkit.package]
        here = [sys.executable, "-m", *question] if find_spec("pip") else None
    if here:
        from plumbum import ProcessTimedOut, local

        try:
            status, out, err = local[here[0]].run(here[1:], retcode=None, timeout=120, env=dict(os.environ))
            answer = docker.Result(status or 0, out.encode(), err.encode())
        except ProcessTimedOut:
            answer = docker.Result(1, b"", b"no answer within 2 minutes")
    else:
        proxies = [f"--env={name}" for name in trust.PROXY_VARIABLES if name in os.environ]
        image = ensure(_installer_image(toolkit.registry)).id
        answer = docker.attempt("run", "--rm", "--network=host", *proxies, image, *question)
    if answer.status == 0 and (found := EXACT.search(answer.out.decode(errors="replace"))):
        return found[0]
    complaint = re.sub(r"//[^/@ ]+@", "//", answer.complaint)
    raise InputError(
        f'{question[0]} cannot tell which version of {toolkit.package} is "{tag}". '
        f"Set {toolkit.version_env} to an exact one, or check the network.\n  It said: {complaint}"
    )


def _installer_image(registry: str) -> Image:
    dockerfile = render("installer.Dockerfile.j2", registry=registry, mirror=_mirror(registry))
    return Image(
        name="cbrun-installer", stage=registry, dockerfile=dockerfile, parents={"BASE": client_image(registry)}
    )


def client_image(registry: str) -> Image:
    """The registry's own client, with its default settings."""
    dockerfile = render("client.Dockerfile.j2", packages=CLIENTS[registry])
    return Image(name="cbrun-client", stage=f"{registry}-client", dockerfile=dockerfile, parents={"BASE": TOOL_BASE})


def _mirror(registry: str) -> str | None:
    """The user's own package index, without its login, which must not get into an image."""
    home = Path.home()
    if registry == "npm":
        npmrc = Path(os.environ.get("NPM_CONFIG_USERCONFIG") or home / ".npmrc")
        lines = re.findall(r"^registry *= *(\S+)", npmrc.read_text(errors="replace"), re.M) if npmrc.is_file() else []
        url = os.environ.get("NPM_CONFIG_REGISTRY") or os.environ.get("npm_config_registry") or "".join(lines[-1:])  # noqa: SIM112
    else:
        config = configparser.RawConfigParser(strict=False)
        config.read(["/etc/pip.conf", home / ".pip/pip.conf", home / ".config/pip/pip.conf"])
        url = os.environ.get("PIP_INDEX_URL") or config.get("global", "index-url", fallback="")
    parts = urlsplit(url.strip("\"'"))
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl() if parts.scheme.startswith("http") else None
