"""The checks of `cbrun doctor`: the machine first, then what answers from inside a solve container."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from cbrun import docker, files
from cbrun.agents.config import Agent
from cbrun.agents.wiring import wire
from cbrun.case import Case, Command, Image, Reach
from cbrun.errors import CbrunError, InputError
from cbrun.images import runtime
from cbrun.images.build import ensure
from cbrun.images.toolkit import client_image
from cbrun.records import HostVisit, Limits
from cbrun.render import render
from cbrun.trial import network
from cbrun.trial.gateway.rules import NOT_ALLOWED
from cbrun.trial.job import Rules
from cbrun.trial.secrets import Masker
from cbrun.trial.session import Session
from cbrun.trial.stages import Stage

LOW_DISK_GB, FULL_DISK_GB = 10, 1
REGISTRIES = ("apt", "pip", "npm")


class Check(NamedTuple):
    status: Literal["ok", "warning", "FAILED"]
    name: str
    found: str
    fix: str = ""


def examine(agents: Sequence[Agent], rules: Rules, *, chosen: bool) -> Iterator[Check]:
    """`chosen`: the user named these agents, so a missing key is a failure."""
    masker = Masker.of(network.host_proxies(os.environ))
    endpoints: dict[str, None] = {}
    yield from _keys(agents, endpoints, chosen)
    yield _disk("host disk", min(_free_bytes(Path.cwd()), _free_bytes(files.cache_root())))
    github = network.GITHUB_HOSTS if rules.block_github else ()
    reach = Reach(only=rules.allow_host if rules.network == "sealed" else None, blocked=(*github, *rules.block_host))
    policy = network.Policy(mode=rules.network or "guarded", reach=reach, endpoints=tuple(endpoints))
    stage = "engine"
    try:
        yield from _engine(docker.engine())
        stage = "network"
        network.check_endpoints(policy)
        stage = "container"
        for check in _inside(policy):
            yield check._replace(found=masker.text(check.found))
    except CbrunError as error:
        build_fix = "Builds need the base image and apt. Behind a proxy, set HTTP_PROXY and HTTPS_PROXY."
        yield Check("FAILED", stage, masker.text(str(error)), build_fix if stage == "container" else "")


def clients_image() -> Image:
    dockerfile = render("client.Dockerfile.j2", packages=["curl", "python3-pip", "python3-venv"])
    return Image(name="cbrun/doctor", stage="doctor", dockerfile=dockerfile, parents={"BASE": client_image("npm")})


def _keys(agents: Sequence[Agent], endpoints: dict[str, None], chosen: bool) -> Iterator[Check]:
    for agent in agents:
        try:
            wiring = wire(agent, os.environ)
        except InputError as error:
            found, _, fix = str(error).partition(". ")
            yield Check("FAILED" if chosen else "warning", f"keys of {agent.backend}", found, fix)
            continue
        # Only the scheme, host and port: the rest of a URL may hold a key.
        endpoints |= {f"{u.scheme}://{u.netloc.rpartition('@')[2]}": None for u in map(urlsplit, wiring.endpoints)}
        names = [*filter(None, [wiring.key_name]), *(name for name in wiring.forwarded if name in os.environ)]
        found = f"set: {', '.join(dict.fromkeys(names)) or 'none'}"
        unset = [name for name in agent.spec.env_passthrough if name not in wiring.forwarded and not agent.builtin]
        if unset:
            fix = "If the agent needs it, export it or use --env-file."
            yield Check("warning", f"keys of {agent.backend}", f"{found}; not set: {', '.join(unset)}", fix)
        else:
            yield Check("ok", f"keys of {agent.backend}", found)


def _free_bytes(path: Path) -> int:
    return shutil.disk_usage(next(folder for folder in (path, *path.parents) if folder.exists())).free


def _disk(name: str, free_bytes: int) -> Check:
    free_gb = free_bytes / (1 << 30)
    if free_gb >= LOW_DISK_GB:
        return Check("ok", name, f"{free_gb:.0f} GB free")
    fix = "A case's images take 1 to 2 GB. Free some space, for example with `cbrun clean`."
    return Check("FAILED" if free_gb < FULL_DISK_GB else "warning", name, f"{free_gb:.1f} GB free", fix)


def _engine(engine: docker.Engine) -> Iterator[Check]:
    kinds = {"Docker Desktop": engine.desktop, "rootless": engine.rootless, "remote": engine.remote > engine.desktop}
    facts = [f"Docker {engine.version}", f"{engine.cpus} CPUs", f"{engine.memory_mb / 1024:.1f} GB"]
    yield Check("ok", "engine", ", ".join([*facts, *(kind for kind, holds in kinds.items() if holds)]))
    if missing := sorted({"cpus", "memory", "pids"} - engine.enforces):
        fix = "One trial can starve the others. Give the engine those cgroup controllers, or use --jobs 1."
        yield Check("warning", "limits", f"the engine cannot limit {', '.join(missing)}", fix)
    if engine.arch == "amd64":
        yield Check("ok", "architecture", engine.arch)
    else:
        fix = "Cases that build from source run natively. An amd64 image needs --allow-emulated, or an amd64 engine."
        yield Check("warning", "architecture", engine.arch, fix)


def _inside(policy: network.Policy) -> Iterator[Check]:
    runtime.fill_volume(runtime.runtime_image(), runtime.RUNTIME_DIR)
    case = Case(id="doctor", image=clients_image(), steps=())
    image, said = ensure(case.image), bytearray()
    command = Command(name="doctor.sh", script=render("doctor.sh.j2", urls=policy.endpoints))
    with Session() as session, session.gateway.slot() as slot:
        access = network.access(policy, slot.volume, session.label)
        stage = Stage(case, image, workdir="/", limits=Limits(), access=access, engine=docker.engine())
        box = session.start(stage.shape)
        try:
            if access.needs_gateway:
                slot.apply(policy)
            box.put(stage.files)
            box.execute(command, access.forwarded, said.extend, timeout_sec=90)
            visits = slot.visits()
        finally:
            box.remove()
    lines = re.findall(r"(?m)^(\w+) (\d+) (.*)$", said.decode(errors="replace"))
    results = {name: (int(status), [*filter(None, text.split("\t"))]) for name, status, text in lines}
    yield Check("ok", "container", f"starts, with --network {policy.mode}")
    if free := re.search(r"\d+", "".join(results.get("disk", (1, []))[1])):
        yield _disk("engine disk", int(free[0]))
    for index, url in enumerate(policy.endpoints):
        yield _endpoint(url, *results.get(str(index), (1, [])), visits)
    for client in REGISTRIES:
        # The clients ran at once, and not each one names the host that it was refused.
        others = " ".join(line for name, (_, text) in results.items() if name != client for line in text)
        own = [visit for visit in visits if visit.refused and visit.host not in others]
        yield _registry(client, *results.get(client, (1, [])), own)


def _endpoint(url: str, status: int, lines: list[str], visits: Sequence[HostVisit]) -> Check:
    codes = [line.split()[1] for line in lines if re.match(r"HTTP/\S+ \d", line)]
    gateway = [line.partition(": ")[2] for line in lines if line.startswith("Cbrun-Gateway: ")]
    # Without a key, any reply but a proxy's own shows that the server is there.
    if status == 0 and codes and not gateway and codes[-1] not in ("407", "502", "503", "504"):
        return Check("ok", "endpoint", f"{url} answers")
    why = (gateway or [line for line in lines if line.startswith("curl: ")] or [f"HTTP {c}" for c in codes] or [""])[-1]
    local = urlsplit(url).hostname in network.LOOPBACK
    fix = "Start the server on this machine, or mend the port." if local else _network_fix(why)
    blocked = any(visit.refused and visit.host == urlsplit(url).hostname for visit in visits)
    return Check("FAILED", "endpoint", f"{url}: {why or 'no answer'}", "Lift its block." if blocked else fix)


def _registry(client: str, status: int, lines: list[str], refused: Sequence[HostVisit]) -> Check:
    if status == 0:
        return Check("ok", client, "reaches its registry")
    for visit in refused:
        if visit.refused == NOT_ALLOWED:
            fix = f"If agents may install packages, add --allow-host {visit.host} and check again."
            return Check("warning", client, "is sealed off from its registry", fix)
        fix = "Lift the block, or use --network open."
        return Check("FAILED", client, f"{visit.host} is refused: {visit.refused}", fix)
    why = next((line for line in lines if re.search(r"(?i)error|err!|fail", line)), "no answer within 45 s")
    return Check("FAILED", client, why, _network_fix(" ".join(lines)))


def _network_fix(said: str) -> str:
    if re.search(r"(?i)certificate|self.signed", said):
        return "Set SSL_CERT_FILE to a bundle that has the signing authority's certificate."
    if re.search(r"\b407\b", said):
        return "Put the proxy's login in its URL: HTTPS_PROXY=http://USER:PASSWORD@HOST:PORT, and HTTP_PROXY too."
    if network.host_proxies(os.environ):
        return "Check the address, and HTTP_PROXY, HTTPS_PROXY and NO_PROXY."
    return "Check the address and the engine's network. Behind a proxy, set HTTP_PROXY and HTTPS_PROXY."
