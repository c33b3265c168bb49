"""What the SMTP door asks of a way out, whether a next hop or Maildirs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from filterd.delivery.envelope import Origin, Party, Reply
from filterd.delivery.lines import Chunks


@dataclass(frozen=True, slots=True)
class Parcel:
    """One copy of a message, and where it should go instead of its recipients' Inboxes."""

    stamped: Chunks
    unstamped: Callable[[], Chunks]
    folder: str = ""
    redirect: str = ""


@dataclass(frozen=True, slots=True)
class Receipt:
    """What became of one step, for the client (`reply`) and for the log (the rest)."""

    reply: Reply
    destination: str = ""
    note: str = ""
    failed: bool = False  # The way out is broken, as opposed to refusing this message.


class Outlet(Protocol):
    """Carries one transaction at a time. A fault comes back as a 4xx receipt."""

    @property
    def answers_as_one(self) -> bool:
        """Whether all the recipients of a copy are sure to get the same result."""

    @property
    def has_one_mailbox(self) -> bool:
        """Whether every recipient reads the same mailbox, so that one copy must serve all."""

    async def begin(self, origin: Origin) -> Receipt:
        """Start a transaction, abandoning any that is open."""

    async def add(self, recipient: Party) -> Receipt: ...

    async def send(self, parcel: Parcel, recipients: Sequence[Party]) -> list[Receipt]:
        """One receipt for each of these recipients, which are some of those accepted."""

    def close(self) -> None: ...
