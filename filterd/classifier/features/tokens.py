"""A message as hashed tokens. They depend on the message alone, never on a setting."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from filterd.classifier.features.appearance import header_appearance, page_appearance
from filterd.classifier.features.hashing import (
    GROUP_SHIFT,
    Feature,
    Group,
    Reader,
    pack,
    regrouper,
    verbatim,
)
from filterd.classifier.features.headers import header_features
from filterd.classifier.features.links import link_features
from filterd.classifier.features.sender import sender_tokens
from filterd.classifier.features.words import chunks, read_chunk
from filterd.classifier.table import Hashes
from filterd.message.html import MAX_TAGS, read_html
from filterd.message.key import without_spam_tag
from filterd.message.parsing import Message

TOKENIZER_VERSION = 2
# The tokenizer version that brought each group which the first one lacked.
GROUP_SINCE = {Group.APPEARANCE: 2}

OPENING_TOKENS = 120
_FIRST_TOKENS, _LAST_TOKENS = 600, 200
_SUBJECT_TOKENS = 60
_MAX_PARTS = 12
_MAX_TAG_NAMES = 40
_NAME_WORD = re.compile(r"[^\W\d_]{3,20}")

_HASH = np.dtype("<u4")
_COUNTS = np.arange(256, dtype=np.uint8)
_as_opening, _as_subject = regrouper(Group.OPENING), regrouper(Group.SUBJECT)
_structure = verbatim(Group.STRUCTURE)
_tags = Reader(lambda names: [(Group.STRUCTURE, "tag:" + name) for name in names.split()])
_habit = verbatim(Group.HABIT)


@dataclass(frozen=True, slots=True, eq=False)
class Tokens:
    hashes: Hashes  # Sorted and unique.
    counts: NDArray[np.uint8]
    text: bytes = b""  # The body's hashes in the order written. The ledger does not keep it.

    @property
    def groups(self) -> NDArray[np.uint8]:
        return (self.hashes >> GROUP_SHIFT).astype(np.uint8)

    @property
    def digest(self) -> int:
        return xxh3_64_intdigest(self.to_bytes()) >> 1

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


def tokenize(message: Message) -> Tokens:
    body_chunks, subject_chunks, features = _read(message)
    body, subject = _packed(body_chunks), _packed(subject_chunks)
    if len(body) > 4 * (_FIRST_TOKENS + _LAST_TOKENS):
        body = body[: 4 * _FIRST_TOKENS] + body[-4 * _LAST_TOKENS :]
    packed = [reader[text] for reader, text in features]
    packed += body, _as_opening(body[: 4 * OPENING_TOKENS])
    packed.append(_as_subject(subject[: 4 * _SUBJECT_TOKENS]))
    packed.append(np.array(sender_tokens(message), _HASH).tobytes())
    every = np.frombuffer(bytearray().join(packed), _HASH)
    every.sort()
    # What np.unique gives, in half its time.
    is_edge = np.empty(len(every) + 1, bool)
    is_edge[0] = is_edge[-1] = True
    np.not_equal(every[1:], every[:-1], out=is_edge[1:-1])
    edges = is_edge.nonzero()[0]
    starts = edges[:-1]
    return Tokens(every[starts], _COUNTS.take(edges[1:] - starts, mode="clip"), body)


def token_names(message: Message) -> dict[int, str]:
    """A readable name for each of the message's hashes that can have a weight."""
    body_chunks, subject_chunks, features = _read(message)
    body = [token for chunk in body_chunks for token in read_chunk.read(chunk)]
    subject = [token for chunk in subject_chunks for token in read_chunk.read(chunk)]
    others = [token for reader, text in features for token in reader.read(text)]
    names: dict[int, str] = {}
    for prefix, tokens, packed in (
        ("", body + others, pack(body + others)),
        ("opening:", body, _as_opening(pack(body))),
        ("subject:", subject, _as_subject(pack(subject))),
    ):
        for token, (_, name) in zip(np.frombuffer(packed, _HASH).tolist(), tokens, strict=True):
            names.setdefault(token, prefix + name)
    return {token: names[token] for token in tokenize(message).hashes.tolist() if token in names}


def word_hashes(words: Iterable[str]) -> Hashes:
    """Every hash that these words give, in a body or a subject."""
    packed = _packed([chunk for word in words for chunk in chunks(word)])
    return np.frombuffer(packed + _as_opening(packed) + _as_subject(packed), _HASH)


def _packed(text: list[str]) -> bytes:
    return b"".join(map(read_chunk.__getitem__, text))


def _read(message: Message) -> tuple[list[str], list[str], list[Feature]]:
    """The body's chunks, the subject's chunks, and every other feature."""
    features = header_features(message) + _part_features(message)
    shown = [(part, text) for part, text in message.texts if part.shown]
    pages = sum(part.type == "text/html" for part, _ in shown)
    texts: list[str] = []
    for part, text in shown:
        if part.type == "text/html":
            page = read_html(text, MAX_TAGS // pages)
            source, text = text, page.text
            if len(texts) < 3:
                features += link_features(page) + page_appearance(source, page)
                features.append((_tags, " ".join(page.tags[:_MAX_TAG_NAMES])))
            if page.hides_text:
                features.append((_structure, "html:hides-text"))
        texts.append(text)
    subject = without_spam_tag(message.header("subject"))[:300]
    features += header_appearance("".join(message.headers("from")[:1])[:300], subject)
    if subject.isupper():
        features.append((_habit, "subject:capitals"))
    if subject[:3].lower() == "re:":
        threaded = "in-reply-to" in message.fields or "references" in message.fields
        features.append((_habit, "subject:reply" if threaded else "subject:reply-to-nothing"))
    if "     " in subject:
        features.append((_habit, "subject:gap"))
    return chunks("\n".join(texts)), chunks(subject), features


def _part_features(message: Message) -> list[Feature]:
    parts = message.parts[:_MAX_PARTS]
    names = ["parts:" + " ".join(part.type for part in parts[:5])] if parts else []
    extensions = []
    for part in parts:
        charset = part.charset.lower()
        names += ["type:" + part.type, f"{part.type}:{part.encoding}", "charset:" + charset]
        if part.filename:
            stem, _, extension = part.filename.lower().rpartition(".")
            extensions.append((_habit, "file:." + extension[:8]))
            names += ["file:" + word for word in _NAME_WORD.findall(stem)[:3]]
    if not message.whole:
        names.append("parts:past-a-limit")
    return extensions + [(_structure, name) for name in names]
