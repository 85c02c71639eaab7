"""The gateway: an HTTP proxy on unix sockets, with one folder a slot. Standard library only.

It reads one JSON order a line, answers each with one line, and exits at the end of its input. A connection has a
thread for each direction, so a slow look-up holds up nobody else. Nothing times out once it is connected.
"""

import json
import os
import resource
import socket
import sys
from base64 import b64encode
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from io import BufferedReader
from pathlib import Path
from threading import Lock, Semaphore, Thread
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

from cbrun.trial.gateway.rules import (
    BLOCKED,
    MACHINE,
    THE_HOST,
    Rules,
    address_of,
    canonical,
    covers,
    is_loopback,
    pattern,
)
from cbrun.trial.gateway.wire import Head, body, body_size, locate, opening, read_head, rest, shut

MAX_CONNECTIONS = 512
"""For each of a slot's sockets. Further ones wait."""
MAX_VISITS = 500
CONNECT_SEC = 15
LOOKUP_SEC = 2
"""How long a look-up may take where its answer is not needed to connect."""


class Refused(Exception):
    pass


def spawn(target: Callable[..., object], *args: object) -> Thread:
    thread = Thread(target=target, args=args, daemon=True)
    thread.start()
    return thread


def resolve(host: str) -> list[str]:
    """IPv4 first: an IPv6 route that leads nowhere is common, and would cost a timeout."""
    found = [host] if address_of(host) else [str(i[4][0]) for i in socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)]
    return sorted(dict.fromkeys(map(canonical, found)), key=lambda address: ":" in address)


class Outside:
    """The way out: directly, or through the company's proxy."""

    def __init__(self, desktop: bool, environ: dict[str, str]) -> None:
        self.desktop = desktop
        self.silent: set[str] = set()
        self.machine = self.glance([MACHINE, "gateway.docker.internal"]) if desktop else []
        self.proxies, self.direct = {}, []
        for scheme in ("http", "https"):
            if url := environ.get(f"{scheme}_proxy") or environ.get(f"{scheme.upper()}_PROXY"):
                self.proxies[scheme] = urlsplit(url if "://" in url else f"http://{url}")
        for item in (environ.get("no_proxy") or environ.get("NO_PROXY", "")).replace(",", " ").split():
            if item == "*":
                self.proxies = {}
            with suppress(ValueError):
                self.direct.append(pattern(item.partition(":")[0] if item.count(":") == 1 else item))

    def glance(self, names: list[str]) -> list[str]:
        """The addresses that come quickly. Behind a proxy, a host may have no DNS, or one that never answers."""
        found: list[str] = []

        def look_up(name: str) -> None:
            with suppress(OSError):
                found.extend(resolve(name))
            self.silent.discard(name)

        for name, thread in [(name, spawn(look_up, name)) for name in names if name not in self.silent]:
            thread.join(LOOKUP_SEC)
            if thread.is_alive():
                self.silent.add(name)
        return found.copy()

    def addresses(self, host: str) -> list[str]:
        if self.desktop:
            return resolve(MACHINE if is_loopback(host) else host)
        return ["127.0.0.1", "::1"] if covers(["localhost", MACHINE], host) else resolve(host)

    def locate(self, address: str) -> str | None:
        return THE_HOST if address in self.machine else locate(address)

    def proxy(self, scheme: str, host: str) -> tuple[str, int, list[tuple[str, str]]] | None:
        url = self.proxies.get(scheme)
        if not url or is_loopback(host) or covers([MACHINE, *self.direct], host):
            return None
        login = b64encode(unquote_to_bytes(f"{url.username}:{url.password or ''}")).decode()
        return url.hostname or "", url.port or 80, [("Proxy-Authorization", f"Basic {login}")] if url.username else []


class Connection(ExitStack):
    def __init__(self, slot: "Slot", client: socket.socket) -> None:
        super().__init__()
        self.slot, self.outside, self.client = slot, slot.outside, self.enter_context(client)
        self.sockets = [client]
        self.asked = self.enter_context(client.makefile("rb"))
        self.target: tuple[str, int, list[str]] | None = None

    def cut(self) -> None:
        for each in self.sockets:
            shut(each)

    def forward(self, host: str, port: int) -> None:
        """A loopback endpoint's own port: bytes pass as they are."""
        self.admit(host, port, proxied=False)
        server, answer = self.dial(self.outside.addresses(host), port)
        self.relay(server, rest(self.asked), rest(answer))

    def serve(self) -> None:
        try:
            server, up, down = self.prepare(read_head(self.asked))
        except Refused as refusal:
            self.complain("403 Refused by cbrun", str(refusal))
        except ValueError as error:
            self.complain("400 Bad Request", f"not a request for a proxy: {error}")
        except OSError as error:
            self.complain("502 Bad Gateway", f"cannot reach the server: {error}")
        else:
            self.relay(server, up, down)

    def complain(self, status: str, why: str) -> None:
        text = f"cbrun's gateway: {why}.\n".encode()
        fields = [("Content-Type", "text/plain"), ("Content-Length", str(len(text))), ("Connection", "close")]
        # Clients drop the body of a reply to CONNECT.
        fields.append(("Cbrun-Gateway", why.encode("unicode_escape").decode()[:300]))
        self.client.sendall(Head(f"HTTP/1.1 {status}", fields).encode() + text)
        shut(self.client, socket.SHUT_WR)
        for _ in rest(self.asked):  # Closing with unread input would reset the connection, and lose the reply.
            pass

    def prepare(self, head: Head) -> tuple[socket.socket, Iterator[bytes], Iterator[bytes]]:
        method, target, version = head.start.encode("latin-1").decode().split(" ")
        tunnel = method == "CONNECT"
        url = urlsplit(f"//{target}" if tunnel else target)
        if not (target.isprintable() and method.isascii() and version in ("HTTP/1.0", "HTTP/1.1")):
            raise ValueError("the request line is broken")
        if not tunnel and url.scheme != "http":
            raise ValueError("give a whole http:// URL, or use CONNECT")
        host, port = canonical(url.hostname or ""), url.port or (443 if tunnel else 80)
        size = body_size(head)
        proxy = self.outside.proxy("https" if tunnel else "http", host)
        addresses = self.admit(host, port, proxied=bool(proxy))
        if proxy and addresses and all(covers(self.outside.direct, address) for address in addresses):
            proxy = None
        server, answer = self.dial(self.outside.addresses(proxy[0]), proxy[1]) if proxy else self.dial(addresses, port)
        login = proxy[2] if proxy else []
        site = (f"[{host}]" if ":" in host else host) + (f":{port}" if tunnel or url.port else "")
        if tunnel:
            if proxy:
                server.sendall(Head(f"CONNECT {site} HTTP/1.1", [("Host", site), *login]).encode())
                if not (status := read_head(answer).start.partition(" ")[2]).startswith("2"):
                    raise OSError(f"the proxy behind the gateway said {status}")
            self.client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            return server, self.tunnel(host, port, addresses), rest(answer)
        # One request a connection, to the host in its URL: neither a Host header nor a second request can differ.
        path = (url.path or "/") + (f"?{url.query}" if url.query else "")
        start = f"{method} {f'http://{site}' if proxy else ''}{path} {version}".encode().decode("latin-1")
        server.sendall(Head(start, [("Host", site), *head.without("host"), *login, ("Connection", "close")]).encode())
        return server, self.request(size), self.response(answer)

    def admit(self, host: str, port: int, proxied: bool) -> list[str]:
        """Look the host up once. The connection goes to the addresses that were checked."""
        rules, addresses = self.slot.rules, []
        refusal = rules.check_name(host, port)
        try:
            if not refusal:
                addresses = self.outside.glance([host]) if proxied else self.outside.addresses(host)
                with self.slot.lock:
                    self.target = host, port, addresses
                refusal = self.slot.rules.check(*self.target, self.outside.locate)
            if not refusal and address_of(host) and not rules.is_endpoint(host, port):
                refusal = BLOCKED if host in self.outside.glance(rules.blocked_names()) else None
        finally:
            self.slot.note(host, port, refusal)
        if refusal:
            raise Refused(f"{host}:{port} is refused: {refusal}")
        return addresses

    def dial(self, addresses: list[str], port: int) -> tuple[socket.socket, BufferedReader]:
        try:
            server = self.enter_context(socket.create_connection((addresses[0], port), CONNECT_SEC))
        except OSError as error:
            with suppress(OSError):
                if addresses[1:]:
                    return self.dial(addresses[1:], port)
            raise error
        self.sockets.append(server)
        if not self.slot.allows(self):  # The rules changed meanwhile.
            raise OSError("the trial has moved on")
        server.settimeout(None)
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # A NAT or firewall forgets a silent connection after some minutes, and a model may think for longer.
        server.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
        return server, self.enter_context(server.makefile("rb"))

    def tunnel(self, host: str, port: int, addresses: list[str]) -> Iterator[bytes]:
        data, names = opening(self.asked)
        for name in set(map(canonical, names)) - {host}:
            if refusal := self.slot.rules.check_name(name, port, addresses):
                self.slot.note(name, port, refusal)
                raise Refused
        yield data
        yield from rest(self.asked)

    def request(self, size: int | None) -> Iterator[bytes]:
        yield from body(self.asked, size)
        for _ in rest(self.asked):  # The response tells the client to send further requests anew.
            pass

    def response(self, answer: BufferedReader) -> Iterator[bytes]:
        while (head := read_head(answer)).start.partition(" ")[2].startswith("1"):
            yield head.encode()
        yield Head(head.start, [*head.without(), ("Connection", "close"), ("Proxy-Connection", "close")]).encode()
        yield from rest(answer)

    def relay(self, server: socket.socket, up: Iterable[bytes], down: Iterable[bytes]) -> None:
        """Each direction ends on its own, so a half-close passes through."""

        def pump(source: Iterable[bytes], sink: socket.socket) -> None:
            try:
                for data in source:
                    sink.sendall(data)
            except (OSError, ValueError, Refused) as error:
                # A server that stops reading may still have its reply on the way.
                if not (sink is server and isinstance(error, OSError)):
                    self.cut()
                shut(self.client, socket.SHUT_RD)
            shut(sink, socket.SHUT_WR)

        sending = spawn(pump, up, server)
        pump(down, self.client)
        sending.join()


class Slot:
    """One lease of a slot's folder."""

    def __init__(self, folder: Path, outside: Outside) -> None:
        self.folder, self.outside = folder, outside
        self.rules = Rules(only=())
        self.lock = Lock()
        self.listeners: dict[str, socket.socket] = {}
        self.connections: set[Connection] = set()
        self.visits: Counter[tuple[str, int, str | None]] = Counter()
        self.released = False

    def apply(self, rules: Rules, sockets: dict[str, list[Any]]) -> None:
        """`sockets` has, by file name, the host and port that it leads to, or nothing for the proxy."""
        with self.lock:
            self.rules = rules
            for connection in self.connections:
                if not self.allows(connection):
                    connection.cut()
        for name in self.listeners.keys() - sockets.keys():
            shut(self.listeners.pop(name))
            (self.folder / name).unlink()
        for name in sockets.keys() - self.listeners.keys():
            (self.folder / name).unlink(missing_ok=True)
            self.listeners[name] = socket.create_server(str(self.folder / name), family=socket.AF_UNIX, backlog=1024)
            spawn(self.listen, self.listeners[name], sockets[name])

    def allows(self, connection: Connection) -> bool:
        target = connection.target
        return not self.released and not (target and self.rules.check(*target, self.outside.locate))

    def listen(self, listener: socket.socket, endpoint: list[Any]) -> None:
        room = Semaphore(MAX_CONNECTIONS)

        def handle(connection: Connection) -> None:
            try:
                with suppress(OSError, Refused), connection:
                    connection.forward(*endpoint) if endpoint else connection.serve()
            finally:
                with self.lock:
                    self.connections.discard(connection)
                room.release()

        with listener:
            while room.acquire() and listener in self.listeners.values():
                with suppress(OSError):
                    connection = Connection(self, listener.accept()[0])
                    with self.lock:
                        self.connections.add(connection)
                    spawn(handle, connection)

    def note(self, host: str, port: int, refusal: str | None) -> None:
        with self.lock:
            known = len(self.visits) < MAX_VISITS or (host, port, refusal) in self.visits
            self.visits[(host, port, refusal) if known else ("(others)", 0, refusal)] += 1

    def report(self) -> list[dict[str, Any]]:
        with self.lock:
            return [{"host": h, "port": p, "refused": why, "count": n} for (h, p, why), n in self.visits.items()]


def main(root: str, place: str) -> None:
    os.umask(0)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    outside, slots = Outside(place == "desktop", dict(os.environ)), {}
    for order in map(json.loads, sys.stdin.buffer):
        name = order["slot"]
        slot = slots[name] = slots.get(name) or Slot(Path(root, name), outside)
        if "environ" in order:
            slot.outside = outside = Outside(outside.desktop, order["environ"])
        if "rules" in order:
            slot.apply(Rules(**order["rules"]), order["sockets"])
        if "release" in order:
            slots.pop(name).released = True
            slot.apply(Rules(only=()), {})
        print(json.dumps(slot.report()), flush=True)
    os._exit(0)
