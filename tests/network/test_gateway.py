"""The gateway in its container, with real solve containers."""

import json
import os
import secrets
import subprocess
import sys

import pytest
from network.servers import PASSWORD, CompanyProxy, Site, proxy_url, serving
from support import docker, wait_for

from cbrun.case import Reach
from cbrun.images.build import ensure
from cbrun.images.runtime import runtime_image
from cbrun.render import render
from cbrun.trial.gateway import rules
from cbrun.trial.gateway.control import Gateway, replay_files
from cbrun.trial.network import SOCKETS, Policy

pytestmark = pytest.mark.slow

ASK = f"""
import socket, sys
for url in sys.argv[1:]:
    client = socket.socket(socket.AF_UNIX)
    if client.connect_ex("{SOCKETS}/proxy"):
        sys.exit(print("closed"))
    client.sendall(f"GET {{url}} HTTP/1.1\\r\\n\\r\\n".encode())
    print(client.recv(100).split()[1].decode())
"""


def statuses(volume, *urls):
    image = ensure(runtime_image()).id
    return docker(
        "run", "--rm", "--network=none", f"-v={volume}:{SOCKETS}:ro", image, "python3", "-c", ASK, *urls
    ).split()


def containers(label):
    return docker("ps", "-aq", "--filter", f"label={label}").split()


@pytest.fixture
def gateway():
    with Gateway(f"test-{secrets.token_hex(4)}", slots=2) as gateway:
        yield gateway
    assert containers(gateway.label) == docker("volume", "ls", "-q", "--filter", f"label={gateway.label}").split() == []


@pytest.fixture
def url():
    with serving(Site) as site:
        yield f"http://localhost:{site.server_port}/"


def test_each_slot_has_its_own_policy_and_a_release_forgets_it(gateway, url):
    with gateway.slot() as one, gateway.slot() as other:
        one.apply(Policy(endpoints=(url,)))
        other.apply(Policy())
        assert (statuses(one.volume, url), statuses(other.volume, url)) == (["200"], ["403"])
        assert [visit.refused for visit in one.visits() + other.visits()] == [None, rules.THE_HOST]
    with gateway.slot() as again:
        assert statuses(again.volume, url) == ["closed"]
        again.apply(Policy())
        assert again.visits() == ()


def test_the_hosts_bridge_address_and_other_containers_are_refused(gateway):
    image, name = ensure(runtime_image()).id, gateway.name
    docker("network", "create", name)
    try:
        docker("run", "-d", f"--name={name}", f"--network={name}", image, "python3", "-m", "http.server", "80")
        place = json.loads(docker("container", "inspect", name))[0]["NetworkSettings"]["Networks"][name]
        host, neighbour = f"http://{place['Gateway']}:9/", f"http://{place['IPAddress']}/"
        with gateway.slot() as slot:
            slot.apply(Policy())
            assert statuses(slot.volume, host, neighbour) == ["403", "403"]
            assert [visit.refused for visit in slot.visits()] == [rules.THE_HOST, rules.A_CONTAINER]
            slot.apply(Policy(mode="sealed", reach=Reach(only=(place["Gateway"], place["IPAddress"]))))
            wait_for(lambda: statuses(slot.volume, host, neighbour) == ["403", "200"])
    finally:
        docker("rm", "--force", name)
        docker("network", "rm", name)


def test_a_dead_gateway_comes_back_and_the_slot_knows(gateway, url):
    with gateway.slot() as slot:
        slot.apply(Policy(endpoints=(url,)))
        assert not slot.broken
        docker("kill", *containers(gateway.label))
        wait_for(lambda: slot.broken and statuses(slot.volume, url) == ["200"])
    with gateway.slot() as slot:
        slot.apply(Policy())
        assert not slot.broken


def test_a_company_proxys_password_is_not_in_docker_inspect(gateway, url, monkeypatch):
    with serving(CompanyProxy) as company, gateway.slot() as slot:
        ensure(runtime_image())
        monkeypatch.setenv("http_proxy", proxy_url(company))
        slot.apply(Policy())
        assert statuses(slot.volume, url.replace("localhost", "far.test")) == ["200"]
        assert PASSWORD[:7] not in docker("inspect", *containers(gateway.label))


def test_the_gateway_ends_when_cbrun_is_killed():
    run_id = f"test-{secrets.token_hex(4)}"
    code = f"""
from cbrun.trial.gateway.control import Gateway, Policy
with Gateway("{run_id}").slot() as slot:
    slot.apply(Policy())
    print(slot.volume, flush=True)
    input()
"""
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        volume = process.stdout.readline().decode().strip()
        assert containers(f"cbrun.run={run_id}")
        process.kill()
    wait_for(lambda: not containers(f"cbrun.run={run_id}"))
    docker("volume", "rm", volume)


def test_a_replay_starts_the_same_gateway_with_bash_alone(tmp_path, url):
    name, image = f"cbrun-test-{secrets.token_hex(4)}", ensure(runtime_image()).id
    replay_files(Policy(endpoints=(url,), reach=Reach(blocked=("bad.test",)))).write_to(tmp_path)
    script = render("gateway_replay.sh.j2") + 'start_gateway "$@" && echo ready && read -r _\nstop_gateway "$2"'
    argv = ["bash", "-euc", script, "replay", image, name, f"cbrun.run={name}", tmp_path]
    with serving(CompanyProxy) as company:
        env = {**os.environ, "http_proxy": proxy_url(company)}
        with subprocess.Popen(argv, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            assert process.stdout.readline() == b"ready\n"
            found = statuses(name, *(url.replace("localhost", host) for host in ("localhost", "bad.test", "far.test")))
            process.communicate(b"\n")
    assert (found, process.returncode) == (["200", "403", "200"], 0)
    assert containers(f"cbrun.run={name}") == []
