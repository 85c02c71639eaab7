"""The gateway's proxy, in this process. Names under .test resolve to a made-up address that leads to loopback."""

import socket
import ssl
import subprocess
import tempfile
from http.client import HTTPConnection
from pathlib import Path
from socketserver import StreamRequestHandler

import pytest
from network.servers import CompanyProxy, Site, proxy_url, serving
from support import wait_for

from cbrun.case import Reach
from cbrun.trial.gateway import proxy, rules
from cbrun.trial.network import Policy, orders

ADDRESSES = {"good.test": "198.51.100.1", "bad.test": "198.51.100.2", "home.test": "127.0.0.1"}


class Trial:
    def __init__(self, folder):
        self.slot, self.lookups = proxy.Slot(folder, proxy.Outside(False, {})), []
        self.apply(blocked=("bad.test",))

    def apply(self, mode="guarded", endpoints=(), **reach):
        order = orders(Policy(mode=mode, endpoints=endpoints, reach=Reach(**reach)), {})
        self.slot.apply(rules.Rules(**order["rules"]), order["sockets"])

    def connect(self, name="proxy"):
        client = socket.socket(socket.AF_UNIX)
        client.settimeout(30)
        client.connect(str(self.slot.folder / name))
        return client

    def tunnel(self, host, port):
        client = self.connect()
        client.sendall(f"CONNECT {host}:{port} HTTP/1.1\r\n\r\n".encode())
        assert client.recv(1000).startswith(b"HTTP/1.1 200")
        return client

    def request(self, url, method="GET", **options):
        connection = HTTPConnection("unused")
        with self.connect() as connection.sock:
            connection.request(method, url, **options)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def refused(self):
        return {visit["host"]: visit["refused"] for visit in self.slot.report() if visit["refused"]}


def exchange(client, data):
    with client:
        client.sendall(data)
        client.shutdown(socket.SHUT_WR)
        return client.makefile("rb").read()


@pytest.fixture
def trial(monkeypatch):
    def resolve(host):
        trial.lookups.append(host)
        if host not in ADDRESSES and not rules.address_of(host):
            raise socket.gaierror("no such name")
        return [ADDRESSES.get(host, host)]

    connect = socket.create_connection
    monkeypatch.setattr(proxy, "resolve", resolve)
    # These two are Linux's, as the gateway's container is. This machine may not be.
    monkeypatch.setattr(proxy, "locate", lambda _: None)
    monkeypatch.setattr(socket, "TCP_KEEPIDLE", getattr(socket, "TCP_KEEPALIVE", 0) or socket.TCP_KEEPIDLE, False)
    monkeypatch.setattr(socket, "create_connection", lambda to, *rest: connect(("127.0.0.1", to[1]), *rest))
    with tempfile.TemporaryDirectory() as folder:
        trial = Trial(Path(folder))
        yield trial
        trial.slot.apply(rules.Rules(only=()), {})


@pytest.fixture
def site():
    with serving(Site) as server:
        yield server


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=x"
    names = ["-addext", "subjectAltName=DNS:good.test,DNS:bad.test"]
    subprocess.run(command.split() + names, cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "cert", folder / "key")
    with serving(Site, context) as server:
        server.trust = ssl.create_default_context(cafile=folder / "cert")
        yield server


def test_a_request_reaches_the_host_of_its_url_after_one_look_up(trial, site):
    at = f"good.test:{site.server_port}"
    headers = {"Host": "bad.test", "Proxy-Authorization": "x"}
    assert trial.request(f"http://{at}/a%20b?c=d", headers=headers) == (200, f"{at} /a%20b?c=d ")
    assert site.seen == [(at, "/a%20b?c=d", None)]
    assert trial.lookups == ["good.test"]
    assert trial.slot.report() == [{"host": "good.test", "port": site.server_port, "refused": None, "count": 1}]


@pytest.mark.parametrize("chunked", [False, True])
def test_a_large_body_arrives_whole(trial, site, chunked):
    parts = [b"one", b"x" * 3_000_000, b"end"]
    _, text = trial.request(f"http://good.test:{site.server_port}", "POST", body=parts if chunked else b"".join(parts))
    assert text.split()[2].encode() == b"".join(parts)


def test_a_refusal_says_why_and_is_logged(trial, site):
    for host in ("x.bad.test", "home.test", "localhost", "198.51.100.2"):
        status, text = trial.request(f"http://{host}:{site.server_port}/")
        assert status == 403
        assert f"{host}:{site.server_port} is refused: {trial.refused()[host]}" in text
    assert site.seen == []
    assert "x.bad.test" not in trial.lookups


def test_a_second_request_on_a_connection_goes_nowhere(trial, site):
    first = f"GET http://good.test:{site.server_port}/1 HTTP/1.1\r\n\r\n".encode()
    reply = exchange(trial.connect(), first + b"GET /2 HTTP/1.1\r\nHost: bad.test\r\n\r\n")
    assert b"Connection: close" in reply
    assert [path for _, path, _ in site.seen] == ["/1"]


@pytest.mark.parametrize(
    "fields",
    ["Content-Length: 1\r\nTransfer-Encoding: chunked", "Content-Length: -1", "A: b\rHost: c", " a: b", "A" * 200_000],
    ids=range(5),
)
def test_an_ambiguous_request_is_turned_down(trial, site, fields):
    request = f"POST http://good.test:{site.server_port}/ HTTP/1.1\r\n{fields}\r\n\r\n".encode()
    assert exchange(trial.connect(), request).startswith(b"HTTP/1.1 400")


def test_tls_passes_through(trial, secure):
    with secure.trust.wrap_socket(trial.tunnel("good.test", secure.server_port), server_hostname="good.test") as client:
        client.sendall(b"GET /x HTTP/1.1\r\nHost: good.test\r\n\r\n")
        assert client.recv(1000).startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize("record_size", [10_000, 20])
def test_a_tunnel_cannot_greet_a_blocked_site(trial, secure, record_size):
    outgoing = ssl.MemoryBIO()
    with pytest.raises(ssl.SSLWantReadError):
        secure.trust.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname="bad.test").do_handshake()
    head, greeting = outgoing.read(5)[:3], outgoing.read()
    pieces = [greeting[at : at + record_size] for at in range(0, len(greeting), record_size)]
    records = b"".join(head + len(piece).to_bytes(2) + piece for piece in pieces)
    assert exchange(trial.tunnel("good.test", secure.server_port), records) == b""
    assert trial.refused() == {"bad.test": rules.BLOCKED}


def test_a_tunnel_cannot_ask_for_a_blocked_site_in_plain_http(trial, site):
    assert exchange(trial.tunnel("good.test", site.server_port), b"GET / HTTP/1.1\r\nhost: BAD.test:80\r\n\r\n") == b""
    assert site.seen == []


class Counter(StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"hello ")
        self.wfile.write(b"%d" % len(self.rfile.read()))


def test_a_server_may_speak_first_and_answer_after_a_half_close(trial):
    with serving(Counter) as server:
        trial.apply("sealed", (f"http://localhost:{server.server_port}",))
        client = trial.connect(str(server.server_port))
        assert client.recv(6) == b"hello "
        assert exchange(client, bytes(5_000_000)) == b"5000000"


def test_a_new_policy_cuts_only_what_it_no_longer_allows(trial, site):
    trial.apply()
    kept, cut = trial.tunnel("good.test", site.server_port), trial.tunnel("bad.test", site.server_port)
    trial.apply("sealed", only=("good.test",))
    with cut:
        assert cut.recv(1) == b""
    assert b"200 OK" in exchange(kept, b"GET / HTTP/1.1\r\nHost: good.test\r\n\r\n")
    wait_for(lambda: not trial.slot.connections)


def test_the_log_of_hosts_is_bounded(trial, monkeypatch):
    monkeypatch.setattr(proxy, "MAX_VISITS", 3)
    for number in range(10):
        trial.request(f"http://n{number}.bad.test/")
    assert [visit["count"] for visit in trial.slot.report()] == [1, 1, 1, 7]


def test_a_company_proxy_carries_names_that_only_it_can_resolve(trial, site):
    with serving(CompanyProxy) as company:
        environ = {"http_proxy": proxy_url(company), "HTTPS_PROXY": proxy_url(company), "NO_PROXY": "x, .good.test:1"}
        trial.slot.outside = proxy.Outside(False, environ)
        assert trial.request(f"http://far.test:{site.server_port}/")[0] == 200
        assert b"200 OK" in exchange(trial.tunnel("far.test", site.server_port), b"GET / HTTP/1.1\r\n\r\n")
        assert trial.request(f"http://good.test:{site.server_port}/")[0] == 200
        for host in ("bad.test", "home.test", "localhost", "127.1"):
            assert trial.request(f"http://{host}:{site.server_port}/")[0] == 403
        assert company.seen == ["far.test", "far.test"]
        assert [login for _, _, login in site.seen] == [None] * 3

        trial.slot.outside = proxy.Outside(False, {"https_proxy": proxy_url(company, "wrong-word")})
        reply = exchange(trial.connect(), b"CONNECT far.test:1 HTTP/1.1\r\n\r\n")
        assert b"said 407" in reply
        assert b"wrong-word" not in reply
