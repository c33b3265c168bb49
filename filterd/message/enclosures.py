"""The messages that a message encloses (RFC 2046 section 5.2.1), as bytes.

`mime.Walk` reads into each, and spends its limits there. This passes over them, so it finds the
last of a hundred. It takes time in proportion to the message and to the parts that are asked for.
"""

import binascii
import re
from collections.abc import Iterator
from typing import NamedTuple

from filterd.message.headers import Fields, decode_base64, decode_words, parameters, read_header

_MAX_DEPTH = 4
_PART_HEADER_BYTES = 4096
_TYPE = re.compile(r"[\w.+/-]*")


class Entity(NamedTuple):
    type: str
    options: dict[str, str]  # The parameters of its type and disposition.
    encoding: str
    start: int
    end: int

    @property
    def is_original(self) -> bool:
        """So SpamAssassin and amavis mark what they wrap, whatever its type."""
        return self.options.get("x-spam-type") == "original"

    @property
    def is_message(self) -> bool:
        name = decode_words(self.options.get("filename") or self.options.get("name", ""))
        is_typed = self.type in ("message/rfc822", "message/global")
        return is_typed or self.is_original or name.lower().endswith(".eml")

    def content(self, raw: bytes, limit: int | None = None) -> bytes:
        data = raw[self.start : min(self.end, self.start + limit) if limit else self.end]
        if self.encoding == "base64":
            return decode_base64(data)
        return binascii.a2b_qp(data) if self.encoding == "quoted-printable" else data


def entities(raw: bytes, fields: Fields, body: int) -> Iterator[Entity]:
    """The message and its parts in the order written, but not those of an enclosed message."""
    return _walk(raw, _entity(fields, body, len(raw), "text/plain"), 0)


def _walk(raw: bytes, entity: Entity, depth: int) -> Iterator[Entity]:
    yield entity
    boundary = entity.options.get("boundary", "").rstrip().encode()[:200]
    if not (entity.type.startswith("multipart/") and boundary and depth < _MAX_DEPTH):
        return
    default = "message/rfc822" if entity.type == "multipart/digest" else "text/plain"
    delimiter = re.compile(rb"\n--%b(?:(--)|[ \t]{0,200}+\r?(?=\n))" % re.escape(boundary))
    found = delimiter.search(raw, max(entity.start - 1, 0), entity.end)
    while found and not found[1]:
        start = found.end() + 1
        found = delimiter.search(raw, found.end(), entity.end)
        end = max(start, found.start()) if found else entity.end
        header = read_header(raw, start, end, _PART_HEADER_BYTES)
        yield from _walk(raw, _entity(header.fields, header.body, end, default), depth + 1)


def _entity(fields: Fields, start: int, end: int, default: str) -> Entity:
    kind, disposition, encoding = (
        fields.get(f"content-{name}", [""])[0]
        for name in ("type", "disposition", "transfer-encoding")
    )
    options = parameters(disposition) | parameters(kind)
    kind, encoding = (_TYPE.findall(text.lower().lstrip('"'))[0] for text in (kind, encoding))
    return Entity(kind or default, options, encoding, start, end)
