"""The message key: a hash of what stays the same on the way to a mailbox and between folders."""

import re

import xxhash

from filterd.message.headers import decode_words, read_header

_FIELDS = "message-id", "date", "from", "to", "cc"
# Servers change line ends, break long lines and add empty ones; mbox files quote with ">".
_LAYOUT = b"\r\n\t >"
_CHUNK = 1 << 20
_SPAM_TAG = re.compile(r"(?:\s*+(?:\*++|[\[{(])\s*+spam\b[ \d.?/()]{0,16}?(?:\*++|[\]})]))++", re.I)


def without_spam_tag(subject: str) -> str:
    """`subject` less a leading "***SPAM***" or "[SPAM]", which is another filter's verdict."""
    tag = _SPAM_TAG.match(subject)
    return subject[tag.end() :].lstrip() if tag else subject


def message_key(raw: bytes) -> bytes:
    header = read_header(raw, 0, len(raw))
    subject = without_spam_tag(decode_words(header.fields.get("subject", [""])[0]))
    values = [header.fields.get(name, [""])[0] for name in _FIELDS]
    named = "\0".join([*values, subject, header.stray])
    digest = xxhash.xxh3_128(named.encode("utf-8", "replace").translate(None, _LAYOUT))
    for start in range(header.body, len(raw), _CHUNK):
        digest.update(raw[start : start + _CHUNK].translate(None, _LAYOUT))
    return digest.digest()
