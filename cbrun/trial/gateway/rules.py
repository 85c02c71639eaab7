"""What the gateway lets through. Standard library only, since it also runs in the gateway's container."""

import re
import socket
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import NamedTuple

BLOCKED = "blocked"
NOT_ALLOWED = "not an allowed host"
BARE_ADDRESS = "a bare address, while names are blocked"
THE_HOST = "an address of the host"
A_CONTAINER = "another container"
LINK_LOCAL = "a link-local or metadata address"
RESERVED = "a multicast or reserved address"

MACHINE = "host.docker.internal"
METADATA = ("100.100.100.200", "168.63.129.16", "fd00:ec2::/32", "fd20:ce::254")
"""Where clouds serve a machine's credentials outside the link-local ranges."""
NAT64 = ip_network("64:ff9b::/96")


def address_of(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def canonical(host: str) -> str:
    """The one spelling of a host that the rules compare. Raises ValueError if it is neither name nor address."""
    if ":" in host:
        address = IPv6Address(host.removeprefix("[").removesuffix("]").partition("%")[0])
        return str(address.ipv4_mapped or address)
    name = host.encode("idna").decode().lower().removesuffix(".")
    if len(name) > 253 or not re.fullmatch(r"[\w-]+(\.[\w-]+)*", name):
        raise ValueError(f"not a host name: {host!r}")
    with suppress(OSError):
        # The resolver reads 2130706433, 0x7f.1 and 0177.0.0.1 as addresses.
        return socket.inet_ntoa(socket.inet_aton(name))
    return name


def pattern(text: str) -> str:
    """The canonical form of `name`, `*.name`, `=name`, an address or a range. Raises ValueError."""
    text = text.strip()
    if "/" in text:
        return str(ip_network(text, strict=False))
    mark = next((mark for mark in ("*.", "=") if text.startswith(mark)), "")
    name = canonical(text.removeprefix(mark).removeprefix("."))
    return str(ip_network(name)) if address_of(name) else mark + name


def covers(patterns: Iterable[str], host: str) -> bool:
    if address := address_of(host):
        return any(address in ip_network(item) for item in patterns if "/" in item)
    return any(item in (host, f"={host}") or host.endswith("." + item.removeprefix("*.")) for item in patterns)


def is_loopback(host: str) -> bool:
    if address := address_of(host):
        return address.is_loopback or address.is_unspecified
    return covers(["localhost"], host)


class Rules(NamedTuple):
    """Hosts are canonical, and lists hold canonical patterns. Each check gives a refusal's reason, or None."""

    endpoints: Sequence[Sequence[str | int]] = ()
    """Pairs of host and port."""
    only: Sequence[str] | None = None
    blocked: Sequence[str] = ()

    def is_endpoint(self, host: str, port: int) -> bool:
        """An endpoint outranks the block of a domain above it, but not a block of its own name."""
        return (host, port) in map(tuple, self.endpoints) and not {host, f"={host}"} & set(self.blocked)

    def check_name(self, host: str, port: int, addresses: Sequence[str] | None = None) -> str | None:
        """Asked first without addresses, so that a refused name is not even looked up."""
        if self.is_endpoint(host, port):
            return None
        if covers(self.blocked, host):
            return BLOCKED
        if self.only is None or covers(self.only, host):
            return None
        if addresses is None:
            return None if any("/" in item for item in self.only) else NOT_ALLOWED
        return None if addresses and all(covers(self.only, address) for address in addresses) else NOT_ALLOWED

    def check(self, host: str, port: int, addresses: Sequence[str], locate: Callable[[str], str | None]) -> str | None:
        """The whole decision. `locate` says whether an address is THE_HOST or A_CONTAINER."""
        if self.is_endpoint(host, port):
            return None
        if refusal := self.check_name(host, port, addresses):
            return refusal
        if is_loopback(host):
            return THE_HOST
        named = self.only is not None
        for address in addresses:
            refusal = BLOCKED if covers(self.blocked, address) else special(address) or locate(address)
            if refusal and not (named and refusal == A_CONTAINER):
                return refusal
        # Nothing tells whose a public address is, and a blocked site has many.
        bare = address_of(host)
        return BARE_ADDRESS if bare and bare.is_global and self.blocked_names() and not named else None

    def blocked_names(self) -> list[str]:
        return [item.lstrip("*.=") for item in self.blocked if "/" not in item]


def special(host: str) -> str | None:
    address = ip_address(host)
    if isinstance(address, IPv6Address):
        inner = IPv4Address(int(address) & 0xFFFFFFFF) if address in NAT64 else address.ipv4_mapped or address.sixtofour
        address = inner or address
    if address.is_loopback or address.is_unspecified or address in ip_network("0.0.0.0/8"):
        return THE_HOST
    if address.is_link_local or covers(map(pattern, METADATA), str(address)):
        return LINK_LOCAL
    return RESERVED if address.is_multicast or address.is_reserved else None
