"""A message as hashed tokens. They depend on the message alone, never on a setting."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from filterd.classifier.hashing import GROUP_SHIFT, HASH_MASK, Clue, Group, pack, verbatim
from filterd.classifier.header_clues import header_clues
from filterd.classifier.links import link_clues
from filterd.classifier.table import Hashes
from filterd.classifier.words import chunks, read_chunk
from filterd.mail.html import MAX_TAGS, read_html
from filterd.mail.key import without_spam_tag
from filterd.mail.message import Message

TOKENIZER_VERSION = 1
# The tokenizer version that brought each group which the first one lacked.
GROUP_SINCE: dict[int, int] = {}

_OPENING_TOKENS = 120
_FIRST_TOKENS, _LAST_TOKENS = 600, 200
_SUBJECT_TOKENS = 60
_MAX_PARTS = 12
_MAX_TAG_NAMES = 40
_NAME_WORD = re.compile(r"[^\W\d_]{3,20}")

_structure = verbatim(Group.STRUCTURE)
_habit = verbatim(Group.HABIT)


@dataclass(frozen=True, slots=True, eq=False)
class Tokens:
    hashes: Hashes  # Sorted and unique.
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


class _Reading(NamedTuple):
    body: list[str]
    subject: list[str]
    clues: list[Clue]


def tokenize(message: Message) -> Tokens:
    reading = _read(message)
    body, subject = _text_hashes(reading.body), _text_hashes(reading.subject)
    if len(body) > _FIRST_TOKENS + _LAST_TOKENS:
        body = np.concatenate([body[:_FIRST_TOKENS], body[-_LAST_TOKENS:]])
    every = np.concatenate(
        [
            body,
            _moved(body[:_OPENING_TOKENS], Group.OPENING),
            _moved(subject[:_SUBJECT_TOKENS], Group.SUBJECT),
            np.frombuffer(b"".join([reader[text] for reader, text in reading.clues]), np.uint32),
        ]
    )
    every.sort()
    # What np.unique gives, in half its time.
    is_edge = np.ones(len(every) + 1, bool)
    np.not_equal(every[1:], every[:-1], out=is_edge[1:-1])
    edges = is_edge.nonzero()[0]
    return Tokens(every[edges[:-1]], np.minimum(edges[1:] - edges[:-1], 255).astype(np.uint8))


def token_names(message: Message) -> dict[int, str]:
    """A readable name for each of the message's hashes."""
    reading = _read(message)
    names = {}
    for clues, places in (
        ([(read_chunk, chunk) for chunk in reading.subject], {Group.SUBJECT: "subject:"}),
        ([(read_chunk, chunk) for chunk in reading.body], {None: "", Group.OPENING: "opening:"}),
        (reading.clues, {None: ""}),
    ):
        tokens = [token for reader, text in clues for token in reader.read(text)]
        hashes = np.frombuffer(pack(tokens), np.uint32)
        for group, prefix in places.items():
            placed = hashes if group is None else _moved(hashes, group)
            names.update(zip(placed.tolist(), (prefix + name for _, name in tokens), strict=True))
    return {token: names[token] for token in tokenize(message).hashes.tolist()}


def word_hashes(words: Iterable[str]) -> Hashes:
    """Every hash that these words give, in a body or a subject."""
    hashes = _text_hashes([chunk for word in words for chunk in chunks(word)])
    return np.concatenate([hashes, _moved(hashes, Group.OPENING), _moved(hashes, Group.SUBJECT)])


def _text_hashes(text: list[str]) -> Hashes:
    return np.frombuffer(b"".join(map(read_chunk.__getitem__, text)), np.uint32)


def _moved(hashes: Hashes, group: int) -> Hashes:
    return hashes & HASH_MASK | group << GROUP_SHIFT


def _read(message: Message) -> _Reading:
    clues = header_clues(message) + _part_clues(message)
    shown = [(part, text) for part, text in message.texts if part.shown]
    pages = sum(part.type == "text/html" for part, _ in shown)
    texts = []
    for part, text in shown:
        if part.type == "text/html":
            page = read_html(text, MAX_TAGS // pages)
            text = page.text
            if len(texts) < 3:
                clues += link_clues(page)
                clues += [(_structure, "tag:" + tag) for tag in page.tags[:_MAX_TAG_NAMES]]
            if page.hides_text:
                clues.append((_structure, "html:hides-text"))
        texts.append(text)
    subject = without_spam_tag(message.header("subject"))[:300]
    if subject.isupper():
        clues.append((_habit, "subject:capitals"))
    if subject[:3].lower() == "re:":
        threaded = "in-reply-to" in message.fields or "references" in message.fields
        clues.append((_habit, "subject:reply" if threaded else "subject:reply-to-nothing"))
    if "     " in subject:
        clues.append((_habit, "subject:gap"))
    return _Reading(chunks("\n".join(texts)), chunks(subject), clues)


def _part_clues(message: Message) -> list[Clue]:
    parts = message.parts[:_MAX_PARTS]
    names = ["parts:" + " ".join(part.type for part in parts[:5])] if parts else []
    for part in parts:
        names += [
            "type:" + part.type,
            f"{part.type}:{part.encoding}",
            "charset:" + part.charset.lower(),
        ]
        if part.filename:
            stem, _, extension = part.filename.lower().rpartition(".")
            names.append("file:." + extension[:8])
            names += ["file:" + word for word in _NAME_WORD.findall(stem)[:3]]
    if not message.whole:
        names.append("parts:past-a-limit")
    return [(_structure, name) for name in names]
