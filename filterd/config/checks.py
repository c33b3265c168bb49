"""What types alone cannot say about the settings. Each refusal names the setting and the cure."""

import ipaddress
import re

from filterd.config.addresses import parse_endpoint
from filterd.config.settings import Rule, Settings
from filterd.errors import ConfigError


def check_settings(settings: Settings) -> None:
    _check_sockets(settings)
    _check_marking(settings)
    for number, rule in enumerate(settings.rules, 1):
        if problem := _rule_problem(rule):
            raise ConfigError(f"rule {number}: {problem}")
    if settings.database and not settings.database.startswith(("postgresql://", "postgres://")):
        raise ConfigError("database must be a postgresql:// URL; leave it out to use SQLite")


def _check_sockets(settings: Settings) -> None:
    for url in settings.listen:
        if not parse_endpoint(url).is_local and not settings.allowed_clients:
            raise ConfigError(
                f"listen: {url} is not on loopback, so anyone could send mail through it; "
                'name the mail servers in allowed_clients, as in ["192.0.2.0/24"]'
            )
    for name in "allowed_clients", "learning_clients":
        for network in getattr(settings, name):
            try:
                ipaddress.ip_network(network, strict=False)
            except ValueError:
                raise ConfigError(
                    f"{name}: {network!r} is not an IP address or a network like 192.0.2.0/24"
                ) from None
    if settings.relay:
        parse_endpoint(settings.relay, ("smtp", "lmtp"))
        if settings.maildir:
            raise ConfigError("relay and maildir are both set, but mail goes one way: drop one")
    if bool(settings.tls_certificate) != bool(settings.tls_key):
        raise ConfigError("tls_certificate and tls_key go together: set both or neither")


def _check_marking(settings: Settings) -> None:
    if not re.fullmatch(r"([A-Za-z0-9]+-)+", settings.header_prefix):
        raise ConfigError(
            "header_prefix must be letters, digits and hyphens, and end in a hyphen, "
            'as in "X-Filterd-"'
        )
    if settings.spam_action == "redirect" and not re.fullmatch(
        r"[^\s<>@]+@[^\s<>@]+", settings.redirect_to
    ):
        raise ConfigError('spam_action "redirect" needs redirect_to, as in "spam@example.org"')
    if not re.fullmatch(r"[^./\x00-\x1f]+([./][^./\x00-\x1f]+)*", settings.spam_folder):
        raise ConfigError('spam_folder must be the name of a folder, as in "Junk"')


def _rule_problem(rule: Rule) -> str | None:
    for pattern in rule.sender, rule.recipient:
        if pattern and not re.fullmatch(r"[^\s@*<>]*[@.][^\s@*<>]+", pattern):
            return f"{pattern!r} is neither an address nor a domain; write it with no wildcard"
    if rule.action in ("allow", "block"):
        if not rule.sender:
            return f"{rule.action} needs a sender"
        if rule.threshold is not None or not rule.learn:
            return "threshold and learn are for a recipient; give them a rule of their own"
    elif rule.sender:
        return 'a sender needs action = "allow" or "block"'
    elif not rule.recipient:
        return "it needs a sender or a recipient"
    elif rule.action is None and rule.threshold is None and rule.learn:
        return "it changes nothing; add action, threshold or learn = false"
    return None
