"""The site's exceptions: which of the config's rules hold for a sender and a recipient."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from filterd.config import Rule, Settings
from filterd.message.address import Identity
from filterd.message.authentication import by_id, results_beside_entry, verifies
from filterd.message.parsing import Message


class Match(NamedTuple):
    number: int  # The rule's place in the config, from 1.
    rule: Rule


class Rules:
    def __init__(self, settings: Settings) -> None:
        self._authserv_id = settings.authserv_id
        self._by_addresses: dict[tuple[str, str], list[Match]] = defaultdict(list)
        for number, rule in enumerate(settings.rules, 1):
            for recipient in _recipient_keys(rule.recipient):
                self._by_addresses[recipient, _key(rule.sender)].append(Match(number, rule))

    def matching(
        self, recipient: str, message: Message | None = None, alias: str = ""
    ) -> Iterator[Match]:
        """The most particular first: by recipient, then by sender, then in the config's order.

        `alias` is the address that led to the recipient, and has precedence.
        """
        if not self._by_addresses:
            return
        senders = _patterns_for(message.sender if message else "")
        recipients = dict.fromkeys(_patterns_for(alias) + _patterns_for(recipient))
        for recipient_key in sorted(recipients, key=_breadth):
            for sender_key in senders:
                for match in self._by_addresses.get((recipient_key, sender_key), ()):
                    needs_proof = match.rule.action == "allow" and match.rule.authenticated
                    if not needs_proof or (
                        message and is_authenticated(message, self._authserv_id)
                    ):
                        yield match

    def may_learn_from(self, user: str) -> bool:
        return all(match.rule.learn for match in self.matching(user))


def _key(pattern: str) -> str:
    pattern = pattern.lower().removeprefix("@")
    return pattern and str(_address(pattern if "@" in pattern else f"@{pattern}"))


def _address(text: str) -> Identity:
    """With an international domain in its xn-- form, however it was written."""
    address = Identity.parse(text)
    with contextlib.suppress(UnicodeError):
        return address._replace(domain=address.domain.encode("idna").decode())
    return address


def _recipient_keys(pattern: str) -> set[str]:
    """A rule for alice@example.org also holds for the bare login name alice."""
    key = _key(pattern)
    return {key, key.rpartition("@")[0] or key}


def _patterns_for(text: str) -> list[str]:
    """The address, its domain and each parent of that, then everyone."""
    if not text:
        return [""]
    address = _address(text)
    labels = address.domain.split(".")[-10:] if address.domain else []
    domains = ["@" + ".".join(labels[start:]) for start in range(len(labels))]
    return [str(address), *domains, ""]


def _breadth(pattern: str) -> tuple[bool, int]:
    """Addresses sort first, then domains from the longest down, then everyone."""
    is_address = pattern[:1] not in ("", "@")
    return not is_address, 0 if is_address else -len(pattern)


def is_authenticated(message: Message, authserv_id: str) -> bool:
    """Whether the site's own Authentication-Results (RFC 8601) vouch for the From domain."""
    fields = by_id(results_beside_entry(message)).get(authserv_id.lower(), ())
    return bool(authserv_id) and verifies(fields, message.sender)
