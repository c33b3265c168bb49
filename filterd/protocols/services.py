"""What every connection of one worker shares."""

import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from filterd.config import Settings
from filterd.delivery.envelope import Reply
from filterd.delivery.filing import Filing
from filterd.delivery.outlet import Outlet
from filterd.delivery.relay import NextHop
from filterd.delivery.relaying import Relaying
from filterd.delivery.spares import Spares
from filterd.delivery.tls import listener_context
from filterd.log import Logger
from filterd.mail.maildir import MaildirTemplate
from filterd.policy.verdict import Judge, Teach
from filterd.protocols.clients import Clients
from filterd.protocols.record import Outcome, Record
from filterd.protocols.smtp.stragglers import Stragglers
from filterd.protocols.spool import Room, Spool

MAX_RECIPIENTS = 1000
TOO_MANY_RECIPIENTS = Reply(452, f"4.5.3 No more than {MAX_RECIPIENTS} recipients a message")
REJECTED = Reply(550, "5.7.1 Message refused as spam")


class Services:
    def __init__(
        self,
        settings: Settings,
        judge: Judge,
        teach: Teach,
        log: Logger,
        observe: Callable[[Outcome], None],
    ) -> None:
        self.settings = settings
        self.judge = judge
        self.teach = teach
        self.log = log
        self.hostname = socket.gethostname()  # getfqdn() would wait for DNS.
        self.tls = listener_context(settings)
        self.next_hop = NextHop.of(settings) if settings.relay else None
        self.stragglers = Stragglers()
        self.teachers = Clients(settings.learning_clients)
        # Labels may wait for the database, and must not use up the threads that mail needs.
        self.teaching_thread = ThreadPoolExecutor(1, "teach")
        self.too_large = Reply(
            552, f"5.3.4 Message larger than the limit of {settings.max_message_size} bytes"
        )
        self._maildirs = MaildirTemplate(settings.maildir) if settings.maildir else None
        self._room = Room(settings.relay_timeout)
        self._spares = Spares()
        self._observe = observe

    def close(self) -> None:
        self._spares.close()
        self.teaching_thread.shutdown()

    def new_outlet(self) -> Outlet | None:
        if self.next_hop:
            return Relaying(self.next_hop, self._spares)
        return Filing(self._maildirs) if self._maildirs else None

    def new_spool(self) -> Spool:
        return Spool(self._room, self.settings.max_message_size)

    def finish(self, record: Record) -> None:
        outcome = record.outcome()
        troubled = record.error or (record.judgement and record.judgement.fault)
        (self.log.warning if troubled else self.log.info)("message", **record.fields(outcome))
        try:
            self._observe(outcome)
        except Exception:  # The message has been answered for; a count must not change that.
            self.log.exception("bug")

    def explain(self, error: Exception) -> str:
        """The log's words for a fault. One that is not the system's is ours, and needs a trace."""
        if isinstance(error, OSError):
            return str(error)
        self.log.error("bug", exc_info=error)
        return f"a bug in filterd ({type(error).__name__})"
