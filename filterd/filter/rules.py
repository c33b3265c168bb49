"""The site's exceptions: which of the config's rules hold for a sender and a recipient."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from filterd.config import Rule, Settings
from filterd.message.address import Identity
from filterd.message.parsing import Message

# Comments and quoted strings carry the sender's own text, which may imitate a result.
_QUOTING = re.compile(r'\\.|[()"]|[^\\()"]+', re.S)
_PASS = re.compile(r"\s*(dkim|dmarc)(?:\s*/\s*\d+)?\s*=\s*pass\b(.*)", re.S)
_DOMAIN = {
    "dkim": re.compile(r"\sheader\.(?:d\s*=\s*|i\s*=\s*\S*@)([^\s@]+)(?!\S)"),
    "dmarc": re.compile(r"\sheader\.from\s*=\s*(?:\S*@)?([^\s@]+)(?!\S)"),
}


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

    def matching(self, recipient: str, message: Message | None = None) -> Iterator[Match]:
        """The most particular first: by recipient, then by sender, then in the config's order."""
        if not self._by_addresses:
            return
        senders = _patterns_for(message.sender if message else "")
        for recipient_key in _patterns_for(recipient):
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


def is_authenticated(message: Message, authserv_id: str) -> bool:
    """Whether the site's own Authentication-Results (RFC 8601) vouch for the From domain."""
    domain = message.sender.rpartition("@")[2]
    if not domain or not authserv_id:
        return False
    for header in message.headers("authentication-results"):
        server, *results = _without_quoted_text(header.lower()).split(";")
        if server.split()[:1] != [authserv_id.lower()]:
            continue
        for result in results:
            passed = _PASS.match(result)
            named = _DOMAIN[passed[1]].search(passed[2]) if passed else None
            # A parent domain may sign for its subdomains, as in DMARC's relaxed alignment.
            if named and "." in named[1] and f".{domain}".endswith(f".{named[1]}"):
                return True
    return False


def _without_quoted_text(value: str) -> str:
    kept, depth, quoted = [], 0, False
    for piece in _QUOTING.findall(value):
        if piece == '"' and not depth:
            quoted = not quoted
        elif piece in "()" and not quoted:
            depth = max(0, depth + (1 if piece == "(" else -1))
        elif not depth and (not quoted or re.fullmatch(r"[\w.@-]+", piece)):
            kept.append(piece)
    return "".join(kept)
