"""Learning from Maildirs: which mailboxes a path stands for, and scanning each in its turn."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator

from filterd.config import Settings
from filterd.errors import FilterdError, UnreadableError
from filterd.filter.rules import Rules
from filterd.learning.scan import Mailbox, Scan, ScanReport
from filterd.learning.teaching import owner_named
from filterd.mailbox.maildir import MaildirTemplate
from filterd.mailbox.paths import unreadable
from filterd.store.connection import Store
from filterd.store.index import MailboxIndex, mailbox_number
from filterd.store.ledger import Run

_SCAN_LOCKS = 64


def find_mailboxes(
    paths: Iterable[str], user: str, settings: Settings, on_problem: Callable[[FilterdError], None]
) -> list[Mailbox]:
    """Less those that a rule forbids. `user` owns a plain path, or picks from a {user} path."""
    rules, found = Rules(settings), []
    for path in paths:
        template = MaildirTemplate(path)
        mailboxes = template.mailboxes(lambda error: on_problem(unreadable(error)))
        if user:
            named = owner_named(user)
            mailboxes = [(named, root) for owner, root in mailboxes if owner in ("", named)]
        if not mailboxes:
            on_problem(UnreadableError(f"no mailbox matches {template}; check the path"))
        found += [
            Mailbox(owner, root)
            for owner, root in mailboxes
            if owner.isprintable() and rules.may_learn_from(owner)
        ]
    return list(dict.fromkeys(found))


@contextlib.contextmanager
def sightings_of(store: Store, mailbox: Mailbox) -> Iterator[MailboxIndex]:
    """Held against other scanners, who would take each other's work for moves."""
    number = mailbox_number(mailbox.owner, mailbox.root)
    with store.database.lock(f"scan-{number % _SCAN_LOCKS}"):
        yield MailboxIndex(store.database, number)


def scan_mailbox(
    store: Store,
    settings: Settings,
    mailbox: Mailbox,
    run: Run | None,
    on_file: Callable[[], object] = lambda: None,
    now: int | None = None,
) -> ScanReport:
    """With no `run`, this only reports what it would learn."""
    with sightings_of(store, mailbox) as sightings:
        scan = Scan(store, settings, sightings, run, now or int(time.time()))
        return scan.read(mailbox, on_file)
