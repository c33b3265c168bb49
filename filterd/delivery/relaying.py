"""The way out through a next hop, in lock step: the client hears the next hop's own answers.

The envelope goes ahead before there is a verdict, so a copy for other addresses replays it.
"""

from collections.abc import Sequence
from dataclasses import replace

from filterd.delivery.envelope import TRY_LATER, Origin, Party, Reply
from filterd.delivery.lines import Chunks
from filterd.delivery.outlet import Parcel, Receipt
from filterd.delivery.relay import Client, NextHop
from filterd.delivery.spares import Spares
from filterd.delivery.wire import PeerError, Silence


class Relaying:
    """An `Outlet`. One connection serves all of a client's messages."""

    has_one_mailbox = False
    _origin: Origin

    def __init__(self, hop: NextHop, spares: Spares) -> None:
        self.answers_as_one = hop.endpoint.protocol == "smtp"
        self._hop = hop
        self._spares = spares
        self._client: Client | None = None
        self._accepted: list[Party] | None = None  # The next hop's open transaction.
        self._failure = Receipt(TRY_LATER)

    async def begin(self, origin: Origin) -> Receipt:
        self._origin, self._accepted = origin, []
        self._client = self._client or self._spares.take()
        try:
            if self._client:
                try:
                    return Receipt(await self._client.mail(origin))
                except OSError as error:
                    if isinstance(error, Silence):
                        raise
                    self._hang_up()  # The next hop hung up between messages, as it may.
            self._client = await Client.connect(self._hop)
            return Receipt(await self._client.mail(origin))
        except OSError as error:
            return self._fail(error)

    async def add(self, recipient: Party) -> Receipt:
        if not self._client or self._accepted is None:
            return self._failure
        try:
            reply = await self._client.rcpt(recipient)
        except OSError as error:
            return self._fail(error)
        if reply.ok:
            self._accepted.append(recipient)
        return Receipt(reply)

    async def send(self, parcel: Parcel, recipients: Sequence[Party]) -> list[Receipt]:
        if parcel.redirect:
            detours = [Party(f"<{parcel.redirect}>")]
        elif parcel.folder:
            detours = [recipient.with_detail(parcel.folder) for recipient in recipients]
        else:
            return await self._send_fitting(parcel, recipients)
        receipts = await self._send_fitting(parcel, detours, optional=True)
        if parcel.redirect:
            receipts *= len(recipients)
        # The addresses that we made up must not be why mail bounces, now or after days of retries.
        refused = [n for n, got in enumerate(receipts) if not got.reply.ok and not got.failed]
        again = await self._send_fitting(parcel, [recipients[n] for n in refused])
        for n, receipt in zip(refused, again, strict=True):
            why = f"{receipts[n].destination} was refused: {receipts[n].reply}"
            receipts[n] = replace(receipt, note=f"{why}; {receipt.note or 'tagged instead'}")
        return receipts

    def close(self) -> None:
        if self._client:
            self._spares.offer(self._client)
            self._client = None

    def _hang_up(self) -> None:
        if self._client:
            self._client.quit()
            self._client = None

    async def _send_fitting(
        self, parcel: Parcel, recipients: Sequence[Party], optional: bool = False
    ) -> list[Receipt]:
        """Stamped; but unstamped to whoever finds that too large, lest our headers bounce it."""
        receipts = [self._failure] * len(recipients)
        oversize = list(range(len(recipients)))
        limit = self._client.greeting.size_limit if self._client else None
        if not limit or sum(map(len, parcel.stamped)) <= limit:
            receipts = await self._transact(parcel.stamped, recipients, optional)
            oversize = [n for n in oversize if _says_too_large(receipts[n].reply)]
        if oversize:
            others = [recipients[n] for n in oversize]
            again = await self._transact(parcel.unstamped(), others, optional)
            for n, receipt in zip(oversize, again, strict=True):
                receipts[n] = replace(
                    receipt, note=receipt.note or "unstamped, to fit a size limit"
                )
        return receipts

    async def _transact(
        self, chunks: Chunks, recipients: Sequence[Party], optional: bool
    ) -> list[Receipt]:
        client = self._client
        if not client or not recipients:
            return [self._failure] * len(recipients)
        replies: dict[int, Reply] = {}
        try:
            if client.is_stale:  # The message was slow to arrive, and would be as slow next time.
                self._hang_up()
                client = self._client = await Client.connect(self._hop)
                self._accepted = None
            if self._accepted != list(recipients):
                replies = await self._replay(client, recipients, optional)
            self._accepted = None
            if waiting := [n for n in range(len(recipients)) if n not in replies]:
                turns = iter(waiting)
                async for reply in client.data(chunks, len(waiting)):
                    replies[next(turns)] = reply
        except OSError as error:
            self._fail(error)  # Those whom LMTP had answered keep their answers.
        return [
            Receipt(replies[n], recipient.address) if n in replies else self._failure
            for n, recipient in enumerate(recipients)
        ]

    async def _replay(
        self, client: Client, recipients: Sequence[Party], optional: bool
    ) -> dict[int, Reply]:
        """Open a new transaction. Only `optional` recipients may be refused; returns those."""
        if not (reply := await client.mail(self._origin)).ok:
            raise PeerError(f"refused a sender that it had accepted: {reply}")
        refusals = {}
        for n, recipient in enumerate(recipients):
            if not (reply := await client.rcpt(recipient)).ok:
                if not optional:
                    raise PeerError(f"refused a recipient that it had accepted: {reply}")
                refusals[n] = reply
        return refusals

    def _fail(self, error: OSError) -> Receipt:
        self._hang_up()
        self._failure = Receipt(TRY_LATER, note=f"{self._hop.endpoint}: {error}", failed=True)
        return self._failure


def _says_too_large(reply: Reply) -> bool:
    """RFC 1870 gives 552; RFC 3463 tells a full mailbox (5.2.2) from a large message."""
    if reply.code == 552:
        return not reply.text.startswith("5.2.2")
    return reply.permanent and reply.text.startswith(("5.3.4", "5.2.3"))
