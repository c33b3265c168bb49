"""Stamping a message without stalling other connections, though it be nothing but headers."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass

from filterd.message.stamp import header_end, stamp
from filterd.net.lines import Chunks

Headers = Sequence[tuple[str, str]]

WINDOW = 8 * 1024
_FIELD_START = re.compile(rb"\n[^ \t]")
_WHOLE_FIELDS = re.compile(rb".*\n(?=[^ \t])", re.S)


@dataclass(frozen=True, slots=True)
class Stampable:
    _top: bytes  # For nearly all mail, the whole header block.
    _more: Chunks  # The rest of it, with forgeries gone.
    _prefix: str
    body: memoryview

    def head(self, headers: Headers) -> Chunks:
        """Up to and with the empty line."""
        return [*stamp(self._top, headers, self._prefix), *self._more]

    def whole(self, headers: Headers) -> Chunks:
        return [*self.head(headers), self.body]


async def prepare(raw: bytes, prefix: str, window: int = WINDOW) -> Stampable:
    """Goes through the header block a window at a time, cutting only between fields."""
    view, start = memoryview(raw), 0
    top = b""
    more: list[bytes | memoryview] = []
    while True:
        piece = raw[start : start + window]
        if is_last := (end := header_end(piece)) < len(piece) or start + window >= len(raw):
            piece = piece[: piece.find(b"\n", end) + 1 or end]
            stop = start + len(piece)
        elif fields := _WHOLE_FIELDS.match(piece):
            piece, stop = fields[0], start + fields.end()
        else:
            stop = await _end_of_field(raw, start, window)
            # The colon stands in for one that lies beyond the window.
            if not any(stamp(piece.removesuffix(b"\n") + b":", (), prefix)):
                start = stop
                continue
        if top:
            more += stamp(piece, (), prefix)
        else:
            top = piece
        if is_last:
            return Stampable(top, more, prefix, view[stop:])
        more.append(view[start + len(piece) : stop])
        start = stop
        await asyncio.sleep(0)


async def _end_of_field(raw: bytes, start: int, window: int) -> int:
    for position in range(start, len(raw), window):
        if found := _FIELD_START.search(raw, position, position + window + 1):
            return found.start() + 1
        await asyncio.sleep(0)
    return len(raw)
