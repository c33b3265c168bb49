"""What a label is, and which of several on one message counts."""

from collections.abc import Sequence
from typing import NamedTuple

from filterd.classifier.votes import Origin


class Sample(NamedTuple):
    """All that the ledger keeps of a message. None of it is the message's text."""

    key: bytes
    sender: int = 0
    delivered: int = 0
    tokenizer: int = 0
    tokens: bytes = b""


class Lesson(NamedTuple):
    owner: str
    sample: Sample
    spam: bool | None  # None forgets.
    origin: Origin = Origin.EXPLICIT


class Entry(NamedTuple):
    """The columns of a ledger row that decide whether it counts."""

    id: int
    spam: int | None
    origin: int
    undone: int
    retired: int | None
    tokenizer: int
    digest: int
    delivered: int


def counting_entry(history: Sequence[Entry]) -> Entry | None:
    """Of one owner's rows on one message, oldest first, the one that the model is fitted on."""
    standing = [entry for entry in history if not entry.undone]
    deciding = [entry for entry in standing if entry.origin != Origin.PASSIVE] or standing
    if not deciding or deciding[-1].spam is None:
        return None
    agreeing: list[Entry] = []
    while deciding and (not agreeing or deciding[-1].spam == agreeing[0].spam):
        agreeing.append(deciding.pop())
    # Copies of a message can differ in tokens. Content picks one, so that order does not.
    return min(agreeing, key=lambda e: (-e.origin, -e.tokenizer, e.digest, e.delivered, e.id))
