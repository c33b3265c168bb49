"""Whether Dovecot puts the mail that filterd marks into Junk."""

import re
from collections.abc import Iterator
from pathlib import Path

from filterd.admin.doctor.neighbours import ask, is_running
from filterd.admin.doctor.site import Finding, Site, ok, problem, skipped, warning

_SITE_SCRIPTS = r"(?m)^\s*sieve_(?:before\d*|after\d*|default) = (?:file:)?([^;\n]+)"
_SIEVE_COMMENTS = r"(?s)(\"(?:\\.|[^\"\\])*\")|#[^\n]*|/\*.*?\*/"


class Dovecot:
    def __init__(self, doveconf: str, config: str | None) -> None:
        self._command = [doveconf, *(["-c", config] if config else [])]
        self._changed = ask(*self._command, "-n")

    def value(self, name: str, protocol: str = "lmtp") -> str:
        return ask(*self._command, "-f", f"protocol={protocol}", "-x", "-h", name).strip()

    @property
    def is_running(self) -> bool:
        return is_running(Path(self.value("base_dir"), "master.pid"))

    @property
    def is_known_version(self) -> bool:
        return "dovecot_config_version" not in self._changed  # 2.4 renamed every Sieve setting.

    def site_scripts(self) -> Iterator[Path]:
        for name in re.findall(_SITE_SCRIPTS, self._changed):
            path = Path(name)
            yield from sorted(path.glob("*.sieve")) if path.is_dir() else [path]


def check_dovecot(site: Site, dovecot: Dovecot) -> Iterator[Finding]:
    settings = site.settings
    if settings.on_trial:
        yield skipped("on trial, filterd moves no mail")
    elif settings.maildir or settings.action_on_spam == "redirect":
        yield skipped("filterd itself sends spam where it belongs")
    elif not dovecot.is_known_version:
        yield skipped("doctor reads the settings of Dovecot 2.3 only")
    elif settings.action_on_spam != "folder":
        yield from _check_sieve(dovecot)
    elif dovecot.value("lmtp_save_to_detail_mailbox") == "yes":
        yield ok(f"mail for user+{settings.spam_folder} goes into that folder")
    else:
        yield problem(
            f"Dovecot puts mail for user+{settings.spam_folder} into the Inbox",
            "set lmtp_save_to_detail_mailbox = yes in Dovecot",
        )


def _check_sieve(dovecot: Dovecot) -> Iterator[Finding]:
    if not any("sieve" in dovecot.value("mail_plugins", way).split() for way in ("lmtp", "lda")):
        yield problem(
            "Dovecot delivers without Sieve, so no rule files spam in Junk",
            "install dovecot-sieve, and add sieve to mail_plugins in `protocol lmtp`",
        )
        return
    for path in dovecot.site_scripts():
        try:
            script = re.sub(_SIEVE_COMMENTS, r"\1", path.read_text(errors="replace"))
        except OSError as error:
            yield warning(f"cannot read {path}: {error.strerror}", "check Dovecot's sieve settings")
            continue
        if re.search(
            r'(?is)("x-spam-(flag|status|level|score)"|\bspamtest\s).*\bfileinto\s', script
        ):
            yield ok(f"{path} files spam")
            return
    yield problem(
        "no Sieve rule of Dovecot's files spam in Junk",
        "name the rule from mail-servers.md in sieve_before; "
        "if each user keeps their own, add --skip dovecot",
    )
