"""Tokens for a message's header: who sent it, to whom, by what route and with what program.

They must be the same at the door and later in the mailbox, so whatever a site adds is left out.
"""

import functools
import itertools
import re

from filterd.classifier.features.hashing import Feature, Group, Reader, Token, verbatim
from filterd.classifier.features.links import host_tokens
from filterd.message.domains import registered_domain
from filterd.message.headers import decode_words, mailboxes
from filterd.message.parsing import Message
from filterd.message.received import outside_hops, public_hop

_MAX_NAMES = 60
_MAX_HOPS = 4
_ADDED_ON_ARRIVAL = re.compile(
    r"""
    # Verdicts, ours under any prefix among them.
      spam|virus|milter|scan|filter|junk|bogo|razor|pyzor|dcc|crm114|amavis|greylist|phish|sieve
    | -(?:flag|score|level|status|checker-version)$
    | ^x-(?:asg|barracuda|proofpoint|mimecast|forefront|ms-exchange|microsoft|eop|policy|rbl|dnsbl)
    | authentication-results|^arc-|^dkim-check|^x-(?:spf|dkim|dmarc)
    # Delivery. MTAs also drop Bcc.
    | received|^return-path|deliver|envelope|^x-original-to|rcpt|^(?:resent-)?bcc$|^x-fetchmail
    | ^x-getmail|^x-resolved-to|^apparently-to|^x-apparently-to
    # Mailbox bookkeeping.
    | uid|^status$|^lines$|^content-length$|^x-(?:keywords|label|imap|mozilla|evolution|gm-|gmail)
    | ^x-(?:account-key|offlineimap|dovecot|kmail|mailbox)
    """,
    re.X,
)
_ORDERED = frozenset(["from", "to", "subject", "date", "message-id", "mime-version"])
_QUOTED_FIELDS = (
    *("x-mailer", "user-agent", "x-mimeole", "x-priority", "x-msmail-priority", "importance"),
    *("organization", "list-id", "mailing-list", "precedence", "auto-submitted"),
)
_WORD = re.compile(r"[^\W\d_]{2,20}")
_NUMBER = re.compile(r"\d+")
_NOT_PUNCTUATION = re.compile(r'[^"<>()]+')
_SIGNER = re.compile(r"\bd=([\w.-]{1,80})")
_FAILED = re.compile(r"\b(?:spf|dkim|dmarc)=(?:fail|softfail|permerror)\b")
_CLASSES = bytes(
    ord("9" if chr(c).isdigit() else "a" if chr(c).islower() else "A")
    if c < 128 and chr(c).isalnum()
    else c
    for c in range(256)
)
_ALPHANUMERIC = bytes(ord("x") if chr(c).isalnum() else c for c in range(256))
_REPEATS = re.compile(rb"(?<=(.))\1+")

_habit = verbatim(Group.HABIT)
_sender = verbatim(Group.SENDER)
_failure = verbatim(Group.FAILURE)
_route = verbatim(Group.ROUTE)


def header_features(message: Message) -> list[Feature]:
    fields = message.fields
    if not fields:
        return []
    first = {name: values[0][:300] for name, values in fields.items()}
    features = [(_field_names, " ".join(fields)), (_from, first.get("from", ""))]
    site = _site_in(first.get("from", ""))
    for name in "reply-to", "sender":
        if name in first:
            features.append((_other_sender, f"{name}:{first[name]}"))
            features.append((_habit, f"{name}:{_agreement(_site_in(first[name]), site)}"))
    features += [(_recipients, f"{name}:{first[name]}") for name in ("to", "cc") if name in first]
    features += [(_quoted, f"{name}:{first[name]}") for name in _QUOTED_FIELDS if name in first]
    if "message-id" in first:
        features += _message_id_features(first["message-id"], site)
    if "date" in first:
        features.append((_outline, "date:" + _classes(first["date"].replace("+", "-"))))
    if "dkim-signature" in fields and (signer := _SIGNER.search(fields["dkim-signature"][-1])):
        domain = signer[1].lower()
        features.append((_sender, "signed:" + domain))
        features.append((_habit, "signed:" + _agreement(registered_domain(domain), site)))
    # Only failures count: a forged pass earns nothing, and ham needs no pass at the door.
    if "authentication-results" in fields:
        results = fields["authentication-results"][0].lower()
        features += [(_failure, failure) for failure in _FAILED.findall(results)[:5]]
    return features + _route_features(message.headers("received"), site)


@functools.lru_cache(maxsize=1024)
def _is_the_senders(name: str) -> bool:
    return not _ADDED_ON_ARRIVAL.search(name)


def _site_in(address: str) -> str:
    return registered_domain(address.rpartition("@")[2].partition(">")[0].partition(" ")[0].lower())


def _agreement(site: str, senders_site: str) -> str:
    return "senders-site" if site == senders_site else "other-site"


def _classes(text: str) -> str:
    """Each digit as 9, each small letter as a and each capital as A."""
    return text.encode("ascii", "replace").translate(_CLASSES).decode()


@Reader
def _outline(text: str) -> list[Token]:
    label, _, classes = text.partition(":")
    return [(Group.HABIT, f"{label}:{_REPEATS.sub(b'', classes.encode()).decode()[:30]}")]


@Reader
def _field_names(text: str) -> list[Token]:
    names = list(itertools.islice(filter(_is_the_senders, text.split()), _MAX_NAMES))
    order = " ".join(name for name in names if name in _ORDERED)
    return [(Group.HABIT, "order:" + order), *((Group.FIELD, "has:" + name) for name in names)]


@Reader
def _quoted(field: str) -> list[Token]:
    name, _, value = field.lower().partition(":")
    words = _WORD.findall(value)[:4]
    return [(Group.FIELD, f"{name}={value[:60]}"), *((Group.FIELD, f"{name}:{w}") for w in words)]


@Reader
def _from(value: str) -> list[Token]:
    tokens = [(Group.HABIT, "from:" + _NOT_PUNCTUATION.sub("a", value)[:10])]
    for name, address in mailboxes(value)[:1]:
        name = decode_words(name).lower()
        local, _, host = address.rpartition("@")
        words = _WORD.findall(name)[:5]
        tokens += [(Group.SENDER, "from:" + address), (Group.SENDER, f"from:{local}@")]
        tokens += host_tokens(Group.SENDER, "from:", host)
        tokens += [(Group.SENDER, "name:" + word) for word in words]
        tokens += _outline.read("local:" + _classes(local))
        if "@" in name and _site_in(name) != registered_domain(host):
            tokens.append((Group.HABIT, "name:another-address"))
        elif words:
            fits = any(word[:4] in address for word in words)
            tokens.append((Group.HABIT, "name:like-address" if fits else "name:unlike-address"))
    return tokens


@Reader
def _other_sender(field: str) -> list[Token]:
    label, _, value = field.partition(":")
    tokens = []
    for _, address in mailboxes(value)[:1]:
        tokens.append((Group.SENDER, f"{label}:{address}"))
        tokens += host_tokens(Group.SENDER, label + ":", address.rpartition("@")[2])
    return tokens


@Reader
def _recipients(field: str) -> list[Token]:
    label, _, value = field.partition(":")
    found = mailboxes(value)
    named = "named" if found and found[0][0] else "unnamed"
    tokens = [(Group.HABIT, f"{label}:{1 << len(found).bit_length() >> 1}-{named}")]
    for name, address in found[:3]:
        words = _WORD.findall(name.lower())[:2]
        host = address.rpartition("@")[2]
        tokens += [(Group.RECIPIENT, "to:" + text) for text in (address, host, *words)]
    return tokens


def _message_id_features(value: str, senders_site: str) -> list[Feature]:
    local, _, host = value.strip("<> ").partition("@")
    site = registered_domain(host.lower())
    shape = local.encode("ascii", "replace").translate(_ALPHANUMERIC).decode()[:60]
    return [
        (_habit, "message-id:" + shape),
        (_habit, f"message-id:{min(host.count('.'), 3)}-dots"),
        (_habit, "message-id:" + _agreement(site, senders_site)),
        (_sender, "message-id:" + site),
    ]


def _route_features(received: list[str], senders_site: str) -> list[Feature]:
    entry, earlier = outside_hops(received)
    if entry is None:
        return []
    hops = [entry, *filter(None, map(public_hop, earlier))]
    features = []
    for helo, name, ip in hops[: _MAX_HOPS - 1] + hops[_MAX_HOPS - 1 :][-1:]:
        features += [
            (_network, ip.rpartition(":" if ":" in ip else ".")[0]),
            (_relay, name),
            (_route, "helo:" + registered_domain(helo)),
        ]
    helo, name, _ = hops[-1]
    naming = "unnamed" if not name else "helo-is-name" if helo == name else "helo-differs"
    by_sender = any(hop.name.endswith(senders_site) for hop in hops)
    return [
        *features,
        (_habit, f"origin:{naming}-{min(helo.count('.'), 2)}-dots"),
        (_habit, f"origin:{min(len(_NUMBER.findall(name)), 4)}-numbers"),
        (_habit, f"hops:{min(len(earlier), 8)}"),
        (_habit, "route:senders-site" if by_sender else "route:other-site"),
    ]


@Reader
def _network(network: str) -> list[Token]:
    return host_tokens(Group.ROUTE, "ip:", network + (":0" if ":" in network else ".0"))[1:]


@Reader
def _relay(name: str) -> list[Token]:
    return host_tokens(Group.ROUTE, "via:", name) if name else [(Group.ROUTE, "via:unnamed")]
