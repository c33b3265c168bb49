"""Whether Postfix hands its mail to filterd, once, and in a way that filterd can take."""

from collections.abc import Iterator

from filterd.admin.doctor.finding import Finding, ok, problem, warning
from filterd.admin.doctor.postconf import Hook, Postfix
from filterd.admin.doctor.site import Site
from filterd.config import parse_endpoint
from filterd.daemon.sockets import reaches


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
