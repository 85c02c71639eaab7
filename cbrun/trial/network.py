"""What a container may reach, and the arguments and variables that make it so. docs/network.md has the rules."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct

from cbrun import docker
from cbrun.bundle import NOTHING, Bundle
from cbrun.case import Reach
from cbrun.errors import InputError
from cbrun.records import NetworkMode
from cbrun.render import render
from cbrun.trial.gateway.rules import MACHINE, Rules, canonical, is_loopback, pattern

# The gateway covers subdomains by itself. /etc/hosts cannot, so the common ones are spelt out.
GITHUB_HOSTS = (
    *(f"{sub}github.com" for sub in ("", "www.", "api.", "codeload.", "gist.", "raw.", "ssh.")),
    *(f"{sub}githubusercontent.com" for sub in ("", "raw.", "gist.", "objects.", "media.", "release-assets.")),
    "github.io",
    "github.dev",
    "githubassets.com",
    "ghcr.io",
)
SOCKETS = "/run/cbrun-gateway"
PROXY_PORT = 61873
"""Above the kernel's range for ephemeral ports, and no program's default."""
HOSTNAME = "cbrun"
LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0")


class Policy(Struct, frozen=True, kw_only=True):
    mode: NetworkMode = "guarded"
    reach: Reach = Reach()
    endpoints: tuple[str, ...] = ()
    """The model endpoints, as URLs."""


class Access(Struct, frozen=True, kw_only=True):
    docker_args: tuple[str, ...]
    env: dict[str, str] = {}
    """For every command in the container."""
    forwarded: dict[str, str] = {}
    """The host's proxy variables, with their values. They may hold a password."""
    forwards: dict[int, str] = {}
    """A loopback port in the container → the unix socket that it leads to."""
    addresses: dict[int, str] = {}
    """The address to listen on, for a port of `forwards` where it is not 127.0.0.1."""
    files: Bundle = NOTHING
    """Unpacked at /, for programs that do not get `env`."""

    @property
    def needs_gateway(self) -> bool:
        return bool(self.forwards)


def access(policy: Policy, volume: str, label: str, environ: Mapping[str, str] = os.environ) -> Access:
    """`label` is NAME=VALUE, for the slot's volume. Whether a gateway is needed does not depend on either."""
    # Without this entry, a container with no network cannot resolve its own name, which sudo and the JVM ask for.
    alone = ("--network=none", f"--hostname={HOSTNAME}", f"--add-host={HOSTNAME}:127.0.0.1")
    # A sealed solve keeps its gateway even then, for the log of what was refused.
    if policy.reach.only == () and not policy.endpoints and policy.mode != "sealed":
        return Access(docker_args=alone)
    rules, local = _rules(policy, environ), _local_ports(policy, environ)
    spared = {host for host, port in map(_site, policy.endpoints) if rules.is_endpoint(host, port)}
    blocked = [name.lstrip("=") for name in rules.blocked if "/" not in name and "*" not in name]
    arguments = [f"--add-host={name}:0.0.0.0" for name in blocked if name not in spared and not is_loopback(name)]
    forwards = {port: f"{SOCKETS}/{port}" for port in local}
    addresses = {port: host for port, host in local.items() if host == "::1" or host.startswith("127.")}
    addresses = {port: host for port, host in addresses.items() if host != "127.0.0.1"}
    arguments += [f"--add-host={host}:127.0.0.1" for host in local.values() if host.endswith(".localhost")]
    if "::1" in addresses.values():
        arguments.append("--sysctl=net.ipv6.conf.lo.disable_ipv6=0")
    direct = list(dict.fromkeys([*LOOPBACK, *local.values()]))
    env, forwarded, files = {}, {}, NOTHING
    if policy.mode in ("open", "host"):
        arguments.append("--network=bridge" if policy.mode == "open" else "--network=host")
        if MACHINE in spared:
            arguments.append(f"--add-host={MACHINE}:host-gateway")
        forwarded = host_proxies(environ)
        bypass = [forwarded.pop(name, "") for name in ("no_proxy", "NO_PROXY")]
        if forwarded:
            listed = "*" if "*" in bypass else ",".join([*direct, *filter(None, dict.fromkeys(bypass))])
            env = {"no_proxy": listed, "NO_PROXY": listed, "NODE_USE_ENV_PROXY": "1"}
    else:
        port = next(port for port in range(PROXY_PORT, 1 << 16) if port not in local)
        forwards[port] = f"{SOCKETS}/proxy"
        arguments += alone
        env = _proxy_variables(port, [*direct, HOSTNAME])
        files = Bundle.of(
            {
                "etc/apt/apt.conf.d/99cbrun-gateway": render("gateway_apt.conf.j2", url=env["http_proxy"]),
                "etc/sudoers.d/cbrun-gateway": render("gateway_sudoers.j2", names=list(env)),
            }
        )
    if forwards:
        arguments += docker.volume_mount(volume, SOCKETS, label)
    return Access(
        docker_args=tuple(arguments), env=env, forwarded=forwarded, forwards=forwards, addresses=addresses, files=files
    )


def orders(policy: Policy, environ: Mapping[str, str] = os.environ) -> dict[str, Any]:
    """What the gateway is told for one slot. It holds hosts and ports, and no other part of a URL."""
    sockets = {str(port): [host, port] for port, host in _local_ports(policy, environ).items()}
    proxy = {"proxy": []} if policy.mode in ("guarded", "sealed") else {}
    return {"rules": _rules(policy, environ)._asdict(), "sockets": sockets | proxy}


def check_endpoints(policy: Policy, environ: Mapping[str, str] = os.environ) -> None:
    """Raise an InputError for a policy that cannot work, here or at all."""
    _rules(policy, environ)
    if policy.mode in ("guarded", "sealed"):
        for name, url in _proxy_urls(environ).items():
            if not url.lower().startswith("http://"):
                raise InputError(
                    f"{name}: cbrun's gateway can use only an http:// proxy (which carries HTTPS too). "
                    "Give one, or use --network open."
                )
            _site(url, name)
    for host, port in map(_site, policy.endpoints):
        if not is_loopback(host):
            continue
        engine, where = docker.engine(), f"the model endpoint {host}:{port} is on this machine's loopback, which"
        if engine.desktop and policy.mode == "host":
            raise InputError(f"{where} --network host does not reach on Docker Desktop. Use another mode or {MACHINE}.")
        if not engine.desktop and (engine.rootless or engine.remote):
            raise InputError(
                f"{where} a {'rootless' if engine.rootless else 'remote'} Docker engine cannot reach. "
                "Serve it on an address that the engine can reach, and give that address."
            )


def host_proxies(environ: Mapping[str, str]) -> dict[str, str]:
    names = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
    return {name: environ[name] for name in (*names, *map(str.upper, names)) if environ.get(name)}


def _proxy_urls(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that the gateway follows. Lower case wins, as in curl."""
    names = [name if environ.get(name) else name.upper() for name in ("http_proxy", "https_proxy")]
    return {name: url if "://" in url else f"http://{url}" for name in names if (url := environ.get(name))}


def _proxy_variables(port: int, direct: list[str]) -> dict[str, str]:
    url = f"http://127.0.0.1:{port}"
    env = {"http_proxy": url, "https_proxy": url, "no_proxy": ",".join(direct)}
    java = [f"-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={port}" for scheme in ("http", "https")]
    return {
        **env,
        **{name.upper(): value for name, value in env.items()},
        "NODE_USE_ENV_PROXY": "1",
        "YARN_HTTP_PROXY": url,
        "YARN_HTTPS_PROXY": url,
        # Maven heeds the JVM's proxy only with this property.
        "JAVA_TOOL_OPTIONS": " ".join([*java, "-Daether.connector.http.useSystemProperties=true"]),
    }


def _site(url: str, what: str = "a model endpoint") -> tuple[str, int]:
    try:
        parts = urlsplit(url.strip())
        return canonical(parts.hostname or ""), parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        # The URL may hold a password, so it is not shown.
        raise InputError(f"{what} has no valid host and port. Write it as http(s)://HOST[:PORT]/.") from None


def _sites(policy: Policy, environ: Mapping[str, str]) -> list[tuple[str, int]]:
    """The endpoints. A container on the bridge needs the same help to reach a proxy on the host's loopback."""
    sites = [_site(url) for url in policy.endpoints]
    for url in _proxy_urls(environ).values() if policy.mode == "open" else ():
        with suppress(InputError):
            sites.append(_site(url))
    return sites


def _local_ports(policy: Policy, environ: Mapping[str, str]) -> dict[int, str]:
    return {port: host for host, port in _sites(policy, environ) if is_loopback(host) and policy.mode != "host"}


def _rules(policy: Policy, environ: Mapping[str, str]) -> Rules:
    def patterns(names: tuple[str, ...]) -> list[str]:
        found = []
        for name in names:
            try:
                found.append(pattern(name))
            except ValueError:
                raise InputError(
                    f'"{name}" is not a host. Give a name (example.org), an address or a range, with no scheme or port.'
                ) from None
        return found

    only = policy.reach.only
    limited = only is not None or policy.mode == "sealed"
    return Rules(_sites(policy, environ), patterns(only or ()) if limited else None, patterns(policy.reach.blocked))
