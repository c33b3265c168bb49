"""Tokens for links and host names."""

import re

from filterd.classifier.features.hashing import Feature, Group, Reader, Token, verbatim
from filterd.message.domains import registered_domain
from filterd.message.html import Page

_URL = re.compile(r"(?:https?://|(?=www\.))([^/?#@\s]*+@)?([\w.%-]*+)(:\d)?")
_SHOWN_HOST = re.compile(r"\s*+(?:https?://)?((?>(?:[\w-]++\.)+)[a-z]{2,12})(?:/|\s*+$)")


def host_tokens(group: int, prefix: str, host: str) -> list[Token]:
    """The host's last label, its site and the whole of it; or the networks of an address."""
    host = host.strip(".[]")
    last = host.rpartition(".")[2]
    if last.isdigit():
        names = ["ip", host.rsplit(".", 2)[0], host.rpartition(".")[0]]
    elif ":" in host:
        names = ["ip", ":".join(host.split(":")[:2]), ":".join(host.split(":")[:3])]
    else:
        site = registered_domain(host)
        names = [last, site] if site == host else [last, site, host]
    return [(group, prefix + name) for name in names]


def link_tokens(text: str) -> list[Token]:
    """For the first URL in `text`, which is in lower case."""
    url = _URL.search(text)
    if not url:
        return [(Group.LINK, "link:" + text.partition(":")[0][:10])] if ":" in text else []
    tokens = host_tokens(Group.LINK, "link:", url[2])
    if url[1] or url[3] or "%" in url[2] or "xn--" in url[2]:
        tokens.append((Group.LINK, "link:obscured"))
    return tokens


_link = Reader(link_tokens)
_fact = verbatim(Group.LINK)


def link_features(page: Page) -> list[Feature]:
    features = []
    for target, label in page.links:
        origin = "/".join(target.split("/", 3)[:3])
        features.append((_link, origin))
        if "." in label and (shown := _SHOWN_HOST.match(label.lower())):
            url = _URL.search(origin)
            if url and registered_domain(url[2]) != registered_domain(shown[1]):
                features.append((_fact, "link:shows-another-site"))
    return features
