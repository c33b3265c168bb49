"""Who sent it: whether the site verified the From address, and how that domain stands."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from filterd.classifier.features.hashing import GROUP_SHIFT, Group
from filterd.classifier.features.sender import VERIFIED
from filterd.classifier.features.tokens import Tokens
from filterd.classifier.table import Hashes

_BOUNDS = np.array([Group.RESULTS, Group.DOMAIN, Group.DOMAIN + 1], np.uint32) << GROUP_SHIFT


class Standing(NamedTuple):
    is_verified: bool = False
    is_established: bool = False  # Only if it is verified.


@dataclass(frozen=True, slots=True, eq=False)
class Senders:
    authserv: int  # The token of the site's own results; 0 if it has none.
    established: Hashes  # Domain tokens, sorted.

    def standing(self, tokens: Tokens) -> Standing:
        results, domain = claims(tokens)
        if self.authserv | VERIFIED not in results:
            return Standing()
        return Standing(True, _holds(self.established, domain))

    def to_bytes(self) -> bytes:
        return self.authserv.to_bytes(4, "little") + self.established.astype("<u4").tobytes()

    @classmethod
    def from_buffer(cls, data: memoryview) -> "Senders":
        """A model of the first release has none."""
        table = np.frombuffer(data, "<u4")
        return cls(int(table[:1].sum()), table[1:])


NO_SENDERS = Senders(0, np.zeros(0, np.uint32))


def claims(tokens: Tokens) -> tuple[list[int], int]:
    """Its results tokens, and its domain token or 0."""
    start, middle, end = tokens.hashes.searchsorted(_BOUNDS).tolist()
    found = tokens.hashes[start:end].tolist()
    return found[: middle - start], found[-1] if middle < end else 0


def _holds(table: Hashes, token: int) -> bool:
    place = table.searchsorted(np.uint32(token))
    return bool(place < len(table) and table[place] == token)
