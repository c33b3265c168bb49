"""The way out through a next hop, in lock step: the client hears the next hop's own answers.

The envelope goes ahead before there is a verdict, so a copy for other addresses replays it.
"""

from collections.abc import Sequence
from dataclasses import replace

from filterd.delivery.client import Client, ConnectionCache, NextHop
from filterd.delivery.transport import Copy, DeliveryResult
from filterd.net.envelope import TRY_LATER, Address, Reply, Sender
from filterd.net.lines import Chunks
from filterd.net.stream import PeerError, Silence


class RelayTransport:
    """A `Transport`. One connection serves all of a client's messages."""

    has_one_mailbox = False
    _origin: Sender

    def __init__(self, hop: NextHop, cache: ConnectionCache) -> None:
        self.answers_as_one = hop.endpoint.protocol == "smtp"
        self._hop = hop
        self._cache = cache
        self._client: Client | None = None
        self._accepted: list[Address] | None = None  # The next hop's open transaction.
        self._failure = DeliveryResult(TRY_LATER)

    async def begin(self, origin: Sender) -> DeliveryResult:
        self._origin, self._accepted = origin, []
        self._client = self._client or self._cache.take()
        try:
            if self._client:
                try:
                    return DeliveryResult(await self._client.mail(origin))
                except OSError as error:
                    if isinstance(error, Silence):
                        raise
                    self._hang_up()  # The next hop hung up between messages, as it may.
            self._client = await Client.connect(self._hop)
            return DeliveryResult(await self._client.mail(origin))
        except OSError as error:
            return self._fail(error)

    async def add(self, recipient: Address) -> DeliveryResult:
        if not self._client or self._accepted is None:
            return self._failure
        try:
            reply = await self._client.rcpt(recipient)
        except OSError as error:
            return self._fail(error)
        if reply.ok:
            self._accepted.append(recipient)
        return DeliveryResult(reply)

    async def send(self, copy: Copy, recipients: Sequence[Address]) -> list[DeliveryResult]:
        if copy.redirect:
            rerouted = [Address(f"<{copy.redirect}>")]
        elif copy.folder:
            rerouted = [recipient.with_detail(copy.folder) for recipient in recipients]
        else:
            return await self._send_fitting(copy, recipients)
        results = await self._send_fitting(copy, rerouted, optional=True)
        if copy.redirect:
            results *= len(recipients)
        # The addresses that we made up must not be why mail bounces, now or after days of retries.
        refused = [n for n, got in enumerate(results) if not got.reply.ok and not got.failed]
        again = await self._send_fitting(copy, [recipients[n] for n in refused])
        for n, result in zip(refused, again, strict=True):
            why = f"{results[n].destination} was refused: {results[n].reply}"
            results[n] = replace(result, note=f"{why}; {result.note or 'tagged instead'}")
        return results

    def close(self) -> None:
        if self._client:
            self._cache.offer(self._client)
            self._client = None

    def _hang_up(self) -> None:
        if self._client:
            self._client.quit()
            self._client = None

    async def _send_fitting(
        self, copy: Copy, recipients: Sequence[Address], optional: bool = False
    ) -> list[DeliveryResult]:
        """Stamped; but unstamped to whoever finds that too large, lest our headers bounce it."""
        results = [self._failure] * len(recipients)
        oversize = list(range(len(recipients)))
        limit = self._client.greeting.size_limit if self._client else None
        if not limit or sum(map(len, copy.stamped)) <= limit:
            results = await self._transact(copy.stamped, recipients, optional)
            oversize = [n for n in oversize if _says_too_large(results[n].reply)]
        if oversize:
            others = [recipients[n] for n in oversize]
            again = await self._transact(copy.unstamped(), others, optional)
            for n, result in zip(oversize, again, strict=True):
                results[n] = replace(result, note=result.note or "unstamped, to fit a size limit")
        return results

    async def _transact(
        self, chunks: Chunks, recipients: Sequence[Address], optional: bool
    ) -> list[DeliveryResult]:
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
            DeliveryResult(replies[n], recipient.address) if n in replies else self._failure
            for n, recipient in enumerate(recipients)
        ]

    async def _replay(
        self, client: Client, recipients: Sequence[Address], optional: bool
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

    def _fail(self, error: OSError) -> DeliveryResult:
        self._hang_up()
        note = f"{self._hop.endpoint}: {error}"
        self._failure = DeliveryResult(TRY_LATER, note=note, failed=True)
        return self._failure


def _says_too_large(reply: Reply) -> bool:
    """RFC 1870 gives 552; RFC 3463 tells a full mailbox (5.2.2) from a large message."""
    if reply.code == 552:
        return not reply.text.startswith("5.2.2")
    return reply.permanent and reply.text.startswith(("5.3.4", "5.2.3"))
