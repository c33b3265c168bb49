"""The way out into Maildirs. The disk is used from a thread, so a slow one stalls no socket."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from filterd.delivery.envelope import OK, TRY_LATER, Origin, Party, Reply
from filterd.delivery.maildir import deliver
from filterd.delivery.outlet import Parcel, Receipt
from filterd.mail.maildir import MaildirTemplate

# Not 550: the disk may only be unmounted.
_NO_MAILBOX = Reply(450, "4.2.1 No such mailbox just now")


class Filing:
    """An `Outlet`."""

    def __init__(self, template: MaildirTemplate) -> None:
        self.answers_as_one = self.has_one_mailbox = template.is_shared
        self._template = template
        self._maildirs: dict[Party, Path] = {}

    async def begin(self, origin: Origin) -> Receipt:
        self._maildirs = {}
        return Receipt(OK)

    async def add(self, recipient: Party) -> Receipt:
        maildir = await asyncio.to_thread(self._template.locate, recipient.address)
        if maildir is None:
            return Receipt(_NO_MAILBOX)
        self._maildirs[recipient] = maildir
        return Receipt(OK)

    async def send(self, parcel: Parcel, recipients: Sequence[Party]) -> list[Receipt]:
        return await asyncio.to_thread(self._file, parcel, [self._maildirs[r] for r in recipients])

    def close(self) -> None:
        self._maildirs = {}

    def _file(self, parcel: Parcel, maildirs: Sequence[Path]) -> list[Receipt]:
        note = ""
        if parcel.redirect:
            target = self._template.locate(parcel.redirect)
            receipt = self._write(target, parcel) if target else Receipt(_NO_MAILBOX)
            if receipt.reply.ok:
                return [receipt] * len(maildirs)
            note = f"{parcel.redirect} was refused: {receipt.note or receipt.reply}; tagged instead"
        receipts = {maildir: self._write(maildir, parcel) for maildir in dict.fromkeys(maildirs)}
        return [replace(receipts[m], note=receipts[m].note or note) for m in maildirs]

    def _write(self, maildir: Path, parcel: Parcel) -> Receipt:
        try:
            folder = parcel.folder or None
            path = deliver(maildir, folder, parcel.stamped, create=self._template.is_shared)
        except OSError as error:
            return Receipt(TRY_LATER, note=f"cannot write in {maildir}: {error}", failed=True)
        return Receipt(Reply(250, "2.0.0 Saved"), str(path))
