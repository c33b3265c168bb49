"""Received fields (RFC 5321 section 4.4): which hops are the site's own, and who sent the rest."""

import functools
import re
from typing import NamedTuple

_MAX_HOPS = 30
_IP = re.compile(
    r"[\[(@ ](?:ipv6:)?(?:::ffff:)?(\d{1,3}(?:\.\d{1,3}){3}|[\da-f]{0,4}:[\da-f:]{2,40})[\])]"
)
_INTERNAL = re.compile(
    r"(?:0|10|127|192\.168|169\.254|172\.(?:1[6-9]|2\d|3[01]))\.|::1$|f[cd][\da-f]{2}:|fe80:"
)
_NAME = re.compile(r"\s*\((?:[^\s@]*@)?([a-z\d_-]+(?:\.[a-z\d_-]+)+)\.?\s")
_HELO = re.compile(r"\b[eh]{2}lo[ =]([^\s)]+)")


class Hop(NamedTuple):
    helo: str
    name: str  # By reverse DNS; "" if the client has none.
    ip: str


def outside_hops(received: list[str]) -> tuple[Hop | None, list[str]]:
    """The hop by which the message entered the site, and the fields that it arrived with.

    Hops above it are the site's own: they differ between the door and the mailbox.
    """
    for number, value in enumerate(received[:_MAX_HOPS]):
        if hop := public_hop(value):
            return hop, received[number + 1 : _MAX_HOPS + number]
    return None, []


def public_hop(value: str) -> Hop | None:
    """The client of a Received field, unless it is local, private or not given."""
    client, _, rest = value[:500].lower().replace("\t", " ").partition(" by ")
    return None if " with lmtp" in rest else _public_client(client.partition(";")[0])


@functools.lru_cache(maxsize=1024)
def _public_client(clause: str) -> Hop | None:
    words = clause.split(None, 2)
    if len(words) < 2 or words[0] != "from":
        return None
    first, comments = words[1], " " + "".join(words[2:])
    # A client can give an address as its HELO name, so the server's own comment comes first.
    address = _IP.search(comments) or _IP.search(f" {first})")
    if not address or _INTERNAL.match(address[1]):
        return None
    if helo := _HELO.search(comments):  # Exim and qmail put the client's name first.
        return Hop(helo[1], first if "." in first and first[0] != "[" else "", address[1])
    name = _NAME.match(comments)
    return Hop(first, name[1] if name else "", address[1])
