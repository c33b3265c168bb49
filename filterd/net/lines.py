"""A message in slices, with the line ends of a file or of SMTP. It is never copied whole."""

import re
from collections.abc import Iterator, Sequence

Chunks = Sequence[bytes | memoryview]

# Between slices other connections get a turn, and a small message needs about eight turns.
SLICE_SIZE = 32 * 1024
_BARE_LF = re.compile(rb"\n(?<!\r\n)")


def slices(chunks: Chunks, size: int = SLICE_SIZE) -> Iterator[bytes]:
    """Pieces of about `size` bytes, none empty, that never part a CR from its LF."""
    held = b""
    for chunk in chunks:
        for start in range(0, len(chunk), size):
            held += chunk[start : start + size]
            if len(held) > size:
                cut = len(held) - held.endswith(b"\r")
                yield held[:cut]
                held = held[cut:]
    if held:
        yield held


def as_file(chunks: Chunks, size: int = SLICE_SIZE) -> Iterator[bytes]:
    return (piece.replace(b"\r\n", b"\n") for piece in slices(chunks, size))


def as_data(chunks: Chunks, size: int = SLICE_SIZE) -> Iterator[bytes]:
    """What follows DATA (RFC 5321 section 4.5.2). The last piece is the final dot."""
    line_ended = True
    for piece in slices(chunks, size):
        # Line ends first: a next hop may take LF . LF for the end, and the rest for commands.
        if _BARE_LF.search(piece):
            piece = piece.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
        piece = piece.replace(b"\n.", b"\n..")
        yield b"." + piece if line_ended and piece.startswith(b".") else piece
        line_ended = piece.endswith(b"\n")
    yield b".\r\n" if line_ended else b"\r\n.\r\n"
