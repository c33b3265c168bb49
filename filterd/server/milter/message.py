"""One message as a milter sees it: rebuilt from packets, scored, and answered with changes."""

from collections import Counter

from filterd.filter.verdict import Action, Verdict
from filterd.message.stamp import is_ours
from filterd.net.envelope import OK, TRY_LATER, Address, Reply, decode
from filterd.server.milter import codec
from filterd.server.record import Record
from filterd.server.services import MAX_RECIPIENTS, REJECTED, TOO_MANY_RECIPIENTS, Services

# Each costs the MTA a pass over all the headers, and none may be left in.
MAX_FORGERIES = 10_000
_MAX_NAME = 998
_TOO_FORGED = Reply(550, "5.6.0 Too many forged spam filter headers")


class MilterMessage:
    def __init__(self, services: Services, terms: codec.Terms, record: Record, top: bytes) -> None:
        """`top` is scored as the first header, and is no part of the message."""
        self.record = record
        self._services = services
        self._terms = terms
        self._recipients: list[Address] = []
        self._forgeries: Counter[bytes] = Counter()
        self._forged = 0
        self._in_body = False
        self._spool = services.new_spool()
        self._spool.write(top)

    def add_recipient(self, path: str) -> bytes:
        if len(self._recipients) >= MAX_RECIPIENTS:
            return codec.refuse(TOO_MANY_RECIPIENTS)
        self._recipients.append(Address(path))
        return codec.CONTINUE

    def add_header(self, name: bytes, value: bytes) -> None:
        name = name.rstrip(b" \t")
        if is_ours(decode(name), self._services.settings.header_prefix):
            # Each name is remembered, so one longer than a legal line is too much by itself.
            self._forged += 1 if len(name) <= _MAX_NAME else MAX_FORGERIES + 1
            if self._forged <= MAX_FORGERIES:
                self._forgeries[name.lower()] += 1
        colon = b":" if self._terms.keeps_leading_space else b": "
        value = value.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
        self._spool.write(name + colon + value + b"\r\n")

    def add_body(self, chunk: bytes) -> None:
        if not self._in_body:
            self._in_body = True
            self._spool.write(b"\r\n")
        self._spool.write(chunk)

    async def conclude(self) -> bytes:
        """The packets that answer the end of the message."""
        self.record.size = self._spool.size
        changes, reply = b"", TRY_LATER
        try:
            if self._spool.too_large:
                reply = self._services.too_large
            elif self._forged > MAX_FORGERIES:
                reply = _TOO_FORGED
            elif (verdict := await self._judge()).action is Action.REJECT:
                reply = REJECTED
            else:
                changes, reply = self._restamp(verdict) + self._reroute(verdict), OK
        except Exception as error:
            self.record.error = self._services.explain(error)
        self.record.note_reply(reply)
        return changes + (codec.CONTINUE if reply.ok else codec.refuse(reply))

    def finish(self) -> None:
        self._spool.close()
        verdict = self.record.judgement.shared if self.record.judgement else None
        for recipient in self._recipients:
            reroute = self._rerouted(recipient, verdict) if verdict else recipient
            to = reroute.address if reroute != recipient else ""
            self.record.note_recipient(recipient.address, verdict, to=to)
        self._services.finish(self.record)

    async def _judge(self) -> Verdict:
        async with self._spool.contents() as raw:
            judgement = self._services.judge(raw, [r.address for r in self._recipients])
        self.record.judgement = judgement
        return judgement.shared

    def _restamp(self, verdict: Verdict) -> bytes:
        """Deletions first, from the highest index down, since each renumbers the rest."""
        packets = [
            codec.delete_header(name, index)
            for name, count in self._forgeries.items()
            for index in range(count, 0, -1)
        ]
        for name, value in reversed(verdict.headers(self._services.settings.header_prefix)):
            packets.append(codec.insert_header(name, value, self._terms))
        return b"".join(packets)

    def _reroute(self, verdict: Verdict) -> bytes:
        before = dict.fromkeys(recipient.path for recipient in self._recipients)
        after = dict.fromkeys(self._rerouted(r, verdict).path for r in self._recipients)
        # An MTA may drop an address that is removed and added again as a duplicate, in any case.
        had, kept = {path.lower() for path in before}, {path.lower() for path in after}
        removals = [codec.remove_recipient(path) for path in before if path.lower() not in kept]
        additions = [codec.add_recipient(path) for path in after if path.lower() not in had]
        return b"".join(removals + additions)

    def _rerouted(self, recipient: Address, verdict: Verdict) -> Address:
        settings = self._services.settings
        if verdict.action is Action.FOLDER:
            return recipient.with_detail(settings.spam_folder)
        if verdict.action is Action.REDIRECT:
            return Address(f"<{settings.redirect_to}>")
        return recipient
