"""Whether the site's own Authentication-Results (RFC 8601) vouch for a message's From domain."""

import re

from filterd.message.parsing import Message

# Comments and quoted strings carry the sender's own text, which may imitate a result.
_QUOTING = re.compile(r'\\.|[()"]|[^\\()"]+', re.S)
_PASS = re.compile(r"\s*(dkim|dmarc)(?:\s*/\s*\d+)?\s*=\s*pass\b(.*)", re.S)
_DOMAIN = {
    "dkim": re.compile(r"\sheader\.(?:d\s*=\s*|i\s*=\s*\S*@)([^\s@]+)(?!\S)"),
    "dmarc": re.compile(r"\sheader\.from\s*=\s*(?:\S*@)?([^\s@]+)(?!\S)"),
}


def is_authenticated(message: Message, authserv_id: str) -> bool:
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
