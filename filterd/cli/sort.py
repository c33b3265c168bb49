"""filterd sort"""

import contextlib
import sys

import click

from filterd.admin.backup import rehearsal
from filterd.classifier.votes import MINIMUM
from filterd.cli.common import Problems, safe, user_option, warn, with_settings
from filterd.cli.following import follow
from filterd.config import Settings
from filterd.filter.pipeline import Pipeline
from filterd.learning.maildirs import find_mailboxes, scan_mailbox
from filterd.learning.refit import live_site, refit
from filterd.learning.scan import Mailbox
from filterd.learning.sorting import sort_mailbox
from filterd.store.connection import Store, open_store
from filterd.store.ledger import Run


@click.command("sort")
@click.argument("maildir")
@user_option
@click.option(
    "--follow", "following", is_flag=True, help="Keep running, and sort mail as it comes."
)
@click.option("--dry-run", is_flag=True, help="List what would move; change nothing.")
@with_settings
def command(settings: Settings, maildir: str, user: str, following: bool, dry_run: bool) -> None:
    """Learn from a Maildir, and move its new spam to Junk.

    For mbsync and offlineimap. Only unread mail moves, once, and not a byte of it changes.
    """
    dry_run = dry_run or settings.on_trial
    if following and dry_run:
        raise click.UsageError("--dry-run, or a trial under header_prefix, cannot --follow")
    problems = Problems()

    def sort(store: Store, mailbox: Mailbox) -> int:
        moves = sort_mailbox(store, settings, pipeline, mailbox, dry_run)
        for move in moves:
            click.echo(safe(f"{move.score:.1f}  {move.path}  {move.sender}  {move.subject[:80]}"))
        return len(moves)

    mailboxes = find_mailboxes([maildir], user, settings, problems.report)
    with rehearsal(settings) if dry_run else contextlib.nullcontext(settings) as working:
        pipeline = Pipeline(working, warn)
        with open_store(working) as store:
            run = Run(f"sort {maildir}")
            for mailbox in mailboxes:
                for problem in scan_mailbox(store, working, mailbox, run).problems:
                    problems.report(problem)
            refit(store, working)
            moved = sum(sort(store, mailbox) for mailbox in mailboxes)
            if not (site := live_site(store)) or not site.model:
                warn(
                    f"nothing moves until it has learned {MINIMUM} read ham "
                    f"and {MINIMUM} spam from Junk"
                )
    click.echo(f"{'Would move' if dry_run else 'Moved'} {moved} message(s) to Junk")
    if following:
        follow(settings, [maildir], user, sort)
    sys.exit(problems.exit_code)
