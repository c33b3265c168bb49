"""Reading what an SMTP client sends (RFC 5321), with no I/O."""

import re

from filterd.net.envelope import Address

XFORWARD_ATTRIBUTES = ("NAME", "ADDR", "PORT", "PROTO", "HELO", "IDENT", "SOURCE")

_END = b"\r\n.\r\n"
# Lenient: in front of its queue, Postfix passes on whatever spelling it has let through.
_PATH = re.compile(r' *+(<(?>"(?>(?:[^"\\]|\\.)*)"|.)*?>(?= |$)|[^< ][^ ]*)(.*)')
# The next hop could take these for the end of the command.
_UNSAFE = re.compile(r"[\r\n\0]")


def parse_address(keyword: str, argument: str) -> Address | None:
    """The argument of MAIL (`keyword` is FROM:) or RCPT (TO:); None if it is malformed."""
    if argument[: len(keyword)].upper() != keyword or _UNSAFE.search(argument):
        return None
    found = _PATH.fullmatch(argument, len(keyword))
    return Address(found[1], tuple(filter(None, found[2].split(" ")))) if found else None


def declared_size(sender: Address) -> int:
    for parameter in sender.parameters:
        name, _, value = parameter.partition("=")
        if name.upper() == "SIZE" and value.isdecimal():
            return int(value)
    return 0


def parse_xforward(argument: str) -> dict[str, str] | None:
    """The values stay in xtext, as they came. None if it is malformed."""
    words = (word.partition("=") for word in argument.split(" ") if word)
    attributes = {name.upper(): value for name, _, value in words}
    known = attributes and all(name in XFORWARD_ATTRIBUTES for name in attributes)
    return attributes if known and not _UNSAFE.search(argument) else None


class DataReader:
    """Finds the end of DATA and undoes dot-stuffing, a block at a time.

    Only CRLF ends a line here, so no other mix of CR, LF and dot can end the message.
    """

    def __init__(self) -> None:
        self._held = b"\r\n"  # The DATA command's own, so that a first dot begins a line.
        self._skip = 2

    def feed(self, block: bytes) -> tuple[bytes, bytes | None]:
        """More of the message; and, once it has ended, what came after it."""
        data = self._held + block
        rest = None
        if (end := data.find(_END)) >= 0:
            cut, rest = end + 2, data[end + len(_END) :]
        else:
            cut = len(data) - next(n for n in range(4, -1, -1) if data.endswith(_END[:n]))
            self._held = data[cut:]
        content = data[:cut].replace(b"\r\n.", b"\r\n")
        if content:
            content, self._skip = content[self._skip :], 0
        return content, rest
