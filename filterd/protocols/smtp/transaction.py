"""One message through the proxy: its envelope, its verdicts, its copies and their replies."""

from collections.abc import Sequence
from dataclasses import replace

from filterd.delivery.envelope import TRY_LATER, Origin, Party, Reply
from filterd.delivery.outlet import Outlet, Parcel, Receipt
from filterd.policy.verdict import Action, Verdict
from filterd.protocols.record import Record
from filterd.protocols.services import MAX_RECIPIENTS, REJECTED, TOO_MANY_RECIPIENTS, Services
from filterd.protocols.spool import Spool
from filterd.protocols.stamping import Headers, Stampable, prepare

_ONE_AT_A_TIME = Reply(452, "4.5.3 One recipient at a time; send this one next")
_OTHERS_FIRST = Reply(452, "4.2.0 This mailbox failed last time, so the others go first")


class Transaction:
    def __init__(self, services: Services, outlet: Outlet, origin: Origin, record: Record) -> None:
        self.record = record
        self.recipients: list[Party] = []
        self._services = services
        self._outlet = outlet
        self._origin = origin
        self._lmtp = record.door == "lmtp"
        self._receipts: dict[int, tuple[Verdict | None, Receipt]] = {}
        self._one_at_a_time = not self._lmtp and not outlet.answers_as_one
        self._others_wait = False
        self._sitting_out: list[str] = []
        if (ident := origin.forwarded.get("IDENT", "")).upper() != "[UNAVAILABLE]":
            record.queue_id = ident
        # Once the MTA has queued a message, a refusal sends a bounce to a forged sender.
        self._queued = self._lmtp or bool(record.queue_id)

    async def begin(self) -> Reply:
        return self._note_step(await self._outlet.begin(self._origin))

    async def add(self, recipient: Party) -> Reply:
        sender = self.record.sender
        if len(self.recipients) >= MAX_RECIPIENTS:
            receipt = Receipt(TOO_MANY_RECIPIENTS)
        elif self._one_at_a_time and self.recipients:
            # SMTP has one reply for all, and none is right when the results differ.
            receipt, self._others_wait = Receipt(_ONE_AT_A_TIME), True
        elif self._one_at_a_time and self._services.stragglers.sits_out(sender, recipient.address):
            receipt = Receipt(_OTHERS_FIRST)
            self._sitting_out.append(recipient.address)
        else:
            receipt = await self._outlet.add(recipient)
        if receipt.reply.ok:
            self.recipients.append(recipient)
        elif len(self.record.recipients) < MAX_RECIPIENTS:
            self.record.note_recipient(recipient.address, reply=str(receipt.reply))
        return self._note_step(receipt)

    async def conclude(self, spool: Spool) -> Sequence[Reply]:
        """The replies to the final dot. It is 250 only where the way out has taken the message."""
        self.record.size = spool.size
        default = TRY_LATER
        try:
            if spool.too_large:
                default = self._services.too_large
            else:
                async with spool.contents() as raw:
                    await self._pass_on(raw)
        except Exception as error:
            self.record.error = self._services.explain(error)
            self._outlet.close()  # It may be anywhere in its dialogue.
        for n in range(len(self.recipients)):
            self._receipts.setdefault(n, (None, Receipt(default)))
        replies = [self._receipts[n][1].reply for n in range(len(self.recipients))]
        # They can differ in SMTP only if a detour failed for some: a retry then loses nothing.
        worst = min(replies, key=lambda reply: (reply.ok, reply.permanent))
        if not self._lmtp and not worst.ok and any(reply.ok for reply in replies):
            worst = TRY_LATER
        self.record.note_reply(worst)
        if self._others_wait and self.record.result == "deferred":
            stuck = [*self._sitting_out, self.recipients[0].address]
            self._services.stragglers.remember(self.record.sender, stuck)
        return replies if self._lmtp else [worst]

    def finish(self) -> None:
        """Write the message's log line, however far it got."""
        for n, recipient in enumerate(self.recipients):
            if n not in self._receipts:
                self.record.note_recipient(recipient.address)
                continue
            verdict, receipt = self._receipts[n]
            self._note_failure(receipt)
            self.record.note_recipient(
                recipient.address,
                verdict,
                to=receipt.destination,
                reply=str(receipt.reply),
                note="" if receipt.failed else receipt.note,
            )
        if self.recipients and not self._receipts and not self.record.error:
            self.record.result, self.record.reply = "aborted", ""
        self._services.finish(self.record)

    async def _pass_on(self, raw: bytes) -> None:
        self.record.note_queue_id(raw)
        judgement = self._services.judge(raw, [r.address for r in self.recipients])
        self.record.judgement = judgement
        verdicts = judgement.verdicts
        if not self._lmtp or self._outlet.has_one_mailbox:
            verdicts = (judgement.shared,) * len(self.recipients)
        prefix = self._services.settings.header_prefix
        copies: dict[tuple[Action, Headers], list[tuple[int, Verdict]]] = {}
        for n, verdict in enumerate(verdicts):
            if verdict.action is Action.REJECT and self._queued:
                verdict = replace(verdict, action=Action.DELIVER)
            copies.setdefault((verdict.action, tuple(verdict.headers(prefix))), []).append(
                (n, verdict)
            )
        message = await prepare(raw, prefix)
        for (action, headers), sharers in copies.items():
            recipients = [self.recipients[n] for n, _ in sharers]
            receipts = await self._send_copy(message, action, headers, recipients)
            for (n, verdict), receipt in zip(sharers, receipts, strict=True):
                self._receipts[n] = verdict, receipt

    async def _send_copy(
        self, message: Stampable, action: Action, headers: Headers, recipients: Sequence[Party]
    ) -> list[Receipt]:
        if action is Action.REJECT:
            return [Receipt(REJECTED)] * len(recipients)
        settings = self._services.settings
        parcel = Parcel(
            stamped=message.whole(headers),
            unstamped=lambda: message.whole(()),
            folder=settings.spam_folder if action is Action.FOLDER else "",
            redirect=settings.redirect_to if action is Action.REDIRECT else "",
        )
        return await self._outlet.send(parcel, recipients)

    def _note_step(self, receipt: Receipt) -> Reply:
        self._note_failure(receipt)
        if not receipt.reply.ok:
            self.record.note_reply(receipt.reply)
        return receipt.reply

    def _note_failure(self, receipt: Receipt) -> None:
        if receipt.failed:
            self.record.next_hop_failed = True
            self.record.error = receipt.note
