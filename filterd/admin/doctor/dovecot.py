"""Whether Dovecot puts the mail that filterd marks into Junk."""

from collections.abc import Iterator

from filterd.admin.doctor.site import Finding, Site, ok, problem, skipped, warning
from filterd.admin.servers.dovecot import Dovecot, Script


def check_dovecot(site: Site, dovecot: Dovecot) -> Iterator[Finding]:
    settings = site.settings
    if settings.on_trial:
        yield skipped("on trial, filterd moves no mail")
    elif settings.maildir or settings.action_on_spam == "redirect":
        yield skipped("filterd itself sends spam where it belongs")
    elif not dovecot.is_known_version:
        yield warning(
            f"Dovecot {dovecot.version} is not checked", "see for yourself that spam is in Junk"
        )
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
    if not any("sieve" in dovecot.plugins(way) for way in ("lmtp", "lda")):
        yield problem(
            "Dovecot delivers without Sieve, so no rule files spam in Junk",
            "install dovecot-sieve, and add sieve to mail_plugins in `protocol lmtp`",
        )
        return
    prefix, filing = dovecot.inbox_namespace[1], []
    for path in dovecot.site_scripts():
        try:
            script = Script(path)
        except OSError as error:
            yield warning(f"cannot read {path}: {error.strerror}", "check Dovecot's sieve settings")
            continue
        if script.drops_spam:
            yield warning(f"{path} discards or refuses spam", "file it, so that it can be rescued")
        if script.files_spam():
            filing.append((path, script.files_spam(prefix)))
    if working := [path for path, works in filing if works]:
        yield ok(f"{working[0]} files spam")
    elif filing:
        yield problem(
            f"{filing[0][0]} files spam outside the prefix {prefix}, so it lands in the Inbox",
            "put the prefix before the folder's name, as the rule in mail-servers.md does",
        )
    else:
        yield problem(
            "no Sieve rule of Dovecot's files spam in Junk",
            "add the rule from mail-servers.md; if each user keeps their own, add --skip dovecot",
        )
