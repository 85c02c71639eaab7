"""The functions that decide. Nothing here opens a connection."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cbrun import docker
from cbrun.case import OFFLINE, Reach
from cbrun.errors import InputError
from cbrun.render import render
from cbrun.trial.gateway import rules
from cbrun.trial.gateway.rules import Rules, address_of, canonical
from cbrun.trial.network import GITHUB_HOSTS, PROXY_PORT, Policy, access, check_endpoints, orders

ELSEWHERE = "198.51.100.7"
PLACES = {"192.0.2.9": rules.THE_HOST, "172.17.0.5": rules.A_CONTAINER}


def decide(host, port=443, *, resolves_to=(ELSEWHERE,), mode="guarded", endpoints=(), **reach):
    host, policy = canonical(host), Policy(mode=mode, reach=Reach(**reach), endpoints=endpoints)
    addresses = [host] if address_of(host) else resolves_to
    return Rules(**orders(policy, {})["rules"]).check(host, port, addresses, PLACES.get)


@pytest.mark.parametrize("host", ["site.test", "SITE.test.", "a.b.site.test", "ｓite。test", "xn--bcher-kva.test"])
def test_a_blocked_name_covers_its_subdomains_and_spellings(host):
    assert decide(host, blocked=("Site.Test.", "bücher.test")) == rules.BLOCKED


@pytest.mark.parametrize("host", ["mysite.test", "site.test.example", "test"])
def test_a_look_alike_is_not_blocked(host):
    assert decide(host, blocked=("site.test",)) is None


@pytest.mark.parametrize(
    ("only", "allowed"),
    [("a.test", [1, 1]), ("*.a.test", [0, 1]), ("=a.test", [1, 0]), ("198.51.100.0/24", [1, 1]), ("10.0.0.1", [0, 0])],
)
def test_sealed_passes_only_what_is_listed(only, allowed):
    assert [decide(host, mode="sealed", only=(only,)) is None for host in ("a.test", "x.a.test")] == allowed


def test_an_endpoint_is_one_host_and_one_port():
    policy = {"mode": "sealed", "endpoints": ("https://user:secret@Model.test/v1",)}
    assert decide("model.test", **policy) is None
    assert decide("model.test", 22, **policy) == decide("x.model.test", **policy) == rules.NOT_ALLOWED


def test_an_endpoint_outranks_a_blocked_parent_but_not_its_own_block():
    assert decide("api.site.test", blocked=("site.test",), endpoints=("https://api.site.test",)) is None
    assert decide("github.com", blocked=GITHUB_HOSTS, endpoints=("https://github.com/a/b",)) == rules.BLOCKED


@pytest.mark.parametrize(
    ("reason", "hosts"),
    [
        (rules.THE_HOST, "127.0.0.1 127.1 0x7f.1 0177.0.0.1 2130706433 0 0.1.2.3 [::] [::1] [::ffff:127.0.0.1]"),
        (rules.THE_HOST, "192.0.2.9 [::ffff:c000:209] [64:ff9b::7f00:1]"),
        (rules.LINK_LOCAL, "169.254.169.254 2852039166 [::ffff:a9fe:a9fe] [fe80::1%eth0] [64:ff9b::a9fe:a9fe]"),
        (rules.LINK_LOCAL, "[fd00:ec2::254] 100.100.100.200 [2002:a9fe:a9fe::]"),
        (rules.RESERVED, "224.0.0.1 255.255.255.255 [ff02::1] [::7f00:1]"),
        (rules.A_CONTAINER, "172.17.0.5"),
    ],
)
def test_the_host_and_special_addresses_are_refused_under_any_name(reason, hosts):
    for host in hosts.split():
        assert decide(host) == reason, host
        assert decide("innocent.test", resolves_to=[ELSEWHERE, canonical(host)]) == reason, host


def test_an_allowed_name_does_not_open_the_host():
    assert decide("a.test", resolves_to=["127.0.0.1"], mode="sealed", only=("a.test",)) == rules.THE_HOST
    assert decide("x.localhost", resolves_to=[]) == rules.THE_HOST
    assert decide("172.17.0.5", mode="sealed", only=("172.17.0.5",)) is None


def test_a_public_address_is_refused_while_names_are_blocked():
    assert decide("11.0.0.1", blocked=("site.test",)) == rules.BARE_ADDRESS
    assert decide("11.0.0.1") is decide("10.0.0.1", blocked=("site.test",)) is None


@given(st.text("aZ09.:[]%xf- \t/@é。", max_size=12))
def test_a_host_has_one_spelling_or_is_refused(text):
    try:
        host = canonical(text)
    except ValueError:
        return
    assert canonical(host) == host
    assert not set(host) & set(" \t/@[]%")


def test_offline_needs_no_gateway():
    offline = access(Policy(mode="open", reach=OFFLINE), "v", "l=1", {})
    assert "--network=none" in offline.docker_args
    assert not offline.needs_gateway
    assert access(Policy(mode="sealed", reach=OFFLINE), "v", "l=1", {}).needs_gateway


@pytest.mark.parametrize(("mode", "ports"), [("guarded", 2), ("sealed", 2), ("open", 1), ("host", 0)])
def test_a_loopback_endpoint_keeps_its_port(mode, ports):
    policy = Policy(mode=mode, endpoints=(f"http://localhost:{PROXY_PORT}/v1",), reach=Reach(blocked=GITHUB_HOSTS))
    found = access(policy, "v", "l=1", {})
    assert len(found.forwards) == ports
    assert {path.rpartition("/")[2] for path in found.forwards.values()} == set(orders(policy, {})["sockets"])
    assert "--add-host=github.com:0.0.0.0" in found.docker_args


@pytest.mark.parametrize("mode", ["guarded", "open"])
def test_a_proxys_password_is_in_no_argument_setting_or_order(mode):
    environ, policy = {"HTTPS_PROXY": "http://me:made-up@127.0.0.1:3128", "no_proxy": "in.test"}, Policy(mode=mode)
    found = access(policy, "v", "l=1", environ)
    assert "made-up" not in repr([found.docker_args, found.env, orders(policy, environ)])
    assert ("HTTPS_PROXY" in found.forwarded) == (3128 in found.forwards) == (mode == "open")
    assert "localhost" in found.env["NO_PROXY"]


@pytest.mark.parametrize(
    ("policy", "environ", "said"),
    [
        (Policy(reach=Reach(blocked=("https://site.test/",))), {}, "is not a host"),
        (Policy(reach=Reach(only=("site.test:443",))), {}, "no scheme or port"),
        (Policy(endpoints=("http://me:made-up@host:port/",)), {}, "no valid host and port"),
        (Policy(), {"https_proxy": "socks5://me:made-up@proxy.test"}, "https_proxy: .* --network open"),
    ],
)
def test_a_policy_that_cannot_work_is_bad_input(policy, environ, said):
    with pytest.raises(InputError, match=said) as error:
        check_endpoints(policy, environ)
    assert "made-up" not in str(error.value)


@pytest.mark.parametrize(("kind", "mode"), [("remote", "guarded"), ("rootless", "open"), ("desktop", "host")])
def test_an_engine_that_cannot_reach_a_loopback_endpoint_says_so(monkeypatch, kind, mode):
    flags = {name: name == kind for name in ("rootless", "desktop", "remote")}
    engine = docker.Engine("id", "1", "amd64", 1, 1, enforces=frozenset(), root_dir="/", **flags)
    monkeypatch.setattr(docker, "engine", lambda: engine)
    check_endpoints(Policy(mode=mode, endpoints=("https://model.test",)), {})
    with pytest.raises(InputError, match=f"(?i)localhost:8080 .*{kind}"):
        check_endpoints(Policy(mode=mode, endpoints=("http://localhost:8080",)), {})


@pytest.mark.parametrize("template", ["gateway_replay.sh.j2", "doctor.sh.j2"])
def test_the_scripts_pass_shellcheck(template):
    script = render(template, urls=["http://a.test"])
    subprocess.run(["shellcheck", "-s", "bash", "-"], input=script, text=True, check=True)
