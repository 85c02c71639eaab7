"""The little of HTTP, TLS and the kernel's routing that the gateway reads. Standard library only."""

import re
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedReader
from ipaddress import ip_address
from typing import NamedTuple

from cbrun.trial.gateway.rules import A_CONTAINER, THE_HOST

CHUNK = 256 << 10
MAX_HEAD = 128 << 10
HOP_BY_HOP = {"connection", "keep-alive", "proxy-connection", "proxy-authorization", "upgrade"}
DOCKER_BRIDGE = re.compile(r"docker\w+|br-[0-9a-f]{12}")


class Head(NamedTuple):
    start: str
    fields: list[tuple[str, str]]

    def values(self, name: str) -> list[str]:
        return [value for key, value in self.fields if key.lower() == name]

    def without(self, *names: str) -> list[tuple[str, str]]:
        return [field for field in self.fields if field[0].lower() not in {*names, *HOP_BY_HOP}]

    def encode(self) -> bytes:
        return "\r\n".join([self.start, *map(": ".join, self.fields), "", ""]).encode("latin-1")


def read_head(stream: BufferedReader) -> Head:
    """Strict, so that no server behind the gateway can read the same bytes another way. Raises ValueError."""
    lines, room = [], MAX_HEAD
    while (line := stream.readline(room)) not in (b"\r\n", b"\n"):
        if not re.fullmatch(rb"[^\r\n\0]+\r?\n", line):
            raise ValueError("the header is broken, too long or cut short")
        lines.append(line.rstrip(b"\r\n").decode("latin-1"))
        room -= len(line)
    fields = [line.partition(":") for line in lines[1:]]
    if not lines or not all(colon and re.fullmatch(r"[!-9;-~]+", name) for name, colon, _ in fields):
        raise ValueError("the header is broken")
    return Head(lines[0], [(name, value.strip(" \t")) for name, _, value in fields])


def body_size(head: Head) -> int | None:
    """Of a request. None is chunked."""
    coding, lengths = head.values("transfer-encoding"), head.values("content-length")
    if [name.lower() for name in coding] == ["chunked"] and not lengths:
        return None
    if coding or len(lengths) > 1 or not all(length.isdecimal() for length in lengths):
        raise ValueError("the body's length is ambiguous")
    return int(lengths[0]) if lengths else 0


def body(stream: BufferedReader, size: int | None) -> Iterator[bytes]:
    """One request's body, and not a byte of what follows it."""
    while size is None:
        line = re.fullmatch(rb"([0-9a-fA-F]+)[^\r\n]*\r\n", stream.readline(MAX_HEAD))
        if not line:
            raise ValueError("a chunk is broken")
        length = int(line[1], 16)
        yield b"%x\r\n" % length
        yield from body(stream, length)
        yield b"\r\n"
        if not length:
            return
        stream.readline(2)
    while size and (data := stream.read1(min(size, CHUNK))):
        size -= len(data)
        yield data


def rest(stream: BufferedReader) -> Iterator[bytes]:
    return iter(lambda: stream.read1(CHUNK), b"")


def opening(stream: BufferedReader) -> tuple[bytes, list[str]]:
    """A tunnel's first bytes, and the sites that they ask for: in a TLS greeting, or in a Host header."""
    data = stream.read1(CHUNK)
    if data.startswith(b"\x16"):
        return _greeting(stream, data)
    if re.match(rb"[A-Z]+ \S+ HTTP/1", data):
        while not re.search(rb"\n\r?\n", data) and len(data) < MAX_HEAD and (more := stream.read1(CHUNK)):
            data += more
        head = re.split(rb"\n\r?\n", data)[0].decode("latin-1")
        return data, re.findall(r"(?im)^host:[ \t]*(\[.*\]|[^\s:]+)", head)
    return data, []


def _greeting(stream: BufferedReader, data: bytes) -> tuple[bytes, list[str]]:
    """OpenSSL reads the greeting, however it is split up. Its answer goes nowhere."""
    import ssl

    names: list[str | None] = []
    context, incoming = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.MemoryBIO()
    context.sni_callback = lambda _socket, name, _context: names.append(name)
    reader, more = context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True), data
    while more and not names and len(data) < MAX_HEAD:
        incoming.write(more)
        try:
            reader.do_handshake()
        except ssl.SSLWantReadError:
            more = b"" if names else stream.read1(CHUNK)
            data += more
        except ssl.SSLError:
            break
    return data, [name for name in names if name]


def locate(host: str) -> str | None:
    """Ask the kernel where it would route an address (rtnetlink's RTM_GETROUTE). Nothing is sent there."""
    packed = ip_address(host).packed
    family = socket.AF_INET if len(packed) == 4 else socket.AF_INET6
    query = struct.pack("BB10xHH", family, 8 * len(packed), 4 + len(packed), 1) + packed
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW) as kernel:
        kernel.send(struct.pack("IHH8x", 16 + len(query), 26, 1) + query)
        reply = kernel.recv(4096)
    if struct.unpack_from("H", reply, 4) != (24,):  # Not RTM_NEWROUTE: there is no route.
        return None
    if reply[23] in (2, 3, 4):  # RTN_LOCAL, RTN_BROADCAST, RTN_ANYCAST
        return THE_HOST
    at = 28
    while at < len(reply):
        length, kind, value = struct.unpack_from("HHI", reply.ljust(at + 8), at)
        if kind == 4:  # RTA_OIF
            return A_CONTAINER if DOCKER_BRIDGE.fullmatch(socket.if_indextoname(value)) else None
        at += (length + 3) & ~3
    return None


def shut(connection: socket.socket, how: int = socket.SHUT_RDWR) -> None:
    """Unlike close, this wakes the threads that wait on the socket."""
    with suppress(OSError):
        connection.shutdown(how)
