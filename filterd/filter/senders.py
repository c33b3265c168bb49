"""Known senders: mail that is not junked on its content alone. docs/senders.md has the table."""

import enum
import time
from dataclasses import dataclass
from functools import cached_property

from filterd.classifier.features.tokens import Tokens
from filterd.classifier.known import Known
from filterd.classifier.labels import sender_of
from filterd.classifier.senders import Senders
from filterd.message import replies
from filterd.message.address import Identity
from filterd.message.domains import are_aligned
from filterd.message.parsing import Message
from filterd.message.submission import AS_RECEIVED, Arrival, Submission, submission


class Trust(enum.Enum):
    """The values are for `check --explain`."""

    CORRESPONDENT = "a verified address that this user has written to"
    REPLY = "an answer to mail that this user sent"
    USER = "a user who logged in to this site"
    CRON = "a program on this site"
    UNVERIFIED = "an address that this user has written to, though nothing here can verify it"


@dataclass
class Provenance:
    """Who sent one message. Most questions are never asked, so each is answered when it is."""

    message: Message
    tokens: Tokens
    senders: Senders
    raw: bytes = b""
    arrival: Arrival = AS_RECEIVED

    def trust(self, recipient: str, known: list[Known]) -> Trust | None:
        """`known` is the site's and the recipient's."""
        trust = self._from_site(recipient) or self._from_sent_mail(known)
        is_junked = trust and any(sender_of(self.message) in one.junked for one in known)
        return None if is_junked else trust

    @cached_property
    def _submission(self) -> Submission | None:
        return submission(self.message.headers("received"), self.arrival.site_hops)

    def _from_site(self, recipient: str) -> Trust | None:
        if not (origin := self._submission):
            return None
        if origin.has_logged_in:
            return Trust.USER if self._is_own_from(origin, recipient) else None
        # The server also bounces what others sent in a user's name.
        return Trust.CRON if origin.is_local and not replies.is_bounce(self.message) else None

    def _is_own_from(self, origin: Submission, recipient: str) -> bool:
        """A server that does not name the login leaves only the domain and the envelope."""
        author, paths = Identity.parse(self.message.sender), self.message.headers("return-path")
        name = origin.login or self.arrival.envelope_sender or origin.envelope_sender
        if (name := name or "".join(paths[:1])) and not author.matches(name):
            return False
        site = origin.host, Identity.parse(recipient).domain
        return "@" in origin.login or any(are_aligned(author.domain, own) for own in site)

    def _from_sent_mail(self, known: list[Known]) -> Trust | None:
        if not known:
            return None
        is_verified = self.senders.standing(self.tokens).is_verified
        is_written_to = any(one.has_written_to(self.message.sender) for one in known)
        if is_verified and is_written_to:
            return Trust.CORRESPONDENT
        is_the_servers = self._submission and replies.is_bounce(self.message)
        if (is_verified or is_the_servers) and self._answers(known):
            return Trust.REPLY
        return Trust.UNVERIFIED if is_written_to and not self.senders.authserv else None

    def _answers(self, known: list[Known]) -> bool:
        message = self.message
        if replies.is_list_post(message):
            return False
        ids = replies.answered_ids(message)
        if replies.is_bounce(message):
            ids += replies.returned_id(message, self.raw)
        return bool(ids) and any(one.has_sent(ids, time.time()) for one in known)
