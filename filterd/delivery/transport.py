"""What the SMTP door asks of a way out, whether a next hop or Maildirs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from filterd.net.envelope import Address, Reply, Sender
from filterd.net.lines import Chunks


@dataclass(frozen=True, slots=True)
class Copy:
    """One copy of a message, and where it should go instead of its recipients' Inboxes."""

    stamped: Chunks
    unstamped: Callable[[], Chunks]
    folder: str = ""
    redirect: str = ""


@dataclass(frozen=True, slots=True)
class DeliveryResult:
    """What became of one step, for the client (`reply`) and for the log (the rest)."""

    reply: Reply
    destination: str = ""
    note: str = ""
    failed: bool = False  # The way out is broken, as opposed to refusing this message.


class Transport(Protocol):
    """Carries one transaction at a time. A fault comes back as a 4xx result."""

    answers_as_one: bool  # Whether all the recipients of a copy are sure to get the same result.
    has_one_mailbox: bool  # Whether all read the same mailbox, so that one copy must serve all.

    async def begin(self, origin: Sender) -> DeliveryResult:
        """Start a transaction, abandoning any that is open."""

    async def add(self, recipient: Address) -> DeliveryResult: ...

    async def send(self, copy: Copy, recipients: Sequence[Address]) -> list[DeliveryResult]:
        """One result for each of these recipients, which are some of those accepted."""

    def close(self) -> None: ...
