"""Whether Postfix hands its mail to filterd, once, and in a way that filterd can take.

Where Postfix listens and where it sends mail is as postconf(1) reports it.
"""

import re
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from filterd.admin.doctor.neighbours import ask, is_running
from filterd.admin.doctor.site import Finding, Site, ok, problem, warning
from filterd.config import Endpoint, parse_endpoint
from filterd.daemon.plan import reaches

_TRANSPORTS = (
    "virtual_transport", "mailbox_transport", "local_transport", "fallback_transport",
    "relay_transport", "default_transport",
)  # fmt: skip
_SMTPD_HOOKS = "content_filter", "smtpd_proxy_filter", "smtpd_milters"
# By their names or usual ports: OpenDKIM, OpenDMARC and Rspamd.
_VERIFIER = re.compile(r"dkim|dmarc|rspamd|:(?:8891|8893|11332|12301)$")
_WANTED = (*_TRANSPORTS, *_SMTPD_HOOKS, "queue_directory", "message_size_limit", "transport_maps")


@dataclass(frozen=True, slots=True)
class Hook:
    """One place to which Postfix hands mail."""

    parameter: str
    service: str  # The smtpd that it applies to; none for a transport, which applies to all mail.
    target: Endpoint  # With no protocol if master.cf lacks the transport.

    @property
    def is_after_queue(self) -> bool:
        return self.parameter not in ("smtpd_proxy_filter", "smtpd_milters")

    def __str__(self) -> str:
        return f"{self.parameter} of {self.service}" if self.service else self.parameter


class Postfix:
    def __init__(self, postconf: str, folder: str | None) -> None:
        command = [postconf, "-x", *(["-c", folder] if folder else [])]
        self._main = _assignments(ask(*command, *_WANTED))
        self._overrides = _assignments(ask(*command, "-P"))
        self._queue = self._main["queue_directory"]
        entries = [line.split() for line in ask(*command, "-M").splitlines()]
        self._programs = {entry[0]: entry[7] for entry in entries if entry[1] == "unix"}
        self._chrooted = {f"{entry[0]}/{entry[1]}" for entry in entries if entry[4] == "y"}
        self._servers = [f"{entry[0]}/{entry[1]}" for entry in entries if entry[7] == "smtpd"]

    @property
    def is_running(self) -> bool:
        return is_running(Path(self._queue, "pid", "master.pid"))

    def value(self, parameter: str, service: str = "") -> str:
        return self._overrides.get(f"{service}/{parameter}", self._main[parameter])

    def server_at(self, target: Endpoint) -> str | None:
        """The smtpd service that a connection to `target` would reach."""
        for service in self._servers:
            name, _, kind = service.rpartition("/")
            if kind == "inet":
                host, _, port = name.rpartition(":")
                own = Endpoint("smtp", host.strip("[]") or "0.0.0.0", _port(port))
            else:
                own = Endpoint("smtp", path=f"{self._queue}/private/{name}")
            if reaches(target, own):
                return service
        return None

    def hooks(self) -> Iterator[Hook]:
        for service in self._servers:
            if target := self._transport(self.value("content_filter", service)):
                yield Hook("content_filter", service, target)
            if proxy := self.value("smtpd_proxy_filter", service):
                yield Hook("smtpd_proxy_filter", service, self._socket("smtp", proxy, service))
            milters = self.value("smtpd_milters", service)
            for milter in re.findall(r"(?:inet|unix):[^\s,{}]+", milters):
                yield Hook("smtpd_milters", service, self._socket("milter", milter, service))
        for parameter in _TRANSPORTS:
            if target := self._transport(self.value(parameter)):
                yield Hook(parameter, "", target)

    def _transport(self, value: str) -> Endpoint | None:
        name, _, next_hop = value.partition(":")
        program = self._programs.get(name, "")
        if not next_hop or program not in ("smtp", "lmtp", ""):
            return None
        return self._socket(program, next_hop, f"{name}/unix")

    def _socket(self, protocol: str, address: str, client: str) -> Endpoint:
        if address.startswith("unix:"):
            path = address.removeprefix("unix:")
            inside_queue = client in self._chrooted or not path.startswith("/")
            return Endpoint(protocol, path=f"{self._queue}/{path}" if inside_queue else path)
        host, colon, port = address.removeprefix("inet:").rpartition(":")
        if not colon or port.endswith("]"):
            host, port = host + colon + port, "24" if protocol == "lmtp" else "25"
        return Endpoint(protocol, host.strip("[]") or "localhost", _port(port))


def _assignments(output: str) -> dict[str, str]:
    pairs = (line.partition("=") for line in output.splitlines())
    return {name.strip(): value.strip() for name, _, value in pairs}


def _port(name: str) -> int:
    try:
        return int(name) if name.isdecimal() else socket.getservbyname(name)
    except OSError:
        return 0


def check_postfix(site: Site, postfix: Postfix) -> Iterator[Finding]:
    hooks = own_hooks(site, postfix)
    if not hooks:
        yield _unrouted(site, postfix)
        return
    for hook in hooks:
        listener = next(own for own in site.listeners if reaches(hook.target, own))
        if not hook.target.protocol:
            yield problem(
                f"{hook} names a transport that master.cf lacks",
                "add the transport's entry to master.cf, as mail-servers.md shows",
            )
        elif hook.target.protocol != listener.protocol:
            yield problem(
                f"{hook} speaks {hook.target.protocol} to {listener}",
                f"set listen to {hook.target}, or use Postfix's hook for that protocol",
            )
    yield from _check_return(site, postfix, hooks)
    yield from _check_size(site, postfix, hooks)
    yield from _check_milter_order(postfix, hooks)
    if site.settings.action_on_spam == "reject":
        for hook in hooks:
            if hook.is_after_queue:
                yield problem(
                    f'spam_action is "reject", but {hook} runs after the queue, where a refusal '
                    "sends a bounce to a forged sender",
                    'use the milter or smtpd_proxy_filter, or set spam_action = "tag"',
                )
    yield ok("mail reaches filterd by " + ", ".join(map(str, hooks)))


def _unrouted(site: Site, postfix: Postfix) -> Finding:
    text = f"Postfix does not route mail to {' or '.join(site.settings.listen)}"
    cure = "paste in one of the hooks from mail-servers.md, and run `postfix reload`"
    if postfix.value("transport_maps"):
        return warning(f"{text}, unless transport_maps does", cure)
    if all(listener.protocol == "spamd" for listener in site.listeners):
        return warning(f"{text}, unless it does so through spamc or spamass-milter", cure)
    return problem(text, cure)


def _check_return(site: Site, postfix: Postfix, hooks: list[Hook]) -> Iterator[Finding]:
    relay = site.settings.relay
    service = postfix.server_at(parse_endpoint(relay)) if relay else None
    if not service or all(hook.target.protocol == "milter" for hook in hooks):
        return
    for hook in hooks:
        if not hook.service:
            yield problem(
                f"mail loops: filterd relays to Postfix, whose {hook} is filterd",
                "set relay to Dovecot's LMTP socket",
            )
        elif hook.service == service:
            cure = f"relay to an smtpd of its own in master.cf, with -o {hook.parameter}="
            if hook.target.protocol == "milter":
                yield warning(
                    f"mail is filtered twice: filterd is in the {hook}, and relays to it", cure
                )
            else:
                yield problem(f"mail loops: filterd is the {hook}, and relays to it", cure)


def _check_milter_order(postfix: Postfix, hooks: list[Hook]) -> Iterator[Finding]:
    milters = [hook for hook in postfix.hooks() if hook.parameter == "smtpd_milters"]
    late = [
        later.target
        for number, hook in enumerate(milters)
        for later in milters[number + 1 :]
        if hook in hooks and later.service == hook.service and _VERIFIER.search(str(later.target))
    ]
    if late:
        yield warning(
            f"smtpd_milters has filterd before {late[0]}, so it sees no DKIM or DMARC results",
            "list filterd last in smtpd_milters",
        )


def own_hooks(site: Site, postfix: Postfix) -> list[Hook]:
    """Those that lead to filterd."""
    return [
        hook for hook in postfix.hooks() if any(reaches(hook.target, own) for own in site.listeners)
    ]


def size_limit(postfix: Postfix, hooks: list[Hook]) -> int:
    """The largest message that Postfix may send through these hooks; 0 for no limit."""
    limits = [int(postfix.value("message_size_limit", hook.service)) for hook in hooks]
    return max(limits) if limits and all(limits) else 0


def _check_size(site: Site, postfix: Postfix, hooks: list[Hook]) -> Iterator[Finding]:
    theirs, ours = size_limit(postfix, hooks), site.settings.max_message_size
    if not theirs or theirs > ours:
        yield (problem if theirs else warning)(
            f"Postfix's message_size_limit ({theirs or 'none'}) is above filterd's "
            f"max_message_size ({ours}), so it accepts mail that filterd refuses",
            "raise max_message_size, or lower message_size_limit",
        )
