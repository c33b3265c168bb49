"""Keeping one stuck mailbox from starving the recipients behind it.

Where a message takes one recipient at a time, the MTA offers them in the same order at every
retry. So those who have failed for now, while others waited, sit out the next attempt.
"""

from collections.abc import Iterable

_REMEMBERED = 10_000


class Stragglers:
    def __init__(self) -> None:
        self._pairs: dict[int, None] = {}  # Oldest first. A collision costs one retry.

    def remember(self, sender: str, recipients: Iterable[str]) -> None:
        self._pairs |= dict.fromkeys(hash((sender, recipient)) for recipient in recipients)
        while len(self._pairs) > _REMEMBERED:
            del self._pairs[next(iter(self._pairs))]

    def sits_out(self, sender: str, recipient: str) -> bool:
        """True once for each time that the pair was remembered."""
        pair = hash((sender, recipient))
        found = pair in self._pairs
        self._pairs.pop(pair, None)
        return found
