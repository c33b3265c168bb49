"""A message as hashed tokens."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from filterd.classifier.hashing import GROUP_SHIFT, Group, token_hash
from filterd.mail.html import read_html
from filterd.mail.key import without_spam_tag
from filterd.mail.message import Message

TOKENIZER_VERSION = 1


@dataclass(frozen=True, slots=True, eq=False)
class Tokens:
    hashes: NDArray[np.uint32]  # Sorted and unique.
    counts: NDArray[np.uint8]

    @property
    def groups(self) -> NDArray[np.uint8]:
        return (self.hashes >> GROUP_SHIFT).astype(np.uint8)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tokens) and self.to_bytes() == other.to_bytes()

    def to_bytes(self) -> bytes:
        return self.hashes.astype("<u4", copy=False).tobytes() + self.counts.tobytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Tokens":
        size, spare = divmod(len(data), 5)
        if spare:
            raise ValueError(f"{len(data)} bytes are not a whole number of tokens")
        return cls(np.frombuffer(data, "<u4", size), np.frombuffer(data, np.uint8, size, 4 * size))


def _named(message: Message) -> list[tuple[int, str]]:
    found: list[tuple[int, str]] = []
    for part, text in message.texts:
        if part.shown:
            text = read_html(text).text if part.type == "text/html" else text
            found += [(Group.WORD, word) for word in re.findall(r"\w{2,30}", text.lower())[:800]]
    for name in "subject", "from", "to", "list-id", "x-mailer":
        words = re.findall(r"\w+", without_spam_tag(message.header(name)).lower())[:30]
        found += [(Group.HEADER, f"{name}:{word}") for word in words]
    return found + [(Group.STRUCTURE, f"type:{part.type}") for part in message.parts]


def tokenize(message: Message) -> Tokens:
    counts = Counter(token_hash(*token) for token in _named(message))
    hashes = sorted(counts)
    return Tokens(
        np.array(hashes, np.uint32), np.array([min(counts[h], 255) for h in hashes], np.uint8)
    )


def token_names(message: Message) -> dict[int, str]:
    return {token_hash(*token): token[1] for token in _named(message)}
