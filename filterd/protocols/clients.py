"""Which clients may do something, by their address."""

import ipaddress
from collections.abc import Sequence

UNIX_CLIENT = "unix"
_EVERY_LOOPBACK = ("127.0.0.0/8",)
_THIS_MACHINE = ("127.0.0.1", "::1")


class Clients:
    """This machine, and the named networks. File permissions guard a Unix socket."""

    def __init__(self, networks: Sequence[str]) -> None:
        self._networks = [
            ipaddress.ip_network(network, strict=False)
            for network in (*_THIS_MACHINE, *(networks or _EVERY_LOOPBACK))
        ]

    def __contains__(self, client: str) -> bool:
        if client == UNIX_CLIENT or client in _THIS_MACHINE:
            return True
        address = ipaddress.ip_address(client)
        if isinstance(address, ipaddress.IPv6Address):
            address = address.ipv4_mapped or address
        return any(address in network for network in self._networks)
